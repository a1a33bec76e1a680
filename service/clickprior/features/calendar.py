"""The hour and the weekday of a timestamp, as categories of the viewer that no client has to send."""

from datetime import datetime
from functools import cached_property, lru_cache
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import AfterValidator, BaseModel

from clickprior.arrays import Array, Tokens
from clickprior.attributes.fields import Column

CalendarPart = Literal["hour", "weekday"]
HOURS_IN_WEEK = 7 * 24
_QUARTER_SECONDS = 900
"""Every zone's hours begin on a quarter of an hour of UTC."""


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError('must be an IANA time zone, such as "Europe/Paris" or "UTC"') from None
    return name


TimeZone = Annotated[str, AfterValidator(known_zone)]


def hours_of_week(times: Array, time_zone: str) -> Array:
    """For Unix times, the local hours since Monday began.

    >>> hours_of_week(np.array([0.0]), "Asia/Tokyo").tolist()  # a Thursday, at nine
    [81]
    """
    return np.array([_hour_of_week(time // _QUARTER_SECONDS, time_zone) for time in times.tolist()], np.int64)


@lru_cache(65_536)
def _hour_of_week(quarter: float, time_zone: str) -> int:
    local = datetime.fromtimestamp(quarter * _QUARTER_SECONDS, ZoneInfo(time_zone))
    return 24 * local.weekday() + local.hour


class Calendar(BaseModel):
    """The parts of the timestamp that a model reads."""

    parts: list[CalendarPart] = []
    time_zone: TimeZone = "UTC"

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(Column("time", part) for part in self.parts)

    @property
    def week(self) -> Tokens:
        """[HOURS_IN_WEEK, parts]: the tokens of each hour of the week."""
        weekdays, hours = np.divmod(np.arange(HOURS_IN_WEEK), 24)
        values = {"hour": hours.tolist(), "weekday": weekdays.tolist()}
        tokens = np.empty((HOURS_IN_WEEK, len(self.parts)), np.uint64)
        for index, column in enumerate(self.columns):
            tokens[:, index] = [column.token(value) for value in values[column.name]]
        return tokens
