"""A matmul in Triton, and the function that launches it."""

import torch
import triton
import triton.language as tl


@triton.jit
def gemm_kernel(
    a, b, d, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    # Programs go down GROUP_M rows of tiles at a time, so that neighbours share b in L2.
    tiles_m, tiles_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    program = tl.program_id(0)
    tile_m, tile_n = tl.swizzle2d(program // tiles_n, program % tiles_n, tiles_m, tiles_n, GROUP_M)
    rows = (tile_m * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tile_n * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    depths = tl.arange(0, BLOCK_K)
    a_tile = a + rows.to(tl.int64) * k + depths[None, :]
    b_tile = b + columns.to(tl.int64) * k + depths[:, None]
    accumulators = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        inside = depths < k - start
        a_values = tl.load(a_tile + start, (rows < m) & inside[None, :], other=0)
        b_values = tl.load(b_tile + start, (columns < n) & inside[:, None], other=0)
        accumulators = tl.dot(a_values, b_values, accumulators)
    tl.store(d + rows.to(tl.int64) * n + columns, accumulators, (rows < m) & (columns < n))


def gemm(a, b):
    """Returns d[m,n] = a[m,k] · b[n,k]ᵀ."""
    (m, k), n = a.shape, b.shape[0]
    d = torch.empty((m, n), dtype=a.dtype, device=a.device)

    def grid(meta):
        return (triton.cdiv(m, meta["BLOCK_M"]) * triton.cdiv(n, meta["BLOCK_N"]),)

    gemm_kernel[grid](a, b, d, m, n, k, BLOCK_M=64, BLOCK_N=64, BLOCK_K=32, GROUP_M=8)
    return d
