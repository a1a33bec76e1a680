"""Requests and responses: the one set of types for the service, the client and the in-process scorer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired, Self, cast

import msgspec
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    RootModel,
    Tag,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from clickprior.attributes.fields import Fields
from clickprior.errors import FieldError

MAX_ADS = MAX_USERS = MAX_EVENTS = 10_000
MAX_ID_CHARACTERS, MAX_TEXT_CHARACTERS, MAX_LIST_ITEMS, MAX_BODY_BYTES = 256, 4096, 4096, 16 << 20
MAX_ATTRIBUTES, MAX_RECORD_BYTES = 1000, 256 << 10
"""Of one user, context, ad or event."""
MAX_IGNORED = 64
"""A response names at most this many unread attributes."""
MAX_POSITION = 1_000_000
_BRANCHES = ("as id", "as object", "impression", "click")
"""What pydantic puts in an error's path to say which form of a value it tried."""
CLOCK_SLACK_SECONDS = 300
"""An event or a row from further in the future is refused: it would decay every count that it touches."""
EARLIEST_SECONDS = 86_400
"""A time before this is a field that was never set, in some zone or other."""

_STRICT = ConfigDict(strict=True, allow_inf_nan=False)
_CLOSED = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid", cache_strings="keys")
_ANY_VALUE = TypeAdapter[Any](Any, config=ConfigDict(ser_json_inf_nan="null"))


def _or_else(message: str) -> GetPydanticSchema:
    """A union that takes the first form that fits, and fails with one message."""
    failure = {"mode": "left_to_right", "custom_error_type": "value", "custom_error_message": message}
    return GetPydanticSchema(lambda source, handler: {**handler(source), **failure})


_Whole = Annotated[int, Field(gt=-(10**38), lt=10**38)]
_Exact = Annotated[float, Field(gt=-(2**53), lt=2**53)]
_Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]
Id = Annotated[
    Annotated[str, Field(max_length=MAX_ID_CHARACTERS)] | _Whole | _Exact,
    _or_else(f"must be text of at most {MAX_ID_CHARACTERS} characters, or an exact number"),
]
Value = Annotated[
    _Text
    | int
    | float
    | bool
    | Annotated[list[_Text | int | float | bool | None], Field(max_length=MAX_LIST_ITEMS)]
    | Annotated[dict[_Text, float], Field(max_length=MAX_LIST_ITEMS)],
    _or_else(
        f"must be text of at most {MAX_TEXT_CHARACTERS} characters, a finite number, "
        f"or a flat array or an object of weights with at most {MAX_LIST_ITEMS} items, whose numbers are finite"
    ),
]
Timestamp = Annotated[
    Annotated[float, Field(ge=0, lt=1e11)] | AwareDatetime,
    _or_else("must be Unix seconds (not milliseconds) or an RFC 3339 time with its zone"),
]


Position = Annotated[int, Field(ge=0, le=MAX_POSITION)]


def seconds(timestamp: float | datetime | None, now: float) -> float:
    return now if timestamp is None else timestamp.timestamp() if isinstance(timestamp, datetime) else timestamp


@with_config(_STRICT)
class User(TypedDict, extra_items=Value | None):  # type: ignore[call-arg]
    """An id, if there is one, and attributes under the config's column names."""

    id: NotRequired[Id | None]


@with_config(_STRICT)
class Listed(TypedDict, extra_items=Value | None):  # type: ignore[call-arg]
    """An ad or a user for the catalogue: an id, and attributes under the config's column names."""

    id: Id


@with_config(_STRICT)
class InlineAd(TypedDict, extra_items=Value | None):  # type: ignore[call-arg]
    """An id, unless the log had none, and attributes that win over the catalogue's."""

    id: NotRequired[Id | None]


Attributes = Mapping[str, Any]
Context = dict[str, Value | None]
AdOrId = Annotated[
    Annotated[Id, Tag("as id")] | Annotated[InlineAd, Tag("as object")], Field(union_mode="left_to_right")
]


def first_problem(invalid: ValidationError, *where: str | int) -> FieldError:
    """`where` is the path of the value that was validated, and no value is echoed.

    Where pydantic tried a value in two forms, the form that got further speaks.
    """
    errors = invalid.errors(include_input=False, include_url=False, include_context=False)[:50]
    error = max(errors, key=lambda error: len(error["loc"]))
    message = "`type` must be 'impression' or 'click'" if error["type"] == "union_tag_invalid" else error["msg"]
    return FieldError(message, *where, *(part for part in error["loc"] if part not in _BRANCHES))


def scoring_body(
    user: Attributes,
    ads: Sequence[object],
    context: Attributes | None,
    timestamp: float | datetime | None,
    position: int | None,
    explore: bool = False,
) -> bytes:
    body: dict[str, object] = {"user": user, "ads": ads, "context": context or {}, "timestamp": timestamp}
    if explore:
        body["explore"] = True
    return as_json(body if position is None else body | {"position": position})


def as_json(body: Attributes) -> bytes:
    """NumPy's values are numbers and lists, and a frame's NaN is a missing value."""
    return _ANY_VALUE.dump_json(body, fallback=lambda value: value.tolist())


