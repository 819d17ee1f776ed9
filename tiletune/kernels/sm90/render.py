"""Writes an sm90 config's CUDA source and launch."""

from functools import lru_cache
from math import prod
from pathlib import Path

from tiletune.cute.hardware.mma_atoms import WGMMA_K_BYTES, WGMMA_M
from tiletune.kernels.sm90.plan import PRODUCER_THREADS, SWIZZLE_BYTES, Sm90Plan
from tiletune.kernels.sm90.staging import CHUNK_ROWS, WIDEST_SWIZZLE_BYTES
from tiletune.kernels.source import OUTPUT_ARGUMENTS, config_header, joined_source, order_arguments
from tiletune.model.kernels.config import Config, KnobValue, make_config
from tiletune.model.kernels.kernel import (
    Extent,
    FittedTensorMap,
    Launch,
    Reduction,
    Setting,
    ShrinkingTensorMap,
    SourceKernel,
    TensorMap,
    Workspace,
)
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operation import ELEMENT_BYTES

SOURCE = Path(__file__).with_name("csrc") / "gemm.cu"
LAUNCH_KNOBS = ("cta_order", "cta_group", "prefetch", "launch")
REDUCTION = Reduction("reduce", (Workspace(), Extent("splits"), *OUTPUT_ARGUMENTS), threads=128)


def render(config: Config, operation: Dense) -> SourceKernel:
    plan = Sm90Plan.of(config.knobs, operation)
    compiled = tuple(each for each in config.knobs.items() if each[0] not in LAUNCH_KNOBS)
    return SourceKernel(_source(config.family, compiled, operation), _launch(plan, config))


@lru_cache(maxsize=64)
def _source(family: str, knobs: tuple[tuple[str, KnobValue], ...], operation: Dense) -> str:
    return joined_source(SOURCE, header(make_config(family, dict(knobs), {}), operation))


def header(config: Config, operation: Dense, plan: Sm90Plan | None = None) -> str:
    """A family that shares these sources gives its own `plan`."""
    plan = plan or Sm90Plan.of(config.knobs, operation)
    registers = plan.register_split
    constants = {
        "kSwapped": plan.swapped,
        "kAIsKMajor": operation.a_major == "k",
        "kBIsKMajor": operation.b_major == "k",
        "kRowScales": operation.scales == "row",
        "kBlockScales": operation.scales == "block",
        "kEpiloguePrefetch": True,
        "kWarpgroupsM": plan.warpgroups[0],
        "kWarpgroupsN": plan.warpgroups[1],
        "kConsumerGroups": plan.consumer_groups,
        "kAtomN": plan.atom_n,
        "kLeastAtomN": plan.least_atom_n,
        "kSpanN": plan.span_n,
        "kSwizzleBytes": plan.swizzle_bytes,
        "kClusterM": plan.cluster[0],
        "kClusterN": plan.cluster[1],
        "kSplits": plan.splits,
        "kPromotes": plan.promotes,
        "kPromoteK": plan.promote_k,
        "kChunkN": plan.staging.chunk_n,
        "kGroupChunks": plan.staging.group_chunks,
        "kStagedGroups": plan.staging.groups,
        "kMoveRegisters": registers is not None,
        "kProducerRegisters": registers.producer if registers else 0,
        "kConsumerRegisters": registers.consumer if registers else 0,
        "kEvictFirst": config.knobs["l2_policy"] == "evict_first",
        "kOverlapsEdges": plan.overlaps_edges,
    }
    ctas = prod(plan.cluster)
    macros = [f"CLUSTER_DIMS __cluster_dims__({ctas}, 1, 1)" if ctas > 1 else "CLUSTER_DIMS"]
    if plan.splits > 1:
        macros.append("SPLIT_K")
    gate = (operation.gate or "none").title().replace("_", "")
    members = [
        f"  static constexpr Gate kGate = Gate::k{gate};",
        *(_wgmma_function(width, operation) for width in plan.widths),
    ]
    return config_header(config, operation, constants, macros, members)


