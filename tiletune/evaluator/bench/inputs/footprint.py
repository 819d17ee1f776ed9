"""How much GPU memory it takes to verify and time a problem."""

from math import prod

from tiletune.model.kernels.user_kernel import ArrayContract, Contract
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.problem import Problem

# The context, guard bands, and the workspaces of a final's candidates.
_OVERHEAD_BYTES = 2 * 1024**3
_MAX_ROTATION = 128
# Rotating through twice the L2 is the usual advice, but eviction hints can then keep inputs in L2.
_L2_FILLS = 8
_EXACT_PASSES = 2


def sets_to_outgrow_l2(set_bytes: int, l2_bytes: int) -> int:
    """Enough sets of matrices that no launch finds its inputs in L2."""
    return min(_MAX_ROTATION, -(-_L2_FILLS * l2_bytes // set_bytes))


def footprint_bytes(problem: Problem, l2_bytes: int = 1, contract: Contract | None = None) -> int:
    if isinstance(contract, ArrayContract):
        # The output and its reference are each taken to be as large as the inputs.
        elements = sum(map(prod, contract.shapes(problem).values()))
        return 3 * elements * ELEMENT_BYTES["f32"]
    one_set = sum(each.bytes + each.scale_bytes for each in problem.operands.values())
    reference = prod(problem.operands[problem.operation.output].shape) * ELEMENT_BYTES["f32"]
    if isinstance(problem.operation, Dense) and problem.operation.gate:
        # Each reference has its tolerances beside it. The plain product is held once in fp32, and
        # once for the baseline.
        scratch = 2 * (reference + problem.output_bytes)
        reference *= 2
    elif isinstance(problem.operation, MixedInput):
        # The dequantised weights.
        scratch = problem.n * problem.k * ELEMENT_BYTES[problem.dtype]
    elif isinstance(problem.operation, Experts) and problem.operation.weights != "none":
        weights = sum(prod(problem.operands[name].shape) for name in ("w13", "w2"))
        scratch = weights * ELEMENT_BYTES[problem.dtype]
    else:
        scratch = 0
    sets = _EXACT_PASSES + sets_to_outgrow_l2(one_set, l2_bytes)
    return sets * one_set + (_EXACT_PASSES + 1) * reference + scratch + _OVERHEAD_BYTES
