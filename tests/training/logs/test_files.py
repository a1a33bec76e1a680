"""Folders, archives and types as teams keep them."""

import shutil
import uuid

import fsspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from clickprior.attributes.fields import Column
from clickprior.errors import InputError
from clickprior_training.config import parse_config
from clickprior_training.logs.files import LINE, File, find_files
from clickprior_training.logs.named_columns import NamedColumns
from clickprior_training.logs.side_table import SideTable


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def rows(path, *names):
    frames = [frame for found in find_files([str(path)]) for frame in File(found).frames(set(names) - {LINE})]
    return [row for frame in frames for row in frame.rows.select(names).rows()]


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_only_the_finished_parts_are_read_with_their_partitions(tmp_path, archive):
    parts = {"s=a%20b/0.csv": "x\n1\n", "s=c/0.csv": "x\n2\n", "s=c/1.csv": "", "s=c/2.csv": "\n"}
    folder = write(tmp_path / "log", parts | {"s=c/_temporary/0/0.csv": "x\n3\n", "s=c/3.csv.tmp": "x\n4\n"})
    path = shutil.make_archive(str(folder), archive, folder) if archive else folder
    assert rows(path, "s", "x") == [("a b", "1"), ("c", "2")]


def test_a_delta_table_gives_its_current_rows(tmp_path):
    for x in (1, 2):
        table = pl.DataFrame({"x": [x], "s": ["a b:c"]})
        table.write_delta(tmp_path, mode="overwrite", delta_write_options={"partition_by": ["s"]})
    assert rows(tmp_path, "s", "x") == [("a b:c", 2)]


def test_a_remote_folder():
    system = fsspec.filesystem("memory")
    with system.open("/remote-log/0.parquet", "wb") as stream:
        pyarrow.parquet.write_table(pa.table({"x": [1]}), stream)
    assert rows("memory://remote-log", "x") == [(1,)]
    system.rm("/remote-log", recursive=True)


def test_parquet_types(tmp_path):
    key, time = uuid.uuid4(), pa.array([60], pa.timestamp("s", "+05:30"))
    table = pa.table({"u": pa.array([key.bytes], pa.uuid()), "b": [b"\xff\x01"], "t": time, "d": [{"site": "a"}]})
    pyarrow.parquet.write_table(table, tmp_path / "log[1].parquet")
    assert rows(tmp_path, "u", "b", "d.site", "d") == [(str(key), "ff01", "a", '{"site":"a"}')]
    assert rows(tmp_path, "t")[0][0].timestamp() == 60


def test_json_keys_may_be_nested_or_late(tmp_path):
    write(tmp_path, {"log.jsonl": '{"d": {"s": "a"}, "w": {"p": 1}}\n' * 9000 + '{"late": 1, "w": {"q": 2}}\n'})
    assert File(str(tmp_path / "log.jsonl")).names == ["d.s", "w", "late"]
    assert rows(tmp_path, "d.s", "w", "late")[-2:] == [("a", '{"p":1}', None), (None, '{"q":2}', "1")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('[{"a": 1, "b": "Köln"}]', [(1, "Köln")]),
        ("a,b\n1,Köln\n".encode("cp1252"), [(2, "Köln")]),
        ('a,b\n1,"x\n\ny"\n\n\ufeffa,b\n2,z\n', [(2, "x\n\ny"), (7, "z")]),
        ("a,b\n1," + "x" * 200_000, [(2, "x" * 200_000)]),
    ],
    ids=["array", "Windows-1252", "joined files", "long cell"],
)
def test_text_keeps_its_values_and_lines(tmp_path, content, expected):
    assert rows(write(tmp_path, {"log": content}), LINE, "b") == expected


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(InputError, match="line 2: is over 16 MB"):
        rows(write(tmp_path, {"log.csv": "a,b\n" + "x" * (21 << 20)}), "a")


def test_the_parts_of_a_side_table_may_differ(tmp_path):
    write(tmp_path, {"0.csv": "id,a\n1,x\n", "1.csv": "id,a,b\n2,y,z\n"})
    table = SideTable(str(tmp_path), "id", Column("ad", "id"), ["a", "b"])
    assert set(table.frame.rows.select("a", "b").rows()[1:]) == {("x", None), ("y", "z")}


def test_a_stray_byte_does_not_garble_the_other_accents(tmp_path):
    (tmp_path / "log.csv").write_bytes("city,n\nKöln,1\nMálaga,2\n".encode() + b"Orl\xe9ans,3\n")
    with pytest.raises(InputError, match="mixes UTF-8"):
        File(str(tmp_path / "log.csv"))


def test_a_side_table_may_list_the_all_zero_id(tmp_path):
    (tmp_path / "users.csv").write_text(f"id,age\n{uuid.UUID(int=0)},1\nu1,2\n")
    table = SideTable(str(tmp_path / "users.csv"), "id", Column("user", "id"), ["age"])
    assert table.frame["age"].to_list() == [None, "2"]


def test_kept_columns_have_every_row_of_every_part(tmp_path):
    write(tmp_path, {"1.csv": "ad,click\na,1\nb,\n", "2.csv": "ad,click,new\nc,,x\n"})
    config = parse_config({"log": {"path": str(tmp_path), "label": "click"}, "ad": {"id": "ad"}})
    kept = [row for frame in NamedColumns(config, ["ad", "new"]).frames() for row in frame.rows["ad", "new"].rows()]
    assert kept == [("a", None), ("b", None), ("c", "x")]


def test_a_workbook_gives_the_sheet_with_the_expected_names(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        pl.DataFrame({"note": list("abcde")}).write_excel(book, "notes")
        pl.DataFrame({"ad": ["007", "é"], "click": [1, 0]}).write_excel(book, "rows")
    (frame,) = File(str(tmp_path / "log.xlsx"), ["ad", "click"]).frames(["ad", "click"])
    assert frame.rows["ad", "click"].rows() == [("007", "1"), ("é", "0")]
