"""Everything that follows from the knobs of one of an expert layer's two GEMMs."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from math import ceil
from typing import ClassVar

from tiletune.cuda.architectures import MBARRIER_BYTES
from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.cute.hardware.registers import RegisterSplit, registers_at_launch, split_registers
from tiletune.kernels.sm90.family import Sm90Family
from tiletune.kernels.sm90.plan import PRODUCER_THREADS, Sm90Plan
from tiletune.kernels.sm90_mixed.plan import packed_stage_bytes
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.kinds.dense import GATE_TERMS, Dense
from tiletune.model.problems.kinds.experts import Experts, as_experts
from tiletune.model.problems.kinds.grouped import Grouped
from tiletune.model.problems.operation import ELEMENT_BYTES, Operation
from tiletune.model.problems.packed_layout import PackedLayout
from tiletune.model.problems.problem import Problem

GATE_UP, DOWN = GEMMS = ("gate_up", "down")
# The grouped GEMM by itself.
GROUPED = "grouped"
# Each GEMM has these knobs of the dense kernel. The down GEMM's names start with "down_".
GEMM_KNOBS = (
    *("tile_m", "tile_n", "tile_k", "atom_layout", "swizzle"),
    *("stages", "cluster", "schedule", "l2_policy"),
)

_DENSE = Sm90Family()
# As in tile_queue.cuh and token_scales.cuh.
_SPARE_SLOTS, _SLOT_BYTES = 4, 32
_TOKEN_SCALE_STEP, _ATOM_SCALE_STEP = 16, 4
# The gather warps keep the index of each row that they copy, so they take the most that is spare.
_GATHER_REGISTERS = (56, 40)
# What a consumer likes to have beside its values, and how many of those it can do without.
_OVERHEAD_REGISTERS, _SQUEEZED_REGISTERS = 42, 12
# A tile this much narrower than the widest waits for its weights, whatever its WGMMAs take.
_FINE_WIDTHS, _COARSE_STEP = 6, 32
_PACKED_WIDTHS, _UNPACKING_REGISTERS = 3, 50


def knob_name(gemm: str, knob: str) -> str:
    return f"{gemm}_{knob}" if gemm == DOWN else knob


class GemmPlan(Sm90Plan):
    """The dense kernel's plan with swap_ab, with this family's widths and shared memory."""

    @property
    def widths(self) -> Sequence[int]:
        """Each adds a main loop to compile, so only those near the widest are 8 apart."""
        fine = range(self.atom_n, 0, -TILE_ROW_STEP)[:_FINE_WIDTHS]
        return sorted({*fine, *range(_COARSE_STEP, fine[-1], _COARSE_STEP)})

    @property
    def weight_bytes(self) -> int:
        """Their part of a stage."""
        return self.tile[0] * self.tile[2] * self.element_bytes

    @property
    def span_rows(self) -> int:
        """The most tokens of one cluster's tile."""
        return self.tile[1] * self.cluster[1]

    @property
    def result_columns(self) -> int:
        return self.tile[0] // 2 if self.operation.gate else self.tile[0]

    @property
    def scale_bytes(self) -> int:
        if self.operation.scales != "block":
            return 0
        m, n, k = self.tile
        tokens = ceil(n / _TOKEN_SCALE_STEP) * _TOKEN_SCALE_STEP
        atoms = ceil(m / WGMMA_M / _ATOM_SCALE_STEP) * _ATOM_SCALE_STEP
        return k // self.promote_k * (tokens + atoms) * ELEMENT_BYTES["f32"]

    @property
    def _other_bytes(self) -> int:
        return 2 * MBARRIER_BYTES + (self.stages + _SPARE_SLOTS) * _SLOT_BYTES

    @property
    def consumer_registers(self) -> int:
        """About what a consumer thread needs."""
        partial_accumulators = self.atom_n // 2 if self.promotes else 0
        token_scales = self.atom_n // 4 if self.scale_bytes else 0
        return self.accumulators + partial_accumulators + token_scales + _OVERHEAD_REGISTERS

    @property
    def spills(self) -> bool:
        return self.consumer_registers > self._splits[-1].consumer + _SQUEEZED_REGISTERS

    @property
    def register_split(self) -> RegisterSplit | None:
        wanted, splits = self.consumer_registers, self._splits
        split = next((each for each in splits if each.consumer >= wanted), splits[-1])
        at_launch = registers_at_launch(self.consumer_threads + PRODUCER_THREADS)
        return split if at_launch < min(wanted, split.consumer) else None

    @property
    def _splits(self) -> list[RegisterSplit]:
        threads = self.consumer_threads, PRODUCER_THREADS
        return [split_registers(*threads, each) for each in _GATHER_REGISTERS]


class PackedGemmPlan(GemmPlan):
    """That of a GEMM with 4-bit weights. Its `operation` has the dequantised ones."""

    layout: ClassVar[PackedLayout]

    @property
    def widths(self) -> Sequence[int]:
        """Up to 32 tokens the unpacking takes the time. More loops would serialise the WGMMAs."""
        return sorted(
            {self.atom_n, *range(_COARSE_STEP, self.atom_n, _COARSE_STEP)[:_PACKED_WIDTHS]}
        )

    @property
    def weight_bytes(self) -> int:
        return packed_stage_bytes(self.layout, self.tile)

    @property
    def tile_bytes(self) -> int:
        return self.weight_bytes + self.tile[1] * self.tile[2] * self.element_bytes

    @property
    def consumer_registers(self) -> int:
        return super().consumer_registers + _UNPACKING_REGISTERS

    @property
    def spills(self) -> bool:
        return GemmPlan(*self).spills


@cache
def _packed_plan(layout: PackedLayout) -> type[PackedGemmPlan]:
    """A class for each layout, since a plan is a tuple with the dense kernel's fields."""
    return type(PackedGemmPlan.__name__, (PackedGemmPlan,), {"layout": layout})


def layer_operation_of(operation: Operation) -> Experts:
    """A grouped GEMM is planned as part of a layer that routes each row to one expert."""
    return operation.as_layer if isinstance(operation, Grouped) else as_experts(operation)


def layer_problem_of(problem: Problem) -> Problem:
    return problem.doing(layer_operation_of(problem.operation))


def gemm_knobs(knobs: Mapping[str, KnobValue], gemm: str) -> tuple[KnobValue, ...]:
    return tuple(knobs[knob_name(gemm, name)] for name in GEMM_KNOBS)


@lru_cache(maxsize=4096)
def as_dense_gemm(
    values: tuple[KnobValue, ...], gemm: str, operation: Experts
) -> tuple[Config, GemmPlan]:
    """The config of the dense family whose code this GEMM shares, and its plan."""
    terms = operation.epilogue.split("+")
    if gemm == GATE_UP and operation.is_gated:
        # The clamped forms pair their rows as SwiGLU does.
        terms.append(operation.activation if operation.activation in GATE_TERMS else "swiglu")
    # Here the L2 policy is an argument of the launch, so it must not change the source.
    knobs = dict(zip(GEMM_KNOBS, values, strict=True)) | {"swap_ab": "yes", "l2_policy": "normal"}
    config = _DENSE.config(**knobs)
    plan = Sm90Plan.of(config.knobs, Dense.parse(dtype=operation.dtype, epilogue=terms))
    kind = GemmPlan if operation.weights == "none" else _packed_plan(operation.layout)
    return config, kind(*plan)
