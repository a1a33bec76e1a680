"""Delimited text, JSON Lines and Parquet, local or remote, as a stream of frames that know their place."""

import csv
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any, NoReturn

import fsspec
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from clickprior.errors import InputError

LINE = "\0line"
FRAME_ROWS = 65_536
_HEAD_LINES = 200


def find_files(patterns: Sequence[str]) -> list[str]:
    """Files, globs and folders as a list of files, each once."""
    found: list[str] = []
    for pattern in patterns:
        system, path = fsspec.url_to_fs(pattern)
        if system.isfile(path):
            matches = [path]
        else:
            listed = system.find(path) if system.isdir(path) else filter(system.isfile, system.glob(path))
            matches = sorted(match for match in listed if match.rsplit("/", 1)[-1][0] not in "._")
        if not matches:
            raise InputError(f"{pattern}: no such file. Paths in a config are relative to the config.")
        found += map(system.unstrip_protocol, matches) if "://" in pattern else matches
    return list(dict.fromkeys(found))


def _plain(name: str) -> str:
    return name.strip().casefold()


@dataclass
class Frame:
    """Some rows of a file. Nested values are JSON text."""

    file: "File"
    rows: pl.DataFrame

    @property
    def names(self) -> list[str]:
        return [name for name in self.rows.columns if name != LINE]

    def __getitem__(self, column: str) -> pl.Series:
        return self.rows[column]

    def refuse(self, column: str, row: int, problem: str) -> NoReturn:
        value = self.rows[column][row]
        shown = "an empty value" if value is None else repr(value)[:80]
        place = f"{self.file.path}, {self.file.unit} {self.rows[LINE][row]}, column {column!r}"
        raise InputError(f"{place}: {shown} {problem}")

    def refuse_any(self, column: str, bad: Any, problem: str) -> None:
        if (marks := pl.Series(bad).fill_null(False)).any():
            self.refuse(column, marks.arg_true()[0], problem)


