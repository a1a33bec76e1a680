"""Checking what is sent to be stored against the fields of the models in use."""

from collections.abc import Mapping
from typing import Any

from clickprior.attributes.fields import Fields, Group
from clickprior.attributes.values import as_text
from clickprior.errors import FieldError
from clickprior.schemas import MAX_ID_CHARACTERS, Event, seconds


class Checker:
    """Of one request. It raises `FieldError` for a wrong value, and notes the attributes that are not read."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.ignored: set[str] = set()

    def event(self, event: Any, index: int, now: float) -> Event:
        """The event itself, which this changes."""
        event["id"] = checked_id(event["id"], "events", index, "id")
        event["timestamp"] = seconds(event.get("timestamp"), now)
        if not 0 <= event["timestamp"] < 1e11:
            raise FieldError("must be after 1970", "events", index, "timestamp")
        if event["type"] == "impression":
            self._impression(event, index)
        return event  # type: ignore[no-any-return]

    def _impression(self, event: Event, index: int) -> None:
        fields = self._fields
        self.attributes(event.setdefault("user", {}), fields.user, "user", "events", index, "user")
        self.attributes(event.setdefault("context", {}), fields.context, "context", "events", index, "context")
        if type(ad := event["ad"]) is dict:
            own = ad
            if pair_names := fields.pair.names:
                own = {name: value for name, value in ad.items() if name not in pair_names}
                pair = {name: value for name, value in ad.items() if name in pair_names}
                self.attributes(pair, fields.pair, "pair", "events", index, "ad")
            self.attributes(own, fields.ad, "ad", "events", index, "ad")
            ad["id"] = as_text(ad.get("id"))
        else:
            event["ad"] = {"id": checked_id(ad, "events", index, "ad")}

    def attributes(self, record: Mapping[str, Any], group: Group, source: str, *where: str | int) -> None:
        for name, problem in group.problems(record).items():
            raise FieldError(problem, *where, name)
        self.ignored.update(group.unread(record, source))


def checked_id(value: Any, *where: str | int) -> str:
    if not (text := as_text(value)):
        raise FieldError("must not be empty or null", *where)
    if len(text) > MAX_ID_CHARACTERS and len(str(value)) > MAX_ID_CHARACTERS:  # normalising may lengthen it
        raise FieldError(f"must have at most {MAX_ID_CHARACTERS} characters", *where)
    return text
