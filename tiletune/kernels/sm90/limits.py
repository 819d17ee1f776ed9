"""What the sm90 source cannot do with swap_ab or a gate. Its static_asserts say the same."""

from collections.abc import Iterator

from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operation import ELEMENT_BYTES

# The reason, and the fix.
Limit = tuple[str, str]

_GROUP_COLUMNS = 8


def first_limit(plan: Sm90Plan) -> Limit | None:
    if plan.swapped and (limit := next(_limits_of_swapping(plan), None)):
        return limit
    return next(_limits_of_gates(plan), None) if plan.operation.gate else None


def obstacle_to_swapping(operation: Dense) -> str | None:
    obstacles = {
        "an operand that is not K-major": (operation.a_major, operation.b_major) != ("k", "k"),
        "a 32-bit D": ELEMENT_BYTES[operation.out_dtype] != 2,
        "beta": operation.has("beta"),
        "block scales": operation.scales == "block",
    }
    return next((name for name, is_there in obstacles.items() if is_there), None)


def _limits_of_swapping(plan: Sm90Plan) -> Iterator[Limit]:
    if obstacle := obstacle_to_swapping(plan.operation):
        yield f"The kernel cannot swap A and B in a problem with {obstacle}.", "swap_ab = no"
    if (along_n := plan.warpgroups[1]) > 1:
        yield (
            f"With swap_ab the tile is one atom wide, and here it is {along_n}.",
            f"atom_layout = {plan.warpgroups[0]}x1x1",
        )
    if plan.tile[0] < WGMMA_M:
        yield (
            f"With swap_ab, {WGMMA_M} rows are stored together, and the tile has {plan.tile[0]}.",
            f"tile M = {WGMMA_M}",
        )


def _limits_of_gates(plan: Sm90Plan) -> Iterator[Limit]:
    if plan.splits > 1:
        yield f"A gate needs whole sums, and K is split {plan.splits} ways.", "split_k = 1"
    if (along_n := plan.warpgroups[1]) > 1:
        yield (
            f"One thread needs the gate and up, which {along_n} warpgroups along N separate.",
            f"atom_layout = {plan.warpgroups[0]}x1x1",
        )
    axis, extent, sharers = ("M", 0, 1) if plan.swapped else ("N", 1, 0)
    step = 2 * (WGMMA_M * plan.warpgroups[0] if plan.swapped else _GROUP_COLUMNS)
    if (size := plan.tile[extent]) % step:
        yield (
            f"Half of tile {axis} = {size} is the gate and half is up, but each half must be a "
            f"multiple of {step // 2}.",
            f"tile {axis} = {size + -size % step}",
        )
    if (ctas := plan.cluster[sharers]) > 1 and ctas % 2:
        yield (
            f"{ctas} CTAs share the weights, so the middle one would load rows of both the gate "
            "and up in one TMA box.",
            "a cluster with 1, 2, 4 or 8 CTAs along each axis",
        )
