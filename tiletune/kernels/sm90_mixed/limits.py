"""What the sm90_mixed source cannot do. Its static_asserts say the same."""

from collections.abc import Iterator

from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.kernels.sm90.limits import Limit
from tiletune.kernels.sm90_mixed.plan import MixedPlan
from tiletune.model.problems.packed_layout import BLOCK_DEPTH

_LARGEST_CLUSTER = 8


def first_limit(plan: MixedPlan) -> Limit | None:
    return next(_limits(plan), None)


def limits_of_packed_tiles(tile: tuple[int, int, int], warpgroups_m: int) -> Iterator[Limit]:
    rows, _, depth = tile
    if rows % (step := WGMMA_M * warpgroups_m):
        yield (
            f"{warpgroups_m} warpgroups take {step} rows of packed weights at a time, and the "
            f"tile has {rows}.",
            f"tile M = {rows + -rows % step}",
        )
    if depth % BLOCK_DEPTH and 2 * depth != BLOCK_DEPTH:
        yield (
            f"A stage holds whole blocks of {BLOCK_DEPTH} along K, or half of one, not {depth}.",
            f"tile K = {depth + -depth % BLOCK_DEPTH}",
        )


def _limits(plan: MixedPlan) -> Iterator[Limit]:
    yield from limits_of_packed_tiles(plan.tile, plan.warpgroups_m)
    if plan.stages % (groups := plan.consumer_groups):
        yield (
            f"{groups} warpgroups along K each need as many of the {plan.stages} stages.",
            f"stages = {max(groups, plan.stages // groups * groups)}",
        )
    if plan.cluster_k > 1 and plan.cluster_m > 1:
        yield (
            "A cluster can share its tokens or split K, but not both.",
            f"cluster = 1x1x{plan.cluster_k}",
        )
    if plan.cluster_k > 1 and plan.splits > 1:
        yield "K can be split within a cluster or through a workspace, but not both.", "split_k = 1"
    if plan.cluster_k > _LARGEST_CLUSTER:
        yield (
            f"A cluster of {plan.cluster_k} CTAs is not portable.",
            f"cluster = 1x1x{_LARGEST_CLUSTER}",
        )
