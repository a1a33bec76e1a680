"""A table of users or ads, joined on the id."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Column
from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior.features.vocabulary import Vocabulary
from clickprior_training.logs import columns, vectors
from clickprior_training.logs.files import LINE, File, Frame, find_files


class SideTable:
    """`frame` has each id once, below a row 0 of missing values for ids that the table lacks."""

    def __init__(
        self, path: str, id_name: str, id_column: Column, wanted: Collection[str], vector_columns: Sequence[Column] = ()
    ) -> None:
        files = [File(found, [id_name, *wanted]) for found in find_files([path])]
        files = [file for file in files if not file.is_empty]
        for file in files:
            if not file.spelling(id_name):
                remedy = f"Set `table_id` to its id among {file.names[:60]}."
                raise InputError(f"{file.path}: has no column {id_name!r} to join on. {remedy}")
        self.path, self.id_name = path, id_name
        self.names = [name for name in wanted if any(file.spelling(name) for file in files)]
        lists = [column.name for column in vector_columns]
        frames = [
            vectors.checked(frame, vector_columns)
            for file in files
            for frame in file.frames({id_name, *filter(file.spelling, self.names)}, lists)
        ]
        if not frames:
            raise InputError(f"{path}: has no rows.")
        frames = [_identified(frame, id_name, id_column) for frame in frames]
        tokens = [columns.tokens(frame, id_name, id_column) for frame in frames]
        whole = pl.concat([frame.rows for frame in frames], how="diagonal_relaxed")
        whole = whole.with_columns(pl.lit(None, pl.String).alias(n) for n in self.names if n not in whole.columns)
        distinct, firsts, groups = np.unique(np.concatenate(tokens), return_index=True, return_inverse=True)
        if len(distinct) < whole.height:
            self._refuse_conflicts(whole, frames, firsts[groups])
        self.frame = Frame(files[0], pl.concat([whole.clear(1), whole[firsts]]))
        self._index = Vocabulary.of(distinct, np.arange(1, len(distinct) + 1))

    def _refuse_conflicts(self, whole: pl.DataFrame, frames: list[Frame], firsts: Array) -> None:
        ends = np.cumsum([frame.rows.height for frame in frames])
        for name in self.names:
            for row in whole[name].ne_missing(whole[name].gather(firsts)).arg_true():
                first = int(firsts[row])
                if whole[name].dtype == pl.List or as_text(whole[name][row]) != as_text(whole[name][first]):
                    file, other = (frames[index].file for index in np.searchsorted(ends, [row, first], "right"))
                    earlier = f"{other.unit} {whole[LINE][first]}" + ("" if other is file else f" of {other.path}")
                    problem = f"repeats {earlier} with another {name!r}. Keep one of the two rows."
                    Frame(file, whole).refuse(self.id_name, row, problem)

    def rows(self, ids: Tokens) -> Array:
        return self._index.rows(ids)


def _identified(frame: Frame, id_name: str, id_column: Column) -> Frame:
    """Without the row of the all-zero advertising id, which is no user's."""
    frame.refuse_any(id_name, columns.texts(frame, id_name).is_null(), "is no id. Give the row one, or remove it.")
    return Frame(frame.file, frame.rows.filter(columns.tokens(frame, id_name, id_column) != id_column.token(None)))
