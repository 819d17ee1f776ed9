"""Warnings on bank conflicts. Every NVIDIA architecture here has the same banks."""

from functools import lru_cache

from tiletune.cuda.architectures import WARP_THREADS
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import COPY_BITS, parse_smem_copy_atom
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.hardware.shared_memory import MATRIX_ROWS, shared_memory
from tiletune.cute.layout.banks import SharedInstruction, conflict_ways
from tiletune.cute.layout.layout import Layout
from tiletune.cute.layout.partition import TvTiling
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.cute.rules.layouts import (
    Permutation,
    Vector,
    chunk_base,
    copy_vector,
    ldmatrix_vector,
    permutation_of,
    stage_of,
    swizzle_of,
    tiled_copy_of,
)
from tiletune.cute.rules.memory.smem_layout import vector_fault
from tiletune.cute.rules.rule import Pair, Triple, Violation, warning

# Each lane's offset before the swizzle, for a few representative accesses.
Accesses = tuple[tuple[int, ...], ...]

_BANKS = shared_memory("sm80")
_LDMATRIX = _BANKS.instruction("ldmatrix.x1")


@lru_cache(maxsize=1 << 14)
def _ways(instruction: SharedInstruction, accesses: Accesses, swizzle: Swizzle, dtype: str) -> int:
    size = ELEMENT_BYTES[dtype]
    addresses = ([swizzle(offset) * size for offset in lanes] for lanes in accesses)
    return max((conflict_ways(instruction, lanes) for lanes in addresses), default=1)


def _whole_vectors(smem_atom: str, extents: Pair, vector: Vector) -> Layout | None:
    """The stage's layout. None if it splits a vector, which another rule reports as an error."""
    stage = stage_of(smem_atom, extents)
    if not stage or (vector.elements > 1 and vector_fault(stage.layout, vector)):
        return None
    return stage.layout


@lru_cache(maxsize=1 << 12)
def _matrices(smem_atom: str, extents: Pair, vector: Vector, order: Layout | None) -> Accesses:
    """However warps share the tile, each phase of ldmatrix reads eight neighbouring lines."""
    layout = _whole_vectors(smem_atom, extents, vector)
    if not layout:
        return ()
    lines = layout[1 - vector.axis].offsets()
    if order and order.size <= len(lines):
        lines = [lines[line] for line in order.offsets()]
    del lines[2 * MATRIX_ROWS :]
    starts = layout[vector.axis].offsets()[:: vector.elements][:2]
    return tuple(
        tuple(start + line for line in lines[first : first + MATRIX_ROWS])
        for first in range(0, len(lines), MATRIX_ROWS)
        for start in starts
    )


@lru_cache(maxsize=1 << 12)
def _first_stores(smem_atom: str, extents: Pair, vector: Vector, copy: TvTiling) -> Accesses:
    layout = _whole_vectors(smem_atom, extents, vector)
    if not layout or copy.tiler[0] > extents[0] or copy.tiler[1] > extents[1]:
        return ()
    rows, columns = (mode.offsets() for mode in layout.modes)
    places = (divmod(place, copy.tiler[0]) for place in copy.layout_tv[0].offsets()[:WARP_THREADS])
    lanes = tuple(rows[row] + columns[column] for column, row in places)
    return () if any(offset % vector.elements for offset in lanes) else (lanes,)


@lru_cache(maxsize=1 << 12)
def _conflict_free_swizzle(
    instruction: SharedInstruction, accesses: Accesses, dtype: str
) -> str | None:
    """The smallest swizzle of 16-byte chunks that removes all conflicts."""
    for shift in range(3, 7):
        for bits in range(4):
            if _ways(instruction, accesses, Swizzle(bits, chunk_base(dtype), shift), dtype) == 1:
                return f"swizzle = {[bits, chunk_base(dtype), shift]}"
    return None


@warning
def read_bank_conflicts(
    operand: str,
    dtype: str,
    extents: Pair,
    smem_atom: str,
    smem_copy_atom: str,
    swizzle: Triple = (0, 0, 0),
    mma_atom: str = "",
    mma_tile: Triple | None = None,
    mma_permutation: Permutation | None = None,
) -> Violation | None:
    # Only the fragments of a tensor core are 8x8 matrices.
    if mma_atom and parse_mma_atom(mma_atom).is_simt:
        return None
    function = swizzle_of(swizzle)
    vector = ldmatrix_vector(dtype, parse_smem_copy_atom(smem_copy_atom).transposes)
    if not function or function.first_broken_vector(vector.elements) is not None:
        return None
    order = permutation_of(operand, 1 - vector.axis, mma_tile, mma_permutation)
    accesses = _matrices(smem_atom, extents, vector, order)
    ways = _ways(_LDMATRIX, accesses, function, dtype)
    if ways == 1:
        return None
    return Violation(
        f"Reads of {operand}'s fragments have {ways}-way bank conflicts: with "
        f"{function if function.bits else 'no swizzle'} over {smem_atom}, {ways} of the "
        f"{MATRIX_ROWS} rows of a matrix lie in the same banks, so it takes {ways} wavefronts.",
        _conflict_free_swizzle(_LDMATRIX, accesses, dtype) or "a layout from `tiletune swizzle`",
    )


@warning
def write_bank_conflicts(
    operand: str,
    dtype: str,
    extents: Pair,
    smem_atom: str,
    copy_bits: int,
    copy_threads: str,
    copy_values: Pair | str,
    swizzle: Triple = (0, 0, 0),
    major: str = "k",
) -> Violation | None:
    function, copy = swizzle_of(swizzle), tiled_copy_of(copy_threads, copy_values)
    vector = copy_vector(dtype, copy_bits, major)
    if not function or not copy or copy_bits not in COPY_BITS:
        return None
    if function.first_broken_vector(vector.elements) is not None:
        return None
    store, accesses = _BANKS.store(copy_bits // 8), _first_stores(smem_atom, extents, vector, copy)
    ways = _ways(store, accesses, function, dtype)
    if ways == 1:
        return None
    return Violation(
        f"The {copy_bits}-bit writes of {operand} have {ways}-way bank conflicts: with threads "
        f"{copy_threads} and {function if function.bits else 'no swizzle'} over {smem_atom}, "
        f"{ways} of the {len(store.phases[0])} lanes that are served together meet in one bank.",
        "copy_threads whose neighbours write neighbouring addresses, one row of the smem atom "
        "after another",
    )
