"""A column of times as Unix seconds."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import available_timezones

import polars as pl

from clickprior.arrays import Array
from clickprior_training.logs.files import Frame
from clickprior_training.logs.written_times import Written, read_pattern, read_written

_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_COMPACT = {8: ["%Y%m%d", "%y%m%d%H"], 10: ["%Y%m%d%H"], 12: ["%Y%m%d%H%M", "%y%m%d%H%M%S"], 14: ["%Y%m%d%H%M%S"]}
_COMPACT |= {digits: ["%Y%m%d%H%M%S%f"] for digits in range(16, 25)} | {15: ["%Y%m%d%H%M%S%f", "%y%m%d%H%M%S%f"]}
_ISO = ["%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M%#z", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
_SET_FORMAT = "Set [log] time_format, or init's --time-format, to"
_UNREADABLE = (
    "is not a Unix or ISO 8601 time. Day and month are never guessed. "
    f'{_SET_FORMAT} a pattern for the whole value, such as "%d/%m/%Y %H:%M".'
)
_ROUNDED = "has been rounded, as spreadsheets do to long numbers. Export the times again, as text or as dates."
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])([01]?\d)(?::?([0-5]\d))?")
_zone_names = cache(available_timezones)


class Clock:
    """Reads the times of one log. The first rows settle whether digits are a compact date."""

    def __init__(self, time_format: str | None, time_zone: str = "UTC") -> None:
        self._format, self._zone = time_format, time_zone
        self._compact: str | None = None

    @property
    def format(self) -> str | None:
        """The one that was given, or that the digits read so far have shown."""
        return self._format or self._compact

    def seconds(self, frame: Frame, column: str | Sequence[str]) -> Array:
        """NaN where there is no value. A time that names no zone is in the clock's.

        Two columns are a date and a time of day, which a pattern reads with a space between them.
        """
        names = [column] if isinstance(column, str) else column
        if len(names) == 2:
            joined = _date_with_time(frame, names[0], names[1], self._format or "")
            return self._from_text(Frame(frame.file, frame.rows.with_columns(joined)), joined)
        values = frame[names[0]]
        if values.dtype in (pl.Date, pl.Datetime):
            return _epoch(values.cast(pl.Datetime("us")) if values.dtype == pl.Date else values, self._zone).to_numpy()
        return self._from_text(frame, _text(values))

    def _from_text(self, frame: Frame, text: pl.Series) -> Array:
        column, numbers = text.name, text.cast(pl.Float64, strict=False)
        _refuse_rounded(frame, text, numbers)
        if not self._format and self._compact is None and numbers.count():
            self._compact = _compact_format(frame, column, text, numbers)
        pattern = self.format if numbers.count() else self._format
        if pattern in _UNITS:
            seconds = pl.Series(numbers.to_numpy() / _UNITS[pattern], nan_to_null=True)
        elif pattern and "%Z" in pattern:
            seconds = self._in_named_zones(frame, column, read_pattern(text, pattern))
        elif pattern:
            seconds = _parse(text, pattern, self._zone)
        else:
            seconds = _unix(numbers)
            if numbers.count() < text.count():
                seconds = seconds.fill_null(_iso(text, self._zone))
            if seconds.count() < text.count():
                seconds = seconds.fill_null(self._in_named_zones(frame, column, read_written(text)))
        if (unread := text.is_not_null() & ~seconds.is_between(0, 1e11).fill_null(False)).any():
            problem = f"does not match the time format {pattern!r}." if pattern else _UNREADABLE
            if re.fullmatch(r"\d\d?:\d\d[\d:.]*( ?[AaPp][Mm])?", text.filter(unread)[0]):
                problem = f'is a time of day. Name its date too: [log] time = ["DATE", "{column}"].'
            frame.refuse_any(column, unread, problem)
        return seconds.to_numpy()

    def _in_named_zones(self, frame: Frame, column: str, written: Written) -> pl.Series:
        seconds = _epoch(written.local, self._zone)
        for name in written.zones.filter(written.local.is_not_null()).drop_nulls().unique(maintain_order=True):
            named, in_zone = written.zones.eq_missing(name), _in_named_zone(written.local, name, self._zone)
            problem = (
                f"is in the zone {name!r}, which is no name of {self._zone}. Set [log] time_zone, "
                'or init\'s --time-zone, to the place, such as "America/Los_Angeles", or write offsets.'
            )
            frame.refuse_any(column, named & written.local.is_not_null() & in_zone.is_null(), problem)
            seconds = in_zone.zip_with(named, seconds)
        return seconds


def _text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    if values.dtype == pl.Duration:
        return _text((values.dt.total_microseconds() * 1000).cast(pl.Time, strict=False))
    values = values.fill_nan(None) if values.dtype.is_float() else values
    return values.cast(pl.String).str.strip_chars().str.strip_suffix(".0")


def _date_with_time(frame: Frame, date: str, time: str, pattern: str) -> pl.Series:
    days, times = _text(frame[date]).str.replace(r"[T ]00:00(:00(\.0+)?)?$", ""), _text(frame[time])
    times = times.str.replace(r"^(1899-12-3[01]|1900-01-01|1970-01-01)[T ]", "")  # a workbook's time of day
    frame.refuse_any(time, days.is_not_null() & times.is_null(), "is no time of day. Give the row one, or remove it.")
    if digits := re.search(r" (%H%M(%S)?)$", pattern):  # as a number, 0130 has lost its zero
        times = times.str.zfill(len(digits[1]))
    elif not pattern and times.str.contains(r"^\d{3,}$").any():
        problem = f'can be read in several ways. {_SET_FORMAT} a pattern for both columns, such as "%Y%m%d %H%M".'
        frame.refuse_any(time, times.str.contains(r"^\d{1,5}$"), problem)
    return (days + " " + times).alias(f"{date} + {time}")


def _refuse_rounded(frame: Frame, text: pl.Series, numbers: pl.Series) -> None:
    """A Unix time needs ten digits to give the second, and eight to give a whole hour."""
    column, stored_as = text.name, frame[text.name].dtype
    if stored_as == pl.Float32:
        frame.refuse_any(column, numbers > 2**24, "has been rounded by float32. Write the times as integers.")
    if stored_as == pl.String and text.str.contains("+", literal=True).any():
        spreadsheet = text.str.contains(r"^\d([.,]\d+)?E\+\d+$")
        if not text.str.contains(r"^\d[.,]\d{9,}E").any():
            frame.refuse_any(column, spreadsheet, _ROUNDED)
        if text.str.contains(r"^\d([.,]\d{1,5})?e\+\d+$").all():
            frame.refuse_any(column, text.is_not_null(), _ROUNDED)
    if (numbers.head(100) % 1e7 == 0).all():  # 1.70926E+12, once it is saved as a plain number
        long = numbers.filter(numbers.is_between(1e12, 1e14))
        if long.n_unique() >= 5 and (long % 1e7 == 0).all():
            frame.refuse_any(column, numbers >= 1e12, _ROUNDED)


def _in_named_zone(local: pl.Series, name: str, zone: str) -> pl.Series:
    """An abbreviation may stand for several zones, as CST does, so it is read only as a name of `zone`."""
    if name in ("Z", "UTC", "GMT", "UT"):
        return _epoch(local, "UTC")
    if offset := _OFFSET.fullmatch(name):
        return _epoch(local, "UTC") - int(f"{offset[1]}1") * (3600 * int(offset[2]) + 60 * int(offset[3] or 0))
    if "/" in name and name in _zone_names():
        return _epoch(local, name)
    seconds = pl.repeat(None, len(local), dtype=pl.Float64, eager=True)
    for days_ago in (0, 91, 182, 273):  # some logs keep to PST all year
        ago = timedelta(days=days_ago)
        then = (local - ago).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        called = (then.dt.to_string("%Z") == name).fill_null(False)
        seconds = seconds.fill_null(_epoch(then, zone).set(~called, None) + ago.total_seconds())
    return seconds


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
    return _epoch(read_pattern(text, pattern).local, zone)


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

    widths = sample.str.replace(r"^(\d{14})\.\d+$", "${1}").str.len_bytes()
    fractions = (widths < sample.str.len_bytes()).any()

    def fits(pattern: str) -> bool:
        dated = _parse(sample, pattern).is_between(631_152_000, latest)  # from 1990
        return bool((dated & (widths == widths[0])).sum() > 0.9 * len(sample))

    found = [pattern for pattern in _COMPACT.get(17 if fractions else widths[0], []) if fits(pattern)]
    if len(found) > 1 or (len(sample[0]) == 6 and fits("%y%m%d")):
        choices = " or ".join(map(repr, found if found else ["%y%m%d", "seconds"]))
        frame.refuse(column, first, f"can be read in two ways. {_SET_FORMAT} {choices}.")
    if numbers.is_between(32_874, 60_000).all():
        problem = f"may be a spreadsheet's day number. Save it as a date. {_SET_FORMAT} 'seconds' if it is not one."
        frame.refuse(column, first, problem)
    return found[0] if found else ""


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
