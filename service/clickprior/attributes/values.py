"""What one attribute value means, whether it came from a file or a request."""

import ast
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

MAX_ITEMS = 64
"""A list keeps this many items: the heaviest, and the first among equals."""

_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_SPELLINGS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_SPELLINGS |= dict.fromkeys(["NULL", "null", "NaN", "nan", "<NA>", "#N/A", "\\N"], "")
_NO_NUMBER = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}


def as_text(value: Any) -> str:
    """An id or category as text: 7, 7.0 and "7" are one value, and "007" is another. Missing is ""."""
    if type(value) is str:
        text = value.strip() if value.isascii() else unicodedata.normalize("NFC", value).replace("\xa0", " ").strip()
        if "." in text and (whole := _WHOLE.fullmatch(text)):
            return whole[1]
        return _SPELLINGS.get(text, text)
    if type(value) is int:
        return str(value)
    if value is None:
        return ""
    if isinstance(value, float):
        if math.isfinite(value) and abs(value) >= 2**53:
            raise ValueError("is a floating-point number too large to be exact; write it as text")
        return "" if math.isnan(value) else as_text(repr(value))
    if isinstance(value, list | dict):
        raise ValueError("must be one value, not a list")
    return as_text(format(value, "f") if isinstance(value, Decimal) else str(value))


def as_number(value: Any) -> float:
    """A number, or NaN where it is missing."""
    if value is None or (isinstance(value, str) and value.strip().lower() in _NO_NUMBER):
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        raise ValueError("must be a number, with a point for decimals") from None


def as_weights(value: Any, separator: str) -> dict[str, float]:
    """A list as `{item: weight}`. Items without weights share a weight of one equally."""
    if isinstance(value, str):
        value = _split(value.strip(), separator)
    if isinstance(value, dict):
        weights = {as_text(item): as_number(weight) for item, weight in value.items() if weight is not None}
        if not all(abs(weight) <= 1e6 for weight in weights.values()):
            raise ValueError("must have weights between -1,000,000 and 1,000,000")
        weights.pop("", None)
        return dict(sorted(weights.items(), key=lambda pair: -abs(pair[1]))[:MAX_ITEMS])
    texts = dict.fromkeys(map(as_text, value if isinstance(value, list) else [value]))
    items = [text for text in texts if text][:MAX_ITEMS]
    return {item: 1 / len(items) for item in items}


def _split(text: str, separator: str) -> Any:
    """A cell holds `a|b`, a JSON array or object, or a Python list as pandas writes it."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return text.split(separator)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return text.split(separator)


def token(text: str, salt: int = 0) -> int:
    """The 64-bit name of a value. Each column has its own salt, so equal text in two columns differs."""
    return xxh3_64_intdigest(text.encode(), salt)
