"""Rules on where a tile's elements lie in shared memory: the smem atom and its swizzle."""

from math import gcd

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import SMEM_COPY_ATOMS, parse_smem_copy_atom
from tiletune.cute.layout.algebra import complement
from tiletune.cute.layout.layout import Layout, LayoutError
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.layout.stage import split_stages
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.cute.rules.layouts import (
    K_AXIS,
    Vector,
    plain_smem_atom,
    smem_vectors,
    stage_of,
    swizzle_of,
)
from tiletune.cute.rules.rule import Pair, Triple, Violation, error, round_up, row_axis

_USUAL_ATOM_WIDTH = 64
# A larger buffer fits no GPU, so it is not checked.
_MOST_SHARED_ELEMENTS = max(arch.shared_bytes_per_block for arch in ARCHITECTURES.values())


def _usual_atom(extents: Pair, axis: int = K_AXIS) -> str:
    return f'smem_atom = "{plain_smem_atom(axis, gcd(extents[axis], _USUAL_ATOM_WIDTH))}"'


@error
def no_such_swizzle(operand: str, swizzle: Triple) -> Violation | None:
    bits, base, shift = swizzle
    try:
        Swizzle(bits, base, shift)
    except LayoutError as refusal:
        too_near = abs(shift) < bits
        return Violation(
            f"{operand}'s {refusal}. CuTe does not compile it.",
            f"swizzle = {[bits, base, bits]}" if too_near else "a smaller B, M or S",
        )
    return None


def _overlaps(atom: Layout) -> bool:
    try:
        complement(atom)
    except LayoutError:
        return True
    return any(extent > 1 and stride == 0 for extent, stride in atom.leaves)


@error
def smem_atom_overlaps(operand: str, smem_atom: str) -> Violation | None:
    atom = parse_layout(smem_atom)
    if not _overlaps(atom):
        return None
    width = atom.extents[-1]
    return Violation(
        f"The modes of {operand}'s smem atom {atom} run into each other: one of them steps by "
        "less than the others span.",
        f'rows at least {width} apart: smem_atom = "{plain_smem_atom(K_AXIS, width)}"',
    )


@error
def smem_atom_not_divisible(operand: str, extents: Pair, smem_atom: str) -> Violation | None:
    atom = parse_layout(smem_atom)
    if stage_of(smem_atom, extents) or _overlaps(atom):
        return None
    tile = f"the {extents[0]}x{extents[1]} {operand} tile"
    if (stage := split_stages(atom)[0]) is not atom:
        return Violation(
            f"{atom} is a whole buffer, whose stages are {stage[0].size}x{stage[1].size}. "
            f"tile_to_shape cannot repeat it over {tile}.",
            _usual_atom(extents),
        )
    sides = (*atom.extents, 1)[:2]
    grown = [
        f"tile {axis} = {round_up(extent, side)}"
        for axis, extent, side in zip((row_axis(operand), "K"), extents, sides, strict=True)
        if extent % side
    ]
    if not grown:
        return Violation(
            f"tile_to_shape cannot repeat the smem atom {atom} over {tile}.", _usual_atom(extents)
        )
    # The usual atom has 8 rows, so it fits only a tile whose rows are a multiple of 8.
    smaller = "" if extents[0] % 8 else f"{_usual_atom(extents)}, or "
    return Violation(
        f"The smem atom {atom} is {sides[0]}x{sides[1]}, which does not divide {tile}. "
        'CuTe stops at "tile_to_shape: block shape does not divide the target shape".',
        smaller + " and ".join(grown),
    )


def vector_fault(layout: Layout, vector: Vector) -> str | None:
    """Why some vector of a stage is not one aligned run of offsets, before the swizzle."""
    run, step = layout[vector.axis].leaves[0]
    if step != 1:
        return f"neighbours lie {step} elements apart"
    if run % vector.elements:
        return f"only runs of {run} lie side by side"
    for extent, stride in [*layout[vector.axis].leaves[1:], *layout[1 - vector.axis].leaves]:
        if extent > 1 and stride % vector.elements:
            return f"one starts at element {stride}, which is no multiple of {vector.elements}"
    return None


