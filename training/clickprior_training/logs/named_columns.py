"""Any columns of a log or its side tables, whether or not the config names them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from clickprior.attributes.fields import Column, Source
from clickprior.errors import InputError
from clickprior_training.config import Config, Party
from clickprior_training.logs import columns
from clickprior_training.logs.files import LINE, File, Frame, find_files
from clickprior_training.logs.side_table import SideTable
from clickprior_training.logs.source import log_files


class Tabled(NamedTuple):
    """A column of a side table."""

    table: SideTable
    name: str
    source: Source
    log_id: str  # the log's column that it is joined on

    def values(self, frame: Frame) -> pl.Series:
        ids = columns.tokens(frame, self.log_id, Column(self.source, "id"))
        return self.table.frame[self.name].gather(self.table.rows(ids))


class NamedColumns:
    """A name that no file has is refused at once. `user.NAME` and `ad.NAME` choose between the side tables."""

    def __init__(self, config: Config, names: Sequence[str]) -> None:
        log = config.required_log
        self.names, self._label = list(dict.fromkeys(names)), log.label
        ids = [party.id for party in (config.user, config.ad) if party.id]
        self._files = list(log_files(log, [log.label, *ids, *names]))
        self._tabled = {name: found for name in self.names if (found := self._in_a_table(config, name, ids))}

    def _in_a_table(self, config: Config, name: str, ids: list[str]) -> Tabled | None:
        found, searched = [], []
        parties: dict[Source, Party] = {"user": config.user, "ad": config.ad}
        for source, party in parties.items():
            if party.table and party.id and name not in ids:
                own_name, id_name = name.removeprefix(f"{source}."), party.table_id or party.id
                parts = [File(path, [id_name, own_name]) for path in find_files([party.table])]
                searched.append(parts[0])
                if any(part.spelling(own_name) for part in parts):
                    table = SideTable(party.table, id_name, Column(source, "id"), [own_name])
                    found.append(Tabled(table, own_name, source, party.id))
        if len(found) == 1:
            return found[0]
        if any(file.spelling(name) for file in self._files):
            return None
        if found:
            raise InputError(f"Both side tables have a column {name!r}. Write 'user.{name}' or 'ad.{name}'.")
        for file in self._files:
            file.require(name, *searched)
        return None

    def frames(self) -> Iterator[Frame]:
        """The rows that `LogReader` gives, in the same order. A value in the log wins over a table's."""
        ids = [tabled.log_id for tabled in self._tabled.values()]
        for file in self._files:
            own = [name for name in self.names if file.spelling(name)]
            for frame in file.frames({self._label, *ids, *own}):
                yield Frame(file, pl.DataFrame([frame[LINE], *(self._values(frame, n) for n in self.names)]))

    def _values(self, frame: Frame, name: str) -> pl.Series:
        if name not in self._tabled:
            return frame[name] if name in frame.names else pl.Series(name, [None] * frame.rows.height)
        tabled = self._tabled[name].values(frame).alias(name)
        return frame[name].fill_null(tabled) if name in frame.names else tabled
