"""Tunes sets of problems into one database, from which the benchmarks take their winners.

Several jobs take turns on the GPU, so that it is not idle while one of them validates or compiles.
"""

import argparse
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import tiletune
from benchmarks.problem_sets import SETS, Size, named
from benchmarks.scratch import printing_failure
from tiletune.evaluator.workers.local_ray import local_ray

USUAL_SETS = ("suite", "few-tiles", "variants", "block", "fast-accum", "gate")
_PROCESSES = 4
_MOST_SIZES_IN_A_JOB = 6
# A job's start and finals take about as long as this many trials.
_JOB_COST = 64

# Sizes with one variant and one count of trials.
Job = list[Size]


def tune_side_by_side(
    db: Path, sizes: Iterable[Size], trials: int | None = None, processes: int = _PROCESSES
) -> None:
    """`trials` replaces each size's own count."""
    wanted = [size._replace(trials=trials or size.trials) for size in sizes]
    shares = _shared_out(_jobs(wanted), processes)
    with ProcessPoolExecutor(len(shares), get_context("spawn")) as pool:
        for done in [pool.submit(_tune_in_turn, db, share) for share in shares]:
            with printing_failure("a tuning process"):
                done.result()


def _jobs(sizes: Sequence[Size]) -> list[Job]:
    alike: dict[str, Job] = {}
    for size in sizes:
        alike.setdefault(f"{size.variant} {size.trials}", []).append(size)
    jobs = []
    for group in alike.values():
        count = -(-len(group) // _MOST_SIZES_IN_A_JOB)
        # A set lists like sizes together, so striding gives each job some of the large ones.
        jobs += [group[start::count] for start in range(count)]
    return jobs


def _shared_out(jobs: Sequence[Job], processes: int) -> list[list[Job]]:
    def cost(job: Job) -> int:
        return _JOB_COST + sum(size.trials for size in job)

    shares: list[list[Job]] = [[] for _ in jobs[:processes]]
    for job in sorted(jobs, key=cost, reverse=True):
        min(shares, key=lambda share: sum(map(cost, share))).append(job)
    return shares


def _tune_in_turn(db: Path, jobs: Sequence[Job]) -> None:
    with local_ray(len(os.sched_getaffinity(0))):
        for job in jobs:
            shapes, (_, variant, trials) = [size.shape for size in job], job[0]
            what = " ".join([*shapes, *map(str, variant.values())])
            with printing_failure(f"tuning {what}"):
                report = tiletune.tune(
                    *shapes, trials=trials, seed=0, devices=[0], db=db, **variant
                )
                counts = {status: count for status, count in report.counts.items() if count}
                print(f"Tuned {what} in {report.seconds:.0f} s: {counts}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("sets", nargs="*", default=USUAL_SETS, help=f"MxNxK, {', '.join(SETS)}")
    parser.add_argument("--trials", type=int, help="for each size, in place of its set's count")
    parser.add_argument("--processes", type=int, default=_PROCESSES)
    options, started = parser.parse_args(), time.perf_counter()
    sizes = chain(*named(options.sets).values())
    tune_side_by_side(options.db, sizes, options.trials, options.processes)
    print(f"Tuning took {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
