"""Labels, numbers and times as people write them give the right value, or a message."""

from datetime import UTC, date, datetime, time
from math import nan
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from clickprior.errors import InputError
from clickprior_training.logs import columns
from clickprior_training.logs.files import LINE, Frame
from clickprior_training.logs.times import Clock

MOMENT = datetime(2024, 3, 1, 13, 50, tzinfo=UTC).timestamp()
PACIFIC = "America/Los_Angeles"


def frame(values, **others):
    rows = pl.DataFrame({"x": values, **others}).with_row_index(LINE, 2)
    return Frame(SimpleNamespace(path="log.csv", unit="line"), rows)


@pytest.mark.parametrize(
    "values", [["1", "0", "2"], ["1", None, "1"], [1.0, nan, 3.0], ["Yes", "no", "TRUE"], ["1,0", "0,0", "1,00"]]
)
def test_labels(values):
    assert columns.labels(frame(values), "x").tolist() == [1, 0, 1]


@pytest.mark.parametrize("values", [["1", "0", None], ["1", None, "-1"], ["0.5"], ["0,05"], ["-2"], ["1709301000"]])
def test_doubtful_labels(values):
    with pytest.raises(InputError, match="label"):
        columns.labels(frame(values), "x")


def test_a_part_without_labels_is_not_read_as_non_clicks():
    labels = columns.Labels()
    labels.read(frame(["1", "0"]), "x")
    with pytest.raises(InputError, match=r"line 3.*both 0 and empty labels"):
        labels.read(frame(["1", None]), "x")


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["1,320.91", "1,234", "7", None], [1320.91, 1234, 7, nan]),
        (["1.320,91", "1.234", "0,5", "1,5E-3"], [1320.91, 1234, 0.5, 0.0015]),
        (["1.250", "2.125"], [1.25, 2.125]),
        (["1.250", "3", "0.125"], [1.25, 3, 0.125]),
        (["1,250", "950"], [1250, 950]),
        (["1,234", "0,250"], [1.234, 0.25]),
        (["1,234,567", "1,234", "1,23,456"], [1234567, 1234, 123456]),
        (["1\u202f234,5", "12 000"], [1234.5, 12000]),
        (["1'234.5", "−2"], [1234.5, -2]),
        (["$1,234", "-$5", "($2.50)", "$ -", "3"], [1234, -5, -2.5, nan, 3]),
        (["1,50 €", "1.200,00 €"], [1.5, 1200]),
        (["12.3%", "0", "7 %"], [0.123, 0, 0.07]),
        (["1.5", "-", "#N/A", "NULL", "\\N", "#DIV/0!"], [1.5, nan, nan, nan, nan, nan]),
    ],
)
def test_numbers(values, numbers):
    np.testing.assert_array_equal(columns.numbers(frame(values), "x"), numbers)


@pytest.mark.parametrize(
    "values",
    [["1,234", "5,670"], ["1,5", "2.5"], ["1,5", "1.234"], ["1.234 €"], ["$1", "€1"], ["5%", "7"], ["1,2,3"],
     ["1.2.3"], ["10.0.0.1"], ["1 2"], ["950", "1.250"], ["3-4"], ["1.234,5", "1,234.5"]],
)  # fmt: skip
def test_doubtful_numbers(values):
    with pytest.raises(InputError, match=r"line \d, column 'x'"):
        columns.numbers(frame(values), "x")


def test_points_beside_a_column_of_decimal_commas():
    assert columns.numbers(frame(["950", "1.250"], y=["1,5", "2,25"]), "x").tolist() == [950, 1250]
    with pytest.raises(InputError, match="thousands or decimals"):
        columns.numbers(frame(["1.361", "1.250"], y=["1,5", "2,25"]), "x")


@pytest.mark.parametrize(
    "text",
    ["20240301T135000Z", "20240301T1920+0530", "20240301 135000", "2024-03-01T19:20:00+05:30",
     "2024-03-01 19:20 UTC+5:30", "01 Mar 2024 13:50:00", "March 1st, 2024 at 1:50 pm", "01MAR2024:13:50:00",
     "Fri, 01 Mar 2024 13:50:00 GMT", "01/Mar/2024:05:50:00 -0800", "Fri Mar  1 13:50:00 UTC 2024",
     "Fri Mar 01 2024 14:50:00 GMT+0100 (Central European Standard Time)", "2024-03-01 1:50:00 PM",
     "2024-03-01T14:50+01:00[Europe/Paris]", "2024-03-01 14:50:00 Europe/Paris", "2024-03-01 13:50:00 +0000 UTC",
     "1.709301000000E+12"],
)  # fmt: skip
def test_times(text):
    np.testing.assert_array_equal(Clock(None).seconds(frame([text, None]), "x"), [MOMENT, nan])


