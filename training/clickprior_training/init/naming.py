"""What a column's name says about it. Patterns match a `bare` name, and the most telling come first."""

import re
from collections.abc import Iterable, Sequence

CLICK = ["(is|was|has|did)?click(ed)?", "(n|num|total|ad|link)?clicks|(click|clk)(count|cnt)"]
OUTCOME = [
    "(is)?clk|label|target|y|outcome",
    "(?!.*(no[nt]?click|prev|last|past|before|time|stamp|date|id$|url$|edat$|clickts$)).*click.*",
    "(is|was|has|did)?(liked?|tap(ped)?|attributed|converted|conversion|engaged|opened|installed|response|reward)",
]
IMPRESSIONS = ["(n|num|total|ad)?(impressions|imps|imprs?)|(impressions?|imps?|show|view)(count|cnt)"]
MAYBE_IMPRESSIONS = ["(n|num|total|ad)?(views|shows|displays|pv|impression|imp|show|shown|served|count|n)"]
PLAIN_TIME = ["(impression|imp|event|request|log|show|view)?(time|timestamp|ts|datetime)(ms|us|s|utc)?"]
TIME = [*PLAIN_TIME, "(shown|served|seen|viewed|logged)(at|on)", ".*(time|stamp|edat).*", "date|day|hour|dt|t"]
CLICK_TIME = [".*click.*(time|ts|at|stamp).*"]
IDS = {
    "user": [
        "u(ser)?id|user",
        "(visitor|customer|cookie|member|client|viewer|account)(id)?",
        ".*userid|deviceid|uuid|idfa|gaid|ifa|advertisingid",
    ],
    "ad": [
        "a(d)?id|ad",
        "(creative|banner|adgroup|item|video|movie|product|article|offer|content|listing)(id)?",
        ".*(ad|item)id",
    ],
}
REQUEST_ID = ["(ad|bid)?(request|req|auction|pageview)(id|uuid)?|(search|srch)id"]
PASSING_ID = [".*(request|req|auction|pageview|impression|session|transaction|trace)(id|uuid|guid|key|token)"]
MAYBE_PASSING_ID = [*REQUEST_ID, "session|(imp|sess|visit|event|click|display|bid|log|row)(id|uuid|guid|key|token)"]
REACTION = [
    "(is|has|did)(liked?|follow(ed)?|comment(ed)?|forward(ed)?|shared?|hated?|profileenter|installed|purchased?)",
    ".*(stay|dwell|watch|play|view)(time|seconds|ms|duration).*|.*(conver(ted|sion)|longview)|revenue|purchased|rating",
    "click(ed)?(at|time|ts|timestamp)|(pay(ing)?|win(ning)?|clearing)price|no[nt]?(clk|click(ed)?)",
]
TOTAL = [".*(spen[dt]|cost|conversions|clicks|reach|revenue|installs|purchases)|ctr|cvr|cp[acm]|click(through)?rate"]
TEXT = [".*(title|headline|heading|description|query|text|caption|body|summary|excerpt|lede|snippet|searchterms?)"]
VECTOR = [".*(embedding|vector|emb|vec)s?"]
OF_THE_CONTEXT = ["(query|search|page|context|site|request|session).*|.*query.*"]
MODEL_OUTPUT = ["(p|e|pred|predicted)ctr|prediction|prob(ability)?|(logging|action)prob"]
PROPENSITY = ["propensity(score)?|pscore"]

_ID = re.compile(r"(^|[^a-z])(code|zip)$|(?<!b)(?<!pa)id$")  # but not "bid" or "paid"
_CODE = re.compile(
    "ip|app|brand|customer|os|device|channel|site|domain|publisher|advertiser|campaign|creative|ad|adgroup|user|item"
    "|product|sku|shop|store|seller|merchant|author|cat|cate|category|genre|topic|tag|interest|segment|group|cluster"
    "|type|model|make|browser|carrier|isp|asn|network|exchange|country|region|province|state|city|geo|dma|location"
    "|zipcode|postcode|language|placement|zone|source|occupation|version|hash|key"
)
_AMOUNT = re.compile(
    "price|bid|cost|floor|budget|amount|spend|income|e?cp[acm]|count|cnt|total|sum|mean|avg|score|affinity|rate|ratio"
    "|duration|length|len|width|height|distance|depth|age|ms|(second|minute|hour|day|year|view|click|impression)s"
)


def bare(name: str) -> str:
    """In lower case, without anything but letters and digits."""
    return re.sub("[^a-z0-9]", "", name.lower())


def words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def named(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """The names that match, the most telling first. `event.time` matches as `time` does, but after it."""
    forms = [(name, bare(name)) for name in names]
    forms += [(name, bare(name.rsplit(".", 1)[-1])) for name, _ in forms]
    return list(dict.fromkeys(name for pattern in patterns for name, form in forms if re.fullmatch(pattern, form)))


def is_id(name: str) -> bool:
    return bool(_ID.search(name.strip().lower())) or name.endswith("Id")


def is_amount(name: str) -> bool:
    """As `app_count` and `num_apps` are.

    >>> is_amount("app_count"), is_amount("bid_type")
    (True, False)
    """
    parts = words(name)
    return bool(parts) and (parts[0] in ("n", "num") or bool(_AMOUNT.fullmatch(parts[-1])))


def is_code(name: str) -> bool:
    return not is_amount(name) and any(_CODE.fullmatch(word) for word in words(name)[-1:])


def series_of(name: str) -> str | None:
    """What `I1` and `I2` share."""
    numbered = re.fullmatch(r"(.*\D)\d+", name.strip())
    return numbered[1] if numbered and not name.startswith("column_") else None
