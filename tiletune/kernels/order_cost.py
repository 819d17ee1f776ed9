"""What the rasterization order costs in L2 misses. Every family's cost model has this factor."""

from tiletune.kernels.family import CostFactor, Knobs
from tiletune.model.problems.problem import Problem

_MOST_ROWS_READ_ONCE = 384
# Operands smaller than this stay in L2 in any order.
RESIDENT_BYTES = 24 * 1024**2


def is_streamed(problem: Problem) -> bool:
    """Whether the larger operand is read from memory about once, whatever the config."""
    return min(problem.m, problem.n) <= _MOST_ROWS_READ_ONCE


def _tile_order(knobs: Knobs, problem: Problem, arch: str) -> float:
    misses = not is_streamed(problem) and problem.input_bytes > problem.batch * RESIDENT_BYTES
    group = int(knobs["cta_group"])
    # A tiny penalty makes the default order win ties.
    unusual = 0.002 * ((group != 8) + (knobs["cta_order"] != "row"))
    return 1 + unusual + (0.04 / group if misses and group < 8 else 0)


TILE_ORDER = CostFactor(("cta_order", "cta_group"), _tile_order)
