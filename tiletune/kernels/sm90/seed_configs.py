"""Seed configs: the tilings that the cost model ranks highest, for a search to try first."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from operator import itemgetter

from tiletune.cuda.architectures import ARCHITECTURES, MAX_THREADS
from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.cute.hardware.registers import WGMMA_OVERHEAD_REGISTERS, split_registers
from tiletune.kernels.family import KnobValues
from tiletune.kernels.sm90.cost import count_cycles
from tiletune.kernels.sm90.limits import first_limit
from tiletune.kernels.sm90.plan import PRODUCER_THREADS, SWIZZLE_BYTES, Sm90Plan
from tiletune.kernels.sm90.tiling import Tiling
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem

Knobs = dict[str, KnobValue]

_ARCH = ARCHITECTURES["sm90"]
_TILE_KNOBS = ("tile_m", "tile_n", "schedule", "swap_ab")
_GRID_KNOBS = ("cluster", "split_k")
_MOST_SHAPINGS = 40_000
# The cost model cannot see these knobs.
_VARIED_KNOBS = ("tile_k", "l2_policy", "cta_order")
# It is off by a few percent, so each further seed with the same tile ranks lower by these shares.
_GRID_HANDICAP, _VARIANT_HANDICAP, _LAYOUT_HANDICAP = 0.01, 0.025, 0.05
_AMPLE_STAGES, _SHALLOW_COST = 4, 1.05
_COST = itemgetter(0)
_USUAL: Knobs = {"cta_group": 8, "prefetch": 4, "launch": "dependent"}


def promising_configs(problem: Problem, values: KnobValues) -> Iterator[Knobs]:
    for knobs, variant in _ranked(problem, *values.items()):
        swizzled = _with_widest_swizzle(knobs | variant, problem, values)
        yield _with_deepest_pipeline(swizzled, problem, values)


# A size's first guesses and its sampler both ask.
@lru_cache(maxsize=2)
def _ranked(
    problem: Problem, *space: tuple[str, tuple[KnobValue, ...]]
) -> list[tuple[Knobs, Knobs]]:
    """Each tiling with each setting of the varied knobs, the most promising first."""
    values = dict(space)
    shaping = (*_TILE_KNOBS, *_GRID_KNOBS, "atom_layout")
    if prod(len(values[name]) for name in shaping) > _MOST_SHAPINGS:
        return []
    fixed = {name: _USUAL[name] if _USUAL.get(name) in v else v[0] for name, v in values.items()}
    variants, grids = (list(_combinations(values, names)) for names in (_VARIED_KNOBS, _GRID_KNOBS))
    ranked: list[tuple[float, Knobs, Knobs]] = []
    for tile in _combinations(values, _TILE_KNOBS):
        layouts = (fixed | tile | {"atom_layout": each} for each in values["atom_layout"])
        by_layout = (sorted(_on_grids(each, grids, problem, values), key=_COST) for each in layouts)
        for layout_rank, costs in enumerate(sorted(filter(None, by_layout), key=lambda c: c[0][0])):
            for grid_rank, (cycles, knobs) in enumerate(costs):
                handicap = 1 + _LAYOUT_HANDICAP * layout_rank + _GRID_HANDICAP * grid_rank
                ranked += [
                    (cycles * (handicap + _VARIANT_HANDICAP * place), knobs, variant)
                    for place, variant in enumerate(variants)
                ]
    return [(knobs, variant) for _, knobs, variant in sorted(ranked, key=_COST)]


def _on_grids(
    tile: Knobs, grids: Sequence[Knobs], problem: Problem, values: KnobValues
) -> Iterator[tuple[float, Knobs]]:
    """One tile with each cluster and split that suits it, and the cycles that it takes so."""
    plan = Sm90Plan.of(tile, problem.operation)
    if not _is_sensible(plan):
        return
    is_shallow = not _fits(plan._replace(stages=_AMPLE_STAGES))
    for grid in grids:
        plan = Sm90Plan.of(knobs := tile | grid, problem.operation)
        if not first_limit(plan) and not _is_redundant(plan, problem, values):
            yield count_cycles(plan, problem) * (_SHALLOW_COST if is_shallow else 1), knobs


def _is_redundant(plan: Sm90Plan, problem: Problem, values: KnobValues) -> bool:
    """Whether another of these configs does the same work with less."""
    tiling = Tiling.of(plan, problem)
    if plan.consumer_groups > 1 and tiling.waves == 1:
        return "cooperative" in values["schedule"]
    return any(tiling.tile_n <= int(width) < plan.tile[1] for width in values["tile_n"])


def _combinations(values: KnobValues, names: tuple[str, ...]) -> Iterator[Knobs]:
    for chosen in product(*(values[name] for name in names)):
        yield dict(zip(names, chosen, strict=True))


def _is_sensible(plan: Sm90Plan) -> bool:
    if plan.consumer_threads + PRODUCER_THREADS > MAX_THREADS:
        return False
    partial_accumulators = plan.atom_n // 2 if plan.promotes else 0
    available = split_registers(plan.consumer_threads, PRODUCER_THREADS).consumer
    fits = plan.accumulators + partial_accumulators + WGMMA_OVERHEAD_REGISTERS <= available
    rows = WGMMA_M * plan.warpgroups[0]
    return fits and (plan.tile[0] % rows == 0 or plan.tile[0] < rows == WGMMA_M)


def _with_widest_swizzle(knobs: Knobs, problem: Problem, values: KnobValues) -> Knobs:
    plan, operation = Sm90Plan.of(knobs, problem.operation), as_dense(problem.operation)
    a_line = plan.tile[2] if operation.a_major == "k" else plan.tile[0]
    b_line = plan.tile[2] if operation.b_major == "k" else plan.atom_n
    fitting = [
        name
        for name, width in SWIZZLE_BYTES.items()
        if name in values["swizzle"]
        and all(line * plan.element_bytes % width == 0 for line in (a_line, b_line))
    ]
    return knobs | {"swizzle": fitting[-1]} if fitting else knobs


def _with_deepest_pipeline(knobs: Knobs, problem: Problem, values: KnobValues) -> Knobs:
    plan = Sm90Plan.of(knobs, problem.operation)
    for stages in sorted(map(int, values["stages"]), reverse=True):
        if _fits(plan._replace(stages=stages)):
            return knobs | {"stages": stages}
    return knobs


@lru_cache(maxsize=4096)
def _fits(plan: Sm90Plan) -> bool:
    return plan.shared_bytes <= _ARCH.shared_bytes_per_block
