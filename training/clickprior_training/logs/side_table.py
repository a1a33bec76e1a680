"""A table of users or ads, joined on the id."""

from collections.abc import Collection

import numpy as np
import polars as pl

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Column
from clickprior.attributes.values import as_text
from clickprior.errors import InputError
from clickprior.features.vocabulary import Vocabulary
from clickprior_training.logs import columns
from clickprior_training.logs.files import LINE, File, Frame, find_files


class SideTable:
    """`frame` has each id once, below a row 0 of missing values for ids that the table lacks."""

    def __init__(self, path: str, id_name: str, id_column: Column, wanted: Collection[str]) -> None:
        files = [File(found, [id_name, *wanted]) for found in find_files([path])]
        if not files[0].spelling(id_name):
            known = files[0].names[:60]
            raise InputError(f"{path}: has no column {id_name!r} to join on. Set `table_id` to its id among {known}.")
        self.path, self.id_name = path, id_name
        self.names = [name for name in wanted if files[0].spelling(name)]
        frames = [frame for file in files for frame in file.frames({id_name, *self.names})]
        if not frames:
            raise InputError(f"{path}: has no rows.")
        ids = np.concatenate([columns.tokens(frame, id_name, id_column) for frame in frames])
        whole = Frame(files[0], pl.concat([frame.rows for frame in frames], how="diagonal_relaxed"))
        whole.refuse_any(id_name, ids == id_column.token(None), "is no id. Give the row one, or remove it.")
        distinct, firsts, groups = np.unique(ids, return_index=True, return_inverse=True)
        if len(distinct) < len(ids):
            self._refuse_conflicts(whole, id_name, firsts[groups])
        self.frame = Frame(files[0], pl.concat([whole.rows.clear(1), whole.rows[firsts]]))
        self._index = Vocabulary.of(distinct, np.arange(1, len(distinct) + 1))

    def _refuse_conflicts(self, whole: Frame, id_name: str, firsts: Array) -> None:
        for name in self.names:
            for row in whole[name].ne_missing(whole[name].gather(firsts)).arg_true():
                if as_text(whole[name][row]) != as_text(whole[name][int(firsts[row])]):
                    earlier = f"{whole.file.unit} {whole[LINE][int(firsts[row])]}"
                    whole.refuse(id_name, row, f"repeats {earlier} with another {name!r}. Keep one of the two rows.")

    def rows(self, ids: Tokens) -> Array:
        return self._index.rows(ids)
