"""Tunes the suite, then races each winner afresh against cuBLAS, cuBLASLt and Triton.

Triton and `torch.mm` take part if they are installed.
"""

import argparse
import csv
import json
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import tiletune
from benchmarks import contestants
from benchmarks.scratch import alone_on, new_database
from tiletune.cuda.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.workers.local_ray import local_ray
from tiletune.model.problem import Problem, Variant

VARIANT_SHAPE = "4096x4096x4096"
VARIANT_TRIALS = 32
VARIANTS: tuple[Variant, ...] = (
    {"a_major": "m"},
    {"b_major": "n"},
    {"a_major": "m", "b_major": "n"},
    {"dtype": "e4m3"},
    {"dtype": "tf32"},
)


def suite_shapes() -> list[str]:
    with Path(__file__).with_name("suite.csv").open(newline="") as file:
        return ["{m}x{n}x{k}".format(**row) for row in csv.DictReader(file)]


def tune(db: Path, shapes: list[str], variant: Variant, trials: int) -> list[dict]:
    report = tiletune.tune(*shapes, trials=trials, seed=0, devices=[0], db=db, **variant)
    counts = {status: count for status, count in report.counts.items() if count}
    print(f"Tuned {len(shapes)} of {variant or 'bf16'} in {report.seconds:.0f} s: {counts}")
    return [
        {name: getattr(result.best, name) for name in ("problem", "shape", "family", "config")}
        | {"variant": variant, "trials": trials}
        for result in report.results
    ]


def tune_in_turn(db: Path, jobs: list[tuple[list[str], Variant, int]]) -> list[dict]:
    with local_ray(len(os.sched_getaffinity(0))):
        return [row for job in jobs for row in tune(db, *job)]


def tune_side_by_side(db: Path, shapes: list[str], trials: int) -> Iterator[list[dict]]:
    """The jobs take turns on the GPU, so that it is not idle while one of them validates."""
    suite = shapes or suite_shapes()
    half = -(-len(suite) // 2)
    groups = [[(part, {}, trials)] for part in (suite[:half], suite[half:]) if part]
    if not shapes:
        groups.append([([VARIANT_SHAPE], variant, VARIANT_TRIALS) for variant in VARIANTS])
    processes = ProcessPoolExecutor(len(groups), get_context("spawn"))
    winners = processes.map(partial(tune_in_turn, db), groups)
    processes.shutdown(wait=False)
    return winners


def measure(bench: CupyBench, arch: str, row: dict, nvidia_only: bool) -> dict[str, float]:
    problem = Problem.parse(row["shape"], **row["variant"])
    bench.prepare(problem, contestants.FRESH_SEED)
    launches = {"tiletune": row["config"], "plain launch": row["config"] | {"launch": "plain"}}
    replays = {
        name: contestants.ours(bench, contestants.build(row["family"], knobs, arch, problem))
        for name, knobs in launches.items()
    }
    replays["cuBLAS"] = bench.replay(bench.workload.baseline_calls())
    replays["cuBLASLt"] = contestants.best_cublas_lt(bench)
    if not nvidia_only and not row["variant"] and find_spec("torch"):
        replays["torch.mm"] = contestants.torch_mm(bench)
        if find_spec("triton"):
            replays["Triton"] = contestants.best_triton(bench)
    return contestants.race(bench, replays)


def print_row(row: dict) -> None:
    times = row["times_us"]
    ratios = (f"{name} {time_us / times['tiletune']:.3f}" for name, time_us in times.items())
    print(f"{row['problem']:24} {times['tiletune']:8.2f} µs ", *list(ratios)[1:], sep="  ")
    print("    ", *row["config"].values())


def print_means(rows: list[dict]) -> None:
    times = [row["times_us"] for row in rows if not row["variant"]]
    for ours in ("tiletune", "plain launch"):
        for rival in sorted(times[0].keys() - {"tiletune", "plain launch"}):
            ratios = [each[rival] / each[ours] for each in times]
            print(f"{ours} / {rival}: mean {geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}")


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="in place of the suite and the other types")
    parser.add_argument("--out", type=Path, default=Path("versus_cublas.json"))
    parser.add_argument("--nvidia-only", action="store_true", help="leave PyTorch and Triton out")
    parser.add_argument("--trials", type=int, default=128, help="for each shape")
    parser.add_argument("--reuse", action="store_true", help="race the winners in --out again")
    parser.add_argument("--db", type=Path, default=scratch, help="a new file, to keep the trials")
    options = parser.parse_args()
    gpu = find_gpus([0])[0]

    rows: list[dict] = []

    def save() -> None:
        options.out.write_text(json.dumps({"gpu": gpu.name, "rows": rows}, indent=1) + "\n")

    if options.reuse:
        groups = [json.loads(options.out.read_text())["rows"]]
    else:
        groups = tune_side_by_side(options.db, options.shapes, options.trials)
    print(f"On {gpu.name}. Each ratio is that time over tiletune's.")
    with alone_on(gpu):
        bench = CupyBench(gpu, BinaryCache.from_environment())
    for winners in groups:
        rows += winners
        save()
        for row in winners:
            with alone_on(gpu):
                row["times_us"] = measure(bench, gpu.arch, row, options.nvidia_only)
            print_row(row)
            save()
    print_means(rows)


if __name__ == "__main__":
    with new_database() as path:
        main(path)
