import time
import tomllib

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from clickprior.cli import app
from clickprior.errors import InputError
from clickprior_training.init import sampling
from clickprior_training.init.drafting import Hints, draft_config
from clickprior_training.logs.files import File

SIZE = 600
ROW = np.arange(SIZE)
USER, AD, CODE, COIN = np.random.default_rng(0).integers([[40], [20], [300], [2]], size=(4, SIZE))
CLICKED = (np.random.default_rng(1).random(SIZE) < 0.2) * 1
SECONDS = 1_700_000_000 + 601 * ROW
LOG = pl.DataFrame({"timestamp": SECONDS, "user_id": USER, "ad_id": AD, "clicked": CLICKED})


def written(pattern, seconds=SECONDS):
    return pl.from_epoch(pl.Series(seconds)).dt.to_string(pattern)


@pytest.fixture
def decide(tmp_path):
    """The config of a log's parts, and the doubt about each column."""

    def decide(*parts, **hints):
        for number, part in enumerate(parts):
            part.write_csv(tmp_path / f"{number:02}.csv")
        draft = draft_config(str(tmp_path), tmp_path, Hints(**hints))
        return tomllib.loads(draft.text), {
            name: doubt for _, names, doubt in draft.decisions for name in names if doubt
        }

    return decide


def test_the_label_is_what_is_named_like_the_outcome(decide):
    log = LOG.drop("clicked").with_columns(is_mobile=COIN)
    config, doubts = decide(log.with_columns(clicks=CLICKED * (1 + (ROW < 20))))
    assert config["log"]["label"] == "clicks" and "impressions" not in config["log"] and "one click" in doubts["clicks"]
    config, doubts = decide(log.with_columns(tapped=pl.Series(CLICKED).replace(0, None)))
    assert config["log"]["label"] == "tapped" and "read as 0" in doubts["tapped"]
    with pytest.raises(InputError, match=r"click_status.*--label"):
        decide(log.with_columns(click_status=np.array(["ignored", "opened"])[CLICKED]))
    config, doubts = decide(log.with_columns(clicks=CODE, label=CLICKED))
    assert config["log"]["label"] == "label" and "'clicks' may be it" in doubts["label"]
    assert "only because" in decide(log)[1]["is_mobile"]


def test_a_header_may_have_numbers_for_names(decide):
    config, _ = decide(pl.DataFrame({"click": CLICKED, "101": AD, "205": COIN}))
    assert (config["log"]["label"], config["context"]["categories"]) == ("click", ["101", "205"])


def test_aggregated_rows_and_what_they_sum_up(decide):
    config, _ = decide(LOG.drop("clicked").with_columns(impressions=50 + CODE, clicks=CODE % 4, spend=CODE % 4 * 0.3))
    assert (config["log"]["label"], config["log"]["impressions"], config["context"]) == ("clicks", "impressions", {})


@pytest.mark.parametrize("stand_in", [None, 0])
def test_a_time_that_only_clicks_have_is_the_clicks(decide, stand_in):
    later = pl.Series(CLICKED * (SECONDS + 9)).replace(0, stand_in)
    config, _ = decide(LOG.with_columns(timestamp=later, shown_at=written("%d %b %Y %H:%M:%S")))
    assert (config["log"]["time"], config["log"]["click_time"]) == ("shown_at", "timestamp")
    assert "time" not in decide(LOG.with_columns(timestamp=later))[0]["log"]


@pytest.mark.parametrize("hints", [{}, {"time": "date"}, {"time": "time"}])
def test_a_date_and_a_time_of_day_are_one_time(decide, hints):
    config, _ = decide(LOG.drop("timestamp").with_columns(time=written("%H:%M:%S"), date=written("%F")), **hints)
    assert (config["log"]["time"], config["context"]) == (["date", "time"], {})


def test_local_times_ahead_of_the_clock_ask_for_the_zone(decide):
    log = LOG.with_columns(timestamp=written("%F %T", int(time.time()) + 9 * 3600 - 60 * ROW))
    assert "time_zone" in decide(log)[1]["timestamp"]
    config, doubts = decide(log, time_zone="Asia/Tokyo")
    assert config["log"]["time_zone"] == "Asia/Tokyo" and not doubts


def test_the_kinds_of_columns(decide):
    def spelt(pattern):
        return pl.Series([pattern.format(a=1 + code % 7, b=10 + code % 13, amount=code * 17.3) for code in CODE])

    codes = dict.fromkeys(["ip", "app", "brand"], CODE) | {"agent": spelt("Mozilla/5.0 (X{a}; Y, like {b})")}
    numbers = {"app_count": CODE, "grouped": spelt("{amount:,.2f}"), "dollars": spelt("${a}")}
    numbers["dashed"] = spelt("{amount:.1f}").scatter([3, 9], ["-", "#N/A"])
    lists = {"postgres": spelt("{{t{a},k{b}}}"), "numpy": spelt("[{a} {b}]"), "spark": spelt("WrappedArray({a}, {b})")}
    lists |= {"carets": spelt("{a}^{b}"), "tags": spelt("{a},{b}")}
    unusable = {"device": spelt('{{"os": "v{a}"}}'), "session_id": ROW // 30, "impressionId": CODE, "request_id": ROW}
    config, doubts = decide(LOG.with_columns(**codes, **numbers, **lists, **unusable))
    assert config["context"] == {
        "categories": list(codes),
        "numbers": list(numbers),
        "lists": dict.fromkeys(lists, ",") | {"carets": "^"},
    }
    assert list(doubts) == ["tags"] and "either" in doubts["tags"]


@pytest.mark.parametrize("nobody", [None, "00000000-0000-0000-0000-000000000000", "a99f214a"])
def test_unknown_users_are_noted_and_move_no_column(decide, nobody):
    users = pl.Series(USER).cast(pl.String).scatter(ROW[::2], nobody)
    config, doubts = decide(LOG.with_columns(user_id=users, city=np.where(ROW % 2, USER, CODE) % 5))
    assert config["user"]["categories"] == ["city"] and "50% of the rows" in doubts["user_id"]


def test_a_small_sample_sees_every_part_and_enough_of_each_user(decide, monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(sampling, "RUN_ROWS", 2)
    user = np.random.default_rng(0).integers(10_000, size=20_000)
    log = pl.DataFrame({"user_id": user, "city": user % 9, "click": np.resize(CLICKED, len(user)), "os": user % 4})
    config, _ = decide(log[:10_000].drop("os"), log[10_000:].rename({"city": "City"}))
    assert config["user"]["categories"] == ["city", "os"]
    found = sampling.sample(File(str(path)) for path in sorted(tmp_path.iterdir()))
    assert (found.rows.height, found.log_rows) == (200, 20_000) and 60 < found["os"].count() < 140


def test_a_bad_value_is_placed_in_its_own_part(decide):
    with pytest.raises(InputError, match=r"01\.csv, line 3, column 'timestamp'"):
        decide(LOG, LOG.with_columns(timestamp=written("%F %T").scatter(1, "soon")))


def test_the_tutorials_log_has_no_leak_and_init_ends_with_a_table(tmp_path):
    run = CliRunner().invoke
    assert run(app, ["simulate", str(tmp_path), "--rows", "2000", "--users", "200", "--ads", "20"]).exit_code == 0
    assert "probability" not in pl.read_parquet_schema(tmp_path / "impressions.parquet")
    said = run(app, ["init", str(tmp_path / "impressions.parquet"), "--out", str(tmp_path / "own.toml")]).stdout
    assert ["label", "clicked"] in [line.replace("|", " ").split() for line in said.splitlines()]
