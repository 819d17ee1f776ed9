"""The knob values that suit an expert layer at one size, and the configs to try first.

The space is the product of the two GEMMs' spaces, so each must stay small.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product

from tiletune.kernels.experts.cost import expert_rows, gemm_us
from tiletune.kernels.experts.plan import GATE_UP, GEMM_KNOBS, knob_name
from tiletune.kernels.experts.rules import gemm_violation
from tiletune.kernels.family import Knobs, KnobValues
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.kinds.experts import as_experts
from tiletune.model.problems.problem import Problem

_MOST_SEEDS = 24
_MOST_ROWS_OF_ONE_WARPGROUP, _MOST_NARROW_ROWS = 28, 100
_NARROW_TILES, _SPARE_ROWS = (8, 16, 32, 48, 64, 96, 128), 1.5
# By the kind of scales. Promotion and block scales each take registers from the accumulators.
_WIDE_TILES: dict[str | None, tuple[int, ...]] = {
    None: (128, 144, 160),
    "row": (96, 112, 128),
    "block": (80, 96, 112),
}
_WIDE_PACKED_VALUES: KnobValues = {
    "tile_m": (256,),
    "tile_n": (96, 128, 144),
    "tile_k": (64, 128),
    "atom_layout": ("2x1x1",),
    "stages": (4, 6),
    "l2_policy": ("normal", "evict_first"),
}


def values_for(problem: Problem, gemms: Sequence[str]) -> KnobValues:
    return {
        knob_name(gemm, name): values
        for gemm in gemms
        for name, values in _gemm_values(problem, gemm).items()
    }


def _gemm_values(problem: Problem, gemm: str) -> KnobValues:
    operation, is_first = as_experts(problem.operation), gemm == GATE_UP
    if operation.obstacle:
        return {}
    scales = operation.scales
    # A stage of this depth is one 128-byte line of each row.
    line = 128 if scales else 64
    rows = expert_rows(problem)
    usual = sum(n * experts for n, experts in rows) / sum(experts for _, experts in rows)
    is_packed = operation.weights != "none"
    if usual > _MOST_NARROW_ROWS and is_packed:
        return _WIDE_PACKED_VALUES
    if usual > _MOST_NARROW_ROWS:
        return _wide_values(is_first, line, scales)
    # A real routing is less even than a drawn one, and idle columns cost little here.
    wanted = min(problem.m, max(rows[-1][0], _SPARE_ROWS * usual))
    first = min(bisect_left(_NARROW_TILES, wanted), len(_NARROW_TILES) - 1)
    values: KnobValues = {
        "tile_m": (128,) if is_first else (64, 128),
        "tile_n": _NARROW_TILES[max(0, first - 1) : first + 1],
        # Memory is the limit, and it is quickest in long reads.
        "tile_k": (2 * line, 4 * line),
        "stages": (2, 3, 4, 5, 6),
        "l2_policy": ("evict_first",),
    }
    if usual > _MOST_ROWS_OF_ONE_WARPGROUP:
        values = {**values, "tile_m": (128, 256), "atom_layout": ("1x1x1", "2x1x1")}
        values = {**values, "tile_k": (line, 2 * line, 4 * line), "stages": (2, 3, 4, 5)}
    if is_packed:
        # A stage of packed weights is a quarter as large.
        values = {**values, "tile_k": (128, 256), "stages": (3, 4, 5, 6, 8)}
        # One warpgroup may unpack more slowly than memory delivers. With a gate, two need 256 rows.
        values = {**values, "atom_layout": ("1x1x1", "2x1x1")}
        if is_first:
            values = {**values, "tile_m": (128, 256)}
    return values


def _wide_values(is_first: bool, line: int, scales: str | None) -> KnobValues:
    values: KnobValues = {
        "tile_m": (256,),
        "tile_n": _WIDE_TILES[scales],
        "tile_k": (line,),
        "atom_layout": ("2x1x1",),
        "stages": (4, 5),
        "cluster": ("1x1", "1x2"),
        "l2_policy": ("normal", "evict_first"),
    }
    if is_first:
        return values
    # Its K is often short, so the epilogue matters more, and ping-pong hides that.
    return {
        **values,
        "tile_m": (128, 256),
        "tile_n": tuple(sorted({*_WIDE_TILES[scales][1:], _WIDE_TILES[None][-1]})),
        "atom_layout": ("1x1x1", "2x1x1"),
        "schedule": ("cooperative", "pingpong"),
    }


def promising_configs(
    problem: Problem, values: KnobValues, gemms: Sequence[str]
) -> Iterator[Knobs]:
    """Each GEMM's valid settings in the order of the cost model, paired off.

    Each config has a new setting for both, since their times add up and the surrogate can tell them
    apart.
    """
    ranked = [_ranked(problem, values, gemm) for gemm in gemms]
    for place in range(min(_MOST_SEEDS, max(map(len, ranked))) if all(ranked) else 0):
        yield {
            knob_name(gemm, name): value
            for gemm, settings in zip(gemms, ranked, strict=True)
            for name, value in zip(GEMM_KNOBS, settings[place % len(settings)], strict=True)
        }


def _ranked(problem: Problem, values: KnobValues, gemm: str) -> list[tuple[KnobValue, ...]]:
    operation = as_experts(problem.operation)
    settings = product(*(values[knob_name(gemm, name)] for name in GEMM_KNOBS))
    valid = (each for each in settings if not gemm_violation(each, gemm, operation))
    return sorted(valid, key=lambda each: gemm_us(each, gemm, problem))
