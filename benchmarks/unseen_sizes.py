"""Judges prediction and a short search at ten sizes that no cost model was fitted to or chosen on.

Usage: python -m benchmarks.unseen_sizes [--time-only]

It times one job of 16 trials a size, as a whole process with an empty cache. A second job searches
on. Then the prediction from the shipped results and both winners are timed afresh, beside cuBLAS.
"""

import argparse
import json
import os
from pathlib import Path
from statistics import geometric_mean

import tiletune
from benchmarks import candidates
from benchmarks.scratch import alone_on, new_database, run_command
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.model.problems.problem import Problem

SHAPES = (
    *("8x3584x3584", "32x3584x18944", "64x27648x5120", "200x4608x3584", "384x5120x13824"),
    *("640x640x10240", "896x9216x3072", "1792x3072x8192", "3072x7680x2560", "6144x1280x1280"),
)
SHORT_TRIALS, FURTHER_TRIALS = 16, 112


def tune(trials: int, db: Path) -> tuple[list[dict], float]:
    shapes = [word for shape in SHAPES for word in ("--shape", shape)]
    output, seconds = run_command("tune", *shapes, "--trials", trials, "--db", db, "--json")
    return [each["best"] for each in json.loads(output)["results"]], seconds


def seconds_a_further_size(db: Path) -> float:
    """From the end of the first size's final to the end of the last one's."""
    with reading_outcomes(db) as outcomes:
        ends = [outcomes.latest_final(scope).measured_at for scope in outcomes.scopes if scope.gpu]
    return (max(ends) - min(ends)).total_seconds() / (len(ends) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time-only", action="store_true")
    options, gpu = parser.parse_args(), find_gpus([0])[0]
    with new_database() as db:
        os.environ["TILETUNE_CACHE"] = str(db.with_name("empty-cache"))
        short, seconds = tune(SHORT_TRIALS, db)
        print(f"{gpu.name}: {len(SHAPES)} sizes in {seconds:.1f} s")
        print(f"Each further size took {seconds_a_further_size(db):.2f} s", flush=True)
        if options.time_only:
            return
        long, rows = tune(FURTHER_TRIALS, db)[0], []
        with alone_on(gpu):
            bench = CupyBench(gpu, BinaryCache.from_environment())
            for shape, first, second in zip(SHAPES, short, long, strict=True):
                predicted = tiletune.best(shape, db=SHIPPED)
                assert predicted.match == "predicted"
                bench.prepare(problem := Problem.parse(shape), candidates.FRESH_SEED)
                replays = {"cuBLAS": candidates.cublas(bench)}
                entered = {"predicted": vars(predicted), "short": first, "long": second}
                for name, each in entered.items():
                    runnable = candidates.build(each["family"], each["config"], gpu.arch, problem)
                    replays[name] = candidates.ours(bench, runnable)
                times_us = candidates.benchmark(bench, replays)
                rows.append({name: times_us["long"] / us for name, us in times_us.items()})
                shares = (f"{name} {share:.1%}" for name, share in rows[-1].items())
                print(f"{shape:16} {times_us['long']:7.2f} µs", *shares, flush=True)
    for name in ("cuBLAS", "predicted", "short"):
        shares = [row[name] for row in rows]
        print(f"{name}: {geometric_mean(shares):.1%} of the longer, at least {min(shares):.1%}")


if __name__ == "__main__":
    main()
