"""Attributes and readings as the network's inputs."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from clickprior.arrays import Array, Floats
from clickprior.attributes.fields import Fields, SideValues
from clickprior.counts.counting import Readings
from clickprior.counts.keys import Key, Keys
from clickprior.features.counts import CountEncoder, CountEncoding, Prior
from clickprior.features.history import encode_history
from clickprior.features.numbers import BUCKETS, NumberEncoding, encode_numbers
from clickprior.features.vocabulary import Vocabulary


class FeatureSpec(BaseModel):
    """All that fixes the size, order and scale of the inputs. It is saved with the model."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
    fields: Fields
    keys: list[Key]  # counted, the built-in ones first
    priors: list[Prior]  # for the keys that the model reads
    count_encodings: list[CountEncoding]
    number_encoding: NumberEncoding
    knots: dict[str, list[float]]
    history: bool
    ages_seconds: tuple[float, float]  # the youngest and oldest that training saw
    count_unit: float = Field(1.0, alias="grain")  # how many impressions count as one, if the log was sampled


class SideInputs(NamedTuple):
    rows: Array  # [rows, 1 + categories]
    items: Array  # [rows, lists, longest list]
    weights: Floats
    numbers: Floats  # [rows, numbers × width]


class LiveInputs(NamedTuple):
    """The viewer's inputs that change with every event."""

    counts: Floats  # [viewers, keys without an ad column × width]
    history: Array  # [viewers, ads]
    history_features: Floats  # [viewers, HISTORY_FEATURES, ads]


class Inputs(NamedTuple):
    viewer: SideInputs
    live: LiveInputs
    ad: SideInputs
    pair_counts: Floats  # [rows, keys with an ad column × width]


class Features:
    def __init__(self, spec: FeatureSpec, vocabulary: Vocabulary) -> None:
        self.spec, self.vocabulary = spec, vocabulary
        self.viewer_side, self.ad_side = spec.fields.viewer_side, spec.fields.ad_side
        self.keys = Keys(spec.keys, self.viewer_side, self.ad_side)
        priors = [(spec.keys.index(prior.key), prior) for prior in spec.priors]
        self.viewer_counts, self.pair_counts = (
            CountEncoder(
                [(key, prior) for key, prior in priors if self.keys.table["by_ad"][key] == by_ad],
                spec.count_encodings,
                spec.ages_seconds,
                spec.count_unit,
            )
            for by_ad in (False, True)
        )
        self._viewer_knots, self._ad_knots = (
            np.array([spec.knots[str(column)] for column in side.numbers]).reshape(-1, BUCKETS + 1)
            for side in (self.viewer_side, self.ad_side)
        )

    def viewer(self, attributes: SideValues) -> SideInputs:
        return self._side(attributes, self._viewer_knots)

    def ad(self, attributes: SideValues) -> SideInputs:
        return self._side(attributes, self._ad_knots)

    def _side(self, attributes: SideValues, knots: Array) -> SideInputs:
        return SideInputs(
            self.vocabulary.rows(attributes.tokens),
            self.vocabulary.rows(attributes.items),
            attributes.weights,
            encode_numbers(attributes.numbers, knots, self.spec.number_encoding),
        )

    def live(self, readings: Readings) -> LiveInputs:
        return LiveInputs(
            self.viewer_counts.encode(readings.counts[: len(readings.history)]),
            self.vocabulary.rows(readings.history),
            encode_history(readings.history_counts, self.viewer_counts.encoding.ages_seconds),
        )

    def inputs(self, viewer: SideValues, ad: SideValues, readings: Readings) -> Inputs:
        return Inputs(self.viewer(viewer), self.live(readings), self.ad(ad), self.pair_counts.encode(readings.counts))
