"""What `Client.score` and `Scorer.score` return: the response, which can also make the impression of an ad."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from msgspec import json
from pydantic import PrivateAttr

from clickprior.errors import Unavailable
from clickprior.models.positions import AVERAGE_SLOT, SlotTerms
from clickprior.schemas import Impression, ModelResponse, ScoreResponse


class PositionTerms:
    """Of each version, asked for once, when an impression first needs them."""

    def __init__(self, describe: Callable[[], ModelResponse]) -> None:
        self._describe = describe
        self._known: dict[str, Sequence[float]] = {}

    def of(self, version: str) -> Sequence[float] | None:
        """None if the service cannot say, as when the version has been replaced."""
        if version not in self._known:
            with suppress(Unavailable):
                models = self._describe()
                self._known |= {info.version: info.position_terms for info in (models.live, models.canary) if info}
        return self._known.get(version)


class _Asked(NamedTuple):
    body: bytes  # so that nothing which the caller changes afterwards is taken for what was scored
    time: float
    terms: PositionTerms


class Answer(ScoreResponse):
    _asked: _Asked = PrivateAttr()

    def to(self, body: bytes, terms: PositionTerms) -> Self:
        """Remember the request that this answers."""
        self._asked = _Asked(body, time.time(), terms)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScoreResponse) and dict(self) == dict(other)

    def __reduce__(self) -> tuple[Callable[..., ScoreResponse], tuple[object]]:
        """A copy in another process is the response alone, since a connection cannot travel."""
        return ScoreResponse.model_validate, (dict(self),)

    def impression(self, index: int, id: str | int, position: int | None = None) -> Impression:
        """The event that says that the ad at this index was shown, with all that was scored.

        `position` defaults to the request's. If it is another, the score is moved to that slot, or is left out if
        the slot's term cannot be had: a score for the wrong slot would spoil the live calibration.
        """
        request = json.decode(self._asked.body)
        impression = Impression(
            type="impression",
            id=id,
            timestamp=self._asked.time if request["timestamp"] is None else request["timestamp"],
            user=request["user"],
            context=request["context"],
            ad=request["ads"][index],
            model_version=self.model_version,
        )
        scored_for = request.get("position")
        shown_at = scored_for if position is None else position
        if shown_at is not None:
            impression["position"] = shown_at
        if shown_at is None or shown_at == scored_for:
            impression["score"] = self.scores[index]
        elif (terms := self._asked.terms.of(self.model_version)) is not None:
            impression["score"] = _moved(self.scores[index], terms, scored_for, shown_at)
        return impression


def _moved(score: float, terms: Sequence[float], scored_for: int | None, shown_at: int) -> float:
    if not terms:
        return score
    undoing = SlotTerms([-term for term in terms])
    average = undoing.place(np.array([score]), np.array([AVERAGE_SLOT if scored_for is None else scored_for]))
    return float(SlotTerms(terms).place(average, np.array([shown_at]))[0])
