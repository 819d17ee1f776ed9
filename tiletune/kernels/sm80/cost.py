"""The sm80 family's analytic cost model. It is derived from data sheets, not fitted to timings."""

from functools import cache

from tiletune.cuda.architectures import ARCHITECTURES, REGISTERS_PER_SM, WARP_THREADS
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.kernels.family import CostFactor, Knobs
from tiletune.kernels.knobs import grid_of
from tiletune.kernels.order_cost import TILE_ORDER
from tiletune.kernels.sm80.plan import ELEMENT_BYTES
from tiletune.kernels.sm80.smem_knobs import smem_atom_layout, swizzle_triple
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.problem import Problem

# For each architecture's best-known card: the clock in MHz, and DRAM bytes per cycle.
_CARDS = {
    "sm80": (1410, 1200),
    "sm86": (1700, 500),
    "sm89": (2500, 370),
    "sm90": (1700, 1750),
    "sm100": (1850, 3800),
    "sm103": (1850, 3800),
    "sm120": (2400, 680),
    "sm121": (2400, 100),
}
_LAUNCH_US = 2.5
# In bytes a cycle.
_SHARED_MEMORY_RATE = 128
_SM_LOAD_RATE = 40
_SM_STORE_RATE = 24
_MEMORY_LATENCY_CYCLES = 700
_BARRIER_CYCLES = 40
_OVERHEAD_REGISTERS = 56
_COPY_COST = {16: 3.0, 32: 1.5, 64: 1.15}
# ldmatrix reads 8 rows of 8 elements at a time, from 8 groups of banks.
_MATRIX = 8


def _tiling_us(knobs: Knobs, problem: Problem, arch: str) -> float:
    m, n, k, stages = (int(knobs[name]) for name in ("tile_m", "tile_n", "tile_k", "stages"))
    warps_m, warps_n = grid_of(knobs["atom_layout"])
    limits, (clock_mhz, dram_rate) = ARCHITECTURES[arch], _CARDS[arch]
    stage_bytes = (m + n) * k * ELEMENT_BYTES
    registers = m * n + _OVERHEAD_REGISTERS * WARP_THREADS * warps_m * warps_n
    ctas = problem.batch * -(-problem.m // m) * -(-problem.n // n)
    per_sm = -(-ctas // limits.usual_sm_count)
    occupancy = min(
        limits.shared_bytes_per_block // (stages * stage_bytes), REGISTERS_PER_SM // registers
    )
    resident = max(1, min(occupancy, per_sm))

    # Cycles for one stage of one CTA. Higher occupancy hides more of the latency.
    multiplying = 2 * m * n * k / limits.flops_per_sm_clock
    fragments = (m * warps_n + n * warps_m) * k * ELEMENT_BYTES
    reading = (fragments + stage_bytes) / _SHARED_MEMORY_RATE
    waiting = _MEMORY_LATENCY_CYCLES / (max(1, stages - 1) * resident)
    parts = (multiplying, reading, stage_bytes / _SM_LOAD_RATE, waiting)
    step = max(parts) + 0.15 * (sum(parts) - max(parts)) + _BARRIER_CYCLES / resident
    storing = min(m, problem.m) * n * ELEMENT_BYTES / _SM_STORE_RATE
    ends = (_MEMORY_LATENCY_CYCLES + storing) / resident
    computing = per_sm * (step * -(-problem.k // k) + ends)
    streaming = problem.bytes / dram_rate
    return _LAUNCH_US + (max(computing, streaming) + 0.1 * min(computing, streaming)) / clock_mhz


def _bank_conflicts(knobs: Knobs, problem: Problem, arch: str) -> float:
    return _layout_cost(knobs["smem_atom"], knobs["swizzle"])


@cache
def _layout_cost(smem_atom: KnobValue, swizzle: KnobValue) -> float:
    atom, swizzled = parse_layout(smem_atom_layout(smem_atom)), Swizzle(*swizzle_triple(swizzle))
    # The atom's first indices run down its rows.
    groups = {swizzled(atom(row)) // _MATRIX % _MATRIX for row in range(min(_MATRIX, atom.size))}
    # With a swizzle over padding, each address must be computed in the main loop.
    arithmetic = 1.1 if "+" in str(smem_atom) and swizzle != "none" else 1
    return (1 + 0.25 * (_MATRIX / len(groups) - 1)) * arithmetic


def _copy_width(knobs: Knobs, problem: Problem, arch: str) -> float:
    return _COPY_COST.get(int(knobs["copy_bits"]), 1.0)


COST_FACTORS = (
    CostFactor(("tile_m", "tile_n", "tile_k", "stages", "atom_layout"), _tiling_us),
    CostFactor(("smem_atom", "swizzle"), _bank_conflicts),
    CostFactor(("copy_bits",), _copy_width),
    TILE_ORDER,
)
