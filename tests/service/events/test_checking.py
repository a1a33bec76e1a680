"""The quick ways of reading and checking events agree with the plain ones."""

import json

import pytest
from pydantic import ValidationError

from clickprior.attributes.fields import Fields, Group
from clickprior.errors import FieldError
from clickprior.events.checking import Checker
from clickprior.schemas import EventsRequest

VALUES = [None, True, -1, 0, 1, 0.5, 7.0, 1e11, 2.0**53, 2**63, 10**38, 1_000_001, "", "x", "x" * 257, "x" * 4097]
VALUES += ["2026-01-01T00:00:00Z", "click", "\ud800", float("nan"), [], [1, "a", None], [[1]], [0] * 4097, {}, {"a": 1}]
PLACES = ["type", "id", "timestamp", "user", "context", "ad", "position", "score", "model_version", "other"]
PLACES += ["user.id", "user.a", "context.id", "ad.id", "ad.a"]


def outcome(parse, body):
    try:
        events = parse(body).events
    except ValidationError as error:
        return error.errors(include_input=False)
    return repr([sorted((key, v) for key, v in event.items() if v not in (None, {})) for event in events])


@pytest.mark.parametrize("place", PLACES)
def test_an_event_is_read_as_pydantic_reads_it(place):
    outer, _, inner = place.partition(".")
    for plain in ({"type": "impression", "id": "e", "ad": "a"}, {"type": "click", "id": "e"}):
        for value in VALUES:
            body = json.dumps({"events": [plain | {outer: {inner: value} if inner else value}]}).encode()
            assert outcome(EventsRequest.parse, body) == outcome(EventsRequest.model_validate_json, body), value


@pytest.mark.parametrize("name", ["category", "number", "list", "text", "vector", "unread"])
def test_a_column_is_refused_where_one_of_its_values_is(name):
    group = Group(
        categories=["category"], numbers=["number"], lists={"list": "|"}, texts=["text"], vectors={"vector": 2}
    )
    for value in [None, True, 1, 0.5, 2.0**53, "x", "[1, 2]", [1, 2], [1], {"a": 1e9}]:
        events = [{"type": "impression", "id": "e", "ad": "a", "user": user} for user in ({}, {name: value})]
        try:
            Checker(Fields(user=group)).events(events, 5, 1.7e9)
            assert not group.problems({name: value})
        except FieldError as error:
            assert (error.where, error.problem) == (("events", 6, "user", name), group.problems({name: value})[name])
