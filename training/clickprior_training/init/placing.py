"""Whose a column is: the ad's, the user's, the pair's or the context's. Or the position, or the time over again."""

import re
from functools import cached_property

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.errors import InputError
from clickprior.features.calendar import hours_of_week
from clickprior_training.init import doubts, naming
from clickprior_training.init.naming import bare
from clickprior_training.init.profiling import is_whole
from clickprior_training.init.sampling import Sample
from clickprior_training.logs import columns

_PREFIXES = {"user": r"user.*|age|gender", "ad": r"(ad|item)[^a-z].*|campaign.*|advertiser.*|creative.*"}
_PAIR = re.compile(r"(.*[^a-z])?(bid|price|relevance|score|similarity|sim|e?cp[cm])s?([^a-z].*)?")
_POSITION = re.compile(r"(ad|item|show|display|list|page|feed|result)?(position|pos|slot|rank)(index|idx|no|number)?")
_BOTH = re.compile(r"user(ad|item).+|(ad|item)user.+")
_HOUR, _WEEKDAY = re.compile(r"hour(ofday)?|hr"), re.compile(r"weekday|dayofweek|dow")
USUAL_POSITION = 100
"""The most that the median may be. A feed has no last position."""
FEWEST_REPEATS, FEWEST_CHANGES = 10, 3
STEADY, VARYING = 0.03, 0.2
"""Shares of the changes that shuffled values would have."""
LEAST_LATER_CANDIDATES = 0.1
"""A log shows its requests if this share of its rows are not the first of theirs. Fewer may be coincidences."""


class Placer:
    def __init__(self, frame: Sample, ids: dict[str, str | None], times: Array | None, time_zone: str) -> None:
        self._frame, self._ids, self._times, self._time_zone = frame, ids, times, time_zone

    @cached_property
    def _request_id(self) -> str | None:
        """One that is named so, and has too many values to be a kind of request."""
        named = naming.named(self._frame.names, naming.REQUEST_ID)
        return next((name for name in named if self._frame[name].n_unique() > self._frame.rows.height / 500 + 20), None)

    @cached_property
    def _requests(self) -> pl.Series | None:
        """What the rows of one request share, if the log shows requests with several candidates."""
        user_id, times = self._ids["user"], self._times
        if self._request_id:
            requests = self._frame[self._request_id]
        elif user_id and times is not None and (times % 900).any():  # a whole hour or day holds many requests
            requests = columns.user_ids(self._frame, user_id) + " " + pl.Series(times).cast(pl.String)
        else:
            return None
        later = (~requests.drop_nulls().is_first_distinct()).sum()
        return requests if later >= LEAST_LATER_CANDIDATES * len(requests) else None

    def section(self, name: str, *, is_content: bool = False) -> str:
        """The ad or the user if the column is the same wherever its id comes again. Else the pair or the context."""
        if owner := self._owner(name):
            return owner
        if _BOTH.fullmatch(bare(name)):
            return "pair"
        by_prefix = (source for source, pattern in _PREFIXES.items() if re.fullmatch(pattern, name.strip().lower()))
        section = next(by_prefix, "context")
        varies_within_ads = self._change_within("ad", name) is not None
        if is_content and section == "context" and not varies_within_ads and self._may_be_the_ads(name):
            return "ad"
        if self._requests is not None:
            varies_in_requests = (_change(self._frame[name], self._requests) or 0.0) > VARYING
            is_pair = varies_in_requests and (varies_within_ads or section != "ad")
        else:
            is_pair = varies_within_ads and section != "user" and bool(_PAIR.fullmatch("_".join(naming.words(name))))
        return "pair" if is_pair else section

    def _may_be_the_ads(self, name: str) -> bool:
        """Of a text or a vector, where no ad comes often enough to show whose it is."""
        is_named_so = bool(naming.named([name], [*naming.TEXT, *naming.VECTOR]))
        return (is_named_so or bool(self._ids["ad"])) and not naming.named([name], naming.OF_THE_CONTEXT)

    def _owner(self, name: str) -> str | None:
        for source in ("ad", "user"):
            change = self._change_within(source, name)
            if change is not None and change <= STEADY:
                return source
        return None

    def _change_within(self, source: str, name: str) -> float | None:
        id_name = self._ids[source]
        if id_name is None or name not in (repeats := self._repeats[id_name]).names:
            return None
        having = repeats.having(name)
        change = _change(having[name], having[id_name])
        if source == "user" and self._busiest_user and change is not None and change > STEADY:
            others = having.where(columns.user_ids(having, id_name) != self._busiest_user)
            return next(found for found in (_change(others[name], others[id_name]), change) if found is not None)
        return change

    @cached_property
    def _busiest_user(self) -> str | None:
        """It may stand for all unknown users, and then its attributes vary."""
        found = doubts.busiest(columns.user_ids(self._frame, name), "user") if (name := self._ids["user"]) else None
        return found.id if found else None

    @cached_property
    def _repeats(self) -> dict[str, Sample]:
        """Many rows of a few ids, without those that name nobody."""
        repeats = {}
        for source, name in self._ids.items():
            if name:
                rows = self._frame.repeats.get(name, self._frame)
                repeats[name] = rows.where(doubts.ids_of(rows, name, source).is_not_null())
        return repeats

    def is_position(self, name: str) -> bool:
        if not _POSITION.fullmatch(bare(name)):
            return False
        try:
            numbers = columns.numbers(self._frame, name)
        except InputError:
            return False
        slots = numbers[~np.isnan(numbers)]
        if len(np.unique(slots)) < 2 or not is_whole(slots) or slots.min() < 0:
            return False
        return bool(np.median(slots) <= USUAL_POSITION) and not self._owner(name)

    def repeats_the_time(self, name: str) -> bool:
        """Whether it is an hour or a weekday that the timestamp's own settles."""
        is_hour = _HOUR.fullmatch(bare(name))
        if self._times is None or not (is_hour or _WEEKDAY.fullmatch(bare(name))):
            return False
        weekdays, hours = np.divmod(hours_of_week(np.nan_to_num(self._times), self._time_zone), 24)
        both = pl.DataFrame({"derived": hours if is_hour else weekdays, "given": self._frame[name]}).drop_nulls()
        return both.n_unique() == both["derived"].n_unique()


def _change(values: pl.Series, groups: pl.Series) -> float | None:
    """How often a value differs from the last in its group, over how often it would by chance. None if too few say."""
    repeats = pl.DataFrame({"value": values, "group": groups}).select(
        same=pl.col("value").eq_missing(pl.col("value").shift().over("group")),
        again=~pl.col("group").is_first_distinct() & pl.col("group").is_not_null(),
    )
    same = repeats.filter("again")["same"]
    if len(same) < FEWEST_REPEATS:
        return None
    same_by_chance = float(((values.value_counts(name="\0n")["\0n"] / len(values)) ** 2).sum())
    changes_by_chance = len(same) * (1 - same_by_chance)
    return float((~same).sum()) / changes_by_chance if changes_by_chance >= FEWEST_CHANGES else None
