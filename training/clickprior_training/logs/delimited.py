"""Delimited text, and a workbook's sheet. Every cell is text."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import duckdb
import fastexcel
import polars as pl

from clickprior.errors import InputError
from clickprior_training.logs.engine import cursor, scratch_file
from clickprior_training.logs.layout import FRAME_ROWS, LINE, plain
from clickprior_training.logs.parts import open_part, partition_values
from clickprior_training.logs.text import LONGEST_LINE, Block, Text

_HEAD_LINES = 200
_BLANK = "\x1a"  # the first cell of a blank line, which the engine would otherwise pass over uncounted


class Header(NamedTuple):
    """One way to read the first lines. The greatest is the likeliest."""

    expected_names: int
    fits: bool
    lines_alike: int
    width: int
    earliness: int
    delimiter: str
    cells: list[str]


def _headers(rows: list[list[str]], delimiter: str, expected: Collection[str], width: int | None) -> Iterator[Header]:
    wanted = set(map(plain, expected))
    usual, alike = Counter([len(row) for row in rows if row] or [0]).most_common(1)[0]
    for index, row in enumerate(rows[:50]):
        filled = sum(bool(cell.strip()) for cell in row)
        named = 0 if width else len(wanted.intersection(map(plain, row)))
        if filled and (named or len(row) == usual):
            fits = usual > 1 and (len(row) == width if width else 2 * filled > len(row))
            yield Header(named, fits, alike, usual, -index, delimiter, row)


class _Grid:
    """Rows of cells below a header, which may come again where files were joined."""

    unit = "line"

    def __init__(self, path: str, header: Header | None, columns: Sequence[str] | None) -> None:
        if header is None:
            raise InputError(f"{path}: has no header in its first 50 lines.")
        width = len(header.cells)
        if columns and len(columns) not in (width, width + len(partition_values(path))):
            raise InputError(f"{path}: has {width} columns, but [log] columns names {len(columns)}.")
        self._path, self._names = path, list(columns or header.cells)[:width]
        self._plain = list(map(plain, self._names))
        self._skipped = -header.earliness + (self._plain == list(map(plain, header.cells)))
        self._places = [str(place) for place in range(width)]

    def names(self) -> list[str]:
        return self._names

    def matches(self, name: str) -> list[str]:
        return [own for own in self._names if plain(own) == plain(name)]

    def _wanted(self, columns: list[str]) -> dict[str, str]:
        return {str(self._names.index(name)): name for name in columns}

    def _without_blanks_and_headers(self, cells: pl.DataFrame) -> pl.DataFrame:
        cells = cells.filter(pl.any_horizontal(pl.col(self._places).is_not_null()))
        headers = []
        for *row, line in cells.filter(self._is_name(self._places[-1])).select(*self._places, LINE).iter_rows():
            found = [plain(cell or "") for cell in row]
            if found == self._plain:
                headers.append(line)
            elif sorted(found) == sorted(self._plain):
                raise InputError(
                    f"{self._path}, {self.unit} {line}: is the header again, in another order. "
                    "Keep the files that were joined here apart, in one folder."
                )
        return cells.filter(~pl.col(LINE).is_in(headers))

    def _is_name(self, place: str) -> pl.Expr:
        """Or empty."""
        spellings = {spelt for name in self._names for spelt in (name.strip(), plain(name), name.strip().upper())}
        return pl.col(place).is_in(list(spellings)).fill_null(True)


def _tidy(cells: pl.DataFrame) -> pl.DataFrame:
    trimmed = cells.select(pl.all().str.strip_chars(f" {_BLANK}"))
    return trimmed.select(pl.when(pl.col(name) != "").then(pl.col(name)) for name in cells.columns)


class Delimited(_Grid):
    def __init__(self, text: Text, expected: Collection[str], columns: Sequence[str] | None) -> None:
        """The delimiter is the one that shows the expected names, or else cuts the most lines alike."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_LINE))
        lines = next(text.blocks()).text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
        headers: list[Header] = []
        for delimiter in ",\t;|":
            rows = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines]
            headers += _headers(rows, delimiter, expected, len(columns) if columns else None)
        super().__init__(text.path, max(headers, default=None), columns)
        self._text, self._delimiter = text, max(headers).delimiter
        self._blank_line = re.compile(f"\n[ \t{_BLANK}{self._delimiter}]*(?=\n)")
        self._padding = f"\n{_BLANK}{self._delimiter * (len(self._names) - 1)}"

    def rows(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        wanted = self._wanted(columns)
        for line, text in self._text.blocks(quoted=True):
            if line == 1:
                line, text = 1 + self._skipped, text.split("\n", self._skipped)[-1]
            if text:
                block = Block(line, self._blank_line.sub(self._padding, "\n" + text)[1:])
                yield self._cells(block, list(wanted) or self._places[:1]).select(LINE, *wanted).rename(wanted)

    def _cells(self, block: Block, places: list[str]) -> pl.DataFrame:
        """The other columns are read only if a row may be blank, a header, or more than one line."""
        cells = self._parse(block, places)
        doubtful = cells.lazy()
        for place in places:
            doubtful = doubtful.filter(self._is_name(place))
        if cells.height == block.text.count("\n") and doubtful.collect().is_empty():
            return cells.with_row_index(LINE, block.line)
        cells = self._parse(block, self._places, tidy=False)
        breaks = pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))
        lines = cells.select(((breaks + 1).cum_sum() - breaks - 1 + block.line).cast(pl.UInt32).alias(LINE))
        cells = _tidy(cells.select(pl.all().str.replace_all(self._padding, "\n", literal=True))).hstack(lines)
        for place, name in zip(self._places, self._names, strict=True):
            broken = cells.select(place, LINE).filter(pl.col(place).str.contains("\n", literal=True))
            swallowed = broken[place].str.count_matches(self._delimiter, literal=True) >= len(self._places) - 1
            if swallowed.any():
                raise InputError(
                    f"{self._path}, line {broken.filter(swallowed)[LINE][0]}, column {name!r}: "
                    "runs over several rows. Close or double its quote mark."
                )
        return self._without_blanks_and_headers(cells)

    def _parse(self, block: Block, places: list[str], tidy: bool = True) -> pl.DataFrame:
        with scratch_file() as file, cursor() as engine:
            file.write_bytes(block.text.encode())
            try:
                table = engine.read_csv(
                    str(file),
                    auto_detect=False,
                    header=False,
                    columns=dict.fromkeys(self._places, "VARCHAR"),
                    delimiter=self._delimiter,
                    quotechar='"',
                    escapechar='"',
                    strict_mode=True,
                    hive_partitioning=False,
                    max_line_size=file.stat().st_size + 1024,
                    buffer_size=file.stat().st_size + 2048,
                )
                cells = table.select(", ".join(f'"{place}"' for place in places)).pl()
            except duckdb.InvalidInputException as error:
                if not (found := re.search(r"CSV Error on Line: (\d+)", str(error))):
                    raise
                raise self._refusal(block.line + int(found[1]) - 1, str(error)) from None
        return _tidy(cells) if tidy else cells

    def _refusal(self, line: int, cause: str) -> InputError:
        problem = "has a quote mark that does not enclose a whole value. Quote the value, and double the marks in it."
        if found := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", cause):
            count = found[2] if int(found[2]) < int(found[1]) else f"{found[2]} or more"
            remedy = f"Quote any value that holds {self._delimiter!r}, or remove the line."
            problem = f"has {count} columns, not {found[1]}. {remedy}"
        return InputError(f"{self._path}, line {line}: {problem}")


