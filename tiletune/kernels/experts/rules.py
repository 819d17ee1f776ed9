"""Why the family cannot do an expert layer, or one of its configs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tiletune.cuda.architectures import TMA_PITCH_ALIGNMENT
from tiletune.cute.rules import ERROR_RULES, validate
from tiletune.kernels.experts.plan import (
    GEMM_KNOBS,
    GemmPlan,
    PackedGemmPlan,
    as_dense_gemm,
    knob_name,
)
from tiletune.kernels.sm90.family import describe_plan
from tiletune.kernels.sm90.limits import Limit
from tiletune.kernels.sm90_mixed.limits import limits_of_packed_tiles
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.packed_layout import BLOCK_ROWS
from tiletune.model.problems.problem import Problem

# As in gather.cuh.
_LINE_BYTES = 128
# Rows, tiles and scales are counted in 32 bits.
_MOST_PAIRS = 2**24
# The shared rules write tile_m as "tile M".
_KNOB_IN_A_FIX = re.compile(rf"\b(tile [MNK]|{'|'.join(GEMM_KNOBS)})(?= =)")


def describe_gemm(values: tuple[KnobValue, ...], gemm: str, operation: Experts) -> Description:
    plan = as_dense_gemm(values, gemm, operation)[1]
    # The dense kernel's own limits, but for block scales, which this family loads itself.
    unscaled = plan._replace(operation=plan.operation.without("block_scales"))
    limit = next(_limits_of_gathering(plan), None) or describe_plan(unscaled, "sm90").source_limit
    description = describe_plan(plan, "sm90")._replace(source_limit=limit, gate_scale_span=None)
    if not isinstance(plan, PackedGemmPlan):
        return description
    limit = limit or next(_limits_of_unpacking(plan), None)
    return description._replace(source_limit=limit, packed_a_bytes=plan.weight_bytes)


@lru_cache(maxsize=4096)
def gemm_violation(values: tuple[KnobValue, ...], gemm: str, operation: Experts) -> Finding | None:
    """The first error of the shared rules, in the names of this GEMM's knobs."""
    errors = validate(describe_gemm(values, gemm, operation), ERROR_RULES)
    if not errors:
        return None
    fix = _KNOB_IN_A_FIX.sub(
        lambda found: knob_name(gemm, found[0].lower().replace(" ", "_")), errors[0].fix
    )
    return errors[0]._replace(
        message=f"The {gemm.replace('_', '-')} GEMM: {errors[0].message}", fix=fix
    )


def _limits_of_gathering(plan: GemmPlan) -> Iterator[Limit]:
    if plan.cluster[0] > 1:
        yield (
            f"Each CTA gathers its own tokens, so {plan.cluster[0]} along M cannot share them.",
            f"cluster = 1x{plan.cluster[1]}",
        )
    if (row_bytes := plan.tile[2] * plan.element_bytes) % _LINE_BYTES:
        yield (
            f"The gather copies {_LINE_BYTES} B of a row at a time, and a stage has {row_bytes} B.",
            f"tile_k = {(row_bytes + -row_bytes % _LINE_BYTES) // plan.element_bytes}",
        )


def _limits_of_unpacking(plan: GemmPlan) -> Iterator[Limit]:
    yield from limits_of_packed_tiles(plan.tile, plan.warpgroups[0])
    if plan.cluster[1] > 1:
        yield "4-bit weights are not multicast.", "cluster = 1x1"
    if plan.consumer_groups > 1:
        yield "The main loop for 4-bit weights has no ping-pong.", "schedule = cooperative"


def size_violation(problem: Problem, operation: Experts) -> Finding | None:
    if (padded := operation.width_as_run(problem.n)) != problem.n:
        message = (
            f"Up must start on a packed block of {BLOCK_ROWS} rows, and N = {problem.n:,} is no "
            f"multiple of {BLOCK_ROWS}."
        )
        fix = f"tune N = {padded:,}, to which tiletune.pack pads these weights"
        return Finding("expert-size-misaligned", "error", message, fix)
    for name, extent, step, why in _alignments(problem, operation):
        if extent % step:
            message = f"{why}, and {name} = {extent:,} is no multiple of {step}."
            fix = f"pad it to {extent + -extent % step:,}"
            return Finding("expert-size-misaligned", "error", message, fix)
    if (pairs := problem.m * operation.top_k) > _MOST_PAIRS:
        message = f"The call has {pairs:,} pairs of a token and an expert, over {_MOST_PAIRS:,}."
        return Finding("too-many-tokens", "error", message, "split the tokens over several calls")
    return None


def _alignments(problem: Problem, operation: Experts) -> Iterator[tuple[str, int, int, str]]:
    """A size's name and value, what it must be a multiple of, and why."""
    if operation.scales == "block":
        step, why = SCALE_BLOCK, "The kernels quantise and scale only whole blocks"
    else:
        step = TMA_PITCH_ALIGNMENT // ELEMENT_BYTES[operation.dtype]
        why = f"TMA needs rows of a multiple of {TMA_PITCH_ALIGNMENT} B"
    yield "N", problem.n, step, why
    yield "K", problem.k, step, why
