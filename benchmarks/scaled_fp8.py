"""Tunes a model's projections in FP8, then races each winner afresh against `torch._scaled_mm`.

Usage: python -m benchmarks.scaled_fp8 CONFIG.json
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean

import tiletune
from benchmarks import contestants
from benchmarks.scratch import alone_on, new_database
from benchmarks.versus_cublas import tune_in_turn
from tiletune.cuda.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.model.problem import Problem

TOKENS, TRIALS = (16, 4096), 40
KINDS = {"tensor": "none", "row": "row_scales", "block": "block_scales"}


def ratios(bench: CupyBench, arch: str, row: dict) -> dict[str, float]:
    problem = Problem.parse(row["shape"], **row["variant"])
    bench.prepare(problem, contestants.FRESH_SEED)
    winner = contestants.build(row["family"], row["config"], arch, problem)
    replays = {"ours": contestants.ours(bench, winner)}
    replays["_scaled_mm"] = contestants.torch_scaled_mm(bench)
    # PyTorch has no fast accumulation for blocks.
    if problem.operation.scales != "block":
        replays["fast_accum"] = contestants.torch_scaled_mm(bench, fast_accumulation=True)
    times = contestants.race(bench, replays)
    ours = times.pop("ours")
    found = {name: time_us / ours for name, time_us in times.items()}
    listed = (f"{name} {ratio:.3f}" for name, ratio in found.items())
    print(f"{problem!s:40} {ours:8.2f} µs", *listed, "\n    ", *row["config"].values(), flush=True)
    return found


def main(config: str) -> None:
    shapes = [entry.problem.shape for entry in tiletune.shapes(config, tokens=TOKENS).entries]
    jobs = [[(shapes, {"dtype": "e4m3", "epilogue": term}, TRIALS)] for term in KINDS.values()]
    with new_database() as db, ProcessPoolExecutor(len(jobs), get_context("spawn")) as processes:
        winners = list(processes.map(partial(tune_in_turn, db), jobs))
    gpu = find_gpus([0])[0]
    print(f"On {gpu.name}. Each ratio is that time over tiletune's.")
    with alone_on(gpu):
        bench = CupyBench(gpu, BinaryCache.from_environment())
        for kind, rows in zip(KINDS, winners, strict=True):
            found = [ratios(bench, gpu.arch, row) for row in rows]
            for rival in found[0]:
                mean = geometric_mean(each[rival] for each in found)
                print(f"A scale for each {kind}, against {rival}: geometric mean {mean:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