def _reader_along(major: str, dtype: str, smem_copy_atom: str) -> str:
    """ldmatrix transposes only 16-bit elements, so other MN-major ones need plain loads."""
    transposes = major != "k"
    if transposes and ELEMENT_BYTES[dtype] != 2:
        return "DefaultCopy"
    wanted = parse_smem_copy_atom(smem_copy_atom).matrices, transposes
    return next(name for name, a in SMEM_COPY_ATOMS.items() if (a.matrices, a.transposes) == wanted)


@error
def smem_atom_breaks_vector(
    operand: str,
    dtype: str,
    extents: Pair,
    smem_atom: str,
    copy_bits: int = 0,
    smem_copy_atom: str = "",
    major: str = "k",
) -> Violation | None:
    stage = stage_of(smem_atom, extents)
    vectors = smem_vectors(dtype, copy_bits, smem_copy_atom, major)
    for vector in vectors:
        if not stage or extents[vector.axis] % vector.elements:
            continue
        if fault := vector_fault(stage.layout, vector):
            agreed = len({other.axis for other in vectors}) == 1
            return Violation(
                f"In shared memory, {vector.instruction} needs {vector.elements} aligned "
                f"neighbours along {'K' if vector.axis == K_AXIS else row_axis(operand)} of "
                f"{operand}, but with the smem atom {parse_layout(smem_atom)} {fault}.",
                _usual_atom(extents, vector.axis)
                if agreed
                else f'smem_copy_atom = "{_reader_along(major, dtype, smem_copy_atom)}", '
                "which reads along the axis that the copy writes",
            )
    return None


@error
def swizzle_breaks_vector(
    operand: str,
    dtype: str,
    swizzle: Triple,
    copy_bits: int = 0,
    smem_copy_atom: str = "",
    major: str = "k",
    uses_cute: bool = True,
) -> Violation | None:
    function = swizzle_of(swizzle)
    vectors = smem_vectors(dtype, copy_bits, smem_copy_atom, major)
    if not function or not vectors:
        return None
    # CuTe drops a swizzle that stays inside one vector. Dropped on both sides, it does no harm.
    if uses_cute and sum(function.period <= vector.elements for vector in vectors) == 2:
        return None
    instruction, _, width = max(vectors, key=lambda vector: vector.elements)
    start = function.first_broken_vector(width)
    if start is None:
        return None
    landing = ", ".join(str(function(start + step)) for step in range(min(width, 16)))
    return Violation(
        f"{function} moves elements in groups of {1 << function.base}, but {instruction} needs "
        f"{width} side by side and in order. In {operand}, offsets {start} to {start + width - 1} "
        f'go to {landing}. CuTe stops at "failed to vectorize".',
        f"swizzle = {[function.bits, width.bit_length() - 1, function.shift]}",
    )


@error
def swizzle_leaves_buffer(
    operand: str, extents: Pair, stages: int, smem_atom: str, swizzle: Triple
) -> Violation | None:
    function, stage = swizzle_of(swizzle), stage_of(smem_atom, extents)
    if not function or not stage:
        return None
    end = stages * stage.pitch
    if end > _MOST_SHARED_ELEMENTS:
        return None
    escaping = function.escaping_offset(end)
    if escaping is None:
        return None
    return Violation(
        f"{operand}'s {stages} stages take {end:,} elements, and {function} sends offset "
        f"{escaping:,} to {function(escaping):,}, past their end.",
        "a swizzle of a smaller B, M or S",
    )


@error
def padding_not_allocated(
    operand: str, extents: Pair, smem_atom: str, buffers_sized_by: str
) -> Violation | None:
    stage = stage_of(smem_atom, extents)
    if buffers_sized_by != "size" or not stage or stage.pitch == stage.layout.size:
        return None
    return Violation(
        f"With the padding of {parse_layout(smem_atom)}, a stage of {operand} spans "
        f"{stage.pitch:,} elements, but a buffer sized by size(layout) gives it "
        f"{stage.layout.size:,}. A runs into B, and B past the end of shared memory.",
        'allocate cosize(layout), and say so: buffers_sized_by = "cosize"',
    )
