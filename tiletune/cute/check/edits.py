"""The edits that may make a description valid, and the cost of each to the user."""

from collections.abc import Iterator
from itertools import product
from math import lcm, log2, prod
from typing import Any

from tiletune.cuda.architectures import MAX_THREADS, TMA_PITCH_ALIGNMENT
from tiletune.cute.check.builder import AUTO_STAGES_BESIDE_EPILOGUE, with_builder_picks
from tiletune.cute.check.reading import PER_OPERAND_FIELDS, each_operand, for_operands
from tiletune.cute.check.values import MAX_TILE_EXTENT
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import (
    COPY_BITS,
    MIN_CP_ASYNC_BITS,
    SMEM_COPY_ATOMS,
    usual_copy_op,
)
from tiletune.cute.hardware.mma_atoms import (
    MMA_SYNC_ATOMS,
    WGMMA_MAX_N,
    WGMMA_N_STEP,
    atom_for_type,
    element_bits,
    has_wgmma,
    mma_sync_name,
    parse_mma_atom,
    wgmma_name,
)
from tiletune.cute.hardware.schedules import AUTO, SCHEDULES
from tiletune.cute.layout.smem_notation import (
    TMA_SWIZZLE_BYTES,
    WIDE_CHUNK_SWIZZLE,
    over_elements,
    tma_mode,
)
from tiletune.cute.rules.layouts import (
    K_AXIS,
    ROW_AXIS,
    plain_copy_threads,
    plain_smem_atom,
)
from tiletune.cute.rules.rule import OPERANDS, of_operand, round_up
from tiletune.model.kernels.description import Description, PerOperand

# Changing a template argument costs 1. In rising order of cost, the other edits reshape the
# whole kernel, need new code, change the user's data, or need another kind of kernel.
_NEW_CODE = 6
_NEW_KERNEL = 60
_WEIGHTS = {
    "tile": 1.5,
    "atom_layout": 1.5,
    "copy_bits": 1.5,
    "producer_threads": _NEW_CODE,
    "epilogue_bytes": _NEW_CODE,
    "consumer_teams": _NEW_CODE,
    "idle_rows": _NEW_CODE,
    "k_blocks_from": _NEW_CODE,
    "predicated": _NEW_CODE,
    "schedule": 2,
    "mma_permutation": 2,
    "a_major": 12,
    "b_major": 12,
    "problem": 12,
}
_COST_OF_DOUBLING = 0.2
_USUAL_EXTENTS = (8, 16, 32, 48, 64, 96, 128, 192, 256)
_SMALL_POWERS = (1, 2, 4, 8, 16, 32)
_ONLY_FIX = {
    "k_blocks_from": "each",
    "predicated": True,
    "buffers_sized_by": "cosize",
    "a_major": "k",
    "b_major": "k",
    "epilogue_bytes": 0,
    "idle_rows": True,
    "mma_permutation": None,
    "auto_stages": AUTO_STAGES_BESIDE_EPILOGUE,
}
# The minimum of each count. Lowering a count never breaks a rule, except to a single stage.
_COUNTS = {"stages": 2, "consumer_teams": 1, "split_k": 1, "accumulator_stages": 1}
_LARGEST_COUNT = 64
_SIBLINGS = (("Cooperative", "Pingpong"), ("1Sm", "2Sm"))


def _distance(old: object, new: object) -> float:
    if isinstance(old, PerOperand) or isinstance(new, PerOperand):
        return sum(_distance(of_operand(x, old), of_operand(x, new)) for x in OPERANDS)
    if isinstance(old, tuple) and isinstance(new, tuple):
        return sum(map(_distance, old, new))
    if isinstance(old, int) and isinstance(new, int):
        return abs(log2((abs(new) + 1) / (abs(old) + 1)))
    return float(old != new)


def _without_cp_async(kernel: Description) -> bool:
    widths = (of_operand(operand, kernel.copy_bits) for operand in OPERANDS)
    return any(bits and bits < MIN_CP_ASYNC_BITS for bits in widths)


