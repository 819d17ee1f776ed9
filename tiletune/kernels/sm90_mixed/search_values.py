"""The knob values that are worth searching at a size, and the configs to try first."""

from collections.abc import Iterator
from itertools import product
from math import ceil, prod

from tiletune.kernels.family import Knobs, KnobValues
from tiletune.kernels.order_cost import is_streamed
from tiletune.kernels.sm90_mixed.cost import (
    CUTTING_KNOBS,
    SMS,
    pipeline_cost,
    prefetch_cost,
    tiling_us,
)
from tiletune.kernels.sm90_mixed.limits import first_limit
from tiletune.kernels.sm90_mixed.plan import SHARED_BYTES, MixedPlan
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.problem import Problem

_FEW_TOKENS = 64
_TYPICAL_TILE, _USUAL_CTA_GROUP = 128, 8
_MOST_SHAPINGS = 50_000
# The cost model is off by a few percent, so each further seed with the same tiling ranks lower.
_VARIANT_HANDICAP = 0.03

_FOR_STREAMING: KnobValues = {
    "cta_order": ("row",),
    "cta_group": (8,),
    "l2_policy": ("evict_first", "normal"),
}
# With too few tiles to fill the GPU, K is split.
_FOR_FEW_TILES: KnobValues = {
    "tile_m": (64, 128, 192, 256),
    "tile_n": (32, 48, 64, 96, 128, 160, 192, 256),
    "atom_layout": ("1x1x1", "1x1x2", "2x1x1", "3x1x1", "4x1x1"),
    "cluster": ("1x1x1", "2x1x1", "1x1x2", "1x1x3", "1x1x4"),
    "split_k": (1, 2, 4),
}
# The kernel waits for its weights, so it needs many in flight, and many warps to unpack them.
_FOR_FEW_TOKENS: KnobValues = {
    "tile_m": (64, 128, 192, 256),
    "tile_k": (128, 256, 512),
    "atom_layout": ("1x1x2", "1x1x4", "2x1x1", "2x1x2", "3x1x1", "3x1x2", "4x1x1"),
    "stages": (4, 6, 8, 12, 16),
    "cluster": ("1x1x1", "1x1x2", "1x1x3", "1x1x4", "1x1x8"),
    "prefetch": (1, 2, 4),
}


def values_for(problem: Problem) -> KnobValues:
    values = dict(_FOR_STREAMING) if is_streamed(problem) else {}
    if problem.m <= _FEW_TOKENS:
        tokens = problem.m + -problem.m % TILE_ROW_STEP
        return values | dict(_FOR_FEW_TOKENS) | {"tile_n": (tokens,)}
    if ceil(problem.m / _TYPICAL_TILE) * ceil(problem.n / _TYPICAL_TILE) <= SMS:
        return values | dict(_FOR_FEW_TILES)
    return values


def promising_configs(problem: Problem, values: KnobValues) -> Iterator[Knobs]:
    """The tilings that the cost model ranks highest, each with its best pipelines."""
    if prod(len(values[name]) for name in (*CUTTING_KNOBS, "tile_k", "stages")) > _MOST_SHAPINGS:
        return
    usual = {name: each[0] for name, each in values.items()}
    usual |= {"cta_group": _USUAL_CTA_GROUP} if _USUAL_CTA_GROUP in values["cta_group"] else {}
    ranked: list[tuple[float, Knobs]] = []
    for chosen in product(*(values[name] for name in CUTTING_KNOBS)):
        tiling = usual | dict(zip(CUTTING_KNOBS, chosen, strict=True))
        deepest = (
            _with_most_stages(tiling | {"tile_k": k}, problem, values) for k in values["tile_k"]
        )
        if variants := [each for each in deepest if each]:
            time_us = tiling_us(tiling, problem, "sm90")
            costs = sorted(
                (pipeline_cost(each, problem, "sm90"), i) for i, each in enumerate(variants)
            )
            ranked += [
                (time_us * (cost + _VARIANT_HANDICAP * place), variants[i])
                for place, (cost, i) in enumerate(costs)
            ]
    for _, knobs in sorted(ranked, key=lambda each: each[0]):
        depths = ({**knobs, "prefetch": depth} for depth in values["prefetch"])
        yield min(depths, key=lambda each: prefetch_cost(each, problem, "sm90"))


def _with_most_stages(knobs: Knobs, problem: Problem, values: KnobValues) -> Knobs | None:
    plan = MixedPlan.of(knobs, problem.operation)
    if plan.cluster_k * plan.splits > ceil(problem.k / plan.tile[2]) or plan.spills:
        return None
    for stages in sorted(map(int, values["stages"]), reverse=True):
        staged = plan._replace(stages=stages)
        if not first_limit(staged) and staged.shared_bytes <= SHARED_BYTES:
            return {**knobs, "stages": stages}
    return None
