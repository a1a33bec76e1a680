"""What one attribute value means, whether it came from a file or a request."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from clickprior.arrays import Tokens
from clickprior.attributes.numerals import read_numeral
from clickprior.attributes.printed_lists import split

MAX_ITEMS = 64
"""A list keeps this many items: the heaviest, and the first among equals."""

_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_SPELLINGS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_SPELLINGS |= dict.fromkeys(["NULL", "null", "NaN", "nan", "<NA>", "#N/A", "\\N"], "")
_OPTED_OUT = {"00000000-0000-0000-0000-000000000000", "0" * 32}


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


def as_user_id(value: Any) -> str:
    """As `as_text`. The all-zero advertising id, which every phone that opts out of tracking sends, is no user."""
    text = as_text(value)
    return "" if text in _OPTED_OUT else text


def as_number(value: Any) -> float:
    """A number, or NaN where it is missing."""
    if value is None:
        return math.nan
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except TypeError, ValueError:
        if isinstance(value, str):
            return read_numeral(value)
        raise ValueError("must be a number, with a point for decimals") from None


def as_weights(value: Any, separator: str) -> dict[str, float]:
    """A list as `{item: weight}`. Items without weights share a weight of one equally."""
    if isinstance(value, str):
        value = split(value.strip(), separator)
    if isinstance(value, dict):
        weights = {as_text(item): as_number(weight) for item, weight in value.items() if weight is not None}
        if not all(abs(weight) <= 1e6 for weight in weights.values()):
            raise ValueError("must have weights between -1,000,000 and 1,000,000")
        weights.pop("", None)
        return dict(sorted(weights.items(), key=lambda pair: -abs(pair[1]))[:MAX_ITEMS])
    texts = dict.fromkeys(map(as_text, value if isinstance(value, list) else [value]))
    items = [text for text in texts if text][:MAX_ITEMS]
    return {item: 1 / len(items) for item in items}


def token(text: str, salt: int = 0) -> int:
    """The 64-bit name of a value. Each column has its own salt, so equal text in two columns differs."""
    return xxh3_64_intdigest(text.encode(), salt)


def tokens_of(texts: Sequence[str], salt: int) -> Tokens:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts), repeat(salt)), np.uint64, len(texts))
