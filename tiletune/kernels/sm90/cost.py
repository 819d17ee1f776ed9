"""The sm90 family's analytic cost model. It ranks configs, and never rejects one.

The cycle count was developed against an H100. The other factors are estimates and not fitted, so
they are kept small.
"""

from tiletune.cuda.architectures import KIB
from tiletune.cute.hardware.mma_atoms import WGMMA_K_BYTES, WGMMA_M
from tiletune.kernels.family import CostFactor, Knobs
from tiletune.kernels.order_cost import TILE_ORDER, is_streamed
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.kernels.sm90.tiling import Tiling
from tiletune.model.problems.problem import Problem

CLOCK_MHZ = 1700
_LAUNCH_US = 1.5

# An H100 SXM's rates, in bytes per cycle.
_SHARED_MEMORY_RATE = 128
_SM_LOAD_RATE = 72
_SM_L2_RATE = 48
_SM_STORE_RATE = 40
_SM_DRAM_RATE = 20
_DRAM_RATE = 1750
_TILE_LATENCY_CYCLES = 1200
_ATOM_LATENCY_CYCLES = 400
_SPLIT_LATENCY_CYCLES = 4000
_CLUSTER_CYCLES = 300
# Traffic that the MMAs hide still costs power, and so clock speed.
_HIDDEN_TRAFFIC_COST = 0.1
_LONE_PROMOTION_COST = 1.6
GPCS, _MERGED_LOADS = 8, 4
CACHE_LINE_BYTES = 128
_MISALIGNED_COST = 1.8

# With this many bytes in flight to an SM, memory latency adds 25% to the time.
_LOW_BYTES_IN_FLIGHT = 24 * KIB
_SWIZZLE_COST = {"128B": 1.0, "64B": 1.03, "32B": 1.15, "none": 1.5}
_PADDED_K_COST = 0.3


def count_cycles(plan: Sm90Plan, problem: Problem) -> float:
    tiling, (cluster_m, cluster_n) = Tiling.of(plan, problem), plan.cluster
    m, n, waves, ctas = plan.tile[0], tiling.tile_n, tiling.waves, tiling.ctas

    # Cycles for one WGMMA's depth of K.
    atoms = -(-m // WGMMA_M) * plan.warpgroups[1]
    operand_reads = (WGMMA_M + tiling.atom_n) * WGMMA_K_BYTES / _SHARED_MEMORY_RATE
    multiplying = atoms * max(tiling.atom_n / 2, operand_reads)
    # A lone warpgroup leaves the tensor cores idle while it promotes.
    if plan.promotes and plan.warpgroups == (1, 1):
        multiplying *= _LONE_PROMOTION_COST
    loading = (m + n) * WGMMA_K_BYTES / _SM_LOAD_RATE
    # Without clusters, CTAs that are GPCS apart land in one GPC, which merges their equal loads.
    merges = cluster_m * cluster_n * plan.splits == 1 and tiling.down % GPCS == 0
    from_l2 = (
        (m / (_MERGED_LOADS if merges else cluster_n) + n / cluster_m) * WGMMA_K_BYTES / _SM_L2_RATE
    )
    if problem.k * plan.element_bytes % CACHE_LINE_BYTES:
        from_l2 *= _MISALIGNED_COST
    step = max(multiplying, loading, from_l2)
    step += _HIDDEN_TRAFFIC_COST * (from_l2 + atoms * operand_reads)
    main_loop = step * problem.k * plan.element_bytes / WGMMA_K_BYTES / plan.splits

    rows = min(m, tiling.m)
    epilogue = _TILE_LATENCY_CYCLES + rows * n * plan.out_bytes / _SM_STORE_RATE
    if plan.consumer_groups == 1:
        epilogue += _ATOM_LATENCY_CYCLES * plan.atoms_m
    if plan.splits > 1:
        epilogue += _SPLIT_LATENCY_CYCLES + rows * n * 4 / _SM_STORE_RATE
    exposed_epilogues = 1 if plan.consumer_groups > 1 else waves
    computing = waves * main_loop + exposed_epilogues * epilogue

    dram_rate = min(_DRAM_RATE, _SM_DRAM_RATE * ctas)
    streaming = problem.bytes / dram_rate + epilogue
    # Compute and memory time overlap, but not perfectly.
    cycles = max(computing, streaming) + 0.1 * min(computing, streaming)
    return cycles + (_CLUSTER_CYCLES if cluster_m * cluster_n > 1 else 0)


def _tiling_us(knobs: Knobs, problem: Problem, arch: str) -> float:
    return _LAUNCH_US + count_cycles(Sm90Plan.of(knobs, problem.operation), problem) / CLOCK_MHZ


def _pipeline_depth(knobs: Knobs, problem: Problem, arch: str) -> float:
    plan = Sm90Plan.of(knobs, problem.operation)
    # One stage is being multiplied, while the others load.
    in_flight = max(0.5, plan.stages - 1) * plan.stage_bytes
    return 1 + 0.25 * min(4, (_LOW_BYTES_IN_FLIGHT / in_flight) ** 2)


def _padded_k(knobs: Knobs, problem: Problem, arch: str) -> float:
    padding = -problem.k % (int(knobs["tile_k"]) * int(knobs["split_k"]))
    return 1 + _PADDED_K_COST * padding / (problem.k + padding)


def _details(knobs: Knobs, problem: Problem, arch: str) -> float:
    cost = _SWIZZLE_COST[str(knobs["swizzle"])]
    if knobs["l2_policy"] == "evict_first":
        cost *= 0.995 if is_streamed(problem) else 1.01
    return (
        cost
        * (1.02 if knobs["launch"] == "plain" else 1)
        * (1 if knobs["prefetch"] == 4 else 1.003)
    )


CUTTING_KNOBS = ("tile_m", "tile_n", "atom_layout", "cluster", "schedule", "split_k", "swap_ab")
COST_FACTORS = (
    CostFactor(CUTTING_KNOBS, _tiling_us),
    CostFactor(("tile_m", "tile_n", "tile_k", "stages"), _pipeline_depth),
    CostFactor(("tile_k", "split_k"), _padded_k),
    CostFactor(("swizzle", "l2_policy", "launch", "prefetch"), _details),
    TILE_ORDER,
)
