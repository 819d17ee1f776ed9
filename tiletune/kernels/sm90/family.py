"""The sm90 family's knobs, and how the rules see its configs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING

from tiletune.cute.hardware.mma_atoms import wgmma_name
from tiletune.kernels.family import CuteExport, Family, KnobValues
from tiletune.kernels.knobs import CTA_GROUP, CTA_ORDER, choice_knob, count_knob, grid_knob
from tiletune.kernels.sm90 import search_values
from tiletune.kernels.sm90.cost import COST_FACTORS, CUTTING_KNOBS
from tiletune.kernels.sm90.export import cutlass_export
from tiletune.kernels.sm90.fitted_time import Constants, fitted_us, terms_of
from tiletune.kernels.sm90.limits import first_limit
from tiletune.kernels.sm90.plan import PRODUCER_THREADS, SWIZZLE_BYTES, Sm90Plan
from tiletune.kernels.sm90.render import LAUNCH_KNOBS, render
from tiletune.kernels.sm90.seed_configs import promising_configs
from tiletune.kernels.sm90.tiling import Tiling
from tiletune.kernels.source import render_anyhow
from tiletune.kernels.tile_order import simplest_order
from tiletune.model.errors import one_of
from tiletune.model.kernels.config import Config, Knob, KnobValue
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.kinds.dense import Dense, as_dense
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

if TYPE_CHECKING:
    from tiletune.kernels.sm90.learned_time import Trees

_SWIZZLE_CHUNK_BYTES = 16


def _parse_swizzle(text: str) -> str:
    width = text.strip()
    spelling = {"0": "none"}.get(width, f"{width}B" if width.isdigit() else width)
    return one_of("swizzle", spelling, SWIZZLE_BYTES)


class Sm90Family(Family):
    name = "sm90"
    archs = ("sm90",)
    cutting_knobs = CUTTING_KNOBS
    launch_knobs = LAUNCH_KNOBS
    cost_factors = COST_FACTORS
    for_ragged_sizes = search_values.FOR_RAGGED_SIZES
    # A benchmark replaces these two, to judge a fit on sizes that it has not seen.
    constants = Constants()
    trees: "Trees | None" = None
    knobs = (
        count_knob("tile_m", "rows of the CTA tile", 128, (64, 128, 192, 256)),
        count_knob("tile_n", "columns of the CTA tile", 256, range(96, 257, 16)),
        count_knob("tile_k", "depth of one pipeline stage", 64, (64, 128)),
        grid_knob(
            "atom_layout",
            "a consumer group's warpgroups along M and N",
            "2x1x1",
            ("1x1x1", "2x1x1", "1x2x1", "3x1x1"),
        ),
        Knob("swizzle", "shared-memory swizzle atom", "128B", ("64B", "128B"), _parse_swizzle),
        count_knob("stages", "pipeline depth", 4, (3, 4, 5, 6)),
        grid_knob("cluster", "CTAs along M and N", "1x1", ("1x1", "2x1", "1x2", "2x2")),
        CTA_ORDER,
        CTA_GROUP,
        choice_knob(
            "schedule",
            "one consumer group, or two that alternate",
            "cooperative",
            ("cooperative", "pingpong"),
        ),
        count_knob("split_k", "CTAs that share a tile's K", 1, (1,)),
        count_knob("prefetch", "K tiles fetched into L2 at the start", 4, (4,), least=0),
        choice_knob(
            "l2_policy",
            "how soon L2 may drop A and B",
            "normal",
            ("normal",),
            others=("evict_first",),
        ),
        choice_knob(
            "launch",
            "programmatic dependent launch (PDL), or a plain one",
            "dependent",
            ("dependent",),
            others=("plain",),
        ),
        choice_knob(
            "edges",
            "whether a tile that overhangs is filled with zeros, or moves inward",
            "zeros",
            ("zeros",),
            others=("overlap",),
        ),
        choice_knob(
            "swap_ab",
            "whether the tokens lie along WGMMA's N, where each launch fits the tile to them",
            "no",
            ("no",),
            others=("yes",),
        ),
    )

    def describe(self, config: Config, arch: str, operation: Operation) -> Description:
        return describe_plan(Sm90Plan.of(config.knobs, operation), arch)

    def kernel(self, config: Config, arch: str, operation: Operation) -> SourceKernel:
        return render_anyhow(render, config, operation)

    def tile_at(self, config: Config, arch: str, problem: Problem) -> tuple[int, int, int]:
        plan = Sm90Plan.of(self.completed(config).knobs, problem.operation)
        if not plan.swapped:
            return plan.tile
        return Tiling.of(plan, problem).tile_n, plan.tile[0], plan.tile[2]

    def effect_at(self, config: Config, problem: Problem) -> Hashable:
        knobs = {**self.fixed_defaults, **config.knobs}
        plan = Sm90Plan.of(knobs, problem.operation)
        # The count of fitted tiles depends on the card.
        if plan.swapped:
            return config
        down, across = (ceil(problem.extents[i] / (plan.tile[i] * plan.cluster[i])) for i in (0, 1))
        order = simplest_order(knobs.pop("cta_order"), int(knobs.pop("cta_group")), down, across)
        return self.name, *knobs.values(), *order

    def cute_export(self, config: Config, arch: str, operation: Dense) -> CuteExport:
        return cutlass_export(config, operation)

    def refusal(self, operation: Operation) -> Finding | None:
        dense = as_dense(operation)
        if not dense.gate or dense.b_major == "k":
            return None
        message = f"The sm90 kernel fuses {dense.gate} only if B is K-major."
        return Finding("gate-needs-k-major", "error", message, "store the weights as [N, K]")

    def values_for(self, problem: Problem) -> KnobValues:
        return search_values.values_for(problem)

    def values_for_a_range(self, problem: Problem) -> KnobValues:
        return search_values.values_for_a_range(problem)

    def predict_us(self, config: Config, problem: Problem, arch: str) -> float:
        return fitted_us(terms_of(config.knobs, problem), self.constants)

    def learned_us(self, configs: Sequence[Config], problem: Problem) -> Sequence[float] | None:
        if problem.dtype not in ("bf16", "f16"):
            return None
        # `check` imports this module, and does not need NumPy.
        from tiletune.kernels.sm90.learned_time import learned_us

        knobs = [config.knobs for config in configs]
        return learned_us(knobs, problem, self.constants, self.trees) if knobs else []

    def seed_configs(
        self, problem: Problem, values: KnobValues
    ) -> Iterable[Mapping[str, KnobValue]]:
        return promising_configs(problem, values)


@lru_cache(maxsize=64, typed=True)
def describe_plan(plan: Sm90Plan, arch: str) -> Description:
    operation = plan.operation
    swizzle_bits = (plan.swizzle_bytes // _SWIZZLE_CHUNK_BYTES).bit_length() - 1
    chunk_bits = (_SWIZZLE_CHUNK_BYTES // plan.element_bytes).bit_length() - 1
    return Description(
        arch=arch,
        dtype=operation.dtype,
        a_major=operation.a_major,
        b_major=operation.b_major,
        predicated=True,
        tile=plan.tile,
        stages=plan.stages,
        mma_atom=wgmma_name(plan.atom_n, operation.dtype),
        atom_layout=(*plan.warpgroups, 1),
        swizzle=(swizzle_bits, chunk_bits, 3),
        cluster=plan.cluster,
        producer_threads=PRODUCER_THREADS,
        consumer_teams=plan.consumer_groups,
        epilogue_bytes=plan.extra_bytes + plan.stages * plan.scale_bytes,
        split_k=plan.splits,
        idle_rows=True,
        promotes=plan.promotes,
        uses_cute=False,
        source_limit=first_limit(plan),
        gate_scale_span=plan.span_n if operation.gate and operation.scales == "block" else None,
    )
