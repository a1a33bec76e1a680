import math

import numpy as np
import polars as pl
import pytest

from clickprior.errors import InputError
from clickprior_training.config import parse_config
from clickprior_training.logs.reader import LogReader

VECTORS = [None, [0.5, -1.25, 3.0], [0.1, 2e-5, 0.0]]
AS_TEXT = pl.col("v").cast(pl.List(pl.String)).list.join(" ")
WRITERS = {
    "lists.parquet": lambda rows, path: rows.write_parquet(path),
    "arrays.parquet": lambda rows, path: rows.cast({"v": pl.Array(pl.Float32, 3)}).write_parquet(path),
    "log.jsonl": lambda rows, path: rows.write_ndjson(path),
    "log.csv": lambda rows, path: rows.with_columns(AS_TEXT).write_csv(path),
}


def read(folder, name, vectors, **table):
    WRITERS[name](pl.DataFrame({"y": [0, 1, 0], "ad": [1, 2, 3], "v": vectors}), folder / name)
    log = {"path": str(folder / name), "label": "y"}
    (rows,) = LogReader(parse_config({"log": log, "ad": {"id": "ad", "vectors": ["v"], **table}}))
    return rows.ad.vectors


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_vectors(tmp_path, name):
    np.testing.assert_equal(read(tmp_path, name, VECTORS), np.array([[math.nan] * 3, *VECTORS[1:]], np.float32))


def test_a_side_table_fills_the_gaps_in_the_log(tmp_path):
    (tmp_path / "ads.csv").write_text('ad,v\n1,"[7, 8, 9]"\n2,"[0, 0, 0]"\n')
    found = read(tmp_path, "lists.parquet", VECTORS, table=str(tmp_path / "ads.csv"))
    np.testing.assert_equal(found, np.array([[7, 8, 9], *VECTORS[1:]], np.float32))


@pytest.mark.parametrize(("name", "place"), [("lists.parquet", "row 3"), ("log.csv", "line 4")])
@pytest.mark.parametrize(
    ("wrong", "problem"),
    [([1.0, 2.0], "has 2 numbers, and must have 3"), ([1.0, math.inf, 2.0], "not finite, at index 1")],
)
def test_a_wrong_vector_is_refused_with_its_place(tmp_path, name, place, wrong, problem):
    with pytest.raises(InputError, match=f"{name}, {place}, column 'v'.*{problem}"):
        read(tmp_path, name, [*VECTORS[:2], wrong])
