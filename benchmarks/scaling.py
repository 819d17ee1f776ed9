"""How many GPUs one driver can feed. It uses STAND-IN GPUs, which only sleep.

The driver's work is real: Optuna, rendering sm90 kernels, Ray and the store. Compilers hand back
one cached sm90 binary for every config, so that a small machine can keep up.
Usage: python -m benchmarks.scaling [--db URL] [--flat-out STRATEGY]
"""

import argparse
import os
import time
from pathlib import Path

import pytest

import tiletune
from benchmarks.scratch import new_database
from tests.support import stand_in
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.workers import compile_worker
from tiletune.evaluator.workers.local_ray import local_ray
from tiletune.evaluator.workers.remote import while_quick
from tiletune.kernels import FAMILIES
from tiletune.model.outcomes.outcome import Timing
from tiletune.model.problems.kinds.dense import Dense

TRIAL_S = 0.2
WORKERS = (1, 2, 4, 8, 16)
TRIALS_PER_WORKER = 100
FLAT_OUT_WORKERS, FLAT_OUT_TRIALS = 2, 6000
SM90 = FAMILIES["sm90"]
ONE_KERNEL = SM90.kernel(SM90.config(), "sm90", Dense())


class SleepingBench(stand_in.StandInBench):
    def __init__(self, gpu, folder: Path, trial_s: float) -> None:
        super().__init__(gpu, folder)
        self._trial_s, self._log = trial_s, (folder / gpu.uuid).open("a", buffering=1)

    def evaluate(self, runnable, best_us) -> Timing:
        if self._trial_s:
            time.sleep(self._trial_s)
        print(time.monotonic(), file=self._log)
        return self.recheck(runnable)

    def recheck(self, runnable) -> Timing:
        return Timing((1e7 / runnable.launch.shared_bytes,) * 5)


def read_some_binaries(kernels, arch, binaries):
    return [compile_kernel(ONE_KERNEL, arch, binaries) for _ in while_quick(kernels)]


def trials_a_second(workers: int, trial_s: float, trials: int, strategy: str, url: str) -> float:
    """From when the last worker has begun, to the end of the search."""
    with new_database() as db, pytest.MonkeyPatch.context() as patch:
        folder = db.parent
        stand_in.install(patch, folder, workers)
        patch.setattr(
            "tiletune.search.job.workers.open_cupy_bench",
            lambda gpu, *_: SleepingBench(gpu, folder, trial_s),
        )
        patch.setattr(compile_worker, "_compile_some", read_some_binaries)
        options = {"strategy": strategy, "trials": trials, "seed": 0, "remeasure": True}
        report = tiletune.tune("4096x4096x4096", db=url or db, **options)
        logs = [list(map(float, log.read_text().split())) for log in folder.glob("stand-in-*")]
    assert report.counts["ok"] == trials and len(logs) == workers
    begun = max(log[0] for log in logs)
    ends = [end for log in logs for end in log if end > begun]
    return len(ends) / (max(ends) - begun)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", default="")
    parser.add_argument("--flat-out", help="run only the trials that take no time, with this")
    options, rates = parser.parse_args(), {}
    with local_ray(len(os.sched_getaffinity(0))):
        for count in () if options.flat_out else WORKERS:
            trials = count * TRIALS_PER_WORKER
            rates[count] = rate = trials_a_second(count, TRIAL_S, trials, "guided", options.db)
            print(
                f"{count:3} stand-ins at {TRIAL_S * 1000:.0f} ms a trial: "
                f"{rate:6.1f} trials a second, {rate / (count * rates[1]):.1%}"
            )
        for strategy in [options.flat_out] if options.flat_out else ["exhaustive", "guided"]:
            rate = trials_a_second(FLAT_OUT_WORKERS, 0, FLAT_OUT_TRIALS, strategy, options.db)
            print(f"Trials that take no time, {strategy}: {rate:.0f} a second")


if __name__ == "__main__":
    main()
