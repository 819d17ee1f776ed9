"""A plain Triton matmul of K-major operands, with pointer loads."""

import triton
import triton.language as tl


@triton.jit
def _matmul(a, b, d, m, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    band_tiles = 8 * tl.cdiv(n, TILE_N)
    band_start = tl.program_id(0) // band_tiles * 8
    band_rows = tl.minimum(8, tl.cdiv(m, TILE_M) - band_start)
    in_band = tl.program_id(0) % band_tiles
    rows = (band_start + in_band % band_rows) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = in_band // band_rows * TILE_N + tl.arange(0, TILE_N)[None, :]
    depth = tl.arange(0, TILE_K)

    a_tile = a + rows % m * k + depth[None, :]
    b_tile = b + columns % n * k + depth[:, None]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for at in range(0, k, TILE_K):
        left = tl.load(a_tile + at, depth[None, :] < k - at, other=0)
        right = tl.load(b_tile + at, depth[:, None] < k - at, other=0)
        sums = tl.dot(left, right, sums)
    tl.store(d + rows * n + columns, sums.to(d.dtype.element_ty), (rows < m) & (columns < n))


def matmul(config, a, b, d) -> None:
    """`config` is the tile's M, N and K, then warps and stages."""
    *tile, warps, stages = config
    (m, k), n = a.shape, len(b)
    grid = (triton.cdiv(m, tile[0]) * triton.cdiv(n, tile[1]),)
    _matmul[grid](a, b, d, m, n, k, *tile, num_warps=warps, num_stages=stages)
