"""Attributes and readings as the network's inputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from clickprior.arrays import Array, Floats, Tokens
from clickprior.attributes.fields import Fields, Side, SideValues
from clickprior.counts.counting import Readings
from clickprior.counts.keys import AD, ALWAYS, Key, Keys
from clickprior.counts.tastes import NO_TASTES, Tastes
from clickprior.features.blend import Blend, write_terms
from clickprior.features.calendar import Calendar, hours_of_week
from clickprior.features.content import AD_WORDS, VIEWER_WORDS, VectorEncoder, VectorScale, word_marks
from clickprior.features.correction import SHIFT, WEIGHT, Correction, corrections, levellings, posterior_corrections
from clickprior.features.counts import CountEncoder, CountEncoding, Prior
from clickprior.features.history import encode_history
from clickprior.features.numbers import BUCKETS, NumberEncoding, encode_numbers
from clickprior.features.spread import Spread
from clickprior.features.vocabulary import Vocabulary


class FeatureSpec(BaseModel):
    """All that fixes the size, order and scale of the inputs. It is saved with the model."""

    fields: Fields
    keys: list[Key]  # counted, the built-in ones first
    priors: list[Prior]  # for the keys that the model reads
    count_encodings: list[CountEncoding]
    number_encoding: NumberEncoding
    knots: dict[str, list[float]]
    vector_scales: dict[str, VectorScale] = {}
    history: bool
    ages_seconds: tuple[float, float]  # the youngest and oldest that training saw
    count_unit: float = 1.0  # how many impressions count as one, if the log was sampled
    usual_traffic: float = 1.0  # the impressions of a day, decayed as a cell's are, in the training rows
    calendar: Calendar = Calendar()
    correction: Correction | None = None  # measured last, on the calibrated network
    spread: Spread = Spread()
    blend: Blend | None = None  # if the model reads the live posterior
    reads_missing: bool = False  # whether a missing value has a count, as it had in format 1


class SideInputs(NamedTuple):
    rows: Array  # [rows, 1 + categories]: the pair has no id, and the viewer's end with the calendar's
    items: Array  # [rows, lists, longest list]
    weights: Floats
    numbers: Floats  # [rows, numbers × width]
    vectors: Floats  # [rows, their sizes + vectors]
    words: Floats  # [rows, most words], if the viewer and the ad both have text


class LiveInputs(NamedTuple):
    """The viewer's inputs that change with every event."""

    counts: Floats  # [viewers, keys without an ad column × width]
    history: Array  # [viewers, ads]
    history_features: Floats  # [viewers, HISTORY_FEATURES, ads]


class PairCounts(NamedTuple):
    """The inputs of a viewer with an ad that change with every event."""

    dictionaries: Floats  # [pairs, keys with an ad column × width]
    corrections: Floats  # [pairs, CORRECTION]


class Inputs(NamedTuple):
    viewer: SideInputs
    live: LiveInputs
    ad: SideInputs
    pair: SideInputs
    pair_counts: PairCounts


class _SideEncoder:
    def __init__(self, spec: FeatureSpec, side: Side, most_words: int) -> None:
        self._side, self._most_words, self._number_encoding = side, most_words, spec.number_encoding
        self._knots = np.array([spec.knots[str(column)] for column in side.numbers]).reshape(-1, BUCKETS + 1)
        self._vectors = VectorEncoder([spec.vector_scales[str(column)] for column in side.vectors])

    def encode(self, attributes: SideValues, vocabulary: Vocabulary) -> SideInputs:
        return SideInputs(
            vocabulary.rows(attributes.tokens),
            vocabulary.rows(attributes.items),
            attributes.weights,
            encode_numbers(attributes.numbers, self._knots, self._number_encoding),
            self._vectors.encode(self._side, attributes.vectors),
            word_marks(self._side, attributes.items, self._most_words),
        )


