"""Rules on layouts that would work, but that CuTe's templates cannot partition among threads.

CuTe turns a swizzled tensor into a base and strides for each thread. That needs modes that step
through the swizzle's bits in powers of two.
"""

from functools import lru_cache

from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.layout.layout import Layout, LayoutError
from tiletune.cute.layout.partition import TvTiling, partition
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.cute.rules.layouts import (
    fragments_of,
    smem_reads_of,
    stage_of,
    swizzle_of,
    tiled_copy_of,
)
from tiletune.cute.rules.rule import Pair, Triple, Violation, error

_STOP = 'CuTe stops at a "Divisibility Condition".'


def _against_swizzle(what: str, layout: Layout, swizzle: Swizzle) -> Violation | None:
    straddling = swizzle.straddling_mode(layout)
    if not straddling:
        return None
    count, step = straddling
    return Violation(
        f"{what} takes {count} steps of {step:,} elements, which is not in step with {swizzle}: "
        f"its pattern repeats every {swizzle.period:,}. {_STOP}",
        "powers of two for the tile and the smem atom, or a swizzle of a smaller B, M or S",
    )


@lru_cache(maxsize=1 << 14)
def _partition(tiling: TvTiling, smem_atom: str, extents: Pair) -> Layout | None:
    stage = stage_of(smem_atom, extents)
    if not stage or extents[0] % tiling.tiler[0] or extents[1] % tiling.tiler[1]:
        return None
    return partition(tiling, stage.layout)


def _slice(
    what: str, tiling: TvTiling | None, smem_atom: str, extents: Pair, swizzle: Triple
) -> Violation | None:
    if not tiling:
        return None
    try:
        parts = _partition(tiling, smem_atom, extents)
    except LayoutError:
        return Violation(
            f"{what} steps by {tiling.tiler[0]}x{tiling.tiler[1]}, which cuts unevenly through the "
            f"smem atom {smem_atom}. {_STOP}",
            "a step whose sides divide the smem atom's, or are multiples of them",
        )
    function = swizzle_of(swizzle)
    return _against_swizzle(what, parts, function) if parts and function else None


@error
def copy_not_sliceable(
    operand: str,
    extents: Pair,
    smem_atom: str,
    copy_threads: str,
    copy_values: Pair | str,
    swizzle: Triple = (0, 0, 0),
    uses_cute: bool = True,
) -> Violation | None:
    copy = tiled_copy_of(copy_threads, copy_values) if uses_cute else None
    return _slice(f"The copy into {operand}'s tile", copy, smem_atom, extents, swizzle)


@error
def ldmatrix_not_sliceable(
    operand: str,
    extents: Pair,
    smem_atom: str,
    mma_atom: str,
    atom_layout: Triple,
    smem_copy_atom: str,
    mma_tile: Triple | None = None,
    swizzle: Triple = (0, 0, 0),
    uses_cute: bool = True,
) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    if not uses_cute or atom.reads_smem:
        return None
    fragments = fragments_of(operand, mma_atom, atom_layout, mma_tile or atom.step(atom_layout))
    reads = fragments and smem_reads_of(fragments, smem_copy_atom, atom.dtype)
    return _slice(f"The read of {operand}'s fragments", reads, smem_atom, extents, swizzle)


@error
def stages_not_sliceable(
    operand: str,
    extents: Pair,
    stages: int,
    smem_atom: str,
    swizzle: Triple,
    uses_cute: bool = True,
) -> Violation | None:
    function, stage = swizzle_of(swizzle), stage_of(smem_atom, extents)
    if not uses_cute or not function or not stage:
        return None
    return _against_swizzle(f"{operand}'s pipeline", Layout(stages, stage.pitch), function)
