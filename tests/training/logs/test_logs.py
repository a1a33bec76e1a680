"""A log as people save it gives the clean log's rows, or a message that names the place and the remedy."""

import gzip
import json
import lzma
import re
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest

from clickprior.arrays import join
from clickprior.errors import InputError
from clickprior_training.config import load_config, parse_config
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog

HEADER = ["time", "user", "ad", "price", "tags", "click"]
ROWS = [
    [1413849600, "7", "007", 1.5, "a/b", 1],
    [1413853200, "8", "12345678901234567890", 20, "b", 0],
    [1413856800, "7", "12345678901234567891", "", "", 0],
]
OBJECTS = [{name: value for name, value in zip(HEADER, row, strict=True) if value != ""} for row in ROWS]


def text(delimiter=",", header=HEADER, **columns):
    rows = [
        [columns.get(name, lambda value: value)(value) for name, value in zip(HEADER, row, strict=True)] for row in ROWS
    ]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [header, *rows] if row)


def dated(pattern, zone=UTC):
    return text(time=lambda seconds: datetime.fromtimestamp(seconds, zone).strftime(pattern))


def read(folder, content, name="log.csv", user=None, **log):
    if isinstance(content, pl.DataFrame):
        content.write_parquet(folder / name)
    else:
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    config = {
        "log": {"path": str(folder / name), "time": "time", "label": "click", **log},
        "user": {"id": "user", **(user or {})},
        "ad": {"id": "ad", "numbers": ["price"], "lists": {"tags": "/"}},
    }
    return join(list(SortedLog(LogReader(parse_config(config))).chunks(0, 10**9, 10**9)))


SAME = {
    **{f"delimiter {delimiter!r}": (text(delimiter),) for delimiter in "\t;|"},
    "byte-order mark": ("\ufeff" + text(),),
    "CRLF": (text().replace("\n", "\r\n"),),
    "UTF-16": (text().encode("utf-16"),),
    "CR": (text().replace("\n", "\r"),),
    "blank rows": ("\n" + text().replace("\n", "\n\n,,,,,\n  \n"),),
    "no last newline": (text().strip(),),
    "title": ("Clicks, October\n\n" + text(),),
    "padded title": ("Clicks,,,,,\n" + text(),),
    "untidy header": (text(header=[f" {name.upper()} " for name in HEADER]),),
    "spaces after commas": (text(", "),),
    "pandas index": ("".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(text().splitlines())),),
    "quoted": (text(tags=lambda tags: f'"{tags}"'),),
    "decimal comma": (text(";", price=lambda price: str(price).replace(".", ",")),),
    "missing as NA": (text(price=lambda price: price or "NA"),),
    "ids left by pandas": (text(user=lambda user: f"{user}.0"),),
    "signed labels": (text(click=lambda click: 2 * click - 1),),
    "float labels": (text(click=float),),
    "boolean labels": (text(click=bool),),
    "milliseconds": (text(time=lambda seconds: seconds * 10**3),),
    "microseconds": (text(time=lambda seconds: seconds * 10**6),),
    "nanoseconds": (text(time=lambda seconds: seconds * 10**9),),
    "float seconds": (text(time=float),),
    **{pattern: (dated(pattern),) for pattern in ("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y/%m/%d %H:%M")},
    **{pattern: (dated(pattern),) for pattern in ("%y%m%d%H", "%Y%m%d%H", "%Y%m%d%H%M%S", "%Y-%m-%d %H:%M:%S UTC")},
    "offset": (dated("%Y-%m-%dT%H:%M:%S%z", timezone(timedelta(hours=5.5))),),
    "gzip": (gzip.compress(text().encode()), "log.csv.gz"),
    "xz": (lzma.compress(text("\t").encode()), "log.tsv.xz"),
    "json lines": ("".join(json.dumps(row) + "\n\n" for row in OBJECTS), "log.jsonl"),
    "json numbers and arrays": (
        "\n".join(
            json.dumps(
                {
                    "price": float("nan"),
                    **row,
                    "ad": int(row["ad"]) if n else "007",
                    "tags": row.get("tags", "").split("/"),
                }
            )
            for n, row in enumerate(OBJECTS)
        ),
        "log.jsonl",
    ),
    "typed parquet": (
        pl.DataFrame(OBJECTS).with_columns(
            pl.from_epoch("time").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
            pl.col("user").cast(pl.Float64),
            pl.col("ad").cast(pl.Categorical),
            pl.col("tags").str.split("/"),
            pl.col("click").cast(pl.Boolean),
        ),
        "log.parquet",
    ),
}


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_same(one, other) if isinstance(one, tuple) else np.testing.assert_array_equal(one, other)