class File:
    """One table. `expected` names help to find the header; `columns` stand in where there is none."""

    def __init__(self, path: str, expected: Collection[str] = (), columns: Sequence[str] | None = None) -> None:
        self.path, self.unit = path, "line"
        suffixes = set(path.rsplit("/", 1)[-1].lower().split(".")[1:])
        with self._open() as stream:
            if stream.read(4) == b"PAR1":
                self.unit, self._read = "row", self._parquet
                self.names: list[str] = pyarrow.parquet.read_schema(stream).names
                return
        if suffixes & {"xls", "xlsx"}:
            raise InputError(f"{path}: is a workbook. Save it as CSV (UTF-8).")
        with self._open() as stream:
            head = [line.decode("utf-8-sig") for line in islice(stream, _HEAD_LINES)]
        first = next((line.strip() for line in head if line.strip()), None)
        if first is None:
            raise InputError(f"{path}: is empty.")
        if first.startswith("{") or suffixes & {"json", "jsonl", "ndjson"}:
            self._read, self.names = self._json_lines, self._json_names(expected)
        else:
            self._read = self._delimited
            self._find_header("".join(head).replace("\r\n", "\n").replace("\r", "\n").split("\n"), expected, columns)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        system, path = fsspec.url_to_fs(self.path)
        try:
            with system.open(path, compression="infer") as stream:
                yield stream
        except UnicodeDecodeError:
            raise InputError(f"{self.path}: is not UTF-8 text. Save it as UTF-8.") from None
        except (OSError, EOFError, pa.ArrowException, csv.Error, *_DAMAGE) as error:
            raise InputError(f"{self.path}: cannot be read; check that it is whole and UTF-8. ({error})") from None

    def spelling(self, name: str) -> str | None:
        """The file's own name for a column, whatever its case and the spaces around it."""
        matches = [own for own in self.names if own == name] or [n for n in self.names if _plain(n) == _plain(name)]
        if len(matches) > 1:
            raise InputError(f"{self.path}: has {len(matches)} columns called {name!r}. Rename all but one.")
        return matches[0] if matches else None

    def require(self, name: str, *beside: "File") -> str:
        """`beside` are the side tables that might have had it."""
        if (own := self.spelling(name)) is None:
            known = self.names + [other for table in beside for other in table.names]
            near = get_close_matches(name, known, n=2)
            hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"The columns are {known[:60]}."
            if any(re.fullmatch(r"[\d.]+", other) for other in self.names):
                hint += " If it has no header, name them in [log] columns."
            nor = "".join(f", nor has {table.path}" for table in beside)
            raise InputError(f"{self.path}: has no column {name!r}{nor}. {hint}")
        return own

    def frames(self, columns: Collection[str]) -> Iterator[Frame]:
        """The named columns of every row that is not blank."""
        own = {name: self.require(name) for name in columns}
        with self._open() as stream:
            for rows in self._read(stream, list(dict.fromkeys(own.values()))):
                if rows.height:
                    yield Frame(self, rows.select(LINE, *(pl.nth(rows.columns.index(own[n])).alias(n) for n in own)))

    def _parquet(self, stream: Any, columns: list[str]) -> Iterator[pl.DataFrame]:
        line = 1
        for batch in pyarrow.parquet.ParquetFile(stream, pre_buffer=False).iter_batches(FRAME_ROWS, columns=columns):
            rows = pl.DataFrame({name: _flat(batch[name]) for name in columns})
            yield rows.with_row_index(LINE, line)
            line += rows.height

    def _json_names(self, expected: Collection[str]) -> list[str]:
        """A key may first appear on any line, so the search goes on until the expected ones are found."""
        names: dict[str, Any] = {}
        wanted = set(map(_plain, expected))
        with self._open() as stream:
            for numbers, lines in _numbered_lines(stream, 1000):
                for number, line in zip(numbers, lines, strict=True):
                    names |= self._json_object(number, line)
                if wanted <= set(map(_plain, names)):
                    break
        return list(names)

    def _json_object(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            if isinstance(
                value := orjson.loads(_NOT_FINITE.sub(lambda found: found[1] + _AS_JSON[found[2]], line)), dict
            ):
                return value
        except orjson.JSONDecodeError:
            pass
        raise InputError(f"{self.path}, line {number}: is not one JSON object. Write one whole object on each line.")

    def _json_lines(self, stream: Any, columns: list[str]) -> Iterator[pl.DataFrame]:
        for numbers, lines in _numbered_lines(stream, FRAME_ROWS):
            try:
                rows = pl.read_ndjson(b"".join(lines), schema=dict.fromkeys(columns, pl.String))
            except pl.exceptions.PolarsError:  # such as the bare NaN that Python's json module writes
                objects = [self._json_object(n, line) for n, line in zip(numbers, lines, strict=True)]
                rows = pl.read_ndjson(b"\n".join(map(orjson.dumps, objects)), schema=dict.fromkeys(columns, pl.String))
            yield rows.with_columns(pl.Series(LINE, numbers))

    def _find_header(self, lines: list[str], expected: Collection[str], columns: Sequence[str] | None) -> None:
        """The delimiter is the one that shows the expected names, or else cuts the most lines alike."""
        wanted = set(map(_plain, expected))
        candidates = []
        for delimiter in ",\t;|":
            rows = [next(csv.reader([line], delimiter=delimiter), []) for line in lines[:_HEAD_LINES]]
            width, alike = Counter(len(row) for row in rows if row).most_common(1)[0]
            for index, row in enumerate(rows[:50]):
                filled = sum(bool(cell.strip()) for cell in row)
                named = 0 if columns else len(wanted.intersection(map(_plain, row)))
                if filled and (named or len(row) == width):
                    fits = width > 1 and (len(row) == len(columns) if columns else 2 * filled > len(row))
                    candidates.append(((named, fits, alike, width, -index), delimiter, index, row))
        if not candidates:
            raise InputError(f"{self.path}: has no header in its first 50 lines.")
        _, self._delimiter, index, row = max(candidates)
        if columns and len(columns) != len(row):
            raise InputError(f"{self.path}: has {len(row)} columns, but [log] columns names {len(columns)}.")
        self.names = list(columns or row)
        self._skipped = index + (list(map(_plain, self.names)) == list(map(_plain, row)))

    def _delimited(self, stream: Any, columns: list[str]) -> Iterator[pl.DataFrame]:
        ragged = []

        def on_ragged(row: Any) -> str:
            if row.text.strip(f" \t\x1a{self._delimiter}"):
                ragged.append(row)
                return "error"
            return "skip"

        places = [str(index) for index in range(len(self.names))]
        wanted = {str(self.names.index(name)): name for name in columns}
        line = self._skipped + 1
        try:
            for batch in pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=4 << 20, skip_rows=self._skipped, column_names=places
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()), include_columns=list(wanted)
                ),
            ):
                rows = pl.DataFrame(batch).select(pl.all().str.strip_chars(" ").replace("", None)).rename(wanted)
                frame = Frame(self, rows.with_row_index(LINE, line))
                for name in columns:  # an unclosed quote would swallow the rows after it
                    swallowed = frame[name].str.contains("\n", literal=True) & (
                        frame[name].str.count_matches(self._delimiter, literal=True) >= len(places) - 1
                    )
                    frame.refuse_any(name, swallowed, "runs over several rows. Close or double its quote mark.")
                yield frame.rows.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
                line += rows.height
        except pa.ArrowInvalid as error:
            if ragged:
                raise InputError(
                    f"{self.path}, line {ragged[0].number}: has {ragged[0].actual_columns} columns, not {len(places)}. "
                    f"Quote any value that holds {self._delimiter!r}, or remove the line."
                ) from None
            if not re.search("Empty CSV|Could not skip", str(error)):  # nothing follows the header
                raise


_DAMAGE = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_NOT_FINITE = re.compile(rb'("\s*:\s*)(NaN|-?Infinity)(?=\s*[,}])')
_AS_JSON = {b"NaN": b"null", b"Infinity": b"1e308", b"-Infinity": b"-1e308"}


def _numbered_lines(stream: Any, size: int) -> Iterator[tuple[Sequence[int], Sequence[bytes]]]:
    lines = ((n, line.removeprefix(b"\xef\xbb\xbf")) for n, line in enumerate(stream, 1) if line.strip())
    while block := list(islice(lines, size)):
        yield [number for number, _ in block], [line for _, line in block]


def _flat(values: Any) -> pl.Series:
    if pa.types.is_nested(values.type):
        nested = values.to_pylist(maps_as_pydicts="lossy")
        texts = [None if v is None else orjson.dumps(v, default=str, option=orjson.OPT_NON_STR_KEYS) for v in nested]
        return pl.Series(texts, dtype=pl.Binary).cast(pl.String)
    series = pl.Series(values)
    return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum, pl.Binary, pl.Null) else series


def version_of(path: str) -> str:
    """Changes whenever what `find_files` named does."""
    system, inner = fsspec.url_to_fs(path)
    return str(system.ukey(inner))
