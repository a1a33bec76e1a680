"""A list in one cell: `a|b`, JSON, or as Python, NumPy, Postgres or Spark print it."""

import ast
import re
from contextlib import suppress
from typing import Any

import msgspec

_CALL = re.compile(r"(?:WrappedArray|ArraySeq|ArrayBuffer|List|Vector|set)\((.*)\)", re.DOTALL)
_NUMPY_CALL = re.compile(r"array\((\[.*\])(?:,\s++dtype=[^()\]]++)?\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"\bnp\.\w++\(('[^']*+'|[^()]*+)\)")
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMPY_ITEM = re.compile(rf"{_QUOTED}|-?\d++(?:\.\d*+)?(?:e[-+]\d++)?|nan|None|True|False|\.\.\.")
_SPACED = re.compile(rf"\[\s*+(?:(?:{_NUMPY_ITEM.pattern})(?:\s++|(?=\])))++\]")
_BARE = r"[^,\[\]{}]*+"
_COMMA_ITEM = re.compile(rf"\s*+(?:({_QUOTED})\s*+|({_BARE})),")
_COMMA_ITEMS = re.compile(rf"(?:\s*+(?:{_QUOTED}\s*+|{_BARE}),)++")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NO_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def split(text: str, separator: str) -> Any:
    """The items, or a mapping of their weights.

    >>> split('{a,"b c"}', "|"), split("[1 2]", "|"), split("WrappedArray(a, b)", "|")
    (['a', 'b c'], ['1', '2'], ['a', 'b'])
    """
    items = None
    if text[:1] + text[-1:] in ("[]", "{}"):
        items = _bracketed(text, separator)
    elif text.endswith(")"):
        items = _parenthesised(text, separator)
    if items and "\\" in text and any(type(item) is str and _SURROGATE.search(item) for item in items):
        raise ValueError("is a list with an escape that is no Unicode character")
    return text.split(separator) if items is None else items


def _bracketed(text: str, separator: str) -> Any:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(text)
    if _SPACED.fullmatch(text):  # before Python's reading, in which 'a' 'b' is 'ab'
        return [_numpy_item(item) for item in _NUMPY_ITEM.findall(text)]
    with suppress(*_NO_LITERAL):
        if isinstance(literal := ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", text)), list | dict):
            return literal
    return _between_commas(text[1:-1], separator)


def _parenthesised(text: str, separator: str) -> Any:
    if call := _CALL.fullmatch(text):
        return _between_commas(call[1], separator)
    if call := _NUMPY_CALL.fullmatch(text):
        return _bracketed(call[1], separator)
    if text.startswith("(") and (", " in text or text.endswith(("()", ",)"))):  # but not a range, such as (0,10)
        with suppress(*_NO_LITERAL):
            if isinstance(literal := ast.literal_eval(text), tuple):
                return list(literal)
    return None


def _numpy_item(item: str) -> Any:
    if item == "...":
        raise ValueError("is a list that NumPy has cut short. Write the whole of it, as `tolist()` gives it")
    if item[0] in "'\"":
        return _unquoted(item)
    return None if item == "None" else float(item) if "." in item else item


def _between_commas(inside: str, separator: str) -> list[str] | None:
    """None where the brackets belong to the items, as in `[a]|[b]`."""
    if not _COMMA_ITEMS.fullmatch(f"{inside},"):
        return None
    found = _COMMA_ITEM.findall(f"{inside},")
    if len(found) == 1 and not found[0][0]:
        return inside.split(separator)
    return [_unquoted(quoted) if quoted else bare for quoted, bare in found]


def _unquoted(item: str) -> str:
    return re.sub(r"""\\(['"\\])""", r"\1", item[1:-1])
