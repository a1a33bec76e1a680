"""Whether a column holds free text or vectors."""

import numpy as np
import polars as pl

from clickprior.attributes.content import as_vector
from clickprior_training.init import naming

FEWEST_NUMBERS, FEWEST_WORDS, FEWEST_TEXTS = 4, 3, 40
FEWEST_IN_A_CLAUSE = 2.25
"""Words between commas, on average. The names in a list, such as "New York, Los Angeles", have fewer."""
UNSPACED_WORD = 2.5
"""So many characters of a script without spaces count as a word."""
_FIRST_UNSPACED = "\u0e00"  # Thai. Lao, Burmese, Khmer, Chinese and Japanese come after it
_GLANCE = 300  # values
_NOT_PROSE = r"^(\[.*\]|\{.*\}|Mozilla/.*|\S*://\S*)$"


def is_vector(text: pl.Series) -> bool:
    """Lists of numbers, nearly all of one length. Whole numbers are ids, unless the name says otherwise."""
    sizes, has_fractions, values = [], False, text.head(_GLANCE)
    for value in values:
        try:
            vector = as_vector(value)
        except ValueError:
            sizes.append(0)
            continue
        if vector is not None:
            sizes.append(len(vector))
            has_fractions |= bool((vector % 1).any())
    size = int(np.median(sizes or [0]))
    if sizes.count(size) < 0.9 * len(sizes):
        return False
    if naming.named([text.name], naming.VECTOR):
        return size >= FEWEST_NUMBERS or (size > 1 and has_fractions)
    return size >= FEWEST_NUMBERS and has_fractions


def is_text(text: pl.Series, separator: str) -> bool:
    """Many different values of several words each, or with a name such as `title`. `separator` would make it a list."""
    distinct = text.unique(maintain_order=True)
    values = distinct.head(_GLANCE)
    if len(distinct) <= min(FEWEST_TEXTS, len(text) / 2) or naming.is_id(text.name):
        return False
    letters, characters = values.str.count_matches(r"[\p{L}\p{M}]").sum(), values.str.len_chars().sum()
    if 2 * letters < characters or 2 * values.str.contains(_NOT_PROSE).sum() > len(values):
        return False
    if naming.named([text.name], naming.TEXT) and not naming.bare(text.name).endswith("context"):
        return True
    items = [item for value in values for item in (value.split(separator) if separator else [value])]
    fewest = FEWEST_IN_A_CLAUSE if separator else FEWEST_WORDS
    return not naming.is_code(text.name) and sum(map(_words, items)) >= fewest * len(items)


def _words(value: str) -> float:
    unspaced = sum(character >= _FIRST_UNSPACED and character.isalpha() for character in value)
    return max(len(value.split()), unspaced / UNSPACED_WORD)
