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

USUAL_LENGTH = 50
MAX_CHARACTERS, MAX_WORDS, MAX_MARKS = 2000, 64, 12
"""Only so much of a text is read."""
MAX_TERMS = 2 * MAX_WORDS + MAX_MARKS
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_WORD = regex.compile(rf"(?V1){_UNSPACED}\p{{M}}*|[\w--{_UNSPACED}]+(?:'\p{{Latin}}+)?")
_MARK = regex.compile(r"[\p{P}\p{S}]|\d")
WORD, PAIR, MARK, KINDS = 0, 1, 2, 3
"""The kinds of term. A term's token has its kind in the bits of `KINDS`."""
_NUMBER_GAPS = re.compile(r"[\s,;|]+")


class Term(NamedTuple):
    kind: int
    text: str


def as_terms(value: Any) -> dict[Term, float]:
    """With their weights: the words, the pairs of neighbours, and marks such as ?, an emoji, any digit and the length.

    In a script without spaces, each character is a word.
    """
    parts = value if isinstance(value, list) else [value]
    text = " ".join(map(as_text, parts)).strip()[:MAX_CHARACTERS]
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    if not plain:
        return {}
    words = [found[0] for found in _WORD.finditer(plain)][:MAX_WORDS]
    marks = list(dict.fromkeys("0" if mark.isdigit() else mark for mark in _MARK.findall(plain)))[:MAX_MARKS]
    of_kinds = {WORD: words, PAIR: map(" ".join, pairwise(words)), MARK: marks}
    terms = dict.fromkeys(Term(kind, text) for kind, texts in of_kinds.items() for text in texts)
    return {term: len(terms) ** -0.5 for term in terms} | {
        Term(MARK, "length"): math.log(len(plain) / USUAL_LENGTH) / 2
    }


def as_vector(value: Any, size: int | None = None) -> Floats | None:
    """From an array of numbers, or from text that lists them. None where it is missing or empty."""
    if isinstance(value, str):
        value = [number for number in _NUMBER_GAPS.split(as_text(value).strip("[]{}()")) if number]
    if value is None or value == [] or (isinstance(value, float) and math.isnan(value)):
        return None
    try:
        with np.errstate(over="ignore"):
            vector = np.array(value, np.float32)
    except TypeError, ValueError, OverflowError:
        raise ValueError("must be an array of numbers") from None
    if vector.ndim != 1:
        raise ValueError("must be an array of numbers")
    if size and len(vector) != size:
        raise ValueError(f"has {len(vector)} numbers, and must have {size}")
    if not np.isfinite(vector).all():
        raise ValueError(
            f"has a value that is missing, too large or not finite, at index {np.argmin(np.isfinite(vector))}"
        )
    return vector
