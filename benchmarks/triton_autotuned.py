"""The plain Triton matmul under `triton.autotune`. As a script, it prints each size's choice."""

import json
import sys
from itertools import product

import torch
import triton

from benchmarks.triton_matmul import _matmul

CONFIGS = [
    triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in product(
        (16, 64, 128), (64, 128, 256), (32, 64, 128), (4, 8), (2, 3, 4, 5)
    )
    # A thread has at most 128 accumulators.
    if m * n <= 128 * 32 * warps
]
autotuned = triton.autotune(CONFIGS, key=["m", "n", "k"])(_matmul)


def matmul(a, b, d) -> None:
    (m, k), n = a.shape, len(b)

    def grid(meta):
        return (triton.cdiv(m, meta["TILE_M"]) * triton.cdiv(n, meta["TILE_N"]),)

    autotuned[grid](a, b, d, m, n, k)


def operands(shape: str) -> list[torch.Tensor]:
    m, n, k = map(int, shape.split("x"))
    extents = (m, k), (n, k), (m, n)
    return [torch.randn(each, dtype=torch.bfloat16, device="cuda") for each in extents]


if __name__ == "__main__":
    chosen = {}
    for shape in sys.argv[1:]:
        matmul(*operands(shape))
        chosen[shape] = autotuned.best_config.all_kwargs()
    print(json.dumps(chosen))