class Workbook(_Grid):
    def __init__(self, path: str, expected: Collection[str], columns: Sequence[str] | None) -> None:
        """The sheet is the one that shows the expected names, or else the largest."""
        try:
            with open_part(path) as stream:
                book = fastexcel.read_excel(stream.read())
            sheets = {
                name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
                for name in book.sheet_names
            }
        except fastexcel.FastExcelError:
            raise InputError(f"{path}: cannot be read as a workbook; check that it is whole. Save it as CSV.") from None
        headers = {}
        for name, sheet in sheets.items():
            rows = [[cell or "" for cell in row] for row in sheet.head(_HEAD_LINES).rows()]
            if found := list(_headers(rows, "", expected, len(columns) if columns else None)):
                headers[name] = max(found)
        if not headers:
            raise InputError(f"{path}: is empty.")
        chosen = max(headers, key=lambda name: (headers[name].expected_names, sheets[name].height))
        alike = [name for name, header in headers.items() if set(header.cells) == set(headers[chosen].cells)]
        if len(alike) > 1:
            raise InputError(f"{path}: the sheets {alike} have the same columns. Save each as a file, in one folder.")
        super().__init__(path, headers[chosen], columns)
        self._sheet = sheets[chosen].rename(dict(zip(sheets[chosen].columns, self._places, strict=True)))

    def rows(self, columns: list[str]) -> Iterator[pl.DataFrame]:
        wanted = self._wanted(columns)
        cells = _tidy(self._sheet.cast(pl.String)).with_row_index(LINE, 1).slice(self._skipped)
        return self._without_blanks_and_headers(cells).select(LINE, *wanted).rename(wanted).iter_slices(FRAME_ROWS)
