"""A tile coloured by bank, before and after its swizzle."""

from tiletune.cute.banks import accesses, derive
from tiletune.cute.banks.given_layout import (
    element_of,
    given_tile,
    how_it_was_read,
    parse_given_layout,
    require_whole_vectors,
)
from tiletune.cute.banks.tile_access import Offset, TileAccess
from tiletune.cute.hardware.shared_memory import shared_memory
from tiletune.cute.layout.banks import bank_of, format_lanes, format_ways, serve
from tiletune.cute.layout.extents import Extents
from tiletune.cute.layout.swizzle import NO_SWIZZLE, SwizzledLayout
from tiletune.cute.pictures.panel import DEFAULT_WINDOW, Axis, Cell, Panel, make_panel, tint
from tiletune.cute.pictures.picture import Picture
from tiletune.model.errors import InputError


def draw_banks(
    tile: Extents | None = None,
    *,
    arch: str = "sm90",
    dtype: str = "bf16",
    access: str | None = None,
    read_bytes: int | None = None,
    write_bytes: int | None = None,
    layout: str | None = None,
    swizzle: str | None = None,
    window: Extents = DEFAULT_WINDOW,
) -> Picture:
    """Draws the bank of each vector in a shared-memory tile, before and after a swizzle.

    With neither `layout` nor `swizzle`, it draws the layout that `tiletune.swizzle` derives.

    Args:
        tile: Rows and columns, such as "128x64".
        arch: An NVIDIA or AMD architecture.
        dtype: The element type.
        access: How the tile is read, as for `tiletune.swizzle`.
        read_bytes: The bytes that a lane reads.
        write_bytes: The bytes that a lane writes. Only for a derived layout.
        layout: Your own CuTe layout. With `tile`, it is an atom that is repeated.
        swizzle: Your own swizzle, such as "Swizzle<3,3,3>" or "128B".
        window: The most rows and columns of cells to draw.
    """
    if tile is None and layout is None:
        raise InputError("nothing to draw: give a tile or a layout")
    memory = shared_memory(arch)
    dtype, element_bytes = element_of(layout, dtype)
    access = accesses.parse_access(memory, access)
    given = parse_given_layout(layout, tile, swizzle, element_bytes)
    shape, before, _ = given_tile(SwizzledLayout(NO_SWIZZLE, given.layout))
    load = accesses.read_instruction(memory, access, shape[1], element_bytes, read_bytes)
    read = accesses.sweep(load, access, shape, element_bytes)

    if layout is None and swizzle is None:
        derived = derive.swizzle(
            shape,
            arch=arch,
            dtype=dtype,
            access=access,
            read_bytes=read_bytes,
            write_bytes=write_bytes,
        )
        after, notes = derived.offset, [f"After: {derived.python}", *derived.notes]
    else:
        if write_bytes is not None:
            raise InputError("write-bytes is only for a derived layout: leave it out with your own")
        _, after, transposed = given_tile(given)
        require_whole_vectors(read, after)
        spelled = f"After: {given}" if given.swizzle.bits else f"Layout: {given.layout}"
        notes = [spelled, *transposed, *how_it_was_read(layout, given, element_bytes)]
        notes += accesses.caveats(memory, access, read)

    stages = {"Before": before, "After": after}
    if layout is not None and not given.swizzle.bits:
        stages = {"As given": after}
    return Picture(
        f"Banks of the {shape[0]}x{shape[1]} {dtype} tile read by {access} on {memory.arch}"
        f"{' (modelled)' if memory.is_amd else ''}",
        [_panel(name, read, offset, window) for name, offset in stages.items()],
        [
            f"A cell is the {load.lane_bytes} B that a lane reads, and shows its first bank.",
            "The marked cells are the worst phase: equal banks there conflict.",
            *notes,
        ],
    )


def _panel(name: str, read: TileAccess, offset: Offset, window: Extents) -> Panel:
    instruction = read.instruction
    served = (
        (phase, request)
        for request in read.requests
        for phase in serve(instruction, read.addresses(request, offset))
    )
    worst, request = max(served, key=lambda pair: pair[0].wavefronts)
    lanes = {cell: lane for lane in worst.lanes if (cell := request[lane])}

    def cell_at(i: int, j: int) -> Cell:
        address = offset(i, j) * read.element_bytes
        bank = bank_of(address, instruction.banks)
        last = bank_of(address + instruction.lane_bytes - 1, instruction.banks)
        tooltip = f"({i},{j}): byte {address}, bank {format_lanes(range(bank, last + 1))}"
        if (i, j) in lanes:
            tooltip += f", lane {lanes[i, j]}"
        # With many vectors across the banks, neighbouring hues are too close to tell apart.
        darker = instruction.slots > 8 and bank * instruction.slots // instruction.banks % 2 == 1
        return Cell(str(bank), tint(bank / instruction.banks, darker), tooltip, (i, j) in lanes)

    axes = Axis("i", range(read.rows)), Axis("j", range(0, read.columns, read.vector))
    return make_panel(f"{name}: {format_ways(worst.wavefronts)}", axes, cell_at, window, min(lanes))
