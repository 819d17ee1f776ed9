"""Reads the spellings of a shared-memory layout whose meaning depends on the element's size."""

import re
from typing import NamedTuple

from tiletune.cute.element_types import bits_of_cpp_type
from tiletune.cute.layout.algebra import tile_to_shape
from tiletune.cute.layout.layout import Layout, LayoutError
from tiletune.cute.layout.notation import check_span, parse_integers, split_swizzle
from tiletune.cute.layout.source_text import expression, parse_call
from tiletune.cute.layout.swizzle import NO_SWIZZLE, Swizzle, SwizzledLayout

Triple = tuple[int, int, int]

# The bytes in a row of a swizzle atom, for each B of Swizzle<B,M,S>.
TMA_SWIZZLE_BYTES = (16, 32, 64, 128)
SWIZZLE_ATOM_ROWS = 8
# Over bytes: the 128 B swizzle of 32 B chunks, in which UMMA reads MN-major tf32.
WIDE_CHUNK_SWIZZLE = (2, 5, 2)
WIDE_CHUNK_ATOM_ROWS = 4

_NAMED_ATOM = re.compile(r"(?:Layout_)?(K|MN)_(?:INTER|SW(32|64|128)(_32B)?)(?:_Atom)?")
_SWIZZLE = r"(?:Sw|Swizzle|S)<[-0-9, ]+>"
# Pointers, as C++ and the DSL print them. A swizzle that stands with one acts on byte addresses.
_CPP_POINTER = r"smem_ptr\[([0-9]{1,3})b\]\((?:unset|0x[0-9a-fA-F]+)\)"
_FLAGGED = re.compile(rf"{_CPP_POINTER}|smem_ptr_flag_bits<\s*([0-9]{{1,3}})\s*>")
_CPP_TENSOR = re.compile(rf"(?:({_SWIZZLE})_)?{_CPP_POINTER}\s*o\s*(.*?):?", re.DOTALL)
_DSL_TENSOR = re.compile(
    rf"tensor<ptr<(\w+), *smem(?:, *align<[0-9]+>)?(?:, *({_SWIZZLE}))?> *o *(.*)>", re.DOTALL
)
_MLIR_TYPE = re.compile(r'!?(?:composed_)?layout<"(.*)">')
_DSL_SWIZZLE = re.compile(r"\bS\s*<|\bmake_swizzle\b")


class PastedLayout(NamedTuple):
    # Over element offsets, and not yet checked.
    swizzle: Triple | None
    layout: Layout
    # The element's width, if the text gives it.
    element_bits: int | None = None


def over_elements(swizzle: Triple, element_bits: int | None) -> Triple:
    """Turns a swizzle of byte addresses into one of element offsets."""
    if element_bits is None:
        raise LayoutError("a swizzle in bytes needs dtype or mma_atom")
    bits, base, shift = swizzle
    return bits, base + 4 - element_bits.bit_length(), shift


def tma_mode(row_bytes: int, element_bits: int | None) -> Triple:
    """TMA's swizzle for rows of that many bytes, over element offsets."""
    return over_elements((TMA_SWIZZLE_BYTES.index(row_bytes), 4, 3), element_bits)


def _dsl_means_bytes(text: str, swizzle: Triple) -> bool:
    """The DSL prints both kinds of swizzle alike. Those of TMA's modes go on the pointer."""
    is_mode = swizzle == WIDE_CHUNK_SWIZZLE or (swizzle[0] <= 3 and swizzle[1:] == (4, 3))
    return is_mode and bool(_DSL_SWIZZLE.search(text))


def named_swizzle(text: str, element_bits: int | None) -> Triple | None:
    """The B, M and S of "none", "64B" or the DSL's "S<3,4,3>". None for any other text."""
    spelling = text.strip().lower()
    if mode := re.fullmatch(r"(32|64|128)\s*b", spelling):
        return tma_mode(int(mode[1]), element_bits)
    if _DSL_SWIZZLE.search(text) and len(fields := parse_integers(text)) == 3:
        swizzle = fields[0], fields[1], fields[2]
        return over_elements(swizzle, element_bits) if _dsl_means_bytes(text, swizzle) else None
    return (0, 0, 0) if spelling == "none" else None


def _named_atom(named: re.Match[str], own_bits: int | None, bits: int | None) -> PastedLayout:
    row_bytes, bits = int(named[2] or TMA_SWIZZLE_BYTES[0]), own_bits or bits
    mode, lines = tma_mode(row_bytes, bits), SWIZZLE_ATOM_ROWS
    assert bits
    if named[3]:
        if (named[1], row_bytes) != ("MN", 128):
            raise LayoutError(f"there is no {named[0]}: only MN_SW128 has 32 B chunks")
        mode, lines = over_elements(WIDE_CHUNK_SWIZZLE, bits), WIDE_CHUNK_ATOM_ROWS
    width = 8 * row_bytes // bits
    if named[1] == "K":
        return PastedLayout(mode, Layout((lines, width), (width, 1)), own_bits)
    return PastedLayout(mode, Layout((width, lines), (1, width)), own_bits)


def _tensor(pointer_swizzle: str | None, bits: int | None, rest: str) -> PastedLayout:
    swizzle, layout = split_swizzle(f"{pointer_swizzle} o {rest}" if pointer_swizzle else rest)
    return PastedLayout(
        over_elements(swizzle, bits) if swizzle and pointer_swizzle else swizzle, layout, bits
    )


def split_smem_layout(text: str, element_bits: int | None) -> PastedLayout:
    """As split_swizzle, and also for named atoms, tile_to_shape, and swizzles over bytes."""
    text = _MLIR_TYPE.sub(r"\1", expression(text))
    call = parse_call(text)
    if call.name == "tile_to_shape" and len(call.arguments) > 1:
        atom, order = split_smem_layout(call.arguments[0], element_bits), call.argument(2, "order")
        shape = parse_integers(call.arguments[1])
        tiled = tile_to_shape(atom.layout, shape, parse_integers(order) if order else None)
        return atom._replace(layout=check_span(tiled))
    name, element = call.name, call.argument(0)
    if name == "make_smem_layout_atom":
        name, element = parse_call(call.argument(0, "kind") or "").name, call.argument(1)
    if named := _NAMED_ATOM.fullmatch(name):
        return _named_atom(named, bits_of_cpp_type(element or ""), element_bits)
    if tensor := _CPP_TENSOR.fullmatch(text):
        return _tensor(tensor[1], int(tensor[2]), tensor[3])
    if tensor := _DSL_TENSOR.fullmatch(text):
        return _tensor(tensor[2], bits_of_cpp_type(tensor[1].replace("f8", "float8")), tensor[3])
    swizzle, layout = split_swizzle(_FLAGGED.sub("0", text))
    own_bits = int(flag[1] or flag[2]) if (flag := _FLAGGED.search(text)) else None
    if swizzle and (own_bits or _dsl_means_bytes(text, swizzle)):
        swizzle = over_elements(swizzle, own_bits or element_bits)
    return PastedLayout(swizzle, layout, own_bits)


def parse_swizzled_layout(text: str, element_bytes: int | None = None) -> SwizzledLayout:
    """Reads "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", a call of composition, or a plain layout."""
    swizzle, layout, _ = split_smem_layout(text, element_bytes and 8 * element_bytes)
    return SwizzledLayout(Swizzle(*swizzle) if swizzle else NO_SWIZZLE, layout)
