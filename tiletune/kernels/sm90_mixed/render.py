"""Writes an sm90_mixed config's CUDA source and launch."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.kernels.sm90 import render as sm90
from tiletune.kernels.sm90_mixed.plan import ELEMENT_BYTES, MixedPlan
from tiletune.kernels.source import (
    OUTPUT_ARGUMENTS,
    config_header,
    cuda_struct,
    joined_source,
    order_arguments,
)
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import (
    Extent,
    FittedTensorMap,
    Launch,
    Pointer,
    Setting,
    ShrinkingTensorMap,
    SourceKernel,
    TensorMap,
    Workspace,
)
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.packed_layout import PackedLayout

SOURCE = Path(__file__).with_name("csrc") / "mixed_gemm.cu"
SWIZZLE_BYTES = 128
# The dense main loop names it, and is included but never used.
_DENSE_WGMMA = "  template <class... Operands>\n  static DEVICE void wgmma(Operands...) = delete;"


def render(config: Config, operation: Operation) -> SourceKernel:
    plan = MixedPlan.of(config.knobs, operation)
    source = joined_source(SOURCE, _header(plan, config), sm90.SOURCE.parent)
    return SourceKernel(source, _launch(plan, config))


def packing_struct(layout: PackedLayout, set_steps: int, widths: Iterable[int]) -> str:
    """What the unpacking and its main loop read beside Config, in any family that includes them."""
    constants = {
        "kIsMxfp4": layout.weights == "mxfp4",
        "kGroupSize": layout.stored_group_size,
        "kHasZeroPoints": layout.has_zero_points,
        "kSetSteps": set_steps,
    }
    return cuda_struct("Packing", constants, *map(_wgmma_from_registers, widths))


@lru_cache(maxsize=64)
def _wgmma_from_registers(width: int) -> str:
    """PTX lists every accumulator by name, so this one function is generated."""
    count = width // 2
    sums, a = (", ".join(f"%{i}" for i in at) for at in (range(count), range(count, count + 4)))
    operands = ", ".join(f'"+f"(d[{i}])' for i in range(count))
    return f"""
  static DEVICE void wgmma(Int<{width}>, float* d, const u32* a, u64 b) {{
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n{width}k16.f32." PTX_TYPE "." PTX_TYPE
        " {{{sums}}}, {{{a}}}, %{count + 4}, 1, 1, 1, 0;"
        : {operands}
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
  }}"""


def _header(plan: MixedPlan, config: Config) -> str:
    registers, staging = plan.register_split, plan.staging
    constants = {
        **dict.fromkeys(("kSwapped", "kAIsKMajor", "kBIsKMajor", "kEpiloguePrefetch"), True),
        **dict.fromkeys(("kRowScales", "kBlockScales", "kPromotes", "kOverlapsEdges"), False),
        "kWarpgroupsM": plan.warpgroups_m,
        "kWarpgroupsN": 1,
        "kConsumerGroups": plan.consumer_groups,
        "kAtomN": plan.tile[1],
        "kLeastAtomN": plan.least_tile_n,
        "kSpanN": plan.tile[1],
        "kPromoteK": plan.tile[2],
        "kSwizzleBytes": SWIZZLE_BYTES,
        "kClusterM": plan.cluster_m,
        "kClusterN": 1,
        "kClusterK": plan.cluster_k,
        "kSplits": plan.splits,
        "kSharedBytes": plan.shared_bytes,
        "kShrinksTokens": plan.shrinks_tokens,
        "kStagesOutput": plan.stages_output,
        "kChunkN": staging.chunk_n,
        "kGroupChunks": staging.group_chunks,
        "kStagedGroups": staging.groups,
        "kMoveRegisters": registers is not None,
        "kProducerRegisters": registers.producer if registers else 0,
        "kConsumerRegisters": registers.consumer if registers else 0,
    }
    ctas = plan.cluster_m * plan.cluster_k
    macros = [f"CLUSTER_DIMS __cluster_dims__({ctas}, 1, 1)" if ctas > 1 else "CLUSTER_DIMS"]
    if plan.splits > 1:
        macros.append("SPLIT_K")
    widths = range(plan.least_tile_n, plan.tile[1] + 1, TILE_ROW_STEP)
    members = ["  static constexpr Gate kGate = Gate::kNone;", _DENSE_WGMMA]
    header = config_header(config, plan.operation.dequantized, constants, macros, members)
    return f"{header}\n{packing_struct(plan.operation.layout, plan.set_steps, widths)}"


def _launch(plan: MixedPlan, config: Config) -> Launch:
    rows, tokens, _ = plan.tile
    slab = SWIZZLE_BYTES // ELEMENT_BYTES, SWIZZLE_BYTES
    return Launch(
        entry="gemm",
        arguments=(
            *OUTPUT_ARGUMENTS,
            Extent("tile_rows"),
            *order_arguments(config),
            Setting("prefetch_tiles", int(config.knobs["prefetch"])),
            Setting("evict_first", int(config.knobs["l2_policy"] == "evict_first")),
            Pointer("b"),
            Workspace(),
            ShrinkingTensorMap("a", tokens, *slab)
            if plan.shrinks_tokens
            else FittedTensorMap("a", tokens // plan.cluster_m, *slab, plan.cluster_m),
            TensorMap("d", TILE_ROW_STEP, WGMMA_M, WGMMA_M * ELEMENT_BYTES),
        ),
        threads=plan.consumer_threads + plan.producer_threads,
        # A CTA that splits K stores its share of the tile. Rounding down only adds idle clusters.
        tile=(tokens, rows // plan.cluster_k),
        shared_bytes=plan.shared_bytes,
        cluster=(1, plan.cluster_m * plan.cluster_k),
        splits=plan.splits,
        persistent=True,
        dependent=config.knobs["launch"] == "dependent",
        reduction=sm90.REDUCTION if plan.splits > 1 else None,
        least_tile_rows=plan.least_tile_n if plan.stages_output else None,
    )
