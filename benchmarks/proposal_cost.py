"""What a proposal costs among 100,000 valid configs, and whether memory grows with the sizes.

It needs no GPU. The times that the studies are told are MADE UP: the analytic model, with noise.
Only the cost of proposing is measured, in CPU time, from building the candidates to the last tell.
"""

import time
from collections import deque
from importlib import import_module

import numpy as np
import psutil

from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.problem import Problem
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.study import SAMPLERS, ConfigStudy, quiet_optuna

CONFIGS = 100_000
IN_FLIGHT = 16
SM90 = FAMILIES["sm90"]
PROBLEM = Problem(4096, 4096, 4096)
# Wider than a job's own, so that enough of it is valid.
SPACE = Space.of(SM90, {"prefetch": (0, 1, 2, 4)}, PROBLEM)


def seconds_proposing(valid: list[int], strategy: str, trials: int, problem: Problem) -> float:
    noise = np.random.default_rng(0)
    started = time.process_time()
    study = ConfigStudy(Candidates(SPACE, valid, []), strategy, 0, problem, "sm90")
    pending = deque(study.ask() for _ in range(IN_FLIGHT))
    for unasked in range(trials - IN_FLIGHT, -IN_FLIGHT, -1):
        config = pending.popleft()
        study.tell(config, SM90.estimate_us(config, problem, "sm90") * noise.lognormal(0, 0.02))
        if unasked > 0:
            pending.append(study.ask())
    return time.process_time() - started


def main() -> None:
    passed = screen(SPACE, range(SPACE.size), "sm90", PROBLEM.operation).passed
    valid = np.random.default_rng(0).choice(passed, CONFIGS, replace=False).tolist()
    started = time.process_time()
    import_module("tiletune.search.strategies.learner")
    print(f"Importing scikit-learn, once in a process: {time.process_time() - started:.1f} s")

    print(f"ms a trial, with set-up, among {CONFIGS:,} configs and with {IN_FLIGHT} in flight:")
    for strategy in SAMPLERS:
        for trials in (256, 2000):
            cost_ms = 1000 * seconds_proposing(valid, strategy, trials, PROBLEM) / trials
            print(f"  {strategy:10} {trials:5,} trials {cost_ms:6.2f}")

    print("Resident memory, with 64 guided trials a size:")
    for size in range(1, 51):
        seconds_proposing(valid, "guided", 64, Problem(4096 + 128 * size, 4096, 4096))
        if size in (1, 10, 50):
            print(f"  after size {size}: {psutil.Process().memory_info().rss / 1024**2:.0f} MiB")


if __name__ == "__main__":
    with quiet_optuna():
        main()
