"""Everything that follows from an sm90_mixed config's knobs."""

from functools import cache
from math import ceil
from typing import NamedTuple

from tiletune.cuda.architectures import (
    ARCHITECTURES,
    KIB,
    MBARRIER_BYTES,
    WARP_THREADS,
    WARPGROUP_THREADS,
)
from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.cute.hardware.registers import (
    WGMMA_OVERHEAD_REGISTERS,
    RegisterSplit,
    registers_at_launch,
    split_registers,
)
from tiletune.kernels.family import Knobs
from tiletune.kernels.sm90.staging import Staging, plan_staging
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.kinds.mixed_input import MixedInput, as_mixed_input
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.packed_layout import BLOCK_DEPTH, HALF_BYTES, PackedLayout

ELEMENT_BYTES = 2
SHARED_BYTES = ARCHITECTURES["sm90"].shared_bytes_per_block
_SUM_BYTES = 4
_LOADING_WARPS = 2
_PRODUCER_REGISTERS = 40
# Beside its accumulators: two sets of fragments, two slices, and addresses.
_OTHER_REGISTERS, _FEWEST_OTHER_REGISTERS = 72, 56
# Up to this many tokens, plain stores end sooner than a staged TMA store.
_MOST_TOKENS_STORED_DIRECTLY = 32
# With more, one WGMMA lasts long enough to hide the unpacking for the next.
_MOST_ACCUMULATORS_FOR_LONG_SETS = 16
# With the main loops of more widths, ptxas runs out of registers and serialises the WGMMAs.
_MOST_NARROWING = 24


@cache
def along_m_and_k(value: KnobValue) -> tuple[int, int]:
    along_m, _, along_k = map(int, str(value).split("x"))
    return along_m, along_k


class MixedPlan(NamedTuple):
    """M and N are those of the transposed product: M counts weights' rows, and N tokens."""

    operation: MixedInput
    tile: tuple[int, int, int]
    warpgroups_m: int
    # They take alternate stages.
    consumer_groups: int
    stages: int
    # The CTAs that share a tile's tokens by multicast.
    cluster_m: int
    # The CTAs that share a tile's K.
    cluster_k: int
    splits: int

    @classmethod
    def of(cls, knobs: Knobs, operation: Operation) -> "MixedPlan":
        return cls(
            as_mixed_input(operation),
            (int(knobs["tile_m"]), int(knobs["tile_n"]), int(knobs["tile_k"])),
            *along_m_and_k(knobs["atom_layout"]),
            int(knobs["stages"]),
            *along_m_and_k(knobs["cluster"]),
            int(knobs["split_k"]),
        )

    @property
    def parts(self) -> int:
        """The partial sums of a tile that are added in shared memory."""
        return self.consumer_groups * self.cluster_k

    @property
    def atoms(self) -> int:
        """A warpgroup's atoms."""
        return ceil(self.tile[0] / (WGMMA_M * self.warpgroups_m))

    @property
    def accumulators(self) -> int:
        return self.atoms * self.tile[1] // 2

    @property
    def set_steps(self) -> int:
        """The WGMMAs that are unpacked, and committed, together."""
        is_short = self.accumulators <= _MOST_ACCUMULATORS_FOR_LONG_SETS
        if is_short and not self.stages_output:
            return 4 if self.tile[2] >= BLOCK_DEPTH else 2
        return 2 if self._spare_registers > _OTHER_REGISTERS else 1

    @property
    def spills(self) -> bool:
        at_launch = registers_at_launch(self.consumer_threads + self.producer_threads)
        is_too_wide = self.tile[1] // 2 + WGMMA_OVERHEAD_REGISTERS > at_launch
        return is_too_wide or self._spare_registers < _FEWEST_OTHER_REGISTERS

    @property
    def stages_output(self) -> bool:
        return self.parts * self.splits == 1 and self.tile[1] > _MOST_TOKENS_STORED_DIRECTLY

    @property
    def least_tile_n(self) -> int:
        """A launch may narrow a staged tile. Each width adds a main loop."""
        narrowing = min(_MOST_NARROWING, self.tile[1] // 4 // TILE_ROW_STEP * TILE_ROW_STEP)
        return self.tile[1] - narrowing if self.stages_output else self.tile[1]

    @property
    def shrinks_tokens(self) -> bool:
        """Whether only M rows are loaded, where M is less than the tile."""
        return not self.stages_output and self.cluster_m == 1

    @property
    def consumer_threads(self) -> int:
        return WARPGROUP_THREADS * self.warpgroups_m * self.consumer_groups

    @property
    def register_split(self) -> RegisterSplit | None:
        """What setmaxnreg asks for, or None where equal shares are enough."""
        at_launch = registers_at_launch(self.consumer_threads + WARPGROUP_THREADS)
        wanted = self.accumulators + _OTHER_REGISTERS
        split = split_registers(self.consumer_threads, WARPGROUP_THREADS, _PRODUCER_REGISTERS)
        if split.consumer < wanted:
            split = split_registers(self.consumer_threads, WARPGROUP_THREADS)
        return split if at_launch < min(wanted, split.consumer) else None

    @property
    def producer_threads(self) -> int:
        return WARPGROUP_THREADS if self.register_split else _LOADING_WARPS * WARP_THREADS

    @property
    def weight_bytes(self) -> int:
        return packed_stage_bytes(self.operation.layout, self.tile)

    @property
    def stage_bytes(self) -> int:
        tokens = self.tile[1] * self.tile[2] * ELEMENT_BYTES
        return self.weight_bytes + tokens + 2 * MBARRIER_BYTES

    @property
    def staging(self) -> Staging:
        room = SHARED_BYTES - self.stages * self.stage_bytes - self._barrier_bytes
        warps = self.consumer_threads // WARP_THREADS
        return plan_staging(self.tile[1], self.atoms, warps, ELEMENT_BYTES, room, transposed=True)

    @property
    def extra_bytes(self) -> int:
        """Shared memory beside the stages: D's staging area, or the other parts' sums."""
        if self.stages_output:
            return self._barrier_bytes + self.staging.bytes
        owners = ceil(self._group_warps / self.cluster_k)
        sums = owners * (self.parts - 1) * WARP_THREADS * self.accumulators
        return self._barrier_bytes + _in_kib(sums * _SUM_BYTES)

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes + self.extra_bytes

    @property
    def _spare_registers(self) -> int:
        """The most that a consumer can have beside its accumulators."""
        available = split_registers(self.consumer_threads, WARPGROUP_THREADS).consumer
        return available - self.accumulators

    @property
    def _group_warps(self) -> int:
        return self.warpgroups_m * WARPGROUP_THREADS // WARP_THREADS

    @property
    def _barrier_bytes(self) -> int:
        return 2 * self._group_warps * MBARRIER_BYTES


def packed_stage_bytes(layout: PackedLayout, tile: tuple[int, int, int]) -> int:
    """The weights' part of a stage. The tokens follow, and start on 1,024 bytes."""
    of_atom = tile[2] // BLOCK_DEPTH * layout.block_bytes or layout.block_bytes - HALF_BYTES
    return _in_kib(tile[0] // WGMMA_M * of_atom)


def _in_kib(size: int) -> int:
    return ceil(size / KIB) * KIB
