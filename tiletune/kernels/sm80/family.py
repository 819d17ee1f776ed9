"""The sm80 family's knobs, and how the rules see its configs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import gcd
from pathlib import Path

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.hardware.mma_atoms import mma_sync_name
from tiletune.cute.layout.notation import format_cpp, parse_layout
from tiletune.kernels.family import CuteExport, Family, KnobValues
from tiletune.kernels.knobs import CTA_GROUP, CTA_ORDER, count_knob, grid_knob
from tiletune.kernels.sm80.cost import COST_FACTORS
from tiletune.kernels.sm80.plan import ATOM_K, ATOM_M, ATOM_N, ELEMENT_BYTES, Sm80Plan
from tiletune.kernels.sm80.render import render
from tiletune.kernels.sm80.smem_knobs import SMEM_ATOM, SWIZZLE
from tiletune.kernels.source import render_anyhow
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.kernels.description import Description, PerOperand
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.kinds.dense import Dense, as_dense
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

_WIDEST_COPY_BITS = 128
_ASYNC_COPY_BITS = 32
# From large tiles to small: M, N and AtomLayout.
_STARTING_TILES = (
    (128, 128, "2x2x1"),
    (128, 256, "2x4x1"),
    (256, 128, "4x2x1"),
    (64, 128, "2x2x1"),
    (64, 64, "2x2x1"),
    (32, 64, "2x2x1"),
)
_STARTING_PIPELINES: tuple[dict[str, KnobValue], ...] = (
    {"tile_k": 64, "stages": 3},
    {"tile_k": 32, "stages": 4, "smem_atom": "8x32", "swizzle": "2.3.3"},
)


class Sm80Family(Family):
    name = "sm80"
    archs = tuple(ARCHITECTURES)
    launch_knobs = ("cta_order", "cta_group")
    cost_factors = COST_FACTORS
    knobs = (
        count_knob("tile_m", "rows of the CTA tile", 128, (32, 64, 128, 256)),
        count_knob("tile_n", "columns of the CTA tile", 128, (64, 128, 256)),
        count_knob("tile_k", "depth of one pipeline stage", 64, (32, 64)),
        grid_knob(
            "atom_layout", "warps along M and N", "2x2x1", ("1x4x1", "2x2x1", "2x4x1", "4x2x1")
        ),
        SMEM_ATOM,
        SWIZZLE,
        count_knob("stages", "pipeline depth", 3, (2, 3, 4, 5), least=2),
        count_knob("copy_bits", "width of a copy to shared memory", 128, (16, 32, 64, 128)),
        CTA_ORDER,
        CTA_GROUP,
    )

    def describe(self, config: Config, arch: str, operation: Operation) -> Description:
        return _describe(Sm80Plan.of(config), arch, operation.dtype)

    def kernel(self, config: Config, arch: str, operation: Operation) -> SourceKernel:
        return render_anyhow(render, config, operation)

    def cute_export(self, config: Config, arch: str, operation: Dense) -> CuteExport:
        described = self.describe(config, arch, operation)
        values = {
            "described": described,
            "smem_atom": format_cpp(parse_layout(str(described.smem_atom))),
            "copy_threads": format_cpp(parse_layout(str(described.copy_threads))),
            "is_async": int(config.knobs["copy_bits"]) >= _ASYNC_COPY_BITS,
        }
        lost = dict.fromkeys(("cta_order", "cta_group"), "the kernel's own code orders tiles")
        return CuteExport(Path(__file__).with_name("export.hpp.jinja"), values, lost)

    def refusal(self, operation: Operation) -> Finding | None:
        dense = as_dense(operation)
        if dense.gate:
            return Finding(
                "family-cannot",
                "error",
                f"The sm80 family has no fused {dense.gate}.",
                "the sm90 family, on an sm90 GPU, or the same size without the gate",
            )
        if dense.dtype in ("bf16", "f16") and dense.a_major == dense.b_major == "k":
            return None
        return Finding(
            "family-cannot",
            "error",
            f"The sm80 family takes K-major bf16 or f16, and this problem is {operation}.",
            "the sm90 family, on an sm90 GPU",
        )

    def seed_configs(
        self, problem: Problem, values: KnobValues
    ) -> Sequence[Mapping[str, KnobValue]]:
        copy_bits = gcd(_WIDEST_COPY_BITS, 8 * ELEMENT_BYTES * problem.k)
        return [
            {"tile_m": m, "tile_n": n, "atom_layout": layout, "copy_bits": copy_bits, **pipeline}
            for pipeline in _STARTING_PIPELINES
            for m, n, layout in _STARTING_TILES
        ]


@lru_cache(maxsize=64)
def _describe(plan: Sm80Plan, arch: str, dtype: str) -> Description:
    copy_rows, copy_k = plan.copy_threads
    return Description(
        arch=arch,
        dtype=dtype,
        predicated=True,
        uses_cute=False,
        tile=plan.tile,
        stages=plan.stages,
        mma_atom=mma_sync_name(dtype),
        atom_layout=(*plan.warps, 1),
        mma_tile=(ATOM_M * plan.warps[0], ATOM_N * plan.warps[1] * plan.matrices_b // 2, ATOM_K),
        swizzle=plan.swizzle,
        smem_atom=plan.smem_atom,
        buffers_sized_by="cosize",
        copy_bits=plan.copy_bits,
        copy_threads=f"({copy_rows},{copy_k}):({copy_k},1)",
        copy_values=(1, plan.copy_elements),
        smem_copy_atom=PerOperand("SM75_U32x4_LDSM_N", f"SM75_U32x{plan.matrices_b}_LDSM_N"),
        k_blocks_from="each",
    )
