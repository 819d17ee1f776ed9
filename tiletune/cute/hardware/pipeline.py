"""The shared memory that one stage of a pipeline takes."""

from typing import NamedTuple

from tiletune.cuda.architectures import MBARRIER_BYTES
from tiletune.cute.hardware.mma_atoms import element_bits, parse_mma_atom

# UMMA's scale factors lie in blocks of this many rows, with one byte for each factor.
SCALE_BLOCK_ROWS = 128


class StageBytes(NamedTuple):
    a: int
    b: int
    scales: int
    barriers: int

    def __str__(self) -> str:
        names = ("A", "B", "scales", "barriers")
        return " + ".join(f"{name} {n:,}" for name, n in zip(names, self, strict=True) if n)


def stage_bytes(dtype: str, tile: tuple[int, int, int], mma_atom: str = "") -> StageBytes:
    """In one CTA, without padding."""
    atom = parse_mma_atom(mma_atom) if mma_atom else None
    (m, n, k), ctas = tile, atom.ctas if atom else 1
    a, b = (-(-rows // ctas) * k * element_bits(dtype, mma_atom) // 8 for rows in (m, n))
    scales = 0
    if atom and atom.umma and atom.umma.scale_vector:
        # Both CTAs of a pair need all of B's scales.
        blocks = sum(-(-rows // SCALE_BLOCK_ROWS) for rows in (m // ctas, n))
        scales = blocks * SCALE_BLOCK_ROWS * -(-k // atom.umma.scale_vector)
    if atom and atom.umma and atom.umma.a_in_tmem:
        a = 0
    # A TMA pipeline has a "full" and an "empty" mbarrier for each stage.
    return StageBytes(a, b, scales, 2 * MBARRIER_BYTES if atom and atom.reads_smem else 0)
