"""Numbers as people and spreadsheets write them: `1,320.91`, `$5`, `1.234,50 €`, `12%`, `(3.5)`.

The public patterns are read by Polars too, so they use no look-around.
"""

import math
import re

_MISSING = {"", "na", "n/a", "n.a.", "<na>", "null", "none", "nil", "undefined", "\\n", "?", ".", "-", "--", "–", "—"}
_MISSING |= {"nan", "#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
_SPACERS = " '\u2019\xa0\u202f\u2009"
UNIT = r"%|(?:US|[ACR])?\$|[£¥￥\u20a0-\u20bf]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|SEK|NOK|DKK|PLN|kr|zł|Kč"
POINT_CURRENCY = r"^[-−+(]?(?:US)?[$£¥￥₹]"
"""Signs after which a comma groups thousands, unless the digits say otherwise."""
_AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<before>{UNIT})\s*)?(?P<late_sign>[-+]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_SPACERS}]*[0-9])?)(?P<exponent>[eE][-+]?[0-9]+)?\s*(?P<after>{UNIT})?"
)
_NO_AMOUNT = re.compile(rf"(?:{UNIT})\s*-|-\s*(?:{UNIT})")
_AS_ASCII = str.maketrans("−\uff0e" + "".join(map(chr, range(0xFF10, 0xFF1A))), "-.0123456789")  # and full-width ones
_LONGEST = 64
_OTHER = {".": ",", ",": "."}


def _showing(mark: str) -> str:
    own, other = re.escape(mark), re.escape(_OTHER[mark])
    not_a_group = rf"{own}(?:\d{{1,2}}|\d{{4,}})(?:[^\d.,]|$)|{own}\d+[eE][-+\d]"
    not_after_a_group = rf"(?:^|[^\d.,])(?:0?|\d{{4,}}){own}\d"
    beside_groups = rf"\d[{other}{_SPACERS}]\d{{3}}{own}\d|\d{other}\d{{2,3}}{other}\d{{3}}"
    return f"{not_a_group}|{not_after_a_group}|{beside_groups}"


SHOWS_DECIMAL_MARK = {mark: _showing(mark) for mark in _OTHER}
"""What only a number with this decimal mark has. `1,234` and `1.234` show neither."""


def _digits(mark: str) -> re.Pattern[str]:
    between = f"[{_OTHER[mark]}{_SPACERS}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{between}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(rf"(?P<whole>\d*|{grouped})(?:{re.escape(mark)}(?P<fraction>\d+))?")


_DIGITS = {mark: _digits(mark) for mark in _OTHER}


def read_numeral(text: str, decimal_mark: str = "") -> float:
    """NaN for a sign of a missing number. Without a `decimal_mark`, the text itself must leave no doubt.

    >>> read_numeral("$1,320.91"), read_numeral("12.5%"), read_numeral("1.234", ",")
    (1320.91, 0.125, 1234.0)
    """
    text = text.strip().translate(_AS_ASCII)
    if text.lower() in _MISSING or _NO_AMOUNT.fullmatch(text):
        return math.nan
    if text[0] + text[-1] == "()":  # as accountants write a loss
        text = f"-{text[1:-1]}"
    amount = _AMOUNT.fullmatch(text) if len(text) <= _LONGEST else None
    if not amount or (amount["sign"] and amount["late_sign"]) or (amount["before"] and amount["after"]):
        raise ValueError("must be a number, with a point for decimals")
    digits = _DIGITS[decimal_mark or _own_mark(text)].fullmatch(amount["digits"])
    if not digits:
        raise ValueError("must be a number, with a point for decimals")
    whole = re.sub(r"\D", "", digits["whole"])
    exponent = int((amount["exponent"] or "e0")[1:]) - 2 * ("%" in text)
    return float(f"{amount['sign']}{amount['late_sign']}{whole}.{digits['fraction'] or 0}e{exponent}")


def _own_mark(text: str) -> str:
    """A bare `1,5` has none, since it may be a list."""
    if re.search(SHOWS_DECIMAL_MARK["."], text):
        return "."
    if re.search(SHOWS_DECIMAL_MARK[","], text):
        return "." if re.fullmatch(r"[-\d,]+", text) else ","
    if ("," in text and not re.match(POINT_CURRENCY, text)) or ("." in text and re.search("€|EUR", text)):
        raise ValueError("may have thousands or decimals. Write the number with a point for decimals, and no grouping")
    return "."
