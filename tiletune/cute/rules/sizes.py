"""Rules on the problem's size. Only these run again for each problem."""

from tiletune.cuda.architectures import TMA_PITCH_ALIGNMENT
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import COPY_BITS
from tiletune.cute.hardware.mma_atoms import element_bits, parse_mma_atom
from tiletune.cute.hardware.schedules import SCHEDULES
from tiletune.cute.rules.rule import OPERANDS, Triple, Violation, error, round_up, row_axis, warning

_MIN_WAVE_EFFICIENCY = 0.7


def _row(operand: str, problem: Triple, major: str) -> tuple[str, int]:
    """The operand's contiguous axis, and its length."""
    return (
        ("K", problem[2]) if major == "k" else (row_axis(operand), problem[OPERANDS.index(operand)])
    )


@error
def problem_not_divisible(
    problem: Triple, tile: Triple, predicated: bool, mma_atom: str = ""
) -> Violation | None:
    if predicated:
        return None
    # TMA fills what lies past the end of K with zeros.
    axes = "MN" if mma_atom and parse_mma_atom(mma_atom).reads_smem else "MNK"
    for axis, extent, step in zip(axes, problem, tile, strict=False):
        if extent % step:
            covered = round_up(extent, step)
            harm = (
                "adds them to the accumulators" if axis == "K" else "stores their results outside D"
            )
            return Violation(
                f"{axis} = {extent:,} is no multiple of tile {axis} = {step}, and the kernel is "
                f"not predicated. The last tile reads {covered - extent} past the end, and {harm}, "
                "usually with no CUDA error.",
                f"guard the edges (predicated = true), or pad {axis} to {covered:,}",
            )
    return None


@error
def copy_row_pitch(
    operand: str, dtype: str, problem: Triple, copy_bits: int, major: str = "k"
) -> Violation | None:
    axis, length = _row(operand, problem, major)
    element_bits = 8 * ELEMENT_BYTES[dtype]
    if copy_bits not in COPY_BITS or length * element_bits % copy_bits == 0:
        return None
    widest = max(bits for bits in COPY_BITS if length * element_bits % bits == 0)
    return Violation(
        f"Rows of {operand} are {length * element_bits // 8:,} B apart ({axis} = {length:,}), so "
        f"the second row is not aligned for a {copy_bits}-bit copy: a misaligned-address fault.",
        f"copy_bits = {widest}, or pad {axis} to {round_up(length, copy_bits // element_bits):,}",
    )


@error
def tma_row_pitch(
    operand: str, mma_atom: str, dtype: str, problem: Triple, major: str = "k", schedule: str = ""
) -> Violation | None:
    axis, length = _row(operand, problem, major)
    bits = element_bits(dtype, mma_atom)
    pitch, step = -(-length * bits // 8), 8 * TMA_PITCH_ALIGNMENT // bits
    if not parse_mma_atom(mma_atom).reads_smem or length % step == 0:
        return None
    if schedule and not SCHEDULES[schedule].uses_tma:
        return None
    return Violation(
        f"The row pitch of {operand} is {pitch:,} B ({axis} = {length:,}), "
        f"and TMA needs a multiple of {TMA_PITCH_ALIGNMENT} B. cp.async takes narrower ones.",
        f"pad {axis} to {round_up(length, step):,}, or load with cp.async",
    )


@error
def split_exceeds_k(problem: Triple, tile: Triple, split_k: int = 1) -> Violation | None:
    k_tiles = -(-problem[2] // tile[2])
    if split_k <= k_tiles:
        return None
    return Violation(
        f"K = {problem[2]:,} is {k_tiles} tiles of {tile[2]}, too few for {split_k} splits.",
        f"split_k = {k_tiles}",
    )


@warning
def wasted_waves(
    problem: Triple, tile: Triple, sm_count: int, split_k: int = 1, mma_atom: str = ""
) -> Violation | None:
    """Wave quantization: the last wave of CTAs leaves many SMs idle."""
    down, across = (-(-problem[axis] // tile[axis]) for axis in (0, 1))
    # Each CTA of a pair has half of a tile.
    down *= parse_mma_atom(mma_atom).ctas if mma_atom else 1
    tiles = down * across * split_k
    waves = -(-tiles // sm_count)
    busy = tiles / (waves * sm_count)
    if busy >= _MIN_WAVE_EFFICIENCY:
        return None
    rounds = (
        f"take {waves} waves, with {tiles - (waves - 1) * sm_count} in the last"
        if waves > 1
        else "are less than one wave"
    )
    splits = f", each split {split_k} ways," if split_k > 1 else ""
    return Violation(
        f"On {sm_count} SMs, the {down}x{across} tiles{splits} {rounds}, so the SMs have work for "
        f"{busy:.0%} of the time (wave quantization).",
        "a smaller tile, which spreads the work more evenly",
    )