class Request(BaseModel):
    model_config = _CLOSED

    @classmethod
    def parse(cls, body: bytes) -> Self:
        return cls.__pydantic_validator__.validate_json(body)  # type: ignore[no-any-return]


class ScoreRequest(Request):
    user: User = Field(default_factory=lambda: User())
    context: Context = Field(default_factory=dict)
    ads: list[AdOrId] = Field(
        max_length=MAX_ADS, fail_fast=True, description="Catalogue ids, or objects with attributes and pair values."
    )
    timestamp: Timestamp | None = Field(None, description="Defaults to now.")
    position: Position | None = Field(None, description="The slot to score for. Defaults to the log's average slot.")
    explore: bool = Field(False, description="Whether to add `draws` to the response.")


_Ignored = Annotated[
    list[str], Field(exclude_if=lambda names: not names, description="Attributes that the model does not read, if any.")
]
_UnknownAds = Annotated[
    list[str], Field(exclude_if=lambda ids: not ids, description="Bare ids that the catalogue lacks, if any.")
]
_Missing = Annotated[
    list[str],
    Field(
        exclude_if=lambda names: not names,
        description="Context and pair fields that training always had, if any are lacking.",
    ),
]


class ScoreResponse(BaseModel):
    request_id: str
    model_version: str
    scores: list[float] = Field(description="Calibrated click probabilities, in the order of `ads`.")
    draws: list[float] | None = Field(
        None,
        exclude_if=lambda draws: draws is None,
        description="With `explore`: one draw of each ad's true click rate, to rank by. Its mean is the score.",
    )
    degraded: bool = Field(description="Some counts were missing: the store was late, emptied or behind.")
    ignored: _Ignored = []
    unknown_ads: _UnknownAds = []
    missing: _Missing = []


@with_config(_CLOSED)
class Impression(TypedDict):
    type: Literal["impression"]
    id: Id
    timestamp: NotRequired[Timestamp | None]
    user: NotRequired[User]
    context: NotRequired[Context]
    ad: AdOrId
    position: NotRequired[Position | None]
    score: NotRequired[Annotated[float, Field(ge=0, le=1)] | None]
    model_version: NotRequired[Annotated[str, Field(max_length=MAX_ID_CHARACTERS)] | None]


@with_config(_CLOSED)
class Click(TypedDict):
    """Names its impression by `id`, and may arrive before it."""

    type: Literal["click"]
    id: Id
    timestamp: NotRequired[Timestamp | None]


_PlainId = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARACTERS)]
_PlainText = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARACTERS)]
_PlainWhole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_PlainItem = _PlainText | _PlainWhole | float | bool | None
_PlainObject = dict[str, _PlainItem | Annotated[list[_PlainItem], msgspec.Meta(max_length=MAX_LIST_ITEMS)]]


class _PlainClick(msgspec.Struct, tag="click", forbid_unknown_fields=True, gc=False, kw_only=True):
    id: _PlainId | _PlainWhole
    timestamp: Annotated[float, msgspec.Meta(ge=0, lt=1e11)] | None = None


class _PlainImpression(_PlainClick, tag="impression"):
    ad: _PlainId | _PlainWhole | _PlainObject
    user: _PlainObject = {}
    context: _PlainObject = {}
    position: Annotated[int, msgspec.Meta(ge=0, le=MAX_POSITION)] | None = None
    score: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    model_version: _PlainId | None = None


class _PlainEvents(msgspec.Struct, forbid_unknown_fields=True):
    """The usual forms of valid events, which msgspec reads in a third of pydantic's time."""

    events: Annotated[list[_PlainClick | _PlainImpression], msgspec.Meta(max_length=MAX_EVENTS)]


_decode_plain_events = msgspec.json.Decoder(_PlainEvents).decode
_decode_plain_ids = msgspec.json.Decoder(list[_PlainId | _PlainWhole | None]).decode


def _plain_events(body: bytes) -> list[Any]:
    """Raises `ValueError` for anything else."""
    events, ids = [], list[object]()
    for plain in _decode_plain_events(body).events:
        events.append(event := msgspec.structs.asdict(plain))
        event["type"] = "click"
        if type(plain) is _PlainImpression:
            event["type"] = "impression"
            ids += plain.user.get("id"), plain.ad.get("id") if type(plain.ad) is dict else None
    _decode_plain_ids(msgspec.json.encode(ids))
    return events


