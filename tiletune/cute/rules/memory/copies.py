"""Rules on the TiledCopy that brings a tile from global to shared memory."""

from functools import lru_cache
from math import gcd, prod

from tiletune.cuda.architectures import MAX_THREADS
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import (
    CACHE_ALWAYS,
    CACHE_GLOBAL,
    CACHE_GLOBAL_BITS,
    COPY_BITS,
    MIN_CP_ASYNC_BITS,
    PLAIN_COPY,
    usual_copy_op,
)
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.layout.algebra import coalesce, right_inverse
from tiletune.cute.layout.layout import Layout
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.layout.partition import TvTiling
from tiletune.cute.rules.layouts import (
    K_AXIS,
    ROW_AXIS,
    copy_vector,
    plain_copy_threads,
    tiled_copy_of,
    value_layout,
)
from tiletune.cute.rules.rule import Pair, Triple, Violation, error, round_up, row_axis, warning


def _matrix_extents(layout: Layout) -> Pair:
    rows, columns = (*layout.extents, 1)[:2]
    return rows, columns


def _copying_threads(mma_atom: str, atom_layout: Triple, producer_threads: int) -> int:
    return producer_threads or parse_mma_atom(mma_atom).threads * prod(atom_layout)


@lru_cache(maxsize=4096)
def _covers_exactly(copy: TvTiling, block: Pair, threads: int, extents: Pair) -> bool:
    """Whether fewer threads than the copy has still take every element, and no others.

    That happens when the missing threads are just those that would overhang the tile.
    """
    if not 0 < threads < min(copy.threads, MAX_THREADS + 1):
        return False
    corners = [divmod(at, copy.tiler[0])[::-1] for at in copy.layout_tv[0].offsets()[:threads]]
    box = [max(corner[axis] for corner in corners) + block[axis] for axis in (ROW_AXIS, K_AXIS)]
    return prod(box) == threads * copy.values and all(
        side == extent or (side == step and extent % step == 0)
        for side, step, extent in zip(box, copy.tiler, extents, strict=True)
    )