class Features:
    def __init__(self, spec: FeatureSpec, vocabulary: Vocabulary, tastes: Tastes = NO_TASTES) -> None:
        self.spec, self.vocabulary, self.tastes = spec, vocabulary, tastes
        self.viewer_side, self.ad_side = spec.fields.viewer_side, spec.fields.ad_side
        self.pair_side = spec.fields.pair_side
        # What the network embeds of the viewer: the columns that are sent, and those worked out from the time.
        self.embedded_viewer_side = replace(self.viewer_side, tokens=self.viewer_side.tokens + spec.calendar.columns)
        self._week = spec.calendar.week
        self.keys = Keys(spec.keys, self.viewer_side, self.ad_side, reads_missing=spec.reads_missing)
        priors = [(spec.keys.index(prior.key), prior) for prior in spec.priors]
        self.viewer_counts, self.pair_counts = (
            CountEncoder(
                [(key, prior) for key, prior in priors if self.keys.table["by_ad"][key] == by_ad],
                spec.count_encodings,
                spec.ages_seconds,
                spec.count_unit,
                spec.usual_traffic,
            )
            for by_ad in (False, True)
        )
        self.is_blind_to_ads = any(prior.key == ALWAYS[AD] and prior.is_muted for prior in spec.priors)
        self._has_levelled_keys = any(prior.is_levelled for prior in spec.priors)
        self.matches_texts = self.viewer_side.has_text and self.ad_side.has_text
        self._viewer = _SideEncoder(spec, self.viewer_side, VIEWER_WORDS * self.matches_texts)
        self._ad = _SideEncoder(spec, self.ad_side, AD_WORDS * self.matches_texts)
        self._pair = _SideEncoder(spec, self.pair_side, 0)

    def key_of(self, column: int) -> int | None:
        """Where the key of this one of the ad's categories is in a reading, if the model has its counts."""
        key = (str(self.ad_side.tokens[column]),)
        return self.spec.keys.index(key) if column and any(prior.key == key for prior in self.spec.priors) else None

    @property
    def campaign_key(self) -> int | None:
        return self.key_of(self.spec.spread.campaign_column)

    def viewer(self, attributes: SideValues, times: Array | None) -> SideInputs:
        """`times` are each viewer's, in Unix seconds. Without them, the hour and weekday read as unknown values."""
        if self.spec.calendar.parts:
            tokens = np.concatenate([attributes.tokens, self._calendar_tokens(len(attributes.tokens), times)], axis=1)
            attributes = attributes._replace(tokens=tokens)
        return self._viewer.encode(attributes, self.vocabulary)

    def _calendar_tokens(self, viewers: int, times: Array | None) -> Tokens:
        if times is None:
            return np.zeros((viewers, len(self.spec.calendar.parts)), np.uint64)
        return self._week.take(hours_of_week(times, self.spec.calendar.time_zone), axis=0)

    def pair(self, attributes: SideValues) -> SideInputs:
        """From what `pair_side.read` gives, with a row for each pair."""
        return self._pair.encode(attributes, self.vocabulary)

    def ad(self, attributes: SideValues) -> SideInputs:
        return self._ad.encode(attributes, self.vocabulary)

    def live(self, readings: Readings) -> LiveInputs:
        return LiveInputs(
            self.viewer_counts.encode(readings.counts[: len(readings.history)], readings.total),
            self.vocabulary.rows(readings.history),
            encode_history(readings.history_counts, self.viewer_counts.encoding.ages_seconds),
        )

    def of_pairs(self, readings: Readings, *, all_measured: bool = False) -> PairCounts:
        """For one viewer and many ads, or for a viewer with each ad. `all_measured` gives each ad's rate all weight."""
        owners = np.arange(len(readings.counts)) % max(len(readings.total), 1)
        found = self.corrections(lambda key: readings.counts[:, key].copy(), readings.tastes, readings.total, owners)
        if all_measured:
            found[:, WEIGHT], found[:, SHIFT] = 1, 0
        factors = self.levellings(lambda key: readings.counts[:, key].copy(), found)
        return PairCounts(self.pair_counts.encode(readings.counts, readings.total, factors), found)

    def levellings(self, read: Callable[[int], Floats], found: Floats) -> Array:
        if not self._has_levelled_keys:
            return np.ones(len(found))
        return levellings(self.spec.correction, read(AD), found[:, WEIGHT].copy())

    def corrections(self, read: Callable[[int], Floats], tastes: Floats, totals: Floats, owners: Array) -> Floats:
        """[pairs, CORRECTION], from each pair's tastes and readings by key, and each viewer's of all traffic."""
        ads, correction = read(AD), self.spec.correction
        if correction and self.is_blind_to_ads:
            campaigns = np.zeros_like(ads) if (key := self.campaign_key) is None else read(key)
            found = posterior_corrections(correction, self.spec.spread, ads, campaigns, totals, owners)
        else:
            found = corrections(correction, ads, totals, owners)
        if self.spec.blend:
            write_terms(self.spec.blend, tastes, ads, found)
        return found

    def inputs(self, viewer: SideValues, ad: SideValues, pair: SideValues, times: Array, readings: Readings) -> Inputs:
        return Inputs(
            viewer=self.viewer(viewer, times),
            live=self.live(readings),
            ad=self.ad(ad),
            pair=self.pair(pair),
            pair_counts=self.of_pairs(readings),
        )
