import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clickprior.attributes.fields import Column
from clickprior.attributes.values import as_number, as_text, as_weights, token
from clickprior.counts.keys import Keys, sides_for


@pytest.mark.parametrize(
    ("value", "text"),
    [(7, "7"), (7.0, "7"), ("7", "7"), ("7.0", "7"), (" 7 ", "7"), ("007", "007"), (0.5, "0.5"), (True, "true"),
     ("True", "true"), (None, ""), (math.nan, ""), ("NULL", ""), ("NA", "NA"),
     ("e\u0301\xa0a", "\xe9 a"), (2**64 + 1, "18446744073709551617")],
)  # fmt: skip
def test_one_value_has_one_text(value, text):
    assert as_text(value) == text


def test_a_float_that_has_lost_digits_is_refused():
    with pytest.raises(ValueError, match="too large"):
        as_text(float(2**53 + 1))


@pytest.mark.parametrize(
    "value", ["3|8", " 3 | 8 |", [3, 8.0], ["3", "8", "3"], '["3", 8]', "['3', '8']", {"3": 0.5, "8": 0.5}]
)
def test_a_list_in_any_form(value):
    assert as_weights(value, "|") == {"3": 0.5, "8": 0.5}


@pytest.mark.parametrize(
    ("text", "items"),
    [('{a,"b, c",NULL}', ["a", "b, c"]), ("{3,1}", ["3", "1"]), (r'{"a\"b"}', ['a"b']), ("{}", []),
     ("['a' 'b c'\n 'd,e']", ["a", "b c", "d,e"]), ("[ 1 -2 30]", ["1", "-2", "30"]), ("[1.  2.5]", ["1", "2.5"]),
     ("array(['a', 'b'], dtype=object)", ["a", "b"]), ("[np.str_('a'), np.int64(1)]", ["a", "1"]),
     ("[a, new york, null]", ["a", "new york"]), ("[new york]", ["new york"]), ("WrappedArray(a, b)", ["a", "b"]),
     ("WrappedArray()", []), ("('a', 'b')", ["a", "b"]), ("{'b', 'a'}", ["b", "a"]), ("set()", []),
     ("[a]|[b]", ["[a]", "[b]"]), ("(none)", ["(none)"]), ("(0,10)", ["(0,10)"]), ("a (b)|c (d)", ["a (b)", "c (d)"])],
)  # fmt: skip
def test_lists_as_programs_print_them(text, items):
    assert list(as_weights(text, "|")) == items


def test_a_list_that_numpy_cut_short_is_refused():
    with pytest.raises(ValueError, match="cut short"):
        as_weights("[0 1 2 ... 7 8 9]", ",")


def test_the_all_zero_advertising_id_is_no_user():
    zeros = "00000000-0000-0000-0000-000000000000"
    assert Column("user", "id").token(zeros) == 0 != Column("user", "id").token("0")
    assert Column("ad", "id").token(zeros) != Column("ad", "id").token(None)


def test_a_long_list_keeps_its_heaviest_items():
    assert set(as_weights({str(n): n for n in range(100)}, ",")) == {str(n) for n in range(36, 100)}


def test_numbers():
    assert as_number("2.5") == 2.5
    assert math.isnan(as_number("N/A"))
    assert [as_number(text) for text in ("$1,320.91", "1.320,91 €", "12%")] == [1320.91, 1320.91, 0.12]
    for doubtful in ("1,5", "1,234", "()", "$"):
        with pytest.raises(ValueError, match="number"):
            as_number(doubtful)


def test_stored_names_never_change():
    """Every store and every model depends on this hash."""
    assert token("u1", token("user.id")) == 0x76DA022D9CE45545


@given(st.lists(st.text("a:|{}\0é", min_size=1, max_size=3), min_size=4, max_size=4))
def test_separators_cannot_make_two_keys_collide(values):
    key = ("ad.tag", "user.id")
    viewer, ad = sides_for([key])
    rows = [{"user": {"id": user}, "ad": {"id": "a", "tag": tag}} for user, tag in (values[:2], values[2:])]
    first, second = Keys([("user.id",), key], viewer, ad).cells(viewer.read(rows).tokens, ad.read(rows).tokens)[:, 1]
    assert (first == second) == (values[:2] == values[2:])


def test_a_row_without_a_user_has_no_personal_cells():
    viewer, ad = sides_for([])
    rows = [{"user": {}, "ad": {"id": "a"}}]
    cells = Keys([("user.id",), ("ad.id",), ("ad.id", "user.id")], viewer, ad).cells(
        viewer.read(rows).tokens, ad.read(rows).tokens
    )
    assert (cells[0] != 0).tolist() == [False, True, False]