def test_the_clean_log(tmp_path):
    rows = read(tmp_path, text())
    assert rows.time.tolist() == [row[0] for row in ROWS]
    assert rows.label.tolist() == [1, 0, 0]
    assert len(set(rows.ad.tokens[:, 0])) == 3 and len(set(rows.viewer.tokens[:, 0])) == 2
    np.testing.assert_array_equal(rows.ad.numbers[:, 0], [1.5, 20, np.nan])
    assert rows.ad.weights[:, 0].tolist() == [[0.5, 0.5], [1, 0], [0, 0]]


@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_same_rows(tmp_path, form):
    assert_same(read(tmp_path, *SAME[form]), read(tmp_path, text(), "clean.csv"))


def test_forms_that_the_config_explains(tmp_path):
    clean = read(tmp_path, text())
    assert_same(read(tmp_path, text(header=None), columns=HEADER), clean)
    assert_same(read(tmp_path, dated("%d/%m/%Y %H:%M"), time_format="%d/%m/%Y %H:%M"), clean)


REFUSED = {
    "day or month": (dated("%d/%m/%Y %H:%M"), "line 2, column 'time'.*never guessed.*time_format"),
    "two compact forms": (text(time=lambda _: "20100112"), "line 2, column 'time'.*two ways"),
    "spreadsheet days": (text(time=lambda seconds: seconds / 86400 + 25569), "line 2.*spreadsheet"),
    "no time": (text(time=lambda seconds: seconds if seconds < 1413856800 else ""), "line 4, column 'time'"),
    "far future": (text(time=lambda seconds: seconds if seconds < 1413856800 else 4e9), "in the future.*time_zone"),
    "odd label": (text(click=lambda click: click or 0.5), "line 3, column 'click': '0.5' is not a label"),
    "no label": (text() + "1413856801,9,a,1,b,\n", "line 5, column 'click': an empty value"),
    "three labels": (text() + "1413856801,9,a,1,b,-1\n", "both 0 and -1"),
    "text for a number": (text(price=lambda price: price or "free"), "line 4, column 'price': 'free' must be a number"),
    "thousands or decimals": (text(";", price=lambda _: "1,234"), "line 2, column 'price'.*point"),
    "rounded id": (text(ad=lambda ad: f"{float(ad):.5E}"), "line 2, column 'ad'.*rounded"),
    "short row": (text() + "1413856801,9\n", "line 5: has 2 columns, not 6"),
    "missing column": (text().replace("click", "clicks"), "no column 'click'.*Did you mean 'clicks'"),
    "no header": (text(header=None), r"no column.*\[log\] columns"),
    "column twice": (
        text(header=[*HEADER[:-2], "price", "click"]).replace("user", "tags"),
        "2 columns called|no column",
    ),
    "only a header": (",".join(HEADER), "no rows"),
    "empty": ("", "is empty"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_ambiguous_or_wrong_logs_are_explained(tmp_path, form):
    content, message = REFUSED[form]
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_cut_archive_is_not_read_as_a_short_log(tmp_path):
    with pytest.raises(InputError, match="whole"):
        read(tmp_path, gzip.compress((text() + text(header=None) * 50_000).encode())[:-100], "log.csv.gz")


def test_a_column_may_change_type_late(tmp_path):
    rows = read(tmp_path, text() + text(header=None) * 400_000 + "1413856801,bob,a,1e999,b,0\n")
    assert len(rows.time) == 1_200_004
    assert len(np.unique(rows.viewer.tokens[:, 0])) == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("user,age\n7,a\n7.0,a\n", None),
        ("user,age\n7,a\n7,b\n", "line 3.*repeats line 2"),
        ("user,age\n07,a\n", "spell ids alike"),
    ],
)
def test_a_side_table_never_multiplies_rows(tmp_path, table, message):
    (tmp_path / "users.csv").write_text(table)
    user = {"table": str(tmp_path / "users.csv"), "categories": ["age"]}
    if message:
        with pytest.raises(InputError, match=message):
            read(tmp_path, text(), user=user)
    else:
        ages = read(tmp_path, text(), user=user).viewer.tokens[:, 1]
        assert len(ages) == 3 and ages[0] == ages[2] != ages[1]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("[model]\nnmae = 'fm'", "[model] nmae: unknown key (did you mean name?)"),
        ("[model]\nname = 'gbdt'", "'dcn_v2', not 'gbdt'"),
        ("[counts]\nkeys = [['site']]", "'site' is not an id or one of the `categories`"),
        ("[context]\ncategories = ['y']", "which is the outcome"),
        ("[split]\nvalidation = 0.5\ntest = 0.5", "less than 1"),
        ("[user\n", "line 4"),
    ],
)
def test_config_mistakes_are_explained(tmp_path, tables, message):
    (tmp_path / "c.toml").write_text(
        f"[log]\npath = 'x'\nlabel = 'y'\n{tables}".replace("[counts]", "time = 't'\n[counts]")
    )
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(tmp_path / "c.toml")
