"""The fitted cost model: a config's time, with constants fitted to sweeps of an H100.

It says how a config's time changes with the size. With learned_time.py's corrections it ranks the
best few hundred configs of cost.py, which is quick enough for a whole space.
"""

from typing import NamedTuple

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.hardware.mma_atoms import WGMMA_K_BYTES, WGMMA_M
from tiletune.kernels.family import Knobs
from tiletune.kernels.order_cost import RESIDENT_BYTES, is_streamed
from tiletune.kernels.sm90.cost import CACHE_LINE_BYTES, CLOCK_MHZ
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.kernels.sm90.tiling import Tiling
from tiletune.model.problems.problem import Problem

_HALF_AN_SM = ARCHITECTURES["sm90"].shared_bytes_per_block // 2


class Constants(NamedTuple):
    """From benchmarks/fit_times.py. Rates are bytes a cycle, and costs are shares of the time."""

    launch_cycles: float = 3040
    cluster_cycles: float = 181
    stage_cycles: float = 15.9
    latency_cycles: float = 65.7
    multicast_latency_cycles: float = 74.4
    split_cycles: float = 1240
    cycles_per_split: float = 21.4
    sm_load_rate: float = 78.1
    sm_store_rate: float = 62.5
    sm_dram_rate: float = 112
    l2_rate: float = 15300
    dram_rate: float = 1760
    workspace_rate: float = 1690
    # The cost of each such byte, relative to an ordinary one.
    operand_read_weight: float = 0.585
    overhang_weight: float = 0.654
    reread_weight: float = 0.809
    misaligned_weight: float = 1.6
    output_weight: float = 1.17
    narrow_chunk_weight: float = 0.609
    # Exponents of the soft maximum: the higher, the more fully concurrent work overlaps.
    step_overlap: float = 3.14
    memory_overlap: float = 3.31
    narrow_swizzle_cost: float = 0.0496
    shallow_cost: float = 0.0292
    shallow_pingpong_cost: float = 0.0465
    shared_sm_cost: float = 0.0141
    ungrouped_cost: float = 0.00384
    evicted_stream_gain: float = 0.0285
    evicted_reread_cost: float = 0.086
    evicted_output_cost: float = 0.0736


class Terms(NamedTuple):
    """The model's inputs. A step is one WGMMA's depth of K, and a flag is 0 or 1."""

    steps: float
    steps_in_flight: float
    ctas: float
    stages: float
    splits: float
    exposed_epilogues: float
    # Costs of one step: first of one CTA, then (from l2_bytes) of all CTAs.
    mma_cycles: float
    operand_read_cycles: float
    loaded_bytes: float
    overhang_bytes: float
    l2_bytes: float
    reread_bytes: float
    tile_out_bytes: float
    extra_chunks: float
    input_bytes: float
    output_bytes: float
    is_clustered: float
    is_split: float
    is_misaligned: float
    is_narrowly_swizzled: float
    is_shallow: float
    is_pingpong: float
    shares_an_sm: float
    is_ungrouped: float
    evicts: float
    is_streamed: float
    reread_share: float


