"""Parses layouts and swizzles as CuTe prints them, and as they are written in C++."""

import re
from functools import lru_cache

from tiletune.cute.layout.layout import (
    IntTuple,
    Layout,
    LayoutError,
    flatten,
    make_layout,
    make_ordered_layout,
    nest_like,
)
from tiletune.cute.layout.source_text import expression
from tiletune.cute.layout.swizzle import Swizzle

MAX_CHARACTERS = 1000
MAX_DEPTH = 8
# The limit on both a layout's size and its cosize.
MAX_SIZE = 2**24

_STATIC_INTEGER = re.compile(
    r"\b(?:(?:Int|C)\s*<|(?:integral_)?constant\s*<\s*int\s*,)\s*(-?[0-9]+)\s*>|\b_([0-9]+)\b"
)
_TUPLE_OPENING = re.compile(
    r"\b(?:(?:(?:\w+::)*Gemm)?Shape|Stride|Step|Tile|tuple|make_(?:shape|stride|step|tile))\s*[<({]"
)
_KEYWORD = re.compile(r"\b(?:shape|stride|order)\s*=")
_CPP_LAYOUT = re.compile(
    r"(?:Layout|make_layout)(\(.*?)(?:,(?:LayoutLeft|GenColMajor|(LayoutRight|GenRowMajor)))?\)"
)
_ORDERED_LAYOUT = re.compile(r"make_ordered_layout(\(.*\))")
_SWIZZLE_NAME = r"(?:Swizzle|Sw|S|make_swizzle)"
_SWIZZLE = rf"{_SWIZZLE_NAME}?\(?(-?[0-9]+),(-?[0-9]+),(-?[0-9]+)\)?"
_COMPOSED = (
    re.compile(rf"{_SWIZZLE}o(?:0o)?(.+)"),
    re.compile(
        rf"(?:composition|ComposedLayout|make_composed_layout)\({_SWIZZLE},(?:0,)?(.+?),?\)"
    ),
)


def is_layout(text: str) -> bool:
    """Whether the text is a layout with strides, for fields that also accept a bare shape."""
    return bool(re.search(r"[Ll]ayout|[0-9)]\s*:\s*[_0-9(]", text))


def _plain(text: str) -> str:
    """The text with plain integers, round brackets only, and no spaces."""
    if len(text) > MAX_CHARACTERS:
        raise LayoutError(f"{len(text):,} characters are past the limit of {MAX_CHARACTERS:,}")
    text = _STATIC_INTEGER.sub(lambda match: match[1] or match[2], expression(text))
    text = _TUPLE_OPENING.sub("(", _KEYWORD.sub("", text)).translate(
        str.maketrans("<[>]}", "(()))")
    )
    # A space between digits stays, so that "8 8" is an error and not 88.
    return re.sub(r"(?<![0-9])\s+|\s+(?![0-9])", "", text)


def _nested(plain: str) -> IntTuple:
    """Raises ValueError for anything but integers in balanced brackets."""
    open_tuples: list[list[IntTuple]] = [[]]
    expects_value = True
    for token in re.findall(r"-?[0-9]+|.", plain):
        if token == "(" and expects_value:
            open_tuples.append([])
            if len(open_tuples) > MAX_DEPTH + 1:
                raise LayoutError(f"brackets nest past the limit of {MAX_DEPTH} levels")
        elif token == ")" and len(open_tuples) > 1 and open_tuples[-1]:
            closed = tuple(open_tuples.pop())
            open_tuples[-1].append(closed)
            expects_value = False
        elif token == "," and not expects_value:
            expects_value = True
        elif expects_value:
            open_tuples[-1].append(int(token))
            expects_value = False
        else:
            raise ValueError(token)
    ((value,),) = open_tuples
    return value


def _row_major(shape: IntTuple) -> Layout:
    backwards = make_layout(flatten(shape)[::-1])
    return Layout(shape, nest_like(shape, reversed(flatten(backwards.stride))))


