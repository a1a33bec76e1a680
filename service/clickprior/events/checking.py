"""Checking what is sent to be stored against the fields of the models in use."""

from collections.abc import Mapping, Sequence
from typing import Any

from clickprior.attributes.fields import Fields, Group, Record
from clickprior.attributes.values import as_text
from clickprior.errors import FieldError
from clickprior.schemas import CLOCK_SLACK_SECONDS, EARLIEST_SECONDS, MAX_ID_CHARACTERS, MAX_IGNORED, Event, seconds


class Checker:
    """Of one request. It raises `FieldError` for a wrong value, and notes the attributes that are not read."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.ignored: set[str] = set()

    def events(self, events: Sequence[Event], first: int, now: float) -> None:
        """This changes them into `Event`s. `first` is the place of the first one in its request."""
        places, shown = [], []
        for place, event in enumerate(events, first):
            event["id"] = checked_id(event["id"], "events", place, "id")
            event["timestamp"] = timestamp = seconds(event.get("timestamp"), now)
            if timestamp < EARLIEST_SECONDS:
                raise FieldError("must be after 1 January 1970; leave it out to mean now", "events", place, "timestamp")
            if timestamp > now + CLOCK_SLACK_SECONDS:
                raise FieldError("is in the future; check the sender's clock", "events", place, "timestamp")
            if event["type"] == "impression":
                places.append(place)
                shown.append(event)
                if type(event["ad"]) is not dict:
                    event["ad"] = {"id": checked_id(event["ad"], "events", place, "ad")}
        fields, ads = self._fields, [event["ad"] for event in shown]
        for source, group in (("user", fields.user), ("context", fields.context)):
            records = [event.setdefault(source, {}) for event in shown]
            self._columns(records, set().union(*records), group, source, places)
        ad_names = set[str]().union(*ads)
        self._columns(ads, ad_names & fields.pair.names, fields.pair, "pair", places)
        self._columns(ads, ad_names - fields.pair.names, fields.ad, "ad", places)
        for ad in ads:
            ad["id"] = as_text(ad.get("id"))

    def _columns(self, records: list[Record], names: set[str], group: Group, source: str, places: list[int]) -> None:
        """One attribute of all the records at a time. Mostly its types show that no value needs a look."""
        self.ignore(group.unread(dict.fromkeys(names), source))
        for name in sorted(names & {"id", *group.names}):
            values = [record.get(name) for record in records]
            if not _plain_types(group, name).issuperset(map(type, values)):
                for place, value in zip(places, values, strict=True):
                    if problems := group.problems({name: value}):
                        raise FieldError(problems[name], "events", place, "ad" if source == "pair" else source, name)

    def attributes(self, record: Mapping[str, Any], group: Group, source: str, *where: str | int) -> None:
        for name, problem in group.problems(record).items():
            raise FieldError(problem, *where, name)
        self.ignore(group.unread(record, source))

    def ignore(self, names: list[str]) -> None:
        if names and len(self.ignored) < MAX_IGNORED:
            self.ignored.update(sorted(set(names) - self.ignored)[: MAX_IGNORED - len(self.ignored)])


def _plain_types(group: Group, name: str) -> set[type]:
    """Those of which any value can be read."""
    if name in group.numbers:
        return {int, float, type(None)}
    return {type(None)} if name in group.vectors or name in group.lists else {int, str, type(None)}


def checked_id(value: Any, *where: str | int) -> str:
    if not (text := as_text(value)):
        raise FieldError("must not be empty or null", *where)
    if len(text) > MAX_ID_CHARACTERS and len(str(value)) > MAX_ID_CHARACTERS:  # normalising may lengthen it
        raise FieldError(f"must have at most {MAX_ID_CHARACTERS} characters", *where)
    return text
