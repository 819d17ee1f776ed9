"""Prepares a user's shared-memory layout for the bank model."""

from tiletune.cute.banks.accesses import parse_element, parse_tile
from tiletune.cute.banks.tile_access import Offset, TileAccess
from tiletune.cute.layout.algebra import tile_to_shape
from tiletune.cute.layout.extents import Extents
from tiletune.cute.layout.layout import Layout
from tiletune.cute.layout.notation import parse_swizzle
from tiletune.cute.layout.smem_notation import (
    named_swizzle,
    parse_swizzled_layout,
    split_smem_layout,
)
from tiletune.cute.layout.stage import split_stages
from tiletune.cute.layout.swizzle import NO_SWIZZLE, Swizzle, SwizzledLayout
from tiletune.model.errors import InputError

DEFAULT_DTYPE = "bf16"
_TYPE_OF_WIDTH = {8: "e4m3", 16: DEFAULT_DTYPE, 32: "f32", 64: "f64"}


def element_of(layout: str | None, dtype: str) -> tuple[str, int]:
    """The type's name and bytes. A layout that gives its element's width overrides the default."""
    name, element_bytes = parse_element(dtype)
    bits = layout and split_smem_layout(layout, 8 * element_bytes).element_bits
    if not bits or bits == 8 * element_bytes:
        return name, element_bytes
    if name != DEFAULT_DTYPE or bits not in _TYPE_OF_WIDTH:
        raise InputError(
            f"the layout's elements have {bits} bits, and {name} has {8 * element_bytes}"
        )
    return _TYPE_OF_WIDTH[bits], bits // 8


def parse_given_layout(
    layout: str | None, tile: Extents | None, swizzle: str | None, element_bytes: int
) -> SwizzledLayout:
    """With both a layout and a tile, the layout is an atom. A tile alone is row-major.

    Of a buffer with stages, it gives the first.
    """
    if layout is None:
        rows, columns = parse_tile(tile or "")
        given = SwizzledLayout(NO_SWIZZLE, Layout((rows, columns), (columns, 1)))
    else:
        whole = parse_swizzled_layout(layout, element_bytes)
        stage, _ = split_stages(whole.layout)
        given = SwizzledLayout(
            whole.swizzle, stage if tile is None else tile_to_shape(stage, parse_tile(tile))
        )
    if swizzle is None:
        return given
    if given.swizzle.bits:
        raise InputError(f"layout {given} has a swizzle already: leave out one of the two")
    named = named_swizzle(swizzle, 8 * element_bytes)
    return SwizzledLayout(Swizzle(*named) if named else parse_swizzle(swizzle), given.layout)


def how_it_was_read(layout: str | None, given: SwizzledLayout, element_bytes: int) -> list[str]:
    """Notes on a layout whose stages or swizzle were not taken as they are written."""
    if layout is None:
        return []
    notes = []
    swizzle, whole, _ = split_smem_layout(layout, 8 * element_bytes)
    if (stages := split_stages(whole)[1]) and stages.size > 1:
        notes.append(f"The layout has {stages.size} stages, of which this is the first.")
    if swizzle and swizzle[0] and ",".join(map(str, swizzle)) not in layout.replace(" ", ""):
        notes.append(f"Over {8 * element_bytes}-bit elements, its swizzle is {given.swizzle}.")
    return notes


def given_tile(given: SwizzledLayout) -> tuple[tuple[int, int], Offset, list[str]]:
    """Returns the extents, the offset function, and a note if the layout was transposed.

    The bank model wants vectors to run along j, so a column-major layout is transposed.
    """
    if given.layout.rank != 2:
        raise InputError(f"layout {given.layout} has {given.layout.rank} modes, but a tile has 2")
    parse_tile(given.layout.extents)
    down, across = (mode.offsets() for mode in given.layout.modes)
    notes = []
    if down[1:2] == [1] and across[1:2] != [1]:
        down, across = across, down
        notes.append(
            "The layout's first mode is the contiguous one, so it is taken as the columns."
        )
    return (len(down), len(across)), lambda i, j: given.swizzle(down[i] + across[j]), notes


def require_whole_vectors(access: TileAccess, offset: Offset) -> None:
    if cell := access.broken_vector(offset):
        i, j = cell
        found = ", ".join(str(offset(i, j + step)) for step in range(access.vector))
        raise InputError(
            f"the layout breaks a vector: {access.instruction.name} needs {access.vector} elements "
            f"in order from a multiple of {access.vector}, but those from ({i},{j}) lie at {found}"
        )