@lru_cache(maxsize=1024)
def _wgmma_function(width: int, operation: Dense) -> str:
    """PTX lists every accumulator by name, so this one function is generated."""
    count, element_bytes = width // 2, ELEMENT_BYTES[operation.dtype]
    shape = f"m64n{width}k{WGMMA_K_BYTES // element_bytes}"
    registers = ", ".join(f"%{i}" for i in range(count))
    operands = ", ".join(f'"+f"(d[{i}])' for i in range(count))
    # Only the 16-bit forms can transpose, and only they have the flags for it.
    majors = (operation.a_major, operation.b_major) if element_bytes == 2 else ()
    transposes = "".join(f", {int(major != 'k')}" for major in majors)
    return f"""
  static DEVICE void wgmma(Int<{width}>, float* d, u64 a, u64 b, bool accumulate) {{
    asm volatile(
        "{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{count + 2}, 0;\\n"
        "wgmma.mma_async.sync.aligned.{shape}.f32." PTX_TYPE "." PTX_TYPE
        " {{{registers}}}, %{count}, %{count + 1}, accumulate, 1, 1{transposes}; }}"
        : {operands}
        : "l"(a), "l"(b), "r"(int(accumulate)));
  }}"""


def _launch(plan: Sm90Plan, config: Config) -> Launch:
    # A launch has the problem's own axes.
    along_m, along_n = (1, 0) if plan.swapped else (0, 1)
    tensor_maps, shared_bytes = _memory_of(plan)
    settings = (*order_arguments(config), Setting("prefetch_tiles", int(config.knobs["prefetch"])))
    return Launch(
        entry="gemm",
        arguments=(*tensor_maps, Workspace(), *OUTPUT_ARGUMENTS, Extent("tile_rows"), *settings),
        threads=plan.consumer_threads + PRODUCER_THREADS,
        tile=(plan.tile[along_m], plan.tile[along_n]),
        shared_bytes=shared_bytes,
        cluster=(plan.cluster[along_m], plan.cluster[along_n]),
        splits=plan.splits,
        persistent=True,
        dependent=config.knobs["launch"] == "dependent",
        reduction=REDUCTION if plan.splits > 1 else None,
        least_tile_rows=plan.least_atom_n if plan.swapped else None,
    )


@lru_cache(maxsize=64)
def _memory_of(plan: Sm90Plan) -> tuple[tuple[TensorMap, ...], int]:
    return _swapped_tensor_maps(plan) if plan.swapped else _tensor_maps(plan), plan.shared_bytes


def _tensor_maps(plan: Sm90Plan) -> tuple[TensorMap, ...]:
    tile_m, tile_n, tile_k = plan.tile
    a_lines = tile_m if plan.operation.a_major == "k" else tile_k
    b_lines = tile_n if plan.operation.b_major == "k" else tile_k
    chunk_n = plan.staging.chunk_n
    row_bytes = chunk_n * plan.out_bytes
    swizzle_bytes = SWIZZLE_BYTES["none"] if WIDEST_SWIZZLE_BYTES % row_bytes else row_bytes
    shrinks = plan.overlaps_edges and plan.operation.a_major == "k"
    return (
        (ShrinkingTensorMap if shrinks else TensorMap)(
            "a", a_lines // plan.cluster[1], *_slab(plan)
        ),
        weights_map(plan, b_lines, plan.cluster[0]),
        TensorMap("d", CHUNK_ROWS, chunk_n, swizzle_bytes),
    )


def _swapped_tensor_maps(plan: Sm90Plan) -> tuple[TensorMap, ...]:
    sharers = plan.cluster[0]
    return (
        weights_map(plan, plan.tile[0], plan.cluster[1]),
        FittedTensorMap("a", plan.tile[1] // sharers, *_slab(plan), sharers),
        TensorMap("d", TILE_ROW_STEP, WGMMA_M, WGMMA_M * plan.out_bytes),
    )


def weights_map(plan: Sm90Plan, lines: int, sharers: int, operand: str = "b") -> TensorMap:
    """A box cannot hold lines of both the gate and up."""
    boxes = max(sharers, 2) if plan.operation.gate else sharers
    return TensorMap(operand, lines // boxes, *_slab(plan))


def _slab(plan: Sm90Plan) -> tuple[int, int]:
    """A box's columns, and their bytes."""
    return plan.swizzle_bytes // plan.element_bytes, plan.swizzle_bytes
