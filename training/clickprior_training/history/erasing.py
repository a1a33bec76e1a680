"""Removing users from the history and from all that follows from it, for good."""

import time
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Tokens
from clickprior.attributes.values import as_user_id
from clickprior.counts.keys import ALWAYS, USER, describe
from clickprior.errors import InputError
from clickprior.settings import Settings
from clickprior_training.history import catalogue_table, snapshots, tidying
from clickprior_training.history.attachments import Attachments
from clickprior_training.history.subtracting import user_cells, without_users
from clickprior_training.history.syncing import sync_store
from clickprior_training.history.table import DIVERGED, INHERITED, REWRITTEN, Edit, History, patiently
from clickprior_training.history.tallies import Pruned, with_cells
from clickprior_training.history.tombstones import USER_ID, Tombstones
from clickprior_training.history.updating import update
from clickprior_training.history.wanted_keys import wanted_keys
from clickprior_training.progress import Progress, quiet

ERASED = Tombstones.MARK


class Erased(NamedTuple):
    users: int
    found: int  # those who had rows
    impressions: int


def erased_users(history: History) -> Tokens:
    return Tombstones(history).users


def erase(settings: Settings, user_ids: Collection[str], progress: Progress = quiet) -> Erased:
    """Safe to repeat. One that was cut short has to be, to remove the files that it had replaced."""
    ids = sorted({as_user_id(user_id) for user_id in user_ids} - {""})
    if not ids:
        raise InputError("There is nobody to erase. Pass --user ID, or --users FILE with one id a line.")
    erased_at = time.time()
    update(settings, None, progress)
    erased = patiently(partial(_erase_rows, settings, ids, erased_at))
    catalogue_table.erase_users(settings, ids)
    sync_store(settings, wanted_keys(settings), progress)
    return erased


def _erase_rows(settings: Settings, ids: list[str], erased_at: float) -> Erased:
    history = History.of(settings).created()
    users = np.array(list(map(USER_ID.token, ids)), np.uint64)
    theirs = pl.col("user_id").is_in(pl.Series(ids).implode()).fill_null(False)
    found = history.rows().filter(theirs).group_by("day", "added_in", "user_id").len().collect()
    marks = dict.fromkeys([ERASED, DIVERGED, REWRITTEN], history.batch + 1) | Tombstones(history).add(users, erased_at)

    pruned, dropped = Pruned(history), []
    their_cells = pl.col(describe(ALWAYS[USER])).is_in(pl.Series(user_cells(users)).implode())
    for name in pruned.live():
        frame = pruned.read(name)
        if (own := frame.filter(their_cells)).height:
            dropped.append(own)
            marks |= pruned.detach(name)
            marks |= pruned.add(frame.filter(~their_cells)) if own.height < frame.height else {}

    inherited = Attachments(history, "inherited")
    if base := snapshots.inherited(history):
        whole = with_cells(history.rows().filter(theirs, added_in=INHERITED).collect(), base.header.keys)
        rows = pl.concat([whole, *dropped], how="diagonal").filter(added_in=INHERITED)
        remaining = without_users(base.cells(), base.header.keys, users, rows)
        marks |= inherited.detach(base.name) | inherited.attach("npz", snapshots.encode(base.header, remaining))

    files_before = tidying.data_files(history)
    edit = Edit(found.select("day", "added_in").unique(), lambda rows: rows.filter(~theirs))
    history = history.commit([], edit, marks)
    tidying.remove_replaced(history, files_before)
    kept = snapshots.Snapshots(history)
    kept.remove(kept.names())

    in_table = user_cells(np.array(list(map(USER_ID.token, found["user_id"].unique())), np.uint64))
    with_rows = np.unique(np.concatenate([in_table, *(own[describe(ALWAYS[USER])].to_numpy() for own in dropped)]))
    return Erased(len(ids), len(with_rows), int(found["len"].sum()) + sum(own.height for own in dropped))
