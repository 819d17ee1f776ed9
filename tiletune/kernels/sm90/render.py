"""Writes an sm90 config's CUDA source and launch."""

from math import prod

from tiletune.hardware.mma_atoms import WGMMA_K_BYTES
from tiletune.kernels.sm90.plan import CHUNK_BUFFERS, CHUNK_ROWS, PRODUCER_THREADS, Plan
from tiletune.kernels.source import OUTPUT_ARGUMENTS, cuda_file, shared_preamble
from tiletune.model.config import Config
from tiletune.model.kernel import Kernel, Launch, ShrinkingTensorMap, TensorMap, Workspace
from tiletune.model.operation import Operation

_PARTS = (
    *("ptx", "tma", "scheduler", "pipeline", "producer", "block_scales", "mainloop"),
    *("epilogue", "early_terms", "split_k"),
)
# A kernel has these only with the feature of that name.
_OPTIONAL_PARTS = ("block_scales", "early_terms")


def render(config: Config, operation: Operation) -> Kernel:
    plan = Plan.of(config.knobs, operation)
    dependent = config.knobs["launch"] == "dependent"
    constants = _constants(plan) | {
        "kDependentLaunch": dependent,
        "kPrefetchTiles": int(config.knobs["prefetch"]),
        "kEvictFirst": config.knobs["l2_policy"] == "evict_first",
    }
    features = _features(plan)
    parts = [part for part in _PARTS if part in features or part not in _OPTIONAL_PARTS]
    sections = frozenset(map(str.upper, features))
    for its_constants in features.values():
        constants |= its_constants
    cluster_size = prod(plan.cluster)
    cluster_dims = f"__cluster_dims__({cluster_size}, 1, 1)" if cluster_size > 1 else ""
    source = [
        f"#define CLUSTER_DIMS {cluster_dims}",
        shared_preamble(config, operation, constants),
        _wgmma_function(plan),
        *(cuda_file(f"sm90/{part}.cuh", sections) for part in parts),
        cuda_file("sm90/gemm.cu", sections),
    ]
    return Kernel("\n".join(source), _launch(plan, dependent))


def _features(plan: Plan) -> dict[str, dict[str, int]]:
    """Those that it needs, each with its constants."""
    has_rows, has_bias = plan.operation.scales == "row", plan.operation.has("bias")
    features: dict[str, dict[str, int]] = {}
    if plan.operation.scales == "block":
        features["block_scales"] = {"kSpanN": plan.span_n}
    if plan.overlaps_edges:
        # A span of block scales must not move across the edge of a block.
        features["overlapping_edges"] = {"kColumnStep": plan.span_n if plan.scale_bytes else 1}
    if has_rows or has_bias:
        features["early_terms"] = {
            "kRowScales": has_rows,
            "kEarlyBias": has_bias,
            "kHasBias": False,
        }
    return features


def _constants(plan: Plan) -> dict[str, int]:
    split = plan.register_split
    return {
        "kAIsKMajor": plan.operation.a_major == "k",
        "kBIsKMajor": plan.operation.b_major == "k",
        "kWarpgroupsM": plan.warpgroups[0],
        "kWarpgroupsN": plan.warpgroups[1],
        "kTeams": plan.teams,
        "kAtomN": plan.atom_n,
        "kSwizzleBytes": plan.swizzle_bytes,
        "kClusterM": plan.cluster[0],
        "kClusterN": plan.cluster[1],
        "kSplits": plan.splits,
        "kPromotes": plan.promotes,
        "kPromoteK": plan.promote_k,
        "kChunkN": plan.chunk_n,
        "kChunkBuffers": CHUNK_BUFFERS,
        "kMoveRegisters": split is not None,
        "kProducerRegisters": split.producer if split else 0,
        "kConsumerRegisters": split.consumer if split else 0,
    }


def _wgmma_function(plan: Plan) -> str:
    """PTX lists every accumulator by name, so this one function is generated."""
    count, operation = plan.atom_n // 2, plan.operation
    shape = f"m64n{plan.atom_n}k{WGMMA_K_BYTES // plan.element_bytes}"
    registers = ", ".join(f"%{i}" for i in range(count))
    operands = ", ".join(f'"+f"(d[{i}])' for i in range(count))
    # Only the 16-bit forms can transpose, and only they have the flags for it.
    majors = (operation.a_major, operation.b_major) if plan.element_bytes == 2 else ()
    transposes = "".join(f", {int(major != 'k')}" for major in majors)
    return f"""#line 1 "wgmma"
DEVICE void wgmma(float (&d)[{count}], u64 a, u64 b, bool accumulate) {{
  asm volatile(
      "{{ .reg .pred accumulate; setp.ne.b32 accumulate, %{count + 2}, 0;\\n"
      "wgmma.mma_async.sync.aligned.{shape}.f32." PTX_TYPE "." PTX_TYPE
      " {{{registers}}}, %{count}, %{count + 1}, accumulate, 1, 1{transposes}; }}"
      : {operands}
      : "l"(a), "l"(b), "r"(int(accumulate)));
}}
"""


def _launch(plan: Plan, dependent: bool) -> Launch:
    tile_m, tile_n, tile_k = plan.tile
    a_lines = tile_m if plan.operation.a_major == "k" else tile_k
    b_lines = tile_n if plan.operation.b_major == "k" else tile_k
    slab = plan.swizzle_bytes // plan.element_bytes, plan.swizzle_bytes
    shrinks = plan.overlaps_edges and plan.operation.a_major == "k"
    return Launch(
        entry="gemm",
        arguments=(
            (ShrinkingTensorMap if shrinks else TensorMap)("a", a_lines // plan.cluster[1], *slab),
            TensorMap("b", b_lines // plan.cluster[0], *slab),
            TensorMap("d", CHUNK_ROWS, plan.chunk_n, plan.chunk_n * plan.out_bytes),
            Workspace(plan.workspace_bytes),
            *OUTPUT_ARGUMENTS,
        ),
        threads=plan.consumer_threads + PRODUCER_THREADS,
        tile=(tile_m, tile_n),
        shared_bytes=plan.shared_bytes,
        cluster=plan.cluster,
        splits=plan.splits,
        persistent=True,
        dependent=dependent,
    )
