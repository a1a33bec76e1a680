"""A log, split and ready to be replayed: what training and comparing start from."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, join, take
from clickprior.counts.cells import DAY, IMPRESSIONS
from clickprior.counts.counting import Counts
from clickprior.counts.keys import Keys, with_builtins
from clickprior.counts.tastes import NO_TASTES, Tastes
from clickprior.errors import InputError
from clickprior.features.counts import Prior
from clickprior.features.inputs import FeatureSpec
from clickprior_training.config import Config, SplitConfig
from clickprior_training.logs import aggregated
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.parallel import ranks
from clickprior_training.parallel.threads import Prefetcher
from clickprior_training.replay import survey
from clickprior_training.replay.replay import CHUNK_ROWS, Opening, Replay, Shard, Window

WINDOW_ROWS = 262_144
"""Rows are shuffled within windows of at most this many, and the windows are taken in time order."""
VALIDATION_ROWS = 200_000
"""More validation rows than this are thinned evenly."""
RECENT_ROWS, OTHERS_PER_CLICK = 120_000, 4
"""The effects are fitted on this many rows. To reach further back, non-clicks are thinned, down to this share."""
CALIBRATION_CLICKS = 2000
"""This many clicks fix a mean to within about 2%."""
SAMPLED_SMOOTHING = 5
"""A log that keeps one non-click in ten counts in tens, and live traffic in ones. So that the two look alike,
its counts are smoothed over this many tens, and it gets no features that tell single impressions apart."""


class Split(NamedTuple):
    """Ranges of a sorted log. Any rows before them only feed counts."""

    train: range
    validation: range
    test: range

    @classmethod
    def of(cls, size: int, shares: SplitConfig) -> Split:
        test = round(size * (1 - shares.test))
        validation = min(round(size * (1 - shares.test - shares.validation)), test - 1)
        return cls(range(validation), range(validation, test), range(test, size))


class Past(NamedTuple):
    """What a retraining knows beyond its log."""

    opening: Opening | None = None
    earlier_rows: int = 0  # that the opening has counted
    skipped: Array | None = None  # for each row, whether it is left out of the split's range that it lies in
    gaps: Sequence[tuple[float, float]] = ()  # the rows of these periods are counted, and then weigh nothing
    known_stop: int = 0  # the parent has learnt rows up to here


NO_PAST = Past()
Expectation = Callable[[], None]
"""Tells a dataset which rows will be wanted next."""


class Dataset:
    """Rows that it is told to expect are replayed on another core. That changes when they are ready, and no more."""

    def __init__(
        self,
        config: Config,
        log: SortedLog,
        split: Split | None = None,
        past: Past = NO_PAST,
        *,
        kept_rows: int = 400_000,
    ) -> None:
        self.config, self.log = config, log
        self.earlier_rows, self.known_stop, self._skipped = past.earlier_rows, past.known_stop, past.skipped
        self.train, self.validation, self.test = split or Split.of(log.size, config.split)
        if len(self.train) < 2:
            raise InputError(f"The log has {log.size} rows, too few to split. A useful model needs thousands.")
        if log.clicks in (0, log.size):
            kind = "no clicks" if log.clicks == 0 else "nothing but clicks"
            if config.log:
                raise InputError(f"The log has {kind} in column {config.log.label!r}. Training needs both outcomes.")
            raise InputError(
                f"The history has {kind} within --window of their impressions. Training needs both outcomes."
            )
        fields = config.fields
        self.keys = Keys(with_builtins(config.keys), fields.viewer_side, fields.ad_side)
        shard = Shard(ranks.rank(), ranks.world_size())
        self._replay = Replay(log, self.keys, config.counts.delay_seconds, shard, config.keys, past.opening)
        self._replay.unlearnt = past.gaps
        self._prefetcher = Prefetcher()  # which has to be idle before anything else moves the replay
        self._newest_rows = max(self.size(self.validation), CALIBRATION_CLICKS * log.size // log.clicks)
        self._recent: Window | None = None
        is_small = self.size(range(self.train.start, log.size)) <= kept_rows
        self._kept: dict[range, Window] | None = {} if is_small else None

    def size(self, rows: range) -> int:
        """How many of these rows are not skipped."""
        if self._skipped is None:
            return len(rows)
        return len(rows) - int(np.count_nonzero(self._skipped[rows.start : rows.stop]))

    def _places(self, rows: range) -> Array:
        assert self._skipped is not None
        return rows.start + np.flatnonzero(~self._skipped[rows.start : rows.stop])

    def window_ranges(self, rows: range) -> list[range]:
        """The rows of each window."""
        count = -(-self.size(rows) // WINDOW_ROWS)
        if self.size(rows) < len(rows):
            return [range(part[0], part[-1] + 1) for part in np.array_split(self._places(rows), count)]
        return [rows[len(rows) * index // count : len(rows) * (index + 1) // count] for index in range(count)]

    def window(self, rows: range) -> Window:
        """A small log is replayed once and kept. A large one is replayed each time, in constant memory."""
        if self._kept is not None and rows in self._kept:
            return self._kept[rows]
        window = self._prefetcher.call(self._window, rows)
        if self._kept is not None:
            self._kept[rows] = window
        return window

    def _window(self, rows: range) -> Window:
        if self.size(rows) < len(rows):
            return self._replay.pick(self._places(rows))
        (window,) = self._replay.windows(rows.start, rows.stop, len(rows))
        return window

    def expect(self, rows: range) -> None:
        """The first window of these rows will be wanted next."""
        for first in self.window_ranges(rows)[:1]:
            if first not in (self._kept or ()):
                self._prefetcher.expect(self._window, first)

    def expect_validation(self) -> None:
        if "validation_window" not in self.__dict__:
            self._prefetcher.expect(self._thinned_validation, self.validation)

    def expect_recent(self, stop: int) -> None:
        self.look_ahead()
        self._prefetcher.expect(self._recent_before, stop)

    def expect_newest(self, stop: int) -> None:
        if (rows := self._newest_range(stop)) != self.validation:
            self._prefetcher.expect(self._thinned, rows)

    def to_learn(self, window: Window) -> Window:
        if not self.config.is_aggregated:
            return window
        kept, pooled = aggregated.pooled(window.rows)
        return Window(pooled, take(window.readings, kept))

    def counts_before(self, stop: int) -> Counts:
        """They change with the next window that is read."""
        self.look_ahead()
        self._prefetcher.forget()
        self._replay.seek(stop)
        return self._replay.counts

    def read_tastes(self, tastes: Tastes) -> None:
        """From now on, rows after the training rows have the live posterior of the model that has these."""
        if tastes is not self._replay.tastes:
            self._prefetcher.forget()
            self._replay.tastes = tastes
            if (validation := self.__dict__.pop("validation_window", None)) and tastes is NO_TASTES:
                rows, readings = validation
                self.validation_window = Window(rows, readings._replace(tastes=np.zeros_like(readings.tastes)))
            if self._kept:
                self._kept = {rows: window for rows, window in self._kept.items() if rows.stop <= self.train.stop}

    def windows(self, rows: range, first: int = 0, expect_next: Expectation | None = None) -> Iterator[Window]:
        """From the `first` on. Each is replayed while the one before is in use, and `expect_next` follows the last."""
        ranges = self.window_ranges(rows)[first:]
        for index, own in enumerate(ranges, 1):
            window = self.window(own)
            if index < len(ranges):
                self.expect(ranges[index])
            elif expect_next:
                expect_next()
            yield window
            del window

    def prepare(self) -> None:
        """Do now what would be done on first use, so that no variant's time includes it."""
        _ = self.priors, self.frequencies, self.sample, self.validation_window
        for rows in (self.train, self.test) if self._kept is not None else ():
            list(self.windows(rows))

    def chunks(self, rows: range) -> Iterator[Rows]:
        """Without the skipped rows."""
        start = rows.start
        for chunk in self._all_chunks(rows):
            own = range(start, start + len(chunk.time))
            if self.size(own) == len(own):
                yield chunk
            elif self.size(own):
                yield take(chunk, self._places(own) - start)
            start = own.stop

    def latest_chunks(self, stop: int, most_rows: int) -> Iterator[Rows]:
        return self._all_chunks(range(max(0, stop - most_rows), stop))

    def _all_chunks(self, rows: range) -> Iterator[Rows]:
        return self.log.chunks(rows.start, rows.stop, CHUNK_ROWS)

    @cached_property
    def validation_window(self) -> Window:
        return self._prefetcher.call(self._thinned_validation, self.validation)

    def _thinned_validation(self, rows: range) -> Window:
        if (size := self.size(rows)) < len(rows):
            return self._replay.pick(self._places(rows)[:: -(-size // VALIDATION_ROWS)])
        return self._thinned(rows)

    def newest(self, stop: int) -> Window:
        """The rows before `stop`: as many as there are validation rows, or more if those have few clicks."""
        if (rows := self._newest_range(stop)) == self.validation:
            return self.validation_window
        return self._hiding_test(self._prefetcher.call(self._thinned, rows))

    def _newest_range(self, stop: int) -> range:
        return range(max(0, stop - self._newest_rows), stop)

    def _hiding_test(self, window: Window) -> Window:
        """Test rows that came late lie among rows that the parent has learnt. There they weigh nothing."""
        if self._skipped is not None and self.known_stop > self.test.start:
            places = window.rows.number
            window.rows.weight[(places >= self.test.start) & ~self._skipped[places]] = 0
        return window

    def _thinned(self, rows: range) -> Window:
        return self._replay.pick(np.arange(rows.start, rows.stop, -(-len(rows) // VALIDATION_ROWS)))

    def recent(self, stop: int) -> Window:
        """A sample of the latest rows before `stop`, with all their clicks. Other rows weigh for those left out."""
        return self._prefetcher.call(self._recent_before, stop) if stop > self.train.stop else self.look_ahead()

    def _recent_before(self, stop: int) -> Window:
        held_out = self._with_clicks(range(self.train.stop, stop))
        return take(join([self.look_ahead(), held_out]), slice(-RECENT_ROWS, None))

    def look_ahead(self) -> Window:
        """Play the training rows once, for `recent`, and leave a bookmark where later passes will want to start."""
        if self._recent is None:
            self._prefetcher.forget()
            bookmark = max(0, min(self.train.start or self.train.stop, self.validation.stop - self._newest_rows))
            parts = [self._with_clicks(range(bookmark))] if bookmark else []
            self._replay.seek(bookmark)
            self._replay.bookmark()
            parts += [self._with_clicks(range(bookmark, self.train.stop))] if bookmark < self.train.stop else []
            self._recent = take(join(parts), slice(-RECENT_ROWS, None))
        return self._recent

    def _with_clicks(self, rows: range) -> Window:
        others_per_click = (1 - (rate := float(self.sample.label.mean()))) / max(rate, 1e-6)
        every = max(1, min(-(-self.train.stop // RECENT_ROWS), int(others_per_click / OTHERS_PER_CLICK)))
        rows = rows[-RECENT_ROWS * every :]
        kept = np.concatenate([chunk.label > 0 for chunk in self._all_chunks(rows)])
        kept[-rows.start % every :: every] = True
        kept[0] |= not kept.any()
        window = self._replay.pick(rows.start + np.flatnonzero(kept)[-RECENT_ROWS:])
        window.rows.weight[window.rows.label == 0] *= every
        return self._hiding_test(window)

    @cached_property
    def frequencies(self) -> dict[str, survey.TokenFrequencies]:
        return survey.token_frequencies(self.chunks(self.train))

    @cached_property
    def earlier_frequencies(self) -> dict[str, survey.TokenFrequencies]:
        """How often each id occurs before the validation rows."""
        if self.size(self.train) == self.train.stop:
            return self.frequencies
        return survey.token_frequencies(self._all_chunks(range(self.train.stop)))

    @cached_property
    def sample(self) -> Rows:
        """Up to about 100,000 training rows, evenly spread."""
        every = 1 + self.size(self.train) // 100_000
        return join([take(rows, np.arange(0, len(rows.time), every)) for rows in self.chunks(self.train)])

    @cached_property
    def count_unit(self) -> float:
        """How many impressions a non-click stands for, for each one that a click stands for."""
        label, weight = self.sample.label > 0, self.sample.weight
        if label.all() or not weight[label].any() or self.config.is_aggregated:
            return 1 / self.config.log.negative_sample_rate if self.config.log else 1.0
        count_unit = float(weight[~label].mean() / weight[label].mean())
        return count_unit if count_unit > 1.2 else 1.0

    @cached_property
    def priors(self) -> list[Prior]:
        return self.fit_priors(SAMPLED_SMOOTHING * self.count_unit if self.count_unit > 1 else 0.0)

    def fit_priors(self, least_strength: float) -> list[Prior]:
        priors = survey.fit_priors(self.counts_before(self.train.stop), self.config.keys, least_strength)
        priors = [survey.with_most_evidence(prior, self.keys, self.look_ahead()) for prior in priors]
        return ranks.gather(survey.muted(priors, self.look_ahead()) if self.config.is_aggregated else priors)[0]

    @cached_property
    def usual_traffic(self) -> float:
        traffic = self.look_ahead().readings.total[:, IMPRESSIONS + DAY]
        return ranks.gather(float(np.median(np.append(traffic, 1.0).clip(1))))[0]

    def features(self, config: Config) -> tuple[FeatureSpec, range]:
        """The features that a config asks for, and the training rows that are left for the network."""
        model, fields, rows, sample = config.model, config.fields, self.train, self.sample
        if model.numbers == "tree":  # a tree has seen the labels of its rows, so the network does not get them
            spared = rows[: min(50_000, 1 + len(rows) // 10)]
            rows, sample = rows[len(spared) :], join(list(self._all_chunks(spared)))
        knots = {
            str(column): survey.fit_knots(attributes.numbers[:, index], sample, model.numbers)
            for side, attributes in zip(fields.sides, sample.sides, strict=True)
            for index, column in enumerate(side.numbers)
        }
        duration_seconds = self.log.time_of(self.train.stop - 1) - self.log.first_time
        in_ones = self.count_unit == 1 and not config.is_aggregated
        spec = FeatureSpec(
            fields=fields,
            keys=self.keys.names,
            priors=self.priors if model.counts else [],
            count_encodings=[name for name in model.counts if in_ones or name not in ("recency", "raw")],
            count_unit=SAMPLED_SMOOTHING * self.count_unit if self.count_unit > 1 else 1.0,
            number_encoding=model.numbers,
            knots=knots,
            vector_scales=survey.vector_scales(fields, sample),
            history=model.history and in_ones and ("ad.id", "user.id") in config.keys,
            ages_seconds=survey.age_range(config.counts.delay_seconds, duration_seconds),
            usual_traffic=self.usual_traffic,
            calendar=survey.learnable_calendar(config, self.sample.time),
        )
        return spec, rows
