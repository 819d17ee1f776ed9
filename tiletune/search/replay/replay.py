"""Runs a strategy against recorded times, with no GPU."""

import math
import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from tiletune.model.errors import InputError, at_least_one
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.results.prediction.prediction import Known
from tiletune.search.replay.recorded_space import RecordedSpace
from tiletune.search.strategies.strategy import Strategy, check_strategy, strategy_name
from tiletune.search.strategies.study import ConfigStudy, quiet_optuna
from tiletune.search.strategies.warm_starts import Starts, starts_of


@dataclass(frozen=True)
class Replay:
    """How a search over recorded times went.

    Attributes:
        strategy: The strategy's name.
        seed: The random seed.
        trials: The configs that were tried.
        failures: How many of those are recorded as failed.
        configs: The configs in the file.
        recorded_best_us: The best time in the file, in microseconds.
        best_fraction: `recorded_best_us` over `best_us`. 1 is the optimum; 0 means no trial worked.
        best_us: The best time that the search found, or None.
        best_trial: The trial that found it, counted from 1.
        config: That trial's knobs.
    """

    strategy: str
    seed: int
    trials: int
    failures: int
    configs: int
    recorded_best_us: float
    best_fraction: float
    best_us: float | None
    best_trial: int | None
    config: Mapping[str, KnobValue] | None


def replay(
    file: str | os.PathLike[str],
    *,
    strategy: Strategy = "guided",
    trials: int = 200,
    seed: int = 0,
    in_flight: int = 1,
) -> Replay:
    """Searches a Kernel Tuner cache or a T4 file, and says how near its best the search came.

    Args:
        file: The recorded times. Its configs are the whole space.
        strategy: "guided", "tpe", "random", "exhaustive", or any Optuna sampler.
        trials: How many configs to try.
        seed: Fixes the draws of a strategy that is given by name. A sampler has its own.
        in_flight: How many trials are asked for ahead of their results.
    """
    strategy = check_strategy(strategy)
    trials, in_flight = at_least_one("trials", trials), at_least_one("in_flight", in_flight)
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"seed must be a whole number from 0 to {2**32 - 1:,}, not {seed!r}")
    recorded = RecordedSpace.read(Path(file))
    with quiet_optuna():
        configs, times_us = zip(*search(recorded, strategy, trials, seed, in_flight), strict=True)
    recorded_best_us, best_us = min(recorded.times_us.values()), min(times_us)
    found, place = best_us < math.inf, times_us.index(best_us)
    return Replay(
        strategy=strategy_name(strategy),
        seed=int(seed),
        trials=len(times_us),
        failures=times_us.count(math.inf),
        configs=len(recorded.times_us),
        recorded_best_us=recorded_best_us,
        best_fraction=recorded_best_us / best_us,
        best_us=best_us if found else None,
        best_trial=place + 1 if found else None,
        config=configs[place].knobs if found else None,
    )


def search(
    recorded: RecordedSpace,
    strategy: Strategy,
    trials: int,
    seed: int,
    in_flight: int = 1,
    known: Known | None = None,
) -> Iterator[tuple[Config, float]]:
    """Yields each trial and its time. Up to `in_flight` trials are asked for before one is told."""
    candidates = recorded.candidates()
    if recorded.problem:
        size = recorded.problem, recorded.arch
        guided = strategy == "guided"
        starts = starts_of(candidates, *size, known or {}, trials) if guided else Starts()
        study = ConfigStudy(candidates, strategy, seed, *size, *starts)
    else:
        study = ConfigStudy(candidates, strategy, seed)
    pending: deque[Config] = deque()
    for unfinished in range(min(trials, candidates.left), 0, -1):
        while len(pending) < min(in_flight, unfinished):
            pending.append(study.ask())
        config = pending.popleft()
        time_us = recorded.time_us(config)
        assert time_us is not None
        study.tell(config, time_us)
        yield config, time_us
