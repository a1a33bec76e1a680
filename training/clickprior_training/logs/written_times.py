"""Times written for people, such as `Mar 1, 2024 1:50 PM PST`, as a local time and the zone that it names."""

from typing import NamedTuple

import polars as pl

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: str(number)
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}
_MONTH, _DAY = r"([A-Za-z]{3,9})\.?", r"(\d\d?)(?:st|nd|rd|th|\.)?"
_TO_YEAR_FIRST = {
    r"\s+": " ",
    r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ": "",
    r"([+-]\d\d:?\d\d|Z) ?(?:\(.*\)|\[.*\]|[A-Z]{3,5})$": "${1}",  # an offset says all
    rf"^{_MONTH} (\d\d?) (\d\d?:.*) (\d{{4}})$": "${4}-${1}-${2} ${3}",  # as `date` prints it
    rf"^{_MONTH}[ /-]{_DAY},?[ /-](\d{{4}})": "${3}-${1}-${2}",
    rf"^{_DAY}[ /-]?{_MONTH},?[ /-]?(\d{{4}})": "${3}-${2}-${1}",
    r"^((?:19|20)\d\d)(\d\d)(\d\d)([Tt _-]|$)": "${1}-${2}-${3}${4}",
}
_PARTS = (
    r"^(?<year>\d{4})[-/. ](?<month>\w+)[-/. ](?<day>\d\d?)"
    r"(?:(?:[Tt:_ -]|,? at |, )(?:(?<hour>\d\d?)(?:[:.](?<minute>\d\d)(?:[:.](?<second>\d\d(?:[.,]\d+)?))?)?"
    r"|(?<basic_hour>\d\d)(?<basic_minute>\d\d)(?<basic_second>\d\d(?:[.,]\d+)?)?)"
    r"(?: ?(?<half>[AaPp])\.?[Mm]\.?)?"
    r" ?(?<zone>(?:UTC|GMT)? ?[+-][\d:]+|[A-Z][A-Za-z_/-]*)?)?$"
)


class Written(NamedTuple):
    local: pl.Series  # null where the text is no time
    zones: pl.Series  # a name or an offset, or null


def read_written(text: pl.Series) -> Written:
    """A date must start with its year, or name its month."""
    for pattern, replacement in _TO_YEAR_FIRST.items():
        text = text.str.replace_all(pattern, replacement)
    hour, half = pl.coalesce("hour", "basic_hour", pl.lit("0")).cast(pl.Int32, strict=False), pl.col("half")
    afternoon = half.is_in(["P", "p"]).cast(pl.Int32)
    iso = pl.format(
        "{}-{}-{} {}:{}:{}",
        "year",
        pl.col("month").str.to_lowercase().replace_strict(_MONTHS, default=None),
        "day",
        pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * afternoon),
        pl.coalesce("minute", "basic_minute", pl.lit("00")),
        pl.coalesce("second", "basic_second", pl.lit("00")).str.replace(",", ".", literal=True),
    )
    local = iso.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    return Written(*text.str.extract_groups(_PARTS).struct.unnest().select(local.alias("local"), "zone"))


def read_pattern(text: pl.Series, pattern: str) -> Written:
    """By a `strftime` pattern, whose `%f` is a fraction of a second, as Python's is."""
    zones = pl.repeat(None, len(text), dtype=pl.String, eager=True)
    if "%Z" in pattern and "%z" not in pattern:
        words_after = pattern.rpartition("%Z")[2].count(" ")
        name = r"([A-Za-z][A-Za-z_/]*(?:[+-][\d:]+)?|[+-][\d:]+)[)\]]?"
        zones = text.str.extract(rf"{name}(?:\s+\S+){{{words_after}}}$").fill_null("")
    if "%H" in pattern and "%M" not in pattern:
        text, pattern = text + ":00", pattern + ":%M"
    if pattern.endswith("%m%d%H%M%S%f"):
        digits = 14 if "%Y" in pattern else 12
        text, pattern = text.str.replace(rf"^(\d{{{digits}}})\.?(\d)", "${1}.${2}"), pattern.replace("%f", "%.f")
    try:
        return Written(text.str.to_datetime(pattern.replace(".%f", "%.f"), time_unit="us", strict=False), zones)
    except pl.exceptions.PolarsError:
        return Written(pl.repeat(None, len(text), dtype=pl.Datetime("us"), eager=True), zones)
