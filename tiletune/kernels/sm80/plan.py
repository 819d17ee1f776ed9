"""Everything that follows from an sm80 config's knobs."""

from math import gcd
from typing import NamedTuple

from tiletune.cuda.architectures import WARP_THREADS
from tiletune.kernels.knobs import grid_of
from tiletune.kernels.sm80.smem_knobs import smem_atom_layout, swizzle_triple
from tiletune.model.kernels.config import Config

ELEMENT_BYTES = 2
ATOM_M, ATOM_N, ATOM_K = 16, 8, 16


class Sm80Plan(NamedTuple):
    tile: tuple[int, int, int]
    warps: tuple[int, int]
    smem_atom: str
    swizzle: tuple[int, int, int]
    stages: int
    copy_bits: int

    @classmethod
    def of(cls, config: Config) -> "Sm80Plan":
        knobs = config.knobs
        return cls(
            (int(knobs["tile_m"]), int(knobs["tile_n"]), int(knobs["tile_k"])),
            grid_of(knobs["atom_layout"]),
            smem_atom_layout(knobs["smem_atom"]),
            swizzle_triple(knobs["swizzle"]),
            int(knobs["stages"]),
            int(knobs["copy_bits"]),
        )

    @property
    def threads(self) -> int:
        return WARP_THREADS * self.warps[0] * self.warps[1]

    @property
    def copy_elements(self) -> int:
        return max(1, self.copy_bits // (8 * ELEMENT_BYTES))

    @property
    def copy_threads(self) -> tuple[int, int]:
        """Threads along rows and along K. As many as possible go along K, which is contiguous."""
        along_k = gcd(self.threads, max(1, self.tile[2] // self.copy_elements))
        return self.threads // along_k, along_k

    @property
    def matrices_b(self) -> int:
        """The width of B's ldmatrix. x4 loads two atoms at once."""
        return 4 if self.tile[1] % (2 * ATOM_N * self.warps[1]) == 0 else 2
