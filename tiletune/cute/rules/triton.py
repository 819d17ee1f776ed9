"""Rules on a Triton matmul, whose shared memory its compiler lays out."""

from tiletune.cuda.architectures import ARCHITECTURES, MAX_THREADS, WARP_THREADS
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.cute.hardware.pipeline import stage_bytes
from tiletune.cute.hardware.umma import UMMA_ARCHS
from tiletune.cute.rules.rule import Triple, Violation, error

TRITON = "triton"
DEFAULT_WARPS = 4
_VECTOR_BYTES = 16


def _power_of_two(number: int) -> int:
    """The least one that is not below the number."""
    return 1 << (number - 1).bit_length()


def _has_asynchronous_mma(arch: str, dtype: str, tile: Triple, warps: int) -> bool:
    """Whether Triton uses WGMMA or UMMA, which read the buffers that the loads fill."""
    if tile[0] % WGMMA_M or tile[1] % 8 or dtype in ("f32", "f64"):
        return False
    if arch in UMMA_ARCHS:
        return warps in (4, 8) and dtype not in ("i8", "u8")
    return arch == "sm90" and warps % 4 == 0


def triton_buffers(
    arch: str, dtype: str, tile: Triple, stages: int, warps: int, majors: str
) -> tuple[int, int]:
    """The tiles of A and of B that Triton 3.6 keeps at the least, if it pipelines their loads."""
    if stages == 1 and ELEMENT_BYTES[dtype] == 1:
        # The operands may pass through the same bytes, one after the other.
        return (1, 0) if tile[0] > tile[1] else (0, 1)
    is_asynchronous = _has_asynchronous_mma(arch, dtype, tile, warps)
    # mma.sync has its tile in registers while the next are loaded, which saves one buffer.
    buffers = stages if is_asynchronous else max(1, stages - 1)

    def of(rows: int, major: str) -> int:
        """An MN-major operand has no pipeline if WGMMA cannot read it, or its rows are short."""
        size = ELEMENT_BYTES[dtype]
        needs_transposing = is_asynchronous and arch == "sm90" and size == 1
        return (
            1 if major != "k" and (needs_transposing or rows * size <= _VECTOR_BYTES) else buffers
        )

    return of(tile[0], majors[0]), of(tile[1], majors[1])


def triton_overflow(
    arch: str, dtype: str, tile: Triple, stages: int, warps: int, majors: str
) -> Violation | None:
    stage = stage_bytes(dtype, tile)
    of_a, of_b = triton_buffers(arch, dtype, tile, stages, warps, majors)
    needed = of_a * stage.a + of_b * stage.b
    limit = ARCHITECTURES[arch].shared_bytes_per_block
    if needed <= limit:
        return None
    fitting = stages + (limit - needed) // sum(stage)
    return Violation(
        f"Triton asks for at least {needed:,} B of shared memory: with num_stages = {stages}, it "
        f"keeps {of_a} x A {stage.a:,} + {of_b} x B {stage.b:,}. The limit on {arch} is "
        f"{limit:,} B. If you have the compiler's own figure, give it as shared_bytes.",
        f"stages = {fitting}, or a smaller tile" if sum(stage) <= limit else "a smaller tile",
    )


@error
def triton_refuses_shape(
    language: str, tile: Triple, dtype: str = "f16", num_warps: int = DEFAULT_WARPS
) -> Violation | None:
    if language != TRITON:
        return None
    warps = min(_power_of_two(num_warps), MAX_THREADS // WARP_THREADS)
    if num_warps != warps:
        return Violation(
            f"num_warps = {num_warps}, and Triton takes a power of two that fits a CTA.",
            f"num_warps = {warps}",
        )
    least_k = 32 if ELEMENT_BYTES[dtype] == 1 else 16
    m, n, k = map(_power_of_two, tile)
    if tile == (m, n, max(k, least_k)):
        return None
    return Violation(
        f"The tile is {'x'.join(map(str, tile))}. tl.arange takes only powers of two, and tl.dot "
        f"needs a K of {least_k} or more.",
        f"tile = {[m, n, max(k, least_k)]}",
    )