def _fitting_threads(threads: int, block: Pair, extents: Pair, major: str) -> str | None:
    """The arrangement that divides the tile with the longest contiguous runs."""
    axis = K_AXIS if major == "k" else ROW_AXIS
    along = gcd(threads, extents[axis] // block[axis])
    if extents[axis] % block[axis] or extents[1 - axis] % (threads // along * block[1 - axis]):
        return None
    return f'copy_threads = "{plain_copy_threads(axis, threads, along)}"'


@error
def no_such_copy(operand: str, copy_bits: int, dtype: str = "e4m3") -> Violation | None:
    widths = [bits for bits in COPY_BITS if bits >= 8 * ELEMENT_BYTES[dtype]]
    if copy_bits in widths:
        return None
    return Violation(
        f"No instruction copies {operand}'s elements {copy_bits} bits at a time. "
        f"The widths are {', '.join(map(str, widths))}.",
        f"copy_bits = {min(widths, key=lambda bits: abs(bits - copy_bits))}",
    )


@error
def no_such_cp_async(operand: str, copy_bits: int, copy_op: str) -> Violation | None:
    least = {CACHE_GLOBAL: CACHE_GLOBAL_BITS, CACHE_ALWAYS: MIN_CP_ASYNC_BITS}.get(copy_op, 0)
    if copy_bits >= least or copy_bits not in COPY_BITS:
        return None
    moves = (
        "cp.async.cg moves only 16 bytes"
        if copy_op == CACHE_GLOBAL
        else "cp.async moves 4, 8 or 16 bytes"
    )
    return Violation(
        f"{moves}, and {operand}'s {copy_op} has {copy_bits // 8}. CuTe stops at "
        '"cp.async sizeof(TS) is not supported".',
        f'copy_bits = "{usual_copy_op(copy_bits)}<uint{copy_bits}_t>", or '
        f'copy_bits = "{copy_op}<uint{least}_t>"',
    )


@error
def copy_layout_not_compact(
    operand: str, copy_threads: str, copy_values: Pair | str = (1, 1)
) -> Violation | None:
    for name, layout in (
        ("threads", parse_layout(copy_threads)),
        ("values", value_layout(copy_values)),
    ):
        rows, columns = _matrix_extents(layout)
        reached = right_inverse(layout).size
        if reached < layout.size:
            fault = f"does not give each place its own number from 0 to {layout.size - 1}"
        elif layout.rank > 2:
            fault = f"has {layout.rank} modes, and a tile has only rows and columns"
        else:
            continue
        return Violation(
            f"The layout of {operand}'s copy {name}, {layout}, {fault}.",
            f'copy_{name} = "{plain_copy_threads(K_AXIS, rows * columns, columns)}"',
        )
    return None


@error
def thread_counts_differ(
    operand: str,
    copy_threads: str,
    mma_atom: str,
    atom_layout: Triple,
    producer_threads: int = 0,
    copy_values: Pair | str = (1, 1),
    extents: Pair | None = None,
    major: str = "k",
) -> Violation | None:
    planned = parse_layout(copy_threads).size
    threads = _copying_threads(mma_atom, atom_layout, producer_threads)
    if planned == threads:
        return None
    copy = tiled_copy_of(copy_threads, copy_values)
    block = _matrix_extents(value_layout(copy_values))
    if copy and extents and _covers_exactly(copy, block, threads, extents):
        return None
    harm = (
        f"The other {planned - threads} do not exist, so their part of the tile is never loaded."
        if planned > threads
        else f"The other {threads - planned} run past the layout's end, and copy out of bounds."
    )
    source = "producer_threads is" if producer_threads else "the TiledMMA launches"
    fitting = extents and _fitting_threads(threads, block, extents, major)
    return Violation(
        f"{operand}'s TiledCopy is laid out for {planned} threads, but {source} {threads}. {harm}",
        fitting or f"a copy_threads layout of {threads} threads",
    )


@error
def values_break_vector(
    operand: str, dtype: str, copy_bits: int, copy_values: Pair | str, major: str = "k"
) -> Violation | None:
    _, axis, width = copy_vector(dtype, copy_bits, major)
    values = value_layout(copy_values)
    block = _matrix_extents(values)
    # Value number -> row + rows * column. An instruction takes values with consecutive numbers.
    places = coalesce(right_inverse(values))
    run, step = places.leaves[0]
    neighbours = step == (block[0] if axis == K_AXIS else 1)
    if width == 1 or places.size < values.size:
        return None
    if neighbours and run % width == 0 and block[axis] % width == 0:
        return None
    if values.size % width:
        fault = f"each thread has {values.size} values ({block[0]}x{block[1]})"
        stop = "TiledCopy uses too few vals"
    else:
        fault = (
            f"a thread's {block[0]}x{block[1]} values, in the order {values}, "
            f"do not come in runs of {width} along {major.upper()}"
        )
        stop = "src failed to vectorize"
    return Violation(
        f"A {copy_bits}-bit copy takes {width} elements that are neighbours along "
        f'{major.upper()} in {operand}, but {fault}. CuTe stops at "{stop}".',
        f"copy_values = {[1, width] if axis == K_AXIS else [width, 1]}",
    )


@error
def copy_exceeds_tile(
    operand: str,
    extents: Pair,
    copy_threads: str,
    copy_values: Pair | str,
    mma_atom: str = "",
    atom_layout: Triple | None = None,
    producer_threads: int = 0,
    major: str = "k",
) -> Violation | None:
    copy = tiled_copy_of(copy_threads, copy_values)
    if not copy:
        return None
    (step_rows, step_k), (rows, k) = copy.tiler, extents
    if rows % step_rows == 0 and k % step_k == 0:
        return None
    block = _matrix_extents(value_layout(copy_values))
    threads = copy.threads
    if mma_atom and atom_layout:
        threads = _copying_threads(mma_atom, atom_layout, producer_threads)
    if _covers_exactly(copy, block, threads, extents):
        return None
    covered = round_up(rows, step_rows), round_up(k, step_k)
    grown = [
        f"tile {axis} = {wanted}"
        for axis, wanted, extent in zip((row_axis(operand), "K"), covered, extents, strict=True)
        if wanted != extent
    ]
    harm = (
        "land on other elements or past the buffer: the result is wrong, often with no CUDA error"
        if k % step_k
        else "are read past the tile and written over other rows or past the buffer"
    )
    fixes = [_fitting_threads(threads, block, extents, major), " and ".join(grown)]
    return Violation(
        f"One TiledCopy step covers {step_rows}x{step_k} elements ({step_rows // block[0]}x"
        f"{step_k // block[1]} threads, {block[0]}x{block[1]} values each), but the {operand} tile "
        f"is {rows}x{k}. Whole steps cover {covered[0]}x{covered[1]}, and the "
        f"{prod(covered) - rows * k:,} elements too many {harm}.",
        ", or ".join(filter(None, fixes)),
    )


@error
def too_few_stages(
    operand: str, stages: int, copy_bits: int, copy_op: str = ""
) -> Violation | None:
    if stages > 1 or (copy_op or usual_copy_op(copy_bits)) == PLAIN_COPY:
        return None
    return Violation(
        f"A cp.async pipeline fills one stage of {operand} while the MMAs read another, "
        "and there is only one.",
        "stages = 2",
    )


@warning
def copy_has_spare_threads(
    operand: str,
    copy_threads: str,
    mma_atom: str,
    atom_layout: Triple,
    extents: Pair,
    copy_values: Pair | str,
    producer_threads: int = 0,
    major: str = "k",
) -> Violation | None:
    copy = tiled_copy_of(copy_threads, copy_values)
    threads = _copying_threads(mma_atom, atom_layout, producer_threads)
    block = _matrix_extents(value_layout(copy_values))
    if not copy or not _covers_exactly(copy, block, threads, extents):
        return None
    return Violation(
        f"{operand}'s TiledCopy is laid out for {copy.threads} threads, and {threads} exist. It "
        f"works only because the missing ones lie outside the {extents[0]}x{extents[1]} tile.",
        _fitting_threads(threads, block, extents, major) or f"copy_threads for {threads} threads",
    )
