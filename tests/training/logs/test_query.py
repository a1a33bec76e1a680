"""`[log] sql`, and the recipes as their page has them."""

import json
import re
from datetime import UTC, datetime

import fsspec
import polars as pl
import pytest

from clickprior.errors import InputError
from clickprior_training.config import load_config, parse_config
from clickprior_training.history.importing import fingerprint
from clickprior_training.logs.named_columns import NamedColumns
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.source import log_files
from tests.support.processes import ROOT

SEPARATE, LISTS, STREAM, PRICES = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/log-recipes.md").read_text(), re.S)
T, NEVER = 1_700_000_000, float("inf")


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "zoë's logs").mkdir()
    return made


def written(folder, text, files):
    for name, content in {"config.toml": text, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content.write_parquet(folder / name) if name.endswith(".parquet") else (folder / name).write_text(content)
    return load_config(folder / "config.toml")


def querying(folder, sql, files, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"sql": sql, "label": "y", **keys}.items()]
    return written(folder, "\n".join(["[log]", *lines]), files)


def values(config, *names):
    return [row for file in log_files(config.log) for f in file.frames(names) for row in f.rows[list(names)].rows()]


def read(config):
    (rows,) = LogReader(config)
    return rows


def test_separate_files_of_clicks(folder):
    shown = pl.DataFrame({"impression_id": ["7", "007", "8"], "time": [T, T + 1, T + 2], "ad_id": ["a", "b", "c"]})
    files = {
        "impressions/1.parquet": shown[:2],
        "impressions/2.parquet": shown[2:].with_columns(site=pl.lit("new")),
        "clicks/1.csv": f"impression_id,time\n007,{T + 90}\n99,{T}\n",
        "clicks/2.csv": f"time,impression_id\n{T + 30},007\n",
        "clicks/3.csv": "impression_id,time\n",
    }
    config = written(folder, SEPARATE, files)
    assert values(config, "ad_id", "site") == [("a", None), ("b", None), ("c", "new")]
    assert read(config).label.tolist() == [0, 1, 0] and read(config).click_time.tolist() == [NEVER, T + 30, NEVER]
    (kept,) = NamedColumns(config, ["impression_id"]).frames()
    assert kept["impression_id"].to_list() == ["7", "007", "8"]


def test_a_list_of_ads(folder):
    ads = [{"id": "007", "bid": 0.5}, {"id": "7", "bid": 2}]
    requests = [
        {"time": T, "user_id": "u", "ads": ads, "clicked_ads": ["7"]},
        {"time": T + 1, "user_id": "v", "ads": [], "clicked_ads": []},
        {"time": T + 2, "user_id": "w", "ads": ads[1:]},
    ]
    config = written(folder, LISTS, {"requests.jsonl": "\n".join(map(json.dumps, requests))})
    assert values(config, "user_id", "ad_id", "bid") == [("u", "007", 0.5), ("u", "7", 2), ("w", "7", 2)]
    assert read(config).label.tolist() == [0, 1, 0] and read(config).position.tolist() == [1, 2, 1]


def test_a_stream_of_events(folder):
    events = ["click,2,,8", "impression,1,a,0", "impression,2,b,1", "view,1,,2", "impression,2,b,3", "click,2,,5"]
    lines = ["event,impression_id,ad_id,time", *(f"{event[:-1]}{T + int(event[-1])}" for event in events)]
    config = written(folder, STREAM, {"events.csv": "\n".join(lines)})
    assert values(config, "ad_id", "time", "clicked") == [("a", T, False), ("b", T + 1, True)]
    assert read(config).click_time.tolist() == [NEVER, T + 5]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-04-30 12:00:00", "2024-05-01 23:59:00", "2024-05-02 00:30:00"],
        ["2024-04-30T10:00:00Z", "2024-05-02T03:29:00+05:30", "2024-05-01T22:30:00Z"],
    ],
)
def test_prices_from_a_date_in_the_logs_zone(folder, times):
    files = {
        "impressions.csv": "time,ad_id,clicked\n" + "".join(f"{time},1,0\n" for time in times),
        "prices.csv": "ad_id,valid_from,price\n1,2024-05-02,12\n1,2024-05-01,9.5\n2,2024-01-01,3\n",
    }
    config = written(folder, PRICES, files)
    assert values(config, "price") == [(None,), (9.5,), (12,)]
    assert read(config).time[-1] == datetime(2024, 5, 1, 22, 30, tzinfo=UTC).timestamp()


def test_no_value_of_a_csv_is_respelt_however_late_it_comes(folder):
    odd = ("007", "1.10", "1e5", "0x1F", "123456789012345678901", "01/02/2024", "2.50")
    lines = ["a,b,c,d,e,f,g,y", *["1,1.1,1,1,1,01/01/2024,1.25,0"] * 30_000, ",".join(odd) + ',"1"']
    config = querying(
        folder, "FROM read_csv('log') WHERE y > 0 AND g > 2; -- é", {"log/site=01/a.csv": "\n".join(lines)}
    )
    assert values(config, *"abcdefg", "site") == [(*odd, "01")]


