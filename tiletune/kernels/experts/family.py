"""The knobs of the families for expert layers and grouped GEMMs, and how the rules see them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tiletune.kernels.experts import search_values
from tiletune.kernels.experts.cost import grouped_us, layer_us
from tiletune.kernels.experts.plan import (
    GEMM_KNOBS,
    GEMMS,
    GROUPED,
    gemm_knobs,
    knob_name,
    layer_operation_of,
    layer_problem_of,
)
from tiletune.kernels.experts.render import render, render_grouped
from tiletune.kernels.experts.rules import describe_gemm, gemm_violation, size_violation
from tiletune.kernels.family import CostFactor, Family, Knobs, KnobValues
from tiletune.kernels.sm90.family import Sm90Family
from tiletune.kernels.source import render_anyhow
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config, Knob, KnobValue
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.grouped import Grouped
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

# The weights lie along WGMMA's M, and the tokens along its N.
_MEANINGS = {
    "tile_m": "rows of the weights in a tile",
    "tile_n": "the most tokens in a tile",
    "atom_layout": "a consumer group's warpgroups along the weights",
    "cluster": "1x2 for two CTAs that share the weights by multicast",
    "l2_policy": "how soon L2 may drop the weights",
}
# They are valid for every type.
_DEFAULTS: dict[str, KnobValue] = {"tile_m": 128, "tile_n": 64, "tile_k": 128}
_DEFAULTS |= {"atom_layout": "1x1x1", "stages": 4}


def _knobs_of(gemm: str) -> Iterable[Knob]:
    for knob in (each for each in Sm90Family.knobs if each.name in GEMM_KNOBS):
        default, meaning = _DEFAULTS.get(knob.name, knob.default), _MEANINGS.get(knob.name)
        yield replace(
            knob,
            name=knob_name(gemm, knob.name),
            meaning=f"{gemm.replace('_', '-')} GEMM: {meaning or knob.meaning}",
            default=default,
            values=(default,),
        )


class _GroupedGemms(Family):
    """A family whose configs have the same knobs for each of some GEMMs."""

    archs = ("sm90",)
    gemms: tuple[str, ...]
    usual_trials = 16

    def __init__(self, cost: Callable[[Knobs, Problem, str], float]) -> None:
        self.knobs = tuple(knob for gemm in self.gemms for knob in _knobs_of(gemm))
        names = tuple(knob.name for knob in self.knobs)
        self.launch_knobs = tuple(knob_name(gemm, "l2_policy") for gemm in self.gemms)
        self.cutting_knobs = tuple(name for name in names if name not in self.launch_knobs)
        self.cost_factors = (CostFactor(names, cost),)

    def describe(self, config: Config, arch: str, operation: Operation) -> Description:
        """The first GEMM's. `undescribed_error` applies the same rules to the second."""
        first = self.gemms[0]
        return describe_gemm(gemm_knobs(config.knobs, first), first, layer_operation_of(operation))

    def undescribed_error(self, config: Config, arch: str, operation: Operation) -> Finding | None:
        layer = layer_operation_of(operation)
        others = (gemm_violation(gemm_knobs(config.knobs, g), g, layer) for g in self.gemms[1:])
        return next(others, None)

    def violation(self, config: Config, arch: str, problem: Problem | None) -> Finding | None:
        return size_violation(problem, layer_operation_of(problem.operation)) if problem else None

    def refusal(self, operation: Operation) -> Finding | None:
        if not (obstacle := layer_operation_of(operation).obstacle):
            return None
        message = f"No kernel runs expert layers with {obstacle.what}."
        return Finding("unsupported-experts", "error", message, obstacle.fix)

    def values_for(self, problem: Problem) -> KnobValues:
        return search_values.values_for(layer_problem_of(problem), self.gemms)

    def values_for_a_range(self, problem: Problem) -> KnobValues:
        """Only the cost model's first choice, since each further seed takes seconds to compile."""
        first = next(iter(self.seed_configs(problem, Space.of(self, {}, problem).values)), {})
        return {name: (value,) for name, value in first.items()}

    def learned_us(self, configs: Sequence[Config], problem: Problem) -> Sequence[float]:
        """The analytic model stands in, so that a size's binaries compile in one early wave."""
        [factor] = self.cost_factors
        return [factor.value(config.knobs, problem, self.archs[0]) for config in configs]

    def seed_configs(self, problem: Problem, values: KnobValues) -> Iterable[Knobs]:
        return search_values.promising_configs(layer_problem_of(problem), values, self.gemms)


class ExpertsFamily(_GroupedGemms):
    name = "sm90_experts"
    kind = Experts.kind
    gemms = GEMMS
    compile_s = 3.0

    def __init__(self) -> None:
        super().__init__(layer_us)

    def kernel(self, config: Config, arch: str, operation: Operation) -> SourceKernel:
        return render_anyhow(render, config, operation)


class GroupedFamily(_GroupedGemms):
    name = "sm90_grouped"
    kind = Grouped.kind
    gemms = (GROUPED,)
    compile_s = 1.5

    def __init__(self) -> None:
        super().__init__(grouped_us)

    def kernel(self, config: Config, arch: str, operation: Operation) -> SourceKernel:
        return render_anyhow(render_grouped, config, operation)
