"""A rough model of an expert layer's time on an H100, good for ranking configs."""

from collections import Counter
from functools import lru_cache
from math import ceil

from tiletune.cuda.architectures import ARCHITECTURES, REGISTERS_PER_SM, WARPGROUP_THREADS
from tiletune.kernels.experts.plan import (
    DOWN,
    GATE_UP,
    GEMM_KNOBS,
    GEMMS,
    GROUPED,
    GemmPlan,
    PackedGemmPlan,
    as_dense_gemm,
    gemm_knobs,
    layer_problem_of,
)
from tiletune.kernels.family import Knobs
from tiletune.kernels.sm90.plan import PRODUCER_THREADS
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.kinds.experts import as_experts
from tiletune.model.problems.problem import Problem
from tiletune.model.problems.routing import chances

_SMS = 132
# In bytes, and 16-bit FLOPs, a microsecond. The last two are of one SM.
_MEMORY_RATE, _L2_RATE, _MMA_RATE = 3.12e6, 70e3, 5.9e6
_MEMORY_LATENCY_US, _LAUNCHES_US = 1.6, 6
# Memory is slower where a stage takes only one line of each row of the weights, and where they
# push the tokens and the results out of L2.
_LINE_BYTES, _SHORT_READS, _KEEPING_WEIGHTS = 128, 0.06, 1.025
# A narrower WGMMA waits for its weights in shared memory.
_LEAST_BUSY_WIDTH = 40
# What promotion, and then block scales, add to the time of FP8's MMAs.
_PROMOTION = {None: 1.0, "row": 1.15, "block": 1.4}
# The epilogue of a tile, and of each of its results.
_TILE_US, _RESULT_US = 0.3, 2.5e-5
_SPILLING, _SHALLOW_PIPELINE, _SHALLOW_READS, _ONE_WARPGROUP = 3, 1.15, 1.012, 1.08
# An SM's only warpgroup waits for each of its own loads and WGMMAs.
_LONE_UNPACKING = 2
_SAMPLED_ROUTINGS = 8
# How sharply the larger of the times of memory and of the SMs decides.
_SHARPNESS = 6


def grouped_us(knobs: Knobs, problem: Problem, arch: str) -> float:
    return _LAUNCHES_US + gemm_us(gemm_knobs(knobs, GROUPED), GROUPED, layer_problem_of(problem))


def layer_us(knobs: Knobs, problem: Problem, arch: str) -> float:
    gemms_us = sum(gemm_us(gemm_knobs(knobs, gemm), gemm, problem) for gemm in GEMMS)
    pairs = sum(rows * experts for rows, experts in expert_rows(problem))
    return _LAUNCHES_US + gemms_us + 2 * (pairs + problem.m) * problem.k / _MEMORY_RATE


@lru_cache(maxsize=256)
def expert_rows(problem: Problem) -> tuple[tuple[int, float], ...]:
    """Each count of tokens that an expert may get, and how many experts get it on average."""
    import numpy as np

    operation = as_experts(problem.operation)
    picked = chances(operation.loads, operation.top_k)[: operation.experts]
    drawn = np.random.default_rng(0).binomial(problem.m, picked, (_SAMPLED_ROUTINGS, len(picked)))
    steps = Counter((-(-drawn[drawn > 0] // TILE_ROW_STEP)).tolist())
    found = ((min(n * TILE_ROW_STEP, problem.m), c / _SAMPLED_ROUTINGS) for n, c in steps.items())
    return tuple(sorted(found)) or ((1, 1.0),)


@lru_cache(maxsize=2**14)
def gemm_us(values: tuple[KnobValue, ...], gemm: str, problem: Problem) -> float:
    plan = as_dense_gemm(values, gemm, as_experts(problem.operation))[1]
    columns, k = (problem.k, problem.n) if gemm == DOWN else (problem.n, problem.k)
    column_tiles, cluster = ceil(columns / plan.result_columns), plan.cluster[1]
    weight_bytes = column_tiles * plan.weight_bytes * k / plan.tile[2]
    tiles = busy_us = moved = longest_us = 0.0
    for rows, experts in expert_rows(problem):
        parts = ceil(rows / plan.span_rows) * cluster
        tile_us = _tile_us(plan, ceil(rows / parts), k)
        tiles += experts * parts * column_tiles
        busy_us += experts * parts * column_tiles * tile_us
        moved += experts * (
            weight_bytes + rows * (columns * plan.out_bytes + k * (gemm != GATE_UP))
        )
        longest_us = max(longest_us, tile_us)
    # The SMs finish some part of a tile apart.
    sms_us = max(longest_us, busy_us / _SMS + longest_us / 3)
    stage_bytes = plan.weight_bytes / cluster
    in_flight = min(tiles, _SMS * _ctas_per_sm(plan)) * (plan.stages - 0.5) * stage_bytes
    memory_us = moved / _MEMORY_RATE * _soft_max(1, _MEMORY_RATE * _MEMORY_LATENCY_US / in_flight)
    memory_us *= 1 + _SHORT_READS * (_LINE_BYTES / (plan.tile[2] * plan.element_bytes)) ** 1.5
    if dict(zip(GEMM_KNOBS, values, strict=True))["l2_policy"] == "normal":
        memory_us *= _KEEPING_WEIGHTS
    # With two stages, or three of one line, the loads no longer hide behind the WGMMAs.
    if plan.stages < 3 or plan.stages * plan.tile[2] * plan.element_bytes < 4 * _LINE_BYTES:
        sms_us, memory_us = sms_us * _SHALLOW_PIPELINE, memory_us * _SHALLOW_READS
    return _soft_max(sms_us, memory_us) * (_SPILLING if plan.spills else 1)


def _tile_us(plan: GemmPlan, rows: int, k: int) -> float:
    width = next((each for each in plan.widths if each >= rows), rows)
    depth = ceil(k / plan.tile[2]) * plan.tile[2] * plan.element_bytes
    mma_us = plan.tile[0] * max(width, _LEAST_BUSY_WIDTH) * depth / _MMA_RATE
    mma_us *= _PROMOTION[plan.operation.scales]
    if plan.consumer_threads == WARPGROUP_THREADS or plan.consumer_groups > 1:
        mma_us *= _ONE_WARPGROUP
    if isinstance(plan, PackedGemmPlan) and plan.warpgroups[0] * _ctas_per_sm(plan) == 1:
        mma_us *= _LONE_UNPACKING
    # Packed weights are as many bytes as this many rows.
    weight_rows = plan.weight_bytes / (plan.tile[2] * plan.element_bytes)
    load_us = (weight_rows / plan.cluster[1] + rows) * depth / _L2_RATE
    is_overlapped = plan.consumer_groups > 1 or _ctas_per_sm(plan) > 1
    epilogue_us = _TILE_US + _RESULT_US * plan.tile[0] * rows
    return _soft_max(mma_us, load_us) + epilogue_us * (0.25 if is_overlapped else 1)


def _ctas_per_sm(plan: GemmPlan) -> int:
    registers = (plan.consumer_threads + PRODUCER_THREADS) * plan.consumer_registers
    shared = ARCHITECTURES["sm90"].shared_bytes_per_block // plan.shared_bytes
    return max(1, min(shared, REGISTERS_PER_SM // registers))


def _soft_max(first: float, second: float) -> float:
    return float((first**_SHARPNESS + second**_SHARPNESS) ** (1 / _SHARPNESS))