class EventsRequest(Request):
    events: list[Annotated[Impression | Click, Field(discriminator="type")]] = Field(
        max_length=MAX_EVENTS, fail_fast=True
    )

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Pydantic judges all that is not plainly valid, and says what is wrong with it."""
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            return cast(Self, cls.model_construct(events=_plain_events(body)))
        return super().parse(body)


class EventsResponse(BaseModel):
    accepted: int
    duplicates: int
    ignored: _Ignored = []
    unknown_ads: _UnknownAds = []
    missing: _Missing = []


class AdsRequest(Request):
    ads: list[Listed] = Field(max_length=MAX_ADS, fail_fast=True)


class UsersRequest(Request):
    users: list[Listed] = Field(max_length=MAX_USERS, fail_fast=True)


class StoredResponse(BaseModel):
    stored: int
    ignored: _Ignored = []


class AdResponse(RootModel[dict[str, Any]]):
    """The id and the attributes."""


class DeletedResponse(BaseModel):
    deleted: bool = Field(description="Whether the catalogue had the ad.")


class Outcomes(BaseModel):
    """How the impressions that carried a version's score turned out."""

    impressions: float
    clicks: float
    predicted_clicks: float
    log_loss: float | None
    calibration: float | None = Field(description="Predicted over observed clicks.")
    recent_calibration: float | None = Field(description="The same, with a half-life of one hour.")


class Shadowing(BaseModel):
    """A shadow version beside the one that answered, on the same ads."""

    ads: float
    mean_served_score: float
    mean_shadow_score: float
    mean_difference: float = Field(description="Absolute, ad by ad.")


class VersionInfo(BaseModel):
    version: str
    share: float = Field(description="Of users for the live and canary versions, of requests for the shadow.")
    backbone: str
    fields: Fields
    count_keys: list[list[str]]
    position_terms: list[float] = Field(
        [], description="What each slot adds to the logit of a score without a position. Later slots have the last."
    )
    missing_shares: dict[str, float] = Field({}, description="Of the training rows that lacked each field.")
    outcomes: Outcomes | None = None
    shadowing: Shadowing | None = None


class Hold(BaseModel):
    """After a rollback, nothing is promoted automatically."""

    since: float = Field(description="Unix seconds.")
    version: str = Field(description="The version that was rolled back from.")

    def in_words(self) -> str:
        return (
            f"Automatic promotion is on hold: {self.version} was rolled back at {in_utc(self.since)}. "
            "Run `clickprior models resume`, or promote a version by hand."
        )


def in_utc(unix_seconds: float) -> str:
    return f"{datetime.fromtimestamp(unix_seconds, UTC):%Y-%m-%d %H:%M} UTC"


TrialRole = Literal["canary", "shadow"]


class Compared(BaseModel):
    """One version's figures in a comparison."""

    version: str
    impressions: int
    clicks: int
    click_rate: float | None
    log_loss: float | None
    calibration: float | None = Field(description="Predicted over observed clicks.")


class Difference(BaseModel):
    """The tried version's figure less the live one's, with its 95% interval over users."""

    estimate: float
    low: float
    high: float


class Differences(BaseModel):
    """Null while there are too few users or clicks. A shadow shows no ads, so it has none in the click rate."""

    click_rate: Difference | None = None
    log_loss: Difference | None = None
    calibration: Difference | None = None


class Comparison(BaseModel):
    """A canary beside the live version over the same period, or a shadow on the same impressions."""

    role: TrialRole
    since: float | None = Field(description="Unix seconds. Null for a trial that an earlier release began.")
    live: Compared
    tried: Compared = Field(description="The canary or the shadow.")
    differences: Differences
    verdict: str = Field(description='A plain sentence, or one that starts "Too few to tell".')


class ModelResponse(BaseModel):
    model_version: str | None = Field(description="The live version.")
    live: VersionInfo | None = None
    canary: VersionInfo | None = None
    shadow: VersionInfo | None = None
    refused: dict[str, str] = Field({}, description="What the pointer names but this worker does not use, and why.")
    rollback_target: str | None = Field(None, description="The version that a rollback would make live.")
    hold: Hold | None = None
    comparisons: list[Comparison] = Field([], description="Left empty while the store does not answer.")


class CountExplanation(BaseModel):
    key: str
    values: list[str | None] = Field([], description="Of the key's columns, in their order. Null if one is missing.")
    impressions: float | None = Field(description="Null if the store did not answer.")
    clicks: float | None
    prior: tuple[float, float] = Field(description="α and β.")
    posterior: tuple[float, float]


class Explanation(BaseModel):
    id: str
    prior_share: float = Field(description="How much of the id's embedding came from its attributes' prior.")
    counts: list[CountExplanation]


class Factor(BaseModel):
    """One thing that moved a score."""

    kind: Literal["attribute", "count"]
    name: str = Field(description="A field such as `ad.topic`, a count's key, `history`, `time` or `position`.")
    value: str | None
    logit: float = Field(description="What it added to the score's logit.")


class AdExplanation(Explanation):
    interval: tuple[float, float] = Field(description="A 90% interval for the ad's true click rate.")
    factors: list[Factor] = Field(
        [], description="Largest first. They lead from the logit of `base_score` to the ad's."
    )


class ExplainResponse(ScoreResponse):
    base_score: float = Field(description="The score when nothing is known of the user, the context or the ad.")
    user: Explanation
    ads: list[AdExplanation]


class Problem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class Invalid(BaseModel):
    detail: list[Problem]


class Refusal(BaseModel):
    detail: str


Event = dict[str, Any]
"""An event as it is counted and logged: its id is text, its time is seconds, and its ad is an object."""
