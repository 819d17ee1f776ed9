"""The sm90_mixed family's analytic cost model. It ranks configs, and never rejects one.

Its rates for few tokens were set against an H100 at one size. The others are the dense kernel's.
"""

from math import ceil
from typing import NamedTuple

from tiletune.cuda.architectures import ARCHITECTURES, KIB
from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.kernels.family import CostFactor, Knobs
from tiletune.kernels.order_cost import TILE_ORDER, is_streamed
from tiletune.kernels.sm90.cost import CLOCK_MHZ
from tiletune.kernels.sm90_mixed.plan import ELEMENT_BYTES, MixedPlan
from tiletune.model.kernels.tile_fitting import fitted_rows
from tiletune.model.problems.problem import Problem

SMS = ARCHITECTURES["sm90"].usual_sm_count
# A cluster lies within one GPC, so those of more than two CTAs leave some SMs out.
_SMS_OF_LARGE_CLUSTERS = 120
_WGMMA_K = 16
_LAUNCH_US = 1.5

# An H100 SXM's rates, in bytes per cycle.
_SM_L2_RATE = 44
_SM_STORE_RATE = 40
_SM_DRAM_RATE = 24
_DRAM_RATE = 1750
_TILE_LATENCY_CYCLES = 600
_EXCHANGE_CYCLES = 1000
_SPLIT_LATENCY_CYCLES = 3000
# To unpack for one WGMMA and issue it, by the weights' format and whether they have zero points.
_ISSUE_CYCLES = {("int4", False): 20, ("int4", True): 24, ("mxfp4", False): 27}
# What a lone warpgroup adds to those, by waiting for its own loads and WGMMAs.
_STALL_CYCLES = 16
_HIDDEN_WORK_COST = 0.1
_LOW_BYTES_IN_FLIGHT = 16 * KIB
# The first stage arrives only with all that was prefetched, so more than this delays the WGMMAs.
_BEST_PREFETCH_BYTES = 24 * KIB


class Waves(NamedTuple):
    tile_n: int
    rounds: int
    ctas: int

    @classmethod
    def of(cls, plan: MixedPlan, problem: Problem) -> "Waves":
        cluster = plan.cluster_m * plan.cluster_k
        sms = SMS if cluster <= 2 else _SMS_OF_LARGE_CLUSTERS
        at_once = max(1, sms // (cluster * plan.splits))
        across = ceil(problem.n / (plan.tile[0] * plan.cluster_m))
        tile_n = fitted_rows(problem.m, plan.least_tile_n, plan.tile[1], across, at_once)
        clusters = across * ceil(problem.m / tile_n)
        return cls(tile_n, ceil(clusters / at_once), min(clusters, at_once) * cluster * plan.splits)


def tiling_us(knobs: Knobs, problem: Problem, arch: str) -> float:
    plan, rows = MixedPlan.of(knobs, problem.operation), int(knobs["tile_m"])
    waves, layout = Waves.of(plan, problem), plan.operation.layout
    tokens = min(problem.m, waves.tile_n)

    # Cycles for one WGMMA's depth of K.
    atoms = rows / WGMMA_M
    issuing = _ISSUE_CYCLES.get((layout.weights, layout.has_zero_points), 0)
    unpacking = atoms * (issuing + _STALL_CYCLES / (plan.warpgroups_m * plan.consumer_groups))
    multiplying = atoms * waves.tile_n / 2
    loading = _WGMMA_K * (rows / 2 + tokens * ELEMENT_BYTES / plan.cluster_m) / _SM_L2_RATE
    busiest = max(unpacking, multiplying, loading)
    step = busiest + _HIDDEN_WORK_COST * (unpacking + multiplying + loading - busiest)
    main_loop = step * problem.k / (_WGMMA_K * plan.cluster_k * plan.splits)

    # A partial sum has twice the bytes of a result.
    storing = rows * tokens * ELEMENT_BYTES / _SM_STORE_RATE
    epilogue = _TILE_LATENCY_CYCLES + storing
    if plan.parts > 1:
        epilogue += _EXCHANGE_CYCLES * (plan.cluster_k > 1) + 2 * plan.consumer_groups * storing
    if plan.splits > 1:
        epilogue += _SPLIT_LATENCY_CYCLES + 2 * storing
    computing = waves.rounds * (main_loop + epilogue)

    streaming = problem.bytes / min(_DRAM_RATE, _SM_DRAM_RATE * waves.ctas) + epilogue
    cycles = max(computing, streaming) + _HIDDEN_WORK_COST * min(computing, streaming)
    return _LAUNCH_US + cycles / CLOCK_MHZ


def pipeline_cost(knobs: Knobs, problem: Problem, arch: str) -> float:
    plan = MixedPlan.of(knobs, problem.operation)
    # Each consumer group multiplies one stage, while the others load.
    loading = max(0.5, plan.stages - plan.consumer_groups)
    tokens = min(problem.m, plan.tile[1]) * plan.tile[2] * ELEMENT_BYTES
    in_flight = loading * (plan.weight_bytes + (0 if is_streamed(problem) else tokens))
    shallow = 0.25 * min(4, (_LOW_BYTES_IN_FLIGHT / in_flight) ** 2) + 0.2 / loading**2
    return 1 + shallow


def prefetch_cost(knobs: Knobs, problem: Problem, arch: str) -> float:
    size = int(knobs["prefetch"]) * MixedPlan.of(knobs, problem.operation).weight_bytes
    return 1 + 0.02 * abs(size / _BEST_PREFETCH_BYTES - 1)


def _details(knobs: Knobs, problem: Problem, arch: str) -> float:
    is_policy_usual = (knobs["l2_policy"] == "evict_first") == is_streamed(problem)
    return (1 if is_policy_usual else 1.01) * (1.02 if knobs["launch"] == "plain" else 1)


CUTTING_KNOBS = ("tile_m", "tile_n", "atom_layout", "cluster", "split_k")
COST_FACTORS = (
    CostFactor(CUTTING_KNOBS, tiling_us),
    CostFactor(("tile_m", "tile_n", "tile_k", "atom_layout", "stages"), pipeline_cost),
    CostFactor(("tile_m", "tile_k", "prefetch"), prefetch_cost),
    CostFactor(("l2_policy", "launch"), _details),
    TILE_ORDER,
)
