"""Reading and deleting ads, users' stored attributes, and what a response says is lacking."""

import pytest

from clickprior.client import Client
from clickprior.scorer import Scorer
from tests.support.logs import impression, logged_events
from tests.support.processes import free_port

CONTEXT, NOW = {"site": 1, "slot": 0, "hour": 3, "connection": 1}, 1_767_225_600


@pytest.fixture(scope="module", params=["client", "scorer"])
def service(request, server):
    own = server.settings
    with (
        Client(server.url) if request.param == "client" else Scorer(own.model_store, own.data_dir, own.redis_url) as it
    ):
        yield it


@pytest.mark.parametrize("ad_id", ["a/b//c/", "..", "ü 🥾?#%2F", "a\nb", 70_707.0])
def test_an_ad_can_be_read_and_deleted(service, ad_id):
    text = "70707" if ad_id == 70_707 else ad_id
    service.put_ads([{"id": ad_id, "topic": 1, "later": 10**30}])
    assert service.get_ad(ad_id) == service.get_ad(text) == {"id": text, "topic": 1, "later": 10**30}
    assert service.score({}, [ad_id]).unknown_ads == []
    assert [service.delete_ad(ad_id).deleted for _ in range(2)] == [True, False]
    assert service.get_ad(ad_id) is None and service.score({}, [ad_id]).unknown_ads == [text]


def test_an_absent_ad_is_a_404_and_an_impossible_id_a_422(server):
    assert [server.http.get(f"/ads/{name}").status_code for name in ("absent", "", "x" * 300)] == [404, 422, 422]


def test_a_users_stored_attributes_are_scored_and_logged_unless_sent(service, server):
    def score(user):
        return service.score(user, ["a1"], CONTEXT, NOW).scores

    name = f"stored-{type(service).__name__}"
    assert service.put_users([{"id": name, "age": 2, "shoe": 1}]).ignored == ["user.shoe"]
    assert score({"id": name}) == score({"id": "stranger", "age": 2}) != score({"id": "stranger"})
    assert score({"id": name, "age": 4}) == score({"id": "stranger", "age": 4})
    service.send([impression(name, name)])
    (logged,) = (event for event in logged_events(server.settings) if name in event["id"])
    assert (logged["user_id"], logged["user"]) == (name, '{"age":2,"shoe":1}')


def test_responses_name_unknown_ads_and_missing_fields(server):
    ads, context = ["a1", "ghost", {"id": "ghost"}, {"id": "described", "topic": 1}, {}], CONTEXT | {"site": None}
    events = [impression(f"gap{number}", ad=ad, context=context) for number, ad in enumerate(ads)]
    body = {"context": context, "ads": ads}
    for answer in (server.post("/score", body), server.post("/explain", body), server.send(events)):
        assert (answer["unknown_ads"], answer["missing"]) == (["ghost"], ["context.site"])
    assert list(server.score({}, ["a1"], context=CONTEXT)) == ["request_id", "model_version", "scores", "degraded"]
    assert server.send([impression("whole", context=CONTEXT)]) == {"accepted": 1, "duplicates": 0}


def test_an_ad_is_not_unknown_while_the_store_is_down(home):
    with Scorer(home / "model_store", home / "data", f"redis://127.0.0.1:{free_port()}") as scorer:
        answer = scorer.score({"id": "u1"}, ["a1"], CONTEXT)
    assert answer.degraded and answer.unknown_ads == []


def test_a_fields_missing_share_is_measured_beside_trainings(server):
    def metric(name):
        lines = server.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"clickprior_{name}"))

    names = ['missing_fields_total{field="context.site"}', 'missing_fields_total{field="ad.topic"}']
    before = list(map(metric, names))
    for _ in range(16):
        server.score({}, ["a1", "ghost"])
    assert list(map(metric, names)) == [count + 1 for count in before]
    assert 'clickprior_training_missing_share{field="context.site"} 0.0' in server.http.get("/metrics").text
