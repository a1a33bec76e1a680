"""A column of times as Unix seconds."""

import re
from datetime import UTC, datetime, timedelta

import polars as pl

from clickprior.arrays import Array
from clickprior_training.logs.files import Frame

_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_COMPACT = {8: ["%Y%m%d", "%y%m%d%H"], 10: ["%Y%m%d%H"], 12: ["%Y%m%d%H%M", "%y%m%d%H%M%S"], 14: ["%Y%m%d%H%M%S"]}
_ISO = ["%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
_SET_FORMAT = "Set [log] time_format, or init's --time-format, to"
_UNREADABLE = f'is not a Unix or ISO 8601 time. Day and month are never guessed. {_SET_FORMAT} a pattern: "%d/%m/%Y".'


class Clock:
    """Reads the times of one log. The first rows settle whether digits are a compact date."""

    def __init__(self, time_format: str | None, time_zone: str = "UTC") -> None:
        self.format, self._zone = time_format, time_zone

    def seconds(self, frame: Frame, column: str) -> Array:
        """NaN where there is no value. A time that names no zone is in the clock's."""
        values = frame[column]
        if values.dtype.is_temporal():
            return _epoch(values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values, self._zone).to_numpy()
        text = values.fill_nan(None) if values.dtype.is_float() else values
        text = text.cast(pl.String).str.strip_chars().str.strip_suffix(".0")
        numbers = text.cast(pl.Float64, strict=False)
        if self.format is None and text.count():
            self.format = _compact_format(frame, column, text, numbers)
        if self.format in _UNITS:
            seconds = pl.Series(numbers.to_numpy() / _UNITS[self.format], nan_to_null=True)
        elif self.format:
            seconds = _parse(text, self.format, self._zone)
        else:
            seconds = _unix(numbers)
            if numbers.count() < text.count():
                seconds = seconds.fill_null(_iso(text, self._zone))
        problem = f"does not match the time format {self.format!r}." if self.format else _UNREADABLE
        frame.refuse_any(column, text.is_not_null() & ~seconds.is_between(0, 1e11).fill_null(False), problem)
        return seconds.to_numpy()


def _epoch(times: pl.Series, zone: str) -> pl.Series:
    """A local time that comes twice is the first. One that the clocks skip is read as if they had not changed yet."""
    if zone != "UTC" and isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone is None:
        hour = timedelta(hours=1)
        zoned, hour_before = (
            local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
            for local in (times, times - hour)
        )
        times = zoned.fill_null(hour_before + hour)
    return pl.Series(times.dt.epoch("us").to_numpy() / 1e6, nan_to_null=True)


def _unix(numbers: pl.Series) -> pl.Series:
    """Each unit has its own range of plausible values, so a column may even mix them."""
    values = numbers.to_numpy()
    return pl.Series(values / 1000.0 ** sum(values >= edge for edge in (1e11, 1e14, 1e17)), nan_to_null=True)


def _parse(text: pl.Series, pattern: str, zone: str = "UTC") -> pl.Series:
    if re.search(r"%s|Z$|UTC|GMT", pattern):  # the pattern itself says that the times are UTC
        zone = "UTC"
    if "%H" in pattern and "%M" not in pattern:
        text, pattern = text + ":00", pattern + ":%M"
    try:
        return _epoch(text.str.to_datetime(pattern, time_unit="us", strict=False), zone)
    except pl.exceptions.PolarsError:
        return pl.Series([None] * len(text), dtype=pl.Float64)


def _iso(text: pl.Series, zone: str) -> pl.Series:
    text = text.str.replace(r"^(\d{4})[/.](\d\d?)[/.]", "${1}-${2}-").str.replace(r"(\d)[Tt]", "${1} ")
    text = text.str.replace(r"(:\d[\d.]*)\s*([Zz]|UTC|GMT)$", "${1}+00:00")
    text = text.str.replace(r"\s*([Zz]|UTC|GMT)$", "").str.replace(r"\s([+-][\d:]+)$", "${1}")
    text = text.zip_with(text.str.contains(r"^\d{4}-").fill_null(False), pl.Series([""]))
    seconds = _parse(text, _ISO[0], zone)
    for pattern in _ISO[1:]:
        if seconds.has_nulls():
            seconds = seconds.fill_null(_parse(text, pattern, zone))
    return seconds


def _compact_format(frame: Frame, column: str, text: pl.Series, numbers: pl.Series) -> str:
    """The pattern of digits such as 14102100, or "" for Unix and ISO times."""
    first, sample = text.is_not_null().arg_true()[0], text.drop_nulls()
    latest = datetime.now(UTC).timestamp() + 366 * 86_400

    def fits(pattern: str) -> bool:
        dated = _parse(sample, pattern).is_between(631_152_000, latest)  # from 1990
        return bool((dated & (sample.str.len_bytes() == len(sample[0]))).sum() > 0.9 * len(sample))

    if not numbers.count():
        return ""
    found = [pattern for pattern in _COMPACT.get(len(sample[0]), []) if fits(pattern)]
    if len(found) > 1 or (len(sample[0]) == 6 and fits("%y%m%d")):
        choices = " or ".join(map(repr, found if found else ["%y%m%d", "seconds"]))
        frame.refuse(column, first, f"can be read in two ways. {_SET_FORMAT} {choices}.")
    if numbers.is_between(32_874, 60_000).all():
        problem = f"may be a spreadsheet's day number. Save it as a date. {_SET_FORMAT} 'seconds' if it is not one."
        frame.refuse(column, first, problem)
    return found[0] if found else ""


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
