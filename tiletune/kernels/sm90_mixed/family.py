"""The sm90_mixed family's knobs, and how the rules see its configs."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial

from tiletune.cute.hardware.mma_atoms import wgmma_name
from tiletune.kernels.family import Family, Knobs, KnobValues
from tiletune.kernels.knobs import CTA_GROUP, CTA_ORDER, choice_knob, count_knob
from tiletune.kernels.sm90.render import LAUNCH_KNOBS
from tiletune.kernels.sm90_mixed import search_values
from tiletune.kernels.sm90_mixed.cost import COST_FACTORS, CUTTING_KNOBS, Waves
from tiletune.kernels.sm90_mixed.limits import first_limit
from tiletune.kernels.sm90_mixed.plan import MixedPlan
from tiletune.kernels.sm90_mixed.render import render
from tiletune.kernels.source import render_anyhow
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config, Knob
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.kinds.mixed_input import MixedInput, as_mixed_input
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

# Swizzle<3,3,3> over 16-bit elements.
_SWIZZLE_128B = (3, 3, 3)


def _parse_along_m_and_k(name: str, text: str) -> str:
    match = re.fullmatch(r"([1-9][0-9]?)x1(?:x([1-9][0-9]?))?", text.strip().lower())
    if not match:
        raise InputError(f"{name} takes Mx1xK, as in 2x1x1 or 1x1x4, not {text!r}")
    return f"{match[1]}x1x{match[2] or 1}"


def _along_m_and_k(name: str, meaning: str, default: str, values: tuple[str, ...]) -> Knob:
    return Knob(name, meaning, default, values, partial(_parse_along_m_and_k, name))


class Sm90MixedFamily(Family):
    name = "sm90_mixed"
    kind = MixedInput.kind
    archs = ("sm90",)
    cutting_knobs = CUTTING_KNOBS
    launch_knobs = (*LAUNCH_KNOBS, "l2_policy")
    cost_factors = COST_FACTORS
    knobs = (
        count_knob("tile_m", "rows of the weights in a tile", 128, (128, 192, 256)),
        count_knob("tile_n", "the most tokens in a tile", 128, (96, 128, 160, 192, 208, 256)),
        count_knob("tile_k", "depth of one pipeline stage", 128, (64, 128)),
        _along_m_and_k(
            "atom_layout", "warpgroups along M, N and K", "2x1x1", ("2x1x1", "3x1x1", "4x1x1")
        ),
        count_knob("stages", "pipeline depth", 4, (3, 4, 5, 6, 8)),
        _along_m_and_k("cluster", "CTAs along M, N and K", "1x1x1", ("1x1x1", "2x1x1")),
        count_knob("split_k", "CTAs that share a tile's K through a workspace", 1, (1,)),
        CTA_ORDER,
        CTA_GROUP,
        count_knob("prefetch", "K tiles of weights fetched into L2 at the start", 2, (2,), least=0),
        choice_knob(
            "l2_policy", "how soon L2 may drop the weights", "normal", ("normal",), ("evict_first",)
        ),
        choice_knob(
            "launch",
            "programmatic dependent launch (PDL), or a plain one",
            "dependent",
            ("dependent",),
            others=("plain",),
        ),
    )

    def kernel(self, config: Config, arch: str, operation: Operation) -> SourceKernel:
        return render_anyhow(render, config, operation)

    def describe(self, config: Config, arch: str, operation: Operation) -> Description:
        return _describe(MixedPlan.of(config.knobs, operation), arch)

    def values_for(self, problem: Problem) -> KnobValues:
        return search_values.values_for(problem)

    def seed_configs(self, problem: Problem, values: KnobValues) -> Iterable[Knobs]:
        return search_values.promising_configs(problem, values)

    def tile_at(self, config: Config, arch: str, problem: Problem) -> tuple[int, int, int]:
        plan = MixedPlan.of(self.completed(config).knobs, problem.operation)
        return Waves.of(plan, problem).tile_n, plan.tile[0], plan.tile[2]

    def refusal(self, operation: Operation) -> Finding | None:
        if not (obstacle := as_mixed_input(operation).layout.obstacle):
            return None
        fix = "MXFP4, or int4 per channel or in groups of 32, 64 or a multiple of 128"
        return Finding("weights-not-supported", "error", f"No kernel takes {obstacle}.", fix)


@lru_cache(maxsize=64)
def _describe(plan: MixedPlan, arch: str) -> Description:
    return Description(
        arch=arch,
        dtype=plan.operation.dtype,
        predicated=True,
        tile=plan.tile,
        stages=plan.stages,
        mma_atom=wgmma_name(plan.tile[1], plan.operation.dtype),
        atom_layout=(plan.warpgroups_m, 1, 1),
        swizzle=_SWIZZLE_128B,
        cluster=(plan.cluster_m, 1),
        producer_threads=plan.producer_threads,
        consumer_teams=plan.consumer_groups,
        epilogue_bytes=plan.extra_bytes,
        packed_a_bytes=plan.weight_bytes,
        split_k=plan.splits * plan.cluster_k,
        uses_cute=False,
        source_limit=first_limit(plan),
    )
