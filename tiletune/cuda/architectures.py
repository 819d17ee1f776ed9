"""The limits of each NVIDIA architecture."""

from dataclasses import dataclass

from tiletune.model.errors import one_of

KIB = 1024
GIB = 1024**3

WARP_THREADS = 32
WARPGROUP_THREADS = 128
MAX_THREADS = 1024
REGISTERS_PER_SM = 65536
MAX_REGISTERS_PER_THREAD = 255
MBARRIER_BYTES = 8

# The CTAs that a cluster may have once its kernel opts out of the portable limit.
NON_PORTABLE_CLUSTER_SIZE = 16

TMA_MAX_BOX_EXTENT = 256
TMA_PITCH_ALIGNMENT = 16


@dataclass(frozen=True)
class Architecture:
    name: str
    compiler_target: str
    shared_bytes_per_block: int
    # The portable limit; 1 where there are no clusters.
    max_cluster_size: int
    # The memory of the largest card. It limits a problem's size when there is no GPU to ask.
    max_memory_bytes: int
    # Of the best-known card: A100, RTX 3090, RTX 4090, H100 SXM, B200, B300, RTX 5090 and GB10.
    usual_sm_count: int
    # Dense tensor-core FLOPs, for 16-bit inputs and fp32 accumulators. GeForce cards reach half.
    flops_per_sm_clock: int


ARCHITECTURES = {
    arch.name: arch
    for arch in (
        Architecture("sm80", "sm_80", 163 * KIB, 1, 80 * GIB, 108, 2048),
        Architecture("sm86", "sm_86", 99 * KIB, 1, 48 * GIB, 82, 1024),
        Architecture("sm89", "sm_89", 99 * KIB, 1, 48 * GIB, 128, 1024),
        Architecture("sm90", "sm_90a", 227 * KIB, 8, 144 * GIB, 132, 4096),
        Architecture("sm100", "sm_100a", 227 * KIB, 8, 192 * GIB, 148, 8192),
        Architecture("sm103", "sm_103a", 227 * KIB, 8, 288 * GIB, 148, 8192),
        Architecture("sm120", "sm_120", 99 * KIB, 8, 96 * GIB, 170, 1024),
        Architecture("sm121", "sm_121a", 99 * KIB, 8, 128 * GIB, 48, 1024),
    )
}


def parse_arch(name: str) -> str:
    """Also reads the compiler's spellings, such as sm_90a and sm_100f, and CUTLASS's arch::Sm90."""
    spelling = str(name).rpartition("::")[2].strip().lower().replace("_", "").rstrip("af")
    return spelling if spelling in ARCHITECTURES else one_of("architecture", name, ARCHITECTURES)