def _layout(plain: str) -> Layout:
    if ordered := _ORDERED_LAYOUT.fullmatch(plain):
        arguments = _nested(ordered[1])
        assert isinstance(arguments, tuple)
        shape, order = arguments
        flat = make_ordered_layout(flatten(shape), flatten(order))
        return Layout(shape, nest_like(shape, iter(flatten(flat.stride))))
    if cpp := _CPP_LAYOUT.fullmatch(plain):
        arguments = _nested(f"{cpp[1]})")
        assert isinstance(arguments, tuple)
        if cpp[2]:
            (shape,) = arguments
            return _row_major(shape)
    else:
        arguments = tuple(map(_nested, plain.split(":")))
    if len(arguments) > 2:
        raise ValueError(plain)
    return make_layout(*arguments)


def _checked_layout(plain: str, text: str) -> Layout:
    try:
        layout = _layout(plain)
    except LayoutError:
        raise
    except ValueError:
        raise LayoutError(
            f"{text!r} is not a layout like (8,64):(64,1) or Layout<Shape<_8,_64>,Stride<_64,_1>>"
        ) from None
    if min(flatten(layout.stride)) < 0:
        raise LayoutError(f"{layout} has a negative stride")
    return check_span(layout)


def check_span(layout: Layout) -> Layout:
    if max(layout.size, layout.cosize) > MAX_SIZE:
        raise LayoutError(f"{layout} spans more than the limit of {MAX_SIZE:,} elements")
    return layout


@lru_cache(maxsize=4096)
def parse_layout(text: str) -> Layout:
    """Reads "(8,64):(64,1)", "Layout<Shape<_8,_64>,Stride<_64,_1>>" or a call of make_layout.
    A shape alone is compact and column-major."""
    return _checked_layout(_plain(text), text)


def parse_integers(text: str) -> tuple[int, ...]:
    """Reads a flat tuple, such as "(32,32,16)", "Tile<_32,_32,_16>" or "Swizzle<3,3,3>"."""
    plain = re.sub(rf"^{_SWIZZLE_NAME}(?=\()", "", _plain(text), flags=re.IGNORECASE)
    if not re.fullmatch(r"(\()?-?[0-9]+(?:,-?[0-9]+)*(?(1)\))", plain):
        raise LayoutError(f"{text!r} is not a list of integers")
    return tuple(map(int, plain.strip("()").split(",")))


def parse_swizzle(text: str) -> Swizzle:
    """Reads "Swizzle<3,3,3>", "Sw<3,3,3>" or "3,3,3"."""
    match = re.fullmatch(_SWIZZLE, _plain(text), flags=re.IGNORECASE)
    if not match:
        raise LayoutError(f"{text!r} is not a swizzle like Swizzle<3,3,3>")
    return Swizzle(*map(int, match.groups()))


def split_swizzle(text: str) -> tuple[tuple[int, int, int] | None, Layout]:
    """Splits a composed layout into its unchecked (B, M, S), if it has one, and the layout."""
    plain = _plain(text)
    for form in _COMPOSED:
        if match := form.fullmatch(plain):
            if offset := re.match(r"(-?[0-9]+)(?:o|,[A-Za-z])", match[4]):
                raise LayoutError(f"the offset between swizzle and layout is {offset[1]}, not 0")
            return (int(match[1]), int(match[2]), int(match[3])), _checked_layout(match[4], text)
    return None, _checked_layout(plain, text)


def format_cpp(layout: Layout) -> str:
    """The layout as a CuTe type."""

    def spell(nested: IntTuple, name: str) -> str:
        if isinstance(nested, tuple):
            return f"{name}<{','.join(spell(item, name) for item in nested)}>"
        # CuTe has short names for the small integers and the powers of two.
        is_named = 0 <= nested <= 10 or (nested.bit_count() == 1 and 0 < nested <= 2**19)
        return f"_{nested}" if is_named else f"Int<{nested}>"

    return f"Layout<{spell(layout.shape, 'Shape')},{spell(layout.stride, 'Stride')}>"
