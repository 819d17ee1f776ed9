"""Judges prediction and the strategies against the true best of whole spaces.

Usage: python -m benchmarks.replay_records [FOLDER]

It needs no GPU, only records of `record_sweeps --whole`. Where the cost model has learned from a
record's size, it is first fitted again without that size. "Warm" has the other sweeps to draw on,
as a job has the sizes in its database.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks.fit_times import Samples, fit_trees
from benchmarks.records import (
    BACK_TO_BACK,
    IN_CONTEXT,
    SUFFIX,
    WHOLE_SPACES,
    known_of_others,
    read_records,
)
from tiletune.kernels import FAMILIES
from tiletune.kernels.sm90.fitted_time import Constants
from tiletune.results.prediction.prediction import Known, predict
from tiletune.search.job.budgets.budget import Budget
from tiletune.search.replay.recorded_space import RecordedSpace
from tiletune.search.replay.replay import search
from tiletune.search.strategies.study import quiet_optuna

BUDGETS = (8, 16, 32)
CPUS = 15


def judge(record: RecordedSpace, known: Known, seeds: int) -> dict[str, float]:
    """Shares of the best. A borrowed config that lies outside the space is passed over."""
    best_us = min(record.times_us.values())
    predicted = map(record.time_us, predict(record.problem, record.arch, known))
    shares = {"predicted": best_us / next(filter(None, predicted))}
    for name, strategy, given in (
        ("cold", "guided", {}),
        ("warm", "guided", known),
        ("random", "random", {}),
    ):
        for trials in BUDGETS:
            in_flight = Budget(trials=trials, in_rounds=True).room(CPUS, gpus=1)
            runs = (search(record, strategy, trials, s, in_flight, given) for s in range(seeds))
            found_us = (min(time_us for _, time_us in run) for run in runs)
            shares[f"{name} {trials}"] = geometric_mean(best_us / each for each in found_us)
    return shares


def forget(record: RecordedSpace, *sweeps: Sequence[RecordedSpace]) -> None:
    """Gives the family a cost model that has not seen this size."""
    family, kept = FAMILIES["sm90"], [[r for r in s if r.problem != record.problem] for s in sweeps]
    family.constants, family.trees = Constants(), None
    if kept != list(sweeps):
        family.constants = Samples(kept[1]).fit()
        family.trees = fit_trees(*kept, family.constants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=WHOLE_SPACES)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if not (records := read_records(options.folder)):
        parser.error(f"{options.folder} has no *{SUFFIX}")
    in_context, back_to_back = read_records(IN_CONTEXT), read_records(BACK_TO_BACK)

    rows = []
    for record in records:
        forget(record, in_context, back_to_back)
        row = judge(record, known_of_others(record, in_context), options.seeds)
        if not rows:
            print(f"{'size':18} configs", *(f"{name:>9}" for name in row))
        rows.append(row)
        shares = (f"{share:9.1%}" for share in row.values())
        print(f"{record.problem.shape:18} {len(record.times_us):7,}", *shares, flush=True)
    means = (f"{geometric_mean(row[name] for row in rows):9.1%}" for name in rows[0])
    print(f"{'geometric mean':26}", *means)


if __name__ == "__main__":
    with quiet_optuna():
        main()
