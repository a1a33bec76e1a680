"""What free text and vectors mean, whether they came from a file or a request."""

import math
import re
import unicodedata
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import regex

from clickprior.arrays import Floats
from clickprior.attributes.values import as_text

MAX_CHARACTERS, MAX_WORDS = 2000, 64
"""Only so much of a text is read."""
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_WORD = regex.compile(rf"(?V1)({_UNSPACED}\p{{M}}*)|[\w--{_UNSPACED}]+(?:'\p{{Latin}}+)?|[?!%\p{{Sc}}\p{{So}}]")
_NUMBER_GAPS = re.compile(r"[\s,;|]+")


class Terms(NamedTuple):
    """Each once."""

    words: list[str]
    pairs: list[str]  # of neighbours


def as_terms(value: Any) -> Terms:
    """In a script without spaces, each character is a word. Marks such as ? and emoji are words too."""
    parts = value if isinstance(value, list) else [value]
    text = " ".join(map(as_text, parts))[:MAX_CHARACTERS]
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    words = [found[0] for found in _WORD.finditer(plain)][:MAX_WORDS]
    return Terms(list(dict.fromkeys(words)), list(dict.fromkeys(map(" ".join, pairwise(words)))))


def as_vector(value: Any, size: int | None = None) -> Floats | None:
    """From an array of numbers, or from text that lists them. None where it is missing or empty."""
    if isinstance(value, str):
        value = [number for number in _NUMBER_GAPS.split(as_text(value).strip("[]{}()")) if number]
    if value is None or value == [] or (isinstance(value, float) and math.isnan(value)):
        return None
    try:
        with np.errstate(over="ignore"):
            vector = np.array(value, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("must be an array of numbers") from None
    if vector.ndim != 1:
        raise ValueError("must be an array of numbers")
    if size and len(vector) != size:
        raise ValueError(f"has {len(vector)} numbers, and must have {size}")
    if not np.isfinite(vector).all():
        raise ValueError(f"has a value that is missing or not finite, at index {np.argmin(np.isfinite(vector))}")
    return vector
