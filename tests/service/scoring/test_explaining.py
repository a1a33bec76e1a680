"""What moved a score."""

import pytest
from scipy.special import logit


def test_the_factors_add_up_to_the_score_and_name_stored_values(server, log):
    user, ad_id = log.rows.select("user_id", "ad_id").row(19_000)
    request = {"user": {"id": user}, "context": {"site": 2}, "ads": [ad_id, {"id": "why", "topic": 3}, {}]}
    answer = server.post("/explain", request)
    for ad, score in zip(answer["ads"], answer["scores"], strict=True):
        moved = sum(factor["logit"] for factor in ad["factors"])
        assert logit(answer["base_score"]) + moved == pytest.approx(logit(score), abs=1e-4)
    known, new, blank = ({(f["kind"], f["name"]): f["value"] for f in ad["factors"]} for ad in answer["ads"])
    topic = str(server.http.get(f"/ads/{ad_id}").json()["topic"])
    assert (known["attribute", "ad.topic"], known["attribute", "context.site"]) == (topic, "2")
    assert known["attribute", "user.age"] and known["count", "ad.id"] == ad_id
    assert {name: value for name, value in new.items() if "ad." in name[1]}.keys() <= {
        ("attribute", "ad.topic"),
        ("count", "ad.topic × user.id"),
    }
    assert not any("ad." in name for _, name in blank)
    assert {count["key"]: count["values"] for count in answer["ads"][0]["counts"]}["ad.topic × user.id"] == [
        topic,
        user,
    ]


def test_the_one_input_that_is_known_gets_all_the_credit(server):
    answer = server.post("/explain", {"ads": [{"format": 1}, {}]})
    ((factor,), none) = (ad["factors"] for ad in answer["ads"])
    assert (factor["name"], factor["value"], none) == ("ad.format", "1", [])
    assert factor["logit"] == pytest.approx(logit(answer["scores"][0]) - logit(answer["scores"][1]), abs=1e-5)
