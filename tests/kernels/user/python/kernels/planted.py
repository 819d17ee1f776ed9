"""A matmul with a planted fault for each value of FLAW."""

import torch
import triton
import triton.language as tl

import tiletune


@triton.jit
def planted(a, b, d, m, n, k, FLAW: tl.constexpr, TILE: tl.constexpr):
    DEPTH: tl.constexpr = 512 if FLAW == "shared_memory" else 32
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    if FLAW == "illegal_address":
        a += 1 << 40
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        at = start + tl.arange(0, DEPTH)
        inside = at < k if FLAW != "load_mask" else at >= 0
        left = tl.load(a + rows * k + at[None, :], (rows < m) & inside[None, :], other=0)
        right = tl.load(b + columns * k + at[:, None], (columns < n) & inside[:, None], other=0)
        total = tl.dot(left, right, total)
    if FLAW == "endless_loop":
        while tl.load(a, volatile=True) < 1e4:
            total += 1
    if FLAW == "store_mask":
        tl.store(d + rows * n + columns, total, columns < n)
    else:
        tl.store(d + rows * n + columns, total, (rows < m) & (columns < n))


def launch(a, b, m, n, k, FLAW):
    d = torch.empty(m, n, dtype=a.dtype, device="cuda")
    planted[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, d, m, n, k, FLAW, 64)
    return d


FLAWS = ["none", "shared_memory", "illegal_address", "load_mask", "store_mask", "endless_loop"]
kernel = tiletune.Kernel(entry=launch, computes=tiletune.Gemm("f16"), knobs={"FLAW": FLAWS})
