"""What a retraining will do: which rows it replays, learns and is judged on, and which weights it starts from."""

import math
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, take
from clickprior.attributes.fields import Fields
from clickprior.counts.keys import Key, Keys, with_builtins
from clickprior.models.manifest import FORMAT_VERSION, Lineage
from clickprior.models.model import Model
from clickprior_training.config import Config, SplitConfig, parse_config
from clickprior_training.history import counting, erasing, new_rows, reading, stalls
from clickprior_training.history.new_rows import Learnt, Period
from clickprior_training.history.table import History
from clickprior_training.keys.choosing import with_chosen_keys
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress
from clickprior_training.replay.dataset import Dataset, Past, Split
from clickprior_training.replay.replay import Opening

FEWEST_NEW_ROWS = 200
SHARES = SplitConfig(validation=0.1, test=0.1)
"""Of the new rows. The test rows are the gate's, and the next retraining learns from them."""
GATE_CLICKS, MOST_FOR_GATE = 1000, 0.5
"""Where its usual share of the new rows has fewer clicks than this, the gate gets more, up to this share."""
HELD_OUT_ROWS = 20_000
"""However few rows are new, training afresh validates on this many, or on its share of all rows if that is less."""
OUTGROWN = 8
"""Weights that began on a small log start afresh once replay has this many times its rows."""
KEPT_GAPS = 100


class TooFew(NamedTuple):
    rows: int


class Stalled(NamedTuple):
    reasons: list[str]


class Plan(NamedTuple):
    history: History
    start: float  # of the rows that are replayed
    stop: float
    window_seconds: float
    split: Split
    skipped: Array
    known_stop: int
    parent: Model | None
    kept_keys: list[Key] | None  # the live version's, for a config that names none. Without them, it chooses
    live_is_rival: bool  # it has learnt none of the test rows
    usual_rate: float
    lineage: Lineage

    def log(self, fields: Fields, progress: Progress) -> SortedLog:
        rows = reading.rows_between(self.history, fields, self.start, self.stop, self.window_seconds)
        return SortedLog(rows, progress)

    def opening(self, keys: Keys, progress: Progress) -> Opening:
        return counting.opening(self.history, keys, self.start, progress)

    def dataset(self, config: Config, progress: Progress) -> Dataset:
        """Its config names its keys."""
        fields = config.fields
        log = self.log(fields, progress)
        if self.kept_keys is not None:
            config = config.with_keys(self.kept_keys)
        config = with_chosen_keys(config, log, self.split.train, self.skipped)
        past = Past(
            opening=self.opening(Keys(with_builtins(config.keys), fields.viewer_side, fields.ad_side), progress),
            earlier_rows=max(0, self.history.size - log.size) if self.parent else 0,
            skipped=self.skipped,
            gaps=self.lineage.gaps,
            known_stop=self.known_stop,
        )
        return Dataset(config, log, self.split, past)


def make_plan(
    history: History,
    config: Config,
    live: Model | None,
    closed_until: float,
    window_seconds: float,
    fresh: bool,
    force: bool,
) -> Plan | TooFew | Stalled:
    """Impressions after `closed_until` are left out, since they may yet be clicked. `force` overlooks a stall."""
    learnt = _learnt_by(live, history)
    kept_keys = _keys_to_keep(live, config) if live and not fresh else None
    keyed = config if kept_keys is None else config.with_keys(kept_keys)
    parent = live if live and not fresh and _can_go_on_from(live, keyed) else None
    mended = new_rows.with_clicks_since(history, learnt)
    start = new_rows.replay_start(history, learnt, mended) if parent else -math.inf
    rows = new_rows.outline(history, learnt, mended, start, closed_until, window_seconds)
    gaps = [gap for gap in learnt.gaps if gap not in mended]
    gaps += stalls.lagging_tail(rows) if (rows.imported & rows.new).any() or not parent else []

    usable = take(rows, ~new_rows.within(rows.time, gaps))
    unread = int(np.count_nonzero(usable.late | (usable.time > (live.manifest.read_until if live else -math.inf))))
    must_forget = fresh and (history.mark(erasing.ERASED) or 0) > _founding_batch(live, history)
    if unread < FEWEST_NEW_ROWS and not (must_forget and len(usable.time) >= FEWEST_NEW_ROWS):
        return TooFew(unread)
    usual_rate = stalls.usual_click_rate(usable)
    fall = stalls.find_fall(usable, usual_rate)
    if not force and (reasons := stalls.stalled(usable, fall, usual_rate)):
        return Stalled(reasons)
    usable = stalls.allowing_for(fall, usable)
    unchecked = usable.new if parent else usable.new | ~usable.imported
    gaps += stalls.click_gaps(take(usable, np.logical_or.accumulate(unchecked)), usual_rate)

    in_gap = new_rows.within(rows.time, gaps)
    if parent and _is_outgrown(parent, int(np.count_nonzero(~in_gap))):
        parent = kept_keys = None
    skipped = in_gap | ~rows.new if parent else in_gap
    places = np.flatnonzero(~skipped)
    if len(places) < FEWEST_NEW_ROWS:
        return TooFew(len(places))
    newest = int(np.count_nonzero(rows.time[places] > learnt.until))
    live_is_rival = parent is not None or min(newest, unread) >= FEWEST_NEW_ROWS
    judged = len(places) if parent else newest * live_is_rival
    for_gate = SHARES.test if force or not live else _gate_share(rows.label[places[len(places) - judged :]])
    if parent:
        shares = Split.of(len(places), SplitConfig(validation=SHARES.validation, test=for_gate))
    else:
        shares = _afresh(len(places), judged, for_gate)
    size = _size_without_closing_gap(in_gap)
    return Plan(
        history=history,
        start=float(rows.time[0]),
        stop=math.nextafter(rows.time[size - 1], math.inf),
        window_seconds=window_seconds,
        split=_placed(shares, places),
        skipped=skipped[:size],
        known_stop=min(size, int(np.searchsorted(rows.time, learnt.until, "right"))) if parent else 0,
        parent=parent,
        kept_keys=kept_keys,
        live_is_rival=live_is_rival,
        usual_rate=usual_rate,
        lineage=Lineage(
            founding_rows=parent.manifest.lineage.founding_rows if parent else len(places),
            founding_batch=_founding_batch(parent, history) if parent else history.batch,
            history=history.id,
            batch=history.batch,
            chose_keys=config.chooses_keys,
            gaps=_begun_by(gaps, rows.time[size - 1]),
        ),
    )


