"""Writes an expert layer's CUDA source.

The shared headers read one `Config`, so the source holds them twice, in a namespace for each GEMM.
"""

from functools import lru_cache
from pathlib import Path

from tiletune.kernels.experts.launches import grouped_chain, layer_chain
from tiletune.kernels.experts.plan import (
    DOWN,
    GATE_UP,
    GEMMS,
    GROUPED,
    PackedGemmPlan,
    as_dense_gemm,
    gemm_knobs,
)
from tiletune.kernels.sm90 import render as dense
from tiletune.kernels.sm90_mixed.render import SOURCE as MIXED_SOURCE
from tiletune.kernels.sm90_mixed.render import packing_struct
from tiletune.kernels.source import CONFIG_HEADER, cuda_struct, joined_source
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.problems.kinds.dense import GATE_TERMS
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.grouped import Grouped

FOLDER = Path(__file__).with_name("csrc")
_SOURCES = {
    GATE_UP: FOLDER / "grouped_gemm.cu",
    DOWN: FOLDER / "layer.cu",
    GROUPED: FOLDER / "standalone.cu",
}
_PACKED_SOURCES = {GATE_UP: FOLDER / "packed_gemm.cu", DOWN: FOLDER / "packed_layer.cu"}
# Longer sets of unpacked fragments would leave registers for fewer CTAs on an SM.
_SET_STEPS = 2


def render(config: Config, operation: Experts) -> SourceKernel:
    source = "\n".join(
        _gemm_source(gemm_knobs(config.knobs, gemm), gemm, operation) for gemm in GEMMS
    )
    return SourceKernel(source, layer_chain(config.knobs, operation))


def render_grouped(config: Config, operation: Grouped) -> SourceKernel:
    layer = operation.as_layer
    source = _gemm_source(gemm_knobs(config.knobs, GROUPED), GROUPED, layer)
    return SourceKernel(source, grouped_chain(config.knobs, layer))


def header(values: tuple[KnobValue, ...], gemm: str, operation: Experts) -> str:
    """One GEMM's config.cuh: the dense kernel's, and then what the layer adds."""
    config, plan = as_dense_gemm(values, gemm, operation)
    is_own = gemm == GATE_UP and operation.activation not in GATE_TERMS
    activation = operation.activation.title().replace("_", "") if is_own else "AsDense"
    layer = cuda_struct(
        "Layer",
        {},
        f"  static constexpr Role kRole = Role::k{gemm.title().replace('_', '')};",
        f"  static constexpr Activation kActivation = Activation::k{activation};",
        f"  using TileWidths = Widths<{', '.join(map(str, plan.widths))}>;",
    )
    macros = f"#define ENTRY {gemm}\n" + ("#define QUANTISES\n" if operation.scales else "")
    if isinstance(plan, PackedGemmPlan):
        macros += (
            f"#define PACKED_WEIGHTS\n\n{packing_struct(plan.layout, _SET_STEPS, plan.widths)}"
        )
    return f"{dense.header(config, plan.operation, plan)}\n{macros}\n{_LAYER_TYPES}\n{layer}"


_LAYER_TYPES = """\
enum class Role { kGateUp, kDown, kGrouped };
enum class Activation {
  kAsDense, kSwigluClamped, kSwigluOai, kSilu, kGelu, kGeluTanh, kRelu, kRelu2
};

template <int... kValues>
struct Widths {};
"""


@lru_cache(maxsize=256)
def _gemm_source(values: tuple[KnobValue, ...], gemm: str, operation: Experts) -> str:
    entry = _SOURCES[gemm] if operation.weights == "none" else _PACKED_SOURCES[gemm]
    folders = dense.SOURCE.parent, MIXED_SOURCE.parent
    text = joined_source(entry, header(values, gemm, operation), *folders)
    text = text.replace(f'#line 1 "{CONFIG_HEADER}"', f'#line 1 "{gemm}/{CONFIG_HEADER}"')
    return f"namespace of_{gemm} {{\n{text}\n}}\n#undef CLUSTER_DIMS\n#undef ENTRY\n"