def terms_of(knobs: Knobs, problem: Problem) -> Terms:
    plan = Sm90Plan.of(knobs, problem.operation)
    tiling, (m, _, k), (cluster_m, cluster_n) = Tiling.of(plan, problem), plan.tile, plan.cluster
    rows, columns, n, atom_n, down, across, waves, ctas = tiling
    stage_steps = k * plan.element_bytes / WGMMA_K_BYTES
    atoms = -(-m // WGMMA_M) * plan.warpgroups[1]
    a_bytes = ctas * min(m, rows) / cluster_n * WGMMA_K_BYTES
    b_bytes = ctas * min(n, columns) / cluster_m * WGMMA_K_BYTES
    # The larger operand comes from DRAM, and all clusters that share its lines wait for them.
    a_share = rows / (rows + columns)
    a_rereads, b_rereads = 1 - 1 / across, 1 - 1 / down
    # A cluster waits for the CTA whose share of the lines overhangs the most.
    overhang_m = min(m / cluster_n, down * m * cluster_m - rows)
    overhang_n = min(n / cluster_m, across * n * cluster_n - columns)
    fills_edges = not plan.overlaps_edges
    loaded_rows = (m if fills_edges else min(m, rows)) + n
    chunks_in_a_line = CACHE_LINE_BYTES / plan.out_bytes / plan.staging.chunk_n
    return Terms(
        steps=waves * -(-problem.k // (k * plan.splits)) * stage_steps,
        steps_in_flight=max(0.5, plan.stages - 1) * stage_steps,
        ctas=ctas,
        stages=plan.stages,
        splits=plan.splits,
        exposed_epilogues=1 if plan.consumer_groups > 1 else waves,
        mma_cycles=atoms * atom_n / 2,
        operand_read_cycles=atoms * (WGMMA_M + atom_n) * WGMMA_K_BYTES / CACHE_LINE_BYTES,
        loaded_bytes=loaded_rows * WGMMA_K_BYTES,
        overhang_bytes=(overhang_m + overhang_n) * WGMMA_K_BYTES / waves * fills_edges,
        l2_bytes=a_bytes + b_bytes,
        reread_bytes=a_bytes * a_share * a_rereads + b_bytes * (1 - a_share) * b_rereads,
        tile_out_bytes=min(m, rows) * n * plan.out_bytes,
        extra_chunks=0 if plan.splits > 1 or plan.swapped else max(0, chunks_in_a_line - 1),
        input_bytes=problem.input_bytes,
        output_bytes=problem.output_bytes,
        is_clustered=cluster_m * cluster_n > 1,
        is_split=plan.splits > 1,
        is_misaligned=problem.k * plan.element_bytes % CACHE_LINE_BYTES > 0,
        is_narrowly_swizzled=plan.swizzle_bytes < CACHE_LINE_BYTES,
        is_shallow=plan.stages < 4,
        is_pingpong=plan.consumer_groups > 1,
        shares_an_sm=plan.shared_bytes <= _HALF_AN_SM and plan.consumer_threads <= 256,
        is_ungrouped=knobs["cta_group"] == 1 and problem.input_bytes > RESIDENT_BYTES,
        evicts=knobs["l2_policy"] == "evict_first",
        is_streamed=is_streamed(problem),
        reread_share=(a_rereads if rows > columns else b_rereads) * (waves > 1),
    )


def fitted_us(terms: Terms, fit: Constants) -> float:
    """Uses arithmetic only, with flags as factors, so that the fit can pass NumPy arrays."""
    l2_bytes = terms.l2_bytes + fit.reread_weight * terms.reread_bytes
    latency = fit.latency_cycles + fit.multicast_latency_cycles * terms.is_clustered
    step = _soft_maximum(
        fit.step_overlap,
        terms.mma_cycles,
        terms.operand_read_cycles * fit.operand_read_weight,
        (terms.loaded_bytes + fit.overhang_weight * terms.overhang_bytes) / fit.sm_load_rate,
        l2_bytes * (1 + fit.misaligned_weight * terms.is_misaligned) / fit.l2_rate,
        latency / terms.steps_in_flight,
    )
    stored = terms.tile_out_bytes * (1 + fit.narrow_chunk_weight * terms.extra_chunks)
    summing = fit.split_cycles + fit.cycles_per_split * terms.splits
    summing += 2 * terms.tile_out_bytes * terms.ctas / fit.workspace_rate
    epilogue = stored / fit.sm_store_rate + terms.is_split * summing
    computing = terms.steps * step + terms.exposed_epilogues * epilogue

    dram_rate = _soft_maximum(-fit.memory_overlap, fit.dram_rate, fit.sm_dram_rate * terms.ctas)
    streaming = (terms.input_bytes + fit.output_weight * terms.output_bytes) / dram_rate + epilogue
    start = fit.launch_cycles + fit.stage_cycles * terms.stages
    start += fit.cluster_cycles * terms.is_clustered
    cycles = start + _soft_maximum(fit.memory_overlap, computing, streaming)
    return cycles / CLOCK_MHZ * (1 + _penalty(terms, fit))


def _penalty(terms: Terms, fit: Constants) -> float:
    output_share = terms.output_bytes / (terms.input_bytes + terms.output_bytes)
    evicting = fit.evicted_reread_cost * terms.reread_share + fit.evicted_output_cost * output_share
    return (
        terms.evicts * (evicting - fit.evicted_stream_gain * terms.is_streamed)
        + terms.is_narrowly_swizzled * fit.narrow_swizzle_cost
        + terms.is_shallow * (fit.shallow_cost + fit.shallow_pingpong_cost * terms.is_pingpong)
        + terms.shares_an_sm * fit.shared_sm_cost
        + terms.is_ungrouped * fit.ungrouped_cost
    )


def _soft_maximum(sharpness: float, *values: float) -> float:
    result: float = sum(value**sharpness for value in values) ** (1 / sharpness)
    return result