def _learnt_by(live: Model | None, history: History) -> Learnt:
    if live is None:
        return Learnt()
    manifest, trained_at = live.manifest, live.manifest.trained_at or math.inf
    if manifest.lineage.history is None or manifest.lineage.history != history.id:
        return Learnt(manifest.learnt_until, trained_at=trained_at)
    return Learnt(manifest.learnt_until, manifest.lineage.batch, trained_at, tuple(manifest.lineage.gaps))


def _founding_batch(model: Model | None, history: History) -> int:
    """Its weights may have learnt from rows that were erased after this batch."""
    if model is None or model.manifest.lineage.history != history.id:
        return 0
    return model.manifest.lineage.founding_batch


def given_config(model: Model) -> Config:
    """The one that it was trained from, without any keys that were chosen for it."""
    config = parse_config(model.manifest.config)
    return config.changed({"counts": {"keys": None}}) if model.manifest.lineage.chose_keys else config


def _keyed_config(model: Model) -> Config:
    """The first release stored a config as it was given, so its keys may be in the features alone."""
    config = parse_config(model.manifest.config)
    return config.with_keys(model.manifest.features.keys) if config.chooses_keys else config


def _keys_to_keep(live: Model, config: Config) -> list[Key] | None:
    earlier = _keyed_config(live)
    return earlier.keys if config.chooses_keys and config.fields == earlier.fields else None


def _can_go_on_from(live: Model, config: Config) -> bool:
    earlier = _keyed_config(live)
    same_inputs = (config.fields, config.keys) == (earlier.fields, earlier.keys)
    same_model = (config.model, config.time_zone) == (earlier.model, earlier.time_zone)
    return same_inputs and same_model and live.manifest.format_version == FORMAT_VERSION


def _is_outgrown(parent: Model, rows: int) -> bool:
    founding_rows = parent.manifest.lineage.founding_rows
    return founding_rows < counting.LOOK_BACK_ROWS and rows >= OUTGROWN * founding_rows


def _gate_share(labels: Array) -> float:
    return float(np.clip(GATE_CLICKS / max(int(np.count_nonzero(labels)), 1), SHARES.test, MOST_FOR_GATE))


def _afresh(size: int, new: int, for_gate: float) -> Split:
    """Of so many rows, the last of which are `new`. With none of those, old rows are the test rows."""
    least = min(HELD_OUT_ROWS, round(SHARES.validation * size))
    test = size - (round(for_gate * new) or least)
    validation = test - max(round(SHARES.validation * new), least)
    return Split(range(validation), range(validation, test), range(test, size))


def _placed(split: Split, places: Array) -> Split:
    """From ranges of `places` to ranges of all rows."""
    validation, test = int(places[split.validation.start]), int(places[split.test.start])
    return Split(range(int(places[0]), validation), range(validation, test), range(test, int(places[-1]) + 1))


def _size_without_closing_gap(in_gap: Array) -> int:
    return len(in_gap) - int(np.argmin(in_gap[::-1]))


def _begun_by(gaps: list[Period], time: float) -> list[Period]:
    """A gap after the last row that is replayed needs no record: its rows stay new."""
    return sorted({gap for gap in gaps if gap[0] <= time})[-KEPT_GAPS:]
