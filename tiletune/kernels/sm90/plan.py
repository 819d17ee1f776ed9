"""Everything that follows from an sm90 config's knobs."""

from collections.abc import Mapping, Sequence
from math import ceil, gcd
from typing import NamedTuple

from tiletune.cuda.architectures import (
    ARCHITECTURES,
    MBARRIER_BYTES,
    WARP_THREADS,
    WARPGROUP_THREADS,
)
from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.cute.hardware.registers import RegisterSplit, registers_at_launch, split_registers
from tiletune.kernels.knobs import grid_of
from tiletune.kernels.sm90.staging import Staging, plan_staging
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.kinds.dense import SCALE_BLOCK, Dense, as_dense
from tiletune.model.problems.operation import ELEMENT_BYTES, Operation

SWIZZLE_BYTES = {"none": 16, "32B": 32, "64B": 64, "128B": 128}

PRODUCER_THREADS = WARPGROUP_THREADS
_SCALES_IN_A_COPY = 4
_FP8_PROMOTION_INTERVAL = 128
_SHARED_BYTES = ARCHITECTURES["sm90"].shared_bytes_per_block

_PREFERRED_PRODUCER_REGISTERS = 40
# The registers that a consumer thread needs beside its accumulators to avoid spills.
_CONSUMER_OVERHEAD_REGISTERS = 42
_SCALE_LOADER_REGISTERS = 8


class Sm90Plan(NamedTuple):
    """With `swapped`, M and N are those of the transposed product: N counts the tokens."""

    operation: Dense
    tile: tuple[int, int, int]
    # The warpgroups along M and N in each consumer group.
    warpgroups: tuple[int, int]
    # Two for ping-pong, where each group computes its own tile.
    consumer_groups: int
    swizzle_bytes: int
    stages: int
    cluster: tuple[int, int]
    splits: int
    overlaps_edges: bool
    swapped: bool

    @classmethod
    def of(cls, knobs: Mapping[str, KnobValue], operation: Operation) -> "Sm90Plan":
        return cls(
            as_dense(operation),
            (int(knobs["tile_m"]), int(knobs["tile_n"]), int(knobs["tile_k"])),
            grid_of(knobs["atom_layout"]),
            2 if knobs["schedule"] == "pingpong" else 1,
            SWIZZLE_BYTES[str(knobs["swizzle"])],
            int(knobs["stages"]),
            grid_of(knobs["cluster"]),
            int(knobs["split_k"]),
            knobs.get("edges") == "overlap",
            knobs.get("swap_ab") == "yes",
        )

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.operation.dtype]

    @property
    def out_bytes(self) -> int:
        return ELEMENT_BYTES[self.operation.out_dtype]

    @property
    def atom_n(self) -> int:
        return max(1, self.tile[1] // self.warpgroups[1])

    @property
    def least_atom_n(self) -> int:
        """With swap_ab, a launch may narrow the atom by a quarter. Each width adds a main loop."""
        narrowing = self.atom_n // 4 // TILE_ROW_STEP * TILE_ROW_STEP
        return self.atom_n - narrowing if self.swapped else self.atom_n

    @property
    def widths(self) -> Sequence[int]:
        """The values of WGMMA's N that the binary has a main loop for."""
        return range(self.least_atom_n, self.atom_n + 1, TILE_ROW_STEP)

    @property
    def result_atom_n(self) -> int:
        """The columns that an atom stores. A gate makes one of two."""
        return max(1, self.atom_n // 2) if self.operation.gate and not self.swapped else self.atom_n

    @property
    def atoms_m(self) -> int:
        """A warpgroup's atoms."""
        return ceil(self.tile[0] / (WGMMA_M * self.warpgroups[0]))

    @property
    def accumulators(self) -> int:
        """The accumulator registers of one thread."""
        return self.atoms_m * self.atom_n // 2

    @property
    def promotes(self) -> bool:
        return self.operation.promotes

    @property
    def promote_k(self) -> int:
        return gcd(self.tile[2], _FP8_PROMOTION_INTERVAL)

    @property
    def span_n(self) -> int:
        """The columns of an atom that always share one block scale."""
        return gcd(self.result_atom_n, SCALE_BLOCK)

    @property
    def consumer_threads(self) -> int:
        return WARPGROUP_THREADS * self.warpgroups[0] * self.warpgroups[1] * self.consumer_groups

    @property
    def staging(self) -> Staging:
        room = _SHARED_BYTES - self.stages * self.stage_bytes - self._other_bytes
        atoms = ceil(self.atoms_m / 2) if self.operation.gate and self.swapped else self.atoms_m
        warps = self.consumer_threads // WARP_THREADS
        return plan_staging(self.result_atom_n, atoms, warps, self.out_bytes, room, self.swapped)

    @property
    def tile_bytes(self) -> int:
        """The bytes of A and B in one stage."""
        m, n, k = self.tile
        return (m + n) * k * self.element_bytes

    @property
    def scale_bytes(self) -> int:
        """The bytes of block scales in one stage."""
        if self.operation.scales != "block":
            return 0
        m, n, k = self.tile
        copies = ceil((m + n // self.span_n) / _SCALES_IN_A_COPY)
        scales = k // self.promote_k * copies * _SCALES_IN_A_COPY
        return scales * ELEMENT_BYTES["f32"]

    @property
    def stage_bytes(self) -> int:
        return self.tile_bytes + self.scale_bytes + 2 * MBARRIER_BYTES

    @property
    def extra_bytes(self) -> int:
        """Shared memory beside the stages."""
        return self._other_bytes + (self.staging.bytes if self.splits == 1 else 0)

    @property
    def _other_bytes(self) -> int:
        m, n, k = self.tile
        order_barriers = self.consumer_groups * MBARRIER_BYTES if self.consumer_groups > 1 else 0
        # An atom's idle rows may reach past B's tile in the last stage.
        row_bytes = self.swizzle_bytes if self.operation.a_major == "k" else k * self.element_bytes
        overhang = max(0, (WGMMA_M - m) * row_bytes - n * k * self.element_bytes)
        return order_barriers + overhang

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_bytes + self.extra_bytes

    @property
    def register_split(self) -> RegisterSplit | None:
        """What setmaxnreg asks for, or None where equal shares are enough."""
        partial_accumulators = self.atom_n // 2 if self.promotes else 0
        wanted = self.accumulators + partial_accumulators + _CONSUMER_OVERHEAD_REGISTERS
        at_launch = registers_at_launch(self.consumer_threads + PRODUCER_THREADS)
        split = split_registers(
            self.consumer_threads, PRODUCER_THREADS, _PREFERRED_PRODUCER_REGISTERS
        )
        # A producer that loads block scales needs these registers more than the consumers.
        if split.consumer < wanted - (_SCALE_LOADER_REGISTERS if self.scale_bytes else 0):
            split = split_registers(self.consumer_threads, PRODUCER_THREADS)
        return split if at_launch < min(wanted, split.consumer) else None
