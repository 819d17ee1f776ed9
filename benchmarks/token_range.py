"""Checks a bundle's choices at values of M that are drawn at random, against PyTorch's cuBLAS.

It takes each plain bf16 layer that the bundle covers from 1 to 8,192 tokens, and times `matmul` in
context beside `F.linear`. A size that `matmul` leaves to cuBLAS counts as a speed-up of 1.
"""

import argparse
import random
from collections.abc import Sequence
from functools import partial
from math import exp, log
from pathlib import Path
from statistics import geometric_mean

import torch

import tiletune
from benchmarks import winners
from benchmarks.problem_sets import TOKEN_RANGE_SET
from benchmarks.scratch import alone_on, printing_failure
from benchmarks.torch_timing import times_in_context_us, weight_count
from tiletune.cuda.discovery import find_gpus
from tiletune.model.gpu import Gpu
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.layer import Layer
from tiletune.runtime.bundle import read_bundle

DRAWS, MOST_TOKENS = 24, 8192
PRODUCTS = {"tiletune": tiletune.matmul, "F.linear": torch.nn.functional.linear}

normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


def draws(bundle: Path, seed: int) -> dict[Layer, list[int]]:
    """Log-uniform values of M, which are the same in every run with one seed."""
    chance = random.Random(seed)
    return {
        layer: sorted(round(exp(chance.uniform(0, log(MOST_TOKENS)))) for _ in range(DRAWS))
        for layer, table in read_bundle(bundle).tables.items()
        if layer.operation == Dense() and table.span_at(1) and table.span_at(MOST_TOKENS)
    }


def measure(row: winners.Row, weights: Sequence[torch.Tensor], gpu: Gpu) -> None:
    problem = winners.problem_of(row)
    x = normal(problem.m, problem.k)
    choice = tiletune.which_kernel(x, weights[0])
    row["runs"] = choice.runs
    if choice.runs != "tiletune":
        row["speed_up"] = 1.0
        return
    row |= winners.dispatched(row, choice.config_id, gpu)
    results = (product(x, weights[0]) for product in PRODUCTS.values())
    torch.testing.assert_close(*results, rtol=2**-6, atol=1)
    rotations = {name: [partial(f, x, w) for w in weights] for name, f in PRODUCTS.items()}
    row["times_us"] = times_in_context_us(rotations)
    row["speed_up"] = winners.ratios(row)["F.linear"]


def shown(row: winners.Row) -> str:
    m = winners.problem_of(row).m
    if "speed_up" not in row:
        return f"{m}: failed"
    return f"{m}: {row['speed_up']:.2f}" if row["runs"] == "tiletune" else f"{m}: cuBLAS"


def summary(rows: Sequence[winners.Row]) -> str:
    done = [row for row in rows if "speed_up" in row]
    if not done:
        return f"None of the {len(rows)} sizes was timed."
    ours = sum(row["runs"] == "tiletune" for row in done)
    speed_ups, lowest = [row["speed_up"] for row in done], min(done, key=lambda r: r["speed_up"])
    return (
        f"Ours ran at {ours} of {len(rows)} sizes ({ours / len(rows):.1%}), and "
        f"{len(rows) - len(done)} failed. Geometric mean over all {len(done)}: "
        f"{geometric_mean(speed_ups):.3f}. Lowest {lowest['speed_up']:.3f}, at {lowest['shape']}; "
        f"{sum(each < 0.99 for each in speed_ups)} under 0.99, and "
        f"{sum(each < 0.97 for each in speed_ups)} under 0.97."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--out", type=Path, default=Path("token_range.json"))
    parser.add_argument("--seed", type=int, default=0)
    options, gpu, rows = parser.parse_args(), find_gpus([0])[0], []
    tiletune.use_kernels(options.bundle)
    torch.manual_seed(0)
    with alone_on(gpu):
        for layer, tokens in draws(options.bundle, options.seed).items():
            weights = [normal(layer.n, layer.k) for _ in range(weight_count(2 * layer.n * layer.k))]
            drawn = [winners.new_row(TOKEN_RANGE_SET, layer.at(m).shape, {}) for m in tokens]
            for row in drawn:
                with printing_failure(row["problem"]):
                    measure(row, weights, gpu)
            rows += drawn
            winners.save(options.out, gpu.name, rows)
            print(layer, "at", ", ".join(map(shown, drawn)), flush=True)
    print(f"On {gpu.name}, in context. {summary(rows)}")


if __name__ == "__main__":
    main()
