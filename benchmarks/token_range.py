"""Checks a bundle's choices at values of M that are drawn at random, against PyTorch's cuBLAS.

Usage: python -m benchmarks.token_range BUNDLE
"""

import random
import sys
from functools import partial
from math import exp, log
from statistics import geometric_mean

import torch

import tiletune
from benchmarks.patched_model import captured, race
from tiletune.runtime.bundle import read_bundle

DRAWS = 24
# Eight times the L2 cache, so that no launch finds its weights there.
WEIGHT_BYTES = 400 * 2**20


def speed_up(x: torch.Tensor, weights: list[torch.Tensor]) -> float:
    def each_weight(product):
        return [product(x, w) for w in weights][-1]

    products = torch.nn.functional.linear, tiletune.matmul
    steps, results = zip(*(captured(partial(each_weight, p)) for p in products), strict=True)
    torch.testing.assert_close(*results, rtol=2**-6, atol=1)
    theirs, ours = race(list(steps), rounds=9)
    return theirs / ours


def main(bundle: str) -> None:
    tiletune.use_kernels(bundle)
    chance, ours, draws = random.Random(0), [], 0
    normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    for layer, table in read_bundle(bundle).tables.items():
        weights = [
            normal(layer.n, layer.k) for _ in range(-(-WEIGHT_BYTES // (2 * layer.n * layer.k)))
        ]
        ends = log(table.spans[0].first), log(table.spans[-1].last)
        shown = []
        for m in sorted(round(exp(chance.uniform(*ends))) for _ in range(DRAWS)):
            x, draws = normal(m, layer.k), draws + 1
            if tiletune.which_kernel(x, weights[0]).runs == "tiletune":
                ours.append(speed_up(x, weights))
                shown.append(f"{m}: {ours[-1]:.2f}")
            else:
                shown.append(f"{m}: cuBLAS")
        print(layer, "at", ", ".join(shown), flush=True)
    print(
        f"On {torch.cuda.get_device_name()}, ours ran at {len(ours)} of {draws} sizes. Geometric "
        f"mean {geometric_mean(ours):.3f}, lowest {min(ours):.3f}, "
        f"{sum(ratio < 0.99 for ratio in ours)} under 0.99."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
