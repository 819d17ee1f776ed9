"""How the sm90 epilogue uses the shared memory that the stages leave over."""

from functools import lru_cache
from math import ceil, gcd
from typing import NamedTuple

from tiletune.cuda.architectures import KIB, TMA_MAX_BOX_EXTENT

CHUNK_ROWS = 16
WIDEST_SWIZZLE_BYTES = 128
# A warp's share of a transposed chunk is as large as this many columns.
_TRANSPOSED_CHUNK_N = 32
# TMA stores narrower rows than these much more slowly.
_LEAST_QUICK_ROW_BYTES = 64


class Staging(NamedTuple):
    # The columns of D in one TMA store of a warp.
    chunk_n: int
    # The chunks that share a fence and a commit.
    group_chunks: int
    groups: int
    bytes: int


@lru_cache(maxsize=4096)
def plan_staging(
    atom_n: int, atoms: int, warps: int, out_bytes: int, room: int, transposed: bool
) -> Staging:
    """The quickest that fits in `room` bytes, or the smallest if none does."""
    swizzled = gcd(atom_n, WIDEST_SWIZZLE_BYTES // out_bytes)
    if transposed:
        widths = [_TRANSPOSED_CHUNK_N]
    elif swizzled * out_bytes < _LEAST_QUICK_ROW_BYTES and atom_n <= TMA_MAX_BOX_EXTENT:
        # Without a swizzle, a box can be as wide as the atom.
        widths = [atom_n, swizzled]
    else:
        widths = [swizzled, gcd(swizzled, _LEAST_QUICK_ROW_BYTES // out_bytes)]
    for chunk_n in widths:
        chunks, chunk_bytes = (
            atoms * ceil(atom_n / chunk_n),
            warps * CHUNK_ROWS * chunk_n * out_bytes,
        )
        # The stages follow, and start on 1,024 bytes.
        fitting = room // KIB * KIB // chunk_bytes
        group_chunks, groups = (
            (chunks, 1) if chunks <= max(2, fitting) else (max(1, fitting // 2), 2)
        )
        if chunk_n == atom_n and fitting == 1:
            group_chunks, groups = 1, 1
        size = ceil(group_chunks * groups * chunk_bytes / KIB) * KIB
        if size <= room:
            break
    return Staging(chunk_n, group_chunks, groups, size)