def unit_of(kernel: Description) -> str | None:
    """What runs the kernel's atom. Another unit makes it another kind of kernel."""
    return kernel.mma_atom and parse_mma_atom(kernel.mma_atom).unit


def cost(original: Description, edited: Description) -> float:
    new_copy_code = _without_cp_async(edited) and not _without_cp_async(original)
    new_kernel = unit_of(original) != unit_of(edited)
    rewriting = _NEW_CODE * new_copy_code + _NEW_KERNEL * new_kernel
    return rewriting + sum(
        _WEIGHTS.get(field, 1) + _COST_OF_DOUBLING * _distance(old, new)
        for field, old, new in zip(Description._fields, original, edited, strict=True)
        if old != new
    )


def _along_each_axis(old: tuple[int, ...], *choices: Any) -> Iterator[tuple[int, ...]]:
    for axis, extents in enumerate(choices):
        for extent in extents:
            if 1 <= extent <= max(MAX_TILE_EXTENT, old[axis]):
                yield (*old[:axis], extent, *old[axis + 1 :])


def _mma_step(kernel: Description) -> tuple[int, ...]:
    kernel = with_builder_picks(kernel)
    if not kernel.mma_atom:
        return 1, 1, 1
    return parse_mma_atom(kernel.mma_atom).step(kernel.atom_layout or (1, 1, 1))


