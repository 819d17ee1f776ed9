import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune.model.kernels.settings import format_setting, parse_settings


@pytest.mark.parametrize(
    "values",
    [
        ["1<<4", "1<<5"],
        ["256>>1", "256>>2", "BASE<<1", "BASE>>1"],
        ["N<4", "N<=8", "1<2", "3"],
        ["(N<4)", "(N>8)"],
        ["Int<1<<4>", "Int<(64>>1)>"],
        ["Swizzle<3,3,3>", "Layout<Shape<_8,_64>,Stride<_64,_1>>"],
        ["(32,4):(4,1)", "[1,2]", "{1,2}", '"a,b"'],
    ],
)
def test_values_are_split_at_the_commas_between_them(values):
    assert parse_settings([f"TILE={','.join(values)}"]) == {"TILE": values}


def test_a_comma_after_a_backslash_is_part_of_the_value():
    assert parse_settings([r"T=float\, 4,half\, 8"]) == {"T": ["float, 4", "half, 8"]}
    assert format_setting("T", "Swizzle<3,3,3>") == "T=Swizzle<3,3,3>"


@given(st.text('a1,<>()[]{}"=- ').filter(str.strip))
def test_any_value_is_read_back_as_itself(value):
    assert parse_settings([format_setting("T", value)]) == {"T": [value]}
