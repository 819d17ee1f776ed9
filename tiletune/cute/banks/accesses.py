"""Works out which lane touches which element, from a tile, a type and an access pattern."""

from math import gcd

from tiletune.cute.banks.tile_access import TileAccess
from tiletune.cute.element_types import ELEMENT_BITS, NARROW_FLOATS, parse_type
from tiletune.cute.hardware.shared_memory import (
    AMD_WAVE_LANES,
    LANE_WIDTHS,
    MATRIX_ROW_BYTES,
    MATRIX_ROWS,
    SharedMemory,
)
from tiletune.cute.layout.banks import SharedInstruction
from tiletune.cute.layout.extents import Extents, parse_extents
from tiletune.model.errors import InputError, one_of

MAX_TILE_ELEMENTS = 512 * 512

# The M and K of each MFMA. Lane l holds row l % M, and vector l // M of that row.
_MFMAS = {
    "mfma_16x16x16": (16, 16),
    "mfma_32x32x8": (32, 8),
    "mfma_16x16x32": (16, 32),
    "mfma_32x32x16": (32, 16),
}
ACCESSES = ("ldmatrix", *_MFMAS, "row", "column")

# Only an element's width matters to the banks, and an element must fill its bytes.
_TYPES = tuple(name for name in ELEMENT_BITS if name not in NARROW_FLOATS[2:])


def parse_element(dtype: str) -> tuple[str, int]:
    """Returns the type's canonical name and its size in bytes."""
    name = parse_type(dtype, _TYPES)
    return name, ELEMENT_BITS[name] // 8


def parse_tile(tile: Extents) -> tuple[int, int]:
    rows, columns = parse_extents("tile", tile, "ROWSxCOLS")
    if rows * columns > MAX_TILE_ELEMENTS:
        raise InputError(
            f"tile {rows}x{columns} has {rows * columns:,} elements, "
            f"past the limit of {MAX_TILE_ELEMENTS:,}"
        )
    return rows, columns


def parse_access(memory: SharedMemory, access: str | None) -> str:
    """The default is the read that feeds the architecture's tensor cores."""
    native = list(_MFMAS) if memory.is_amd else ["ldmatrix"]
    name = native[0] if access is None else one_of("access", access, ACCESSES)
    if name not in (known := [*native, "row", "column"]):
        raise InputError(f"{memory.arch} has no access {name}: choose from {', '.join(known)}")
    return name


def lane_widths(columns: int, element_bytes: int) -> list[int]:
    """The access widths in bytes that divide a row into whole vectors, widest first."""
    row_bytes = columns * element_bytes
    return [
        width for width in LANE_WIDTHS[::-1] if width >= element_bytes and row_bytes % width == 0
    ]


def check_width(field: str, width: int, element_bytes: int) -> int:
    if width not in (known := [each for each in LANE_WIDTHS if each >= element_bytes]):
        raise InputError(f"{field} is {width}: choose from {', '.join(map(str, known))}")
    return width


def read_instruction(
    memory: SharedMemory, access: str, columns: int, element_bytes: int, read_bytes: int | None
) -> SharedInstruction:
    """By default an MFMA reads one operand, and a plain load is the widest that fits a row."""
    if access == "ldmatrix":
        if read_bytes not in (None, MATRIX_ROW_BYTES):
            raise InputError(f"read-bytes is {read_bytes}, but ldmatrix reads rows of 16 bytes")
        return memory.instruction("ldmatrix.x4")
    if read_bytes is not None:
        return memory.load(check_width("read-bytes", read_bytes, element_bytes))
    if access in _MFMAS:
        m, k = _MFMAS[access]
        return memory.load(min(m * k * element_bytes // AMD_WAVE_LANES, LANE_WIDTHS[-1]))
    return memory.load(lane_widths(columns, element_bytes)[0])


def sweep(
    instruction: SharedInstruction, access: str, tile: tuple[int, int], element_bytes: int
) -> TileAccess:
    """The instructions that cover a whole tile with this access pattern."""
    rows, columns = tile
    width = instruction.lane_bytes
    if width < element_bytes:
        raise InputError(f"{instruction.name} moves less than an element of {element_bytes} bytes")
    vectors, spare = divmod(columns * element_bytes, width)
    if spare:
        raise InputError(
            f"tile {rows}x{columns} has rows of {columns * element_bytes} bytes, "
            f"no multiple of the {width} that {instruction.name} moves for a lane"
        )
    least_rows, least_vectors = footprint(access)
    if rows < least_rows or vectors < least_vectors:
        raise InputError(
            f"tile {rows}x{columns} is smaller than the "
            f"{least_rows}x{least_vectors * width // element_bytes} elements "
            f"that {access} covers with {width} bytes a lane"
        )
    block = _block(access, instruction.lanes, rows, vectors)
    return TileAccess(instruction, rows, columns, element_bytes, block)


def footprint(access: str) -> tuple[int, int]:
    """The smallest block that the access covers, as (rows, vectors)."""
    if access in _MFMAS:
        m, _ = _MFMAS[access]
        return m, AMD_WAVE_LANES // m
    return MATRIX_ROWS if access == "ldmatrix" else 1, 1


def caveats(memory: SharedMemory, name: str, *accesses: TileAccess) -> list[str]:
    """Notes on how far the counts can be trusted. `name` is the pattern of the first access."""
    first = accesses[0]
    rows, vectors = footprint(name)
    notes = [memory.basis, *filter(None, (each.instruction.assumption for each in accesses))]
    if first.rows % rows or first.columns % (vectors * first.vector):
        notes.append(
            f"The tile is no multiple of the {rows}x{vectors * first.vector} elements that "
            f"{name} covers: lanes past its edge are counted as idle."
        )
    return notes


def _block(access: str, lanes: int, rows: int, vectors: int) -> tuple[int, int] | None:
    if access == "row":
        return None
    if access in _MFMAS:
        return footprint(access)
    if access == "ldmatrix":
        # Prefer the shape of an MMA's A operand, which is two matrices high.
        for height in (2 * MATRIX_ROWS, MATRIX_ROWS):
            if height <= lanes and rows % height == 0 and vectors % (lanes // height) == 0:
                return height, lanes // height
    elif lanes % rows == 0:
        return rows, gcd(lanes // rows, vectors)
    return lanes, 1