def _tiles(kernel: Description, old: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    steps = map(lcm, _mma_step(kernel), kernel.mma_tile or (1, 1, 1))
    near = [(round_up(x, step), x - x % step) for x, step in zip(old, steps, strict=True)]
    yield tuple(min(up, MAX_TILE_EXTENT) for up, _ in near)
    yield from _along_each_axis(old, *((*pair, *_USUAL_EXTENTS) for pair in near))


def _mma_atoms(dtype: str, old: str) -> Iterator[str]:
    atom = parse_mma_atom(old)
    if atom.umma:
        umma = atom.umma.with_type(dtype)
        shapes = product((umma.m, *umma.allowed_m), (umma.n, *_USUAL_EXTENTS[::-1]))
        yield from (umma._replace(m=m, n=n).with_nearest_shape().name for m, n in shapes)
    if atom.is_wgmma and has_wgmma(dtype):
        n = min(WGMMA_MAX_N, round_up(atom.shape[1], WGMMA_N_STEP))
        yield from (wgmma_name(width, dtype) for width in (n, *_USUAL_EXTENTS[::-1]))
    accumulators = ("f32", atom.accumulator)
    for other in map(parse_mma_atom, reversed(MMA_SYNC_ATOMS)):
        if other.dtype == other.b_dtype == dtype and other.accumulator in accumulators:
            yield other.name
    yield from (atom_for_type(atom, dtype), mma_sync_name(dtype))


def _schedules(old: str) -> list[str]:
    """Those of the same builder and variant, and then the builder's own choice."""
    if old == AUTO:
        return []
    renamed = (old.replace(*pair) for names in _SIBLINGS for pair in (names, names[::-1]))
    return [*(name for name in renamed if name in SCHEDULES), AUTO]


def contiguous_axis(kernel: Description, operand: str) -> int:
    major = kernel.a_major if operand == "A" else kernel.b_major
    return K_AXIS if major in (None, "k") else ROW_AXIS


def _own_values(kernel: Description, field: str, operand: str) -> list[Any]:
    dtype = kernel.dtype or "f16"
    axis, bits = contiguous_axis(kernel, operand), element_bits(dtype, kernel.mma_atom or "")
    if field == "swizzle":
        modes = [tma_mode(row_bytes, bits) for row_bytes in TMA_SWIZZLE_BYTES[::-1]]
        return (
            [*modes, over_elements(WIDE_CHUNK_SWIZZLE, bits)] if unit_of(kernel) == "CTA" else modes
        )
    if field == "smem_atom":
        return [plain_smem_atom(axis, 8 * row // bits) for row in (128, 64, 32, 16)]
    if field == "copy_bits":
        return list(COPY_BITS)
    if field == "copy_values":
        return [(1, width) if axis == K_AXIS else (width, 1) for width in _SMALL_POWERS]
    if field == "smem_copy_atom":
        # Plain loads would fix every ldmatrix error but slow the kernel, so they are offered only
        # where ldmatrix cannot serve.
        plain = ELEMENT_BYTES[dtype] != 2 and axis == ROW_AXIS
        plain |= dtype == "f64" or unit_of(kernel) in ("thread", "CTA")
        ldmatrix = [name for name, atom in SMEM_COPY_ATOMS.items() if atom.matrices]
        return ["DefaultCopy", *ldmatrix] if plain else ldmatrix
    counts = [128, 64, 32]
    if kernel.mma_atom and kernel.atom_layout:
        launched = parse_mma_atom(kernel.mma_atom).threads * prod(kernel.atom_layout)
        counts = [min(MAX_THREADS, kernel.producer_threads or launched)]
    arrangements = ((count, along) for count in counts for along in _SMALL_POWERS[::-1])
    return [plain_copy_threads(axis, n, along) for n, along in arrangements if n % along == 0]


def _per_operand(kernel: Description, field: str, old: Any) -> Iterator[Any]:
    old_a, old_b = (of_operand(operand, old) for operand in OPERANDS)
    for_a, for_b = (_own_values(kernel, field, operand) for operand in OPERANDS)
    if old_a is not None and old_b is not None:
        yield from map(for_operands, for_a, for_b)
    # If the kernel treats A and B alike, edits keep it so.
    if any(isinstance(value, PerOperand) or value in ("m", "n") for value in kernel):
        yield from (for_operands(a, old_b) for a in for_a if old_a is not None)
        yield from (for_operands(old_a, b) for b in for_b if old_b is not None)


def edits_of(kernel: Description, field: str) -> list[Description]:
    """The kernel with each value to try for a field, unless the user left that field out."""
    old = getattr(kernel, field)
    values: Any = ()
    if old is None:
        return []
    if field in PER_OPERAND_FIELDS:
        values = _per_operand(kernel, field, old)
    elif field in _ONLY_FIX:
        values = [_ONLY_FIX[field]]
    elif field == "tile":
        values = _tiles(kernel, old)
    elif field in _COUNTS:
        least = _COUNTS[field]
        values = range(min(max(old, least), _LARGEST_COUNT), least - 1, -1)
    elif field == "mma_atom":
        values = _mma_atoms(kernel.dtype or parse_mma_atom(old).dtype, old)
    elif field in ("atom_layout", "cluster"):
        values = _along_each_axis(old, *[(1, 2, 4, 8)] * len(old))
    elif field == "mma_tile":
        steps = _mma_step(kernel)
        smallest = tuple(min(step, MAX_TILE_EXTENT) for step in steps)
        values = [smallest, *_along_each_axis(old, *([x, 2 * x, 4 * x] for x in steps))]
    elif field == "copy_op":
        values = [each_operand(lambda bits: bits and usual_copy_op(bits), kernel.copy_bits)]
    elif field == "schedule":
        values = _schedules(old)
    elif field == "num_warps":
        values = [4, 8]
    elif field == "producer_threads":
        values = [min(old, 128)]
    elif field == "smem_offset":
        values = [0, *(round_up(old, 16 << bits) for bits in range(7))]
    elif field == "problem":
        step = 8 * TMA_PITCH_ALIGNMENT // element_bits(kernel.dtype or "f16", kernel.mma_atom or "")
        values = [(*old[:i], round_up(old[i], step), *old[i + 1 :]) for i in range(3)]
    return [kernel._replace(**{field: value}) for value in dict.fromkeys(values) if value != old]