@pytest.mark.parametrize(
    "value",
    ["20240301135000500", 20240301135000500, "2024030113500050", "202403011350005", "240301135000500",
     "20240301135000500000", "20240301135000.5", "2024-03-01 13:50:00,500", "1709301000500000", "1709301000500000000"],
)  # fmt: skip
def test_fractions_of_a_second(value):
    assert Clock(None).seconds(frame([value]), "x")[0] == pytest.approx(MOMENT + 0.5, abs=1e-5)


def test_a_pattern_has_pythons_fraction():
    assert Clock("%d/%m/%Y %H:%M:%S.%f").seconds(frame(["01/03/2024 13:50:00.5"]), "x")[0] == MOMENT + 0.5


@pytest.mark.parametrize("pattern", [None, "%Y-%m-%d %H:%M:%S %Z"])
def test_a_zone_name_needs_its_place_and_settles_the_repeated_hour(pattern):
    times = frame(["2024-11-03 01:30:00 PDT", "2024-11-03 01:30:00 PST", "2024-11-03 09:30:00 UTC"])
    first = datetime(2024, 11, 3, 8, 30, tzinfo=UTC).timestamp()
    assert Clock(pattern, PACIFIC).seconds(times, "x").tolist() == [first, first + 3600, first + 3600]
    for zone in ("UTC", "Europe/Paris"):
        with pytest.raises(InputError, match=r"line 2.*'PDT'.*time_zone"):
            Clock(pattern, zone).seconds(times, "x")


def test_standard_time_kept_in_summer():
    times = frame(["2024-07-01 04:00 PST", "2024-07-01 05:00 PDT", "2024-07-01 12:00 UTC"])
    assert len(set(Clock(None, PACIFIC).seconds(times, "x"))) == 1


def test_local_times_that_the_clocks_skip_or_repeat():
    seconds = Clock(None, PACIFIC).seconds(frame(["10 Mar 2024 02:30", "2024-11-03 01:30"]), "x")
    assert [f"{datetime.fromtimestamp(one, UTC):%H:%M}" for one in seconds] == ["10:30", "08:30"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1709301000123", "1.70926E+12"], "line 3.*rounded"),
        (["1,70926E+12"], "rounded"),
        (["1.70926e+12", "1.7093e+12"], "rounded"),
        ([1709260000000 + step * 10**7 for step in range(5)], "rounded"),
        (pl.Series([MOMENT], dtype=pl.Float32), "rounded"),
        ([time(13, 50)], "time of day"),
        (["31 Feb 2024"], "time_format"),
        (["01-03-2024 13:50"], "never guessed"),
    ],
)
def test_doubtful_times(values, message):
    with pytest.raises(InputError, match=message):
        Clock(None).seconds(frame(values), "x")


@pytest.mark.parametrize(
    ("day", "of_day", "pattern"),
    [
        ("2024-03-01", "05:50:00", None),
        (date(2024, 3, 1), time(5, 50), None),
        (datetime(2024, 3, 1), "5:50 AM", None),
        (20240301, "055000", None),
        (20240301, 550, "%Y%m%d %H%M"),
        ("01/03/2024", "05:50", "%d/%m/%Y %H:%M"),
    ],
)
def test_a_date_beside_a_time_of_day(day, of_day, pattern):
    assert Clock(pattern, PACIFIC).seconds(frame([day], y=[of_day]), ["x", "y"]).tolist() == [MOMENT]


def test_a_date_beside_an_hour():
    assert Clock(None).seconds(frame(["2024-03-01"], y=[13]), ["x", "y"]).tolist() == [MOMENT - 3000]


@pytest.mark.parametrize("of_day", ["550", None])
def test_a_doubtful_time_of_day(of_day):
    with pytest.raises(InputError, match="line 2, column 'y'"):
        Clock(None).seconds(frame(["2024-03-01"], y=[of_day]), ["x", "y"])