def test_no_value_of_json_is_respelt(folder):
    first = {"y": 1, "u": "6D92078A-8246-4BA4-AE5B-76104861E7DC", "d": "01-02-2024", "t": "2024-05-01T05:30:00+05:30"}
    lines = "\n".join(map(json.dumps, [first | {"m": "007"}, first | {"m": 7}]))
    config = querying(folder, "FROM read_json('a.jsonl')", {"a.jsonl": lines}, time="t", time_zone="Asia/Tokyo")
    assert values(config, "u", "d", "m") == [(first["u"], first["d"], "007"), (first["u"], first["d"], "7")]
    assert read(config).time[0] == datetime(2024, 5, 1, tzinfo=UTC).timestamp()


def test_the_order_of_a_join_says_nothing_of_the_label_and_the_querys_own_is_kept(folder):
    files = {"a.parquet": pl.DataFrame({"n": range(1000)}), "b.parquet": pl.DataFrame({"n": range(0, 1000, 2), "c": 1})}
    sql = "SELECT c IS NOT NULL AS y, n FROM read_parquet('a.parquet') a LEFT JOIN read_parquet('b.parquet') USING (n)"
    first = values(querying(folder, sql, files), "y", "n")
    assert 200 < sum(y for y, _ in first[:500]) < 300
    assert values(querying(folder, f"{sql} ORDER BY n DESC", {}), "n") == [(n,) for n in range(999, -1, -1)]
    assert values(querying(folder, sql, {}), "y", "n") == first


def test_a_stored_config_reads_the_same_files_and_notices_changes(folder):
    loaded = querying(folder, "FROM read_csv(['days/*.csv'], delim = ';')", {"days/1.csv": "y;a\n0;x\n"})
    config = parse_config(loaded.model_dump(mode="json"))
    prints = [fingerprint(loaded), fingerprint(config)]
    for name, labels in (("1.csv", [1, 1]), ("2.csv", [1, 1, 1, 1])):
        (folder / "days" / name).write_text("y;a\n1;x\n1;x\n")
        prints.append(fingerprint(config))
        assert read(config).label.tolist() == labels
    assert prints[0] == prints[1] and len(set(prints)) == 3


def test_a_url_is_read_through_fsspec(folder):
    fsspec.filesystem("memory").pipe(url := f"memory://{folder.parent.name}/a.csv", b"y,a\n1,007\n")
    assert values(querying(folder, f"FROM read_csv('{url}')", {}), "a") == [("007",)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1 AS y; SELECT 2", "must be one SELECT"),
        ("CREATE TABLE t AS SELECT 1", "must be one SELECT"),
        ("SELECT y\nFROM FROM", "line 2: syntax error"),
        ("FROM 'a.csv'", "no table 'a.csv'. Read files with"),
        ("FROM read_text('a.csv')", "cannot read from read_text"),
        ("FROM read_csv('a' || '.csv')", "needs a path in single quotes"),
        ("FROM read_csv('b.csv')", "b.csv: no such file"),
        ("FROM read_csv('a.csv', ignore_errors = true)", "ignore_errors would skip"),
        ("FROM read_csv('a.csv') WHERE random() < 0.5", "random differs"),
        ("SELECT *, current_date FROM read_csv('a.csv')", "current_date differs"),
        ("FROM read_csv('a.csv') USING SAMPLE 1", "Give it a seed"),
        ("SELECT z FROM read_csv('a.csv')", r'\[log\] sql: .*"z" not found'),
        ("SELECT a FROM read_csv('a.csv')", r"\[log\] sql: has no column 'y'"),
        ("SELECT *, 1 AS y FROM read_csv('a.csv')", "2 columns called 'y'"),
        ("FROM read_csv('a.csv') WHERE a > 1", "cast it"),
        ("SELECT a AS y FROM read_csv('a.csv')", r"\[log\] sql, row 1, column 'y'"),
        ("FROM read_csv(['a.csv', 'short.csv'])", "short.csv, line 3"),
        ("FROM read_csv('long.csv')", "long.csv"),
        ("FROM read_csv('wide.csv')", "wide.csv"),
        ("FROM read_csv('late.csv')", "late.csv.*30002"),
        ("FROM read_csv('late.csv', all_varchar = true)", "late.csv.*30002"),
        ("FROM read_json('cut.jsonl')", "cut.jsonl"),
        ("FROM read_parquet('a.csv')", "a.csv"),
    ],
)
def test_refusals(folder, sql, message):
    files = {
        "a.csv": "y,a\n1,x\n",
        "short.csv": "y,a\n1,x\n0\n1,x\n",
        "wide.csv": "y,a\n1,1,x\n0,0,x\n",
        "long.csv": "y,a\n1,x\n0,x,z\n1,x,z\n",
        "late.csv": "y,a\n" + "1,x\n" * 30_000 + "0,x,z\n",
        "cut.jsonl": '{"y": 1}\n{"y": \n',
    }
    with pytest.raises(InputError, match=message):
        read(querying(folder, sql, files))
