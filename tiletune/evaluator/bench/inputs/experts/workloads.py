"""Chooses an expert layer's workload by its weights."""

from tiletune.evaluator.bench.inputs.experts.layer_workload import ExpertsWorkload
from tiletune.evaluator.bench.inputs.experts.packed_workload import PackedExpertsWorkload
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.model.problems.kinds.experts import as_experts
from tiletune.model.problems.problem import Problem


def workload_of_layer(
    harness: Harness, problem: Problem, l2_bytes: int, seed: int, contract: None = None
) -> ExpertsWorkload:
    is_packed = as_experts(problem.operation).weights != "none"
    kind = PackedExpertsWorkload if is_packed else ExpertsWorkload
    return kind(harness, problem, l2_bytes, seed, contract)
