"""Ads as one model sees them, a row for each: the ad tower's outputs, and the hashes for the count keys.

An ad is known by its id and the attributes that were sent with it, without its pair values and without anything that
the model does not read. Its row is made again when its catalogue entry changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from clickprior.arrays import Array, reserved, take
from clickprior.attributes.fields import SideValues
from clickprior.features.cache import CachedEncoder
from clickprior.models.model import Model
from clickprior.schemas import MAX_ADS
from clickprior.scoring.ad_json import AdColumns, AdScanner
from clickprior.scoring.ad_values import SideReader, read_ids
from clickprior.scoring.slots import SLOT, Slots
from clickprior.store import catalogue, names

MAX_BYTES = 600 << 20
"""Room for a million ads of a network of the default kind. Only the rows that are used take memory."""
_NAME = np.dtype("S48")
"""A longer name in the store is worked out whenever it is needed."""
_NO_ENTRY = xxh3_64_intdigest(b"")


class Wanted(NamedTuple):
    """The ads of a batch whose catalogue entries have to be read, those without an encoded row first."""

    places: Array
    names: list[bytes]  # in the store
    new: SideValues | None  # of those first ones, as they were sent


NOTHING_WANTED = Wanted(np.empty(0, np.int64), [], None)


class AdCache:
    def __init__(self, model: Model, capacity: int | None = None) -> None:
        self.model, features = model, model.features
        side, pair = features.ad_side, features.pair_side
        self.scanner = AdScanner([column.name for column in side.columns], [column.name for column in pair.columns])
        self._reader, self.pair_reader = SideReader(side, 0), SideReader(pair, len(side.columns))
        self.count_encoder = CachedEncoder(features)

        def column(dtype: np.typing.DTypeLike, *shape: int) -> Array:
            return reserved(dtype, self.slots.capacity, *shape)

        flags_bytes = len(side.tokens) + len(side.columns) + 1
        outputs_bytes = sum(output.nbytes for output in model.blank_ad_outputs)
        row_bytes = SLOT.itemsize + _NAME.itemsize + 8 * (2 + len(features.keys.names)) + flags_bytes + outputs_bytes
        self.slots = Slots(capacity or max(MAX_BYTES // row_bytes, 2 * MAX_ADS))
        self._names, self._entries = column(_NAME), column(np.uint64)  # the entry's name in the store, and its hash
        self.hashes = column(np.uint64, len(features.keys.names))
        self.trained = column(bool, len(side.tokens))  # whether the id and each category has an embedding of its own
        self.missing = column(bool, len(side.columns))
        self.unknown = column(bool)  # sent as a bare id, and not in the catalogue
        self.outputs = [column(output.dtype, *output.shape[1:]) for output in model.blank_ad_outputs]
        self.revision = 0  # rises whenever the hashes of a row that a batch may hold change

    def wanted(self, sent: AdColumns, rows: Array, fresh_since: Array) -> Wanted:
        """`fresh_since` has a time for each shard.

        New rows get the hashes of what was sent, so that their counts can be read along with their entries.
        """
        places = self.slots.stale(rows, fresh_since)
        if not len(places):
            return NOTHING_WANTED
        encoded = self.slots.filled[rows[places]]
        new, old = places[~encoded], places[encoded]
        old_names = self._names[rows[old]].tolist()
        if not all(old_names):
            old_names = list(map(names.ad, read_ids(sent, old)))
        if not len(new):
            return Wanted(old, old_names, None)
        ids = read_ids(sent, new)
        values, new_names = self._reader.read(sent, new, ids), list(map(names.ad, ids))
        self._names[rows[new]] = [name if len(name) <= _NAME.itemsize and name[-1] else b"" for name in new_names]
        self.slots.groups[rows[new]] = list(map(names.shard_number, new_names))
        self.hashes[rows[new]] = self.model.features.keys.ad_hashes(values.tokens)
        return Wanted(np.concatenate([new, old]), new_names + old_names, values)

    def update(
        self, sent: AdColumns, rows: Array, wanted: Wanted, entries: Sequence[bytes | None], read_at: float
    ) -> None:
        """Encode the ads that are new or whose entries have changed. If the store failed, `read_at` is 0."""
        own_rows, slots = rows[wanted.places], self.slots
        hashes = np.array([xxh3_64_intdigest(entry) if entry else _NO_ENTRY for entry in entries], np.uint64)
        is_newest = slots.read_at[own_rows] <= read_at
        outdated = np.flatnonzero(is_newest & ((self._entries[own_rows] != hashes) | ~slots.filled[own_rows]))
        if len(outdated):
            places = wanted.places[outdated]
            if wanted.new and outdated[-1] < len(wanted.new.tokens):
                as_sent = take(wanted.new, outdated)
            else:
                as_sent = self._reader.read(sent, places, read_ids(sent, places))
            self._encode(rows[places], sent, places, as_sent, [entries[index] for index in outdated.tolist()])
            self._entries[rows[places]] = hashes[outdated]
        slots.read_at[own_rows[is_newest]] = read_at

    def _encode(
        self, rows: Array, sent: AdColumns, places: Array, as_sent: SideValues, entries: list[bytes | None]
    ) -> None:
        features = self.model.features
        given = sent.fingerprints[places, self._reader.columns] != 0
        is_listed = np.fromiter(map(catalogue.is_listed, entries), bool, len(entries))
        values = self._completed(as_sent, given, entries) if is_listed.any() else as_sent
        for kept, output in zip(self.outputs, self.model.ad_tower(values), strict=True):
            kept[rows] = output
        hashes = features.keys.ad_hashes(values.tokens)
        self.revision += not np.array_equal(hashes, self.hashes[rows])
        self.hashes[rows] = hashes
        self.trained[rows] = features.vocabulary.rows(values.tokens) != 0
        self.missing[rows] = missing = features.ad_side.missing_in(values)
        is_bare = ~missing[:, 0] & ~given[:, 1:].any(axis=1) & (given.shape[1] > 1)
        self.unknown[rows] = is_bare & ~is_listed
        self.slots.filled[rows] = True

    def _completed(self, as_sent: SideValues, given: Array, entries: list[bytes | None]) -> SideValues:
        every = np.arange(len(entries))
        found, _ = self.scanner.scan(catalogue.attributes_json(entries), np.zeros_like(every))
        stored = self._reader.read(found, every, stored=True)
        given[:, 0] = True
        return self.model.features.ad_side.chosen(given, as_sent, stored)

    def ids_in_use(self, most: int) -> list[str]:
        """Of catalogue ads that are used often."""
        rows = np.arange(1, min(len(self.slots), 4 * most))
        rows = rows[self.slots.filled[rows] & (self._entries[rows] != _NO_ENTRY)]
        hottest = rows[np.argsort(-self.slots.table["uses"][rows].astype(np.int8), kind="stable")[:most]]
        return [names.entry_id(name) for name in self._names[hottest].tolist() if name]
