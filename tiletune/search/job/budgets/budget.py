"""How many trials one size's search gets, for how long, and how many of them at once."""

import math
import sys
import time
from dataclasses import dataclass, field

from tiletune.kernels.family import Family
from tiletune.search.job.spec.resolved_job import ResolvedJob

# These first trials are always waited for, however short the time. They are the strategy's best
# guesses, and later trials with cached binaries could otherwise finish first and be the only ones.
OPENING_TRIALS = 4
# The sizes of a job learn from each other, so each needs fewer trials the more there are.
_JOB_TRIALS, _MOST_TRIALS, _FEWEST_TRIALS = 2000, 256, 64
_TRIALS_WITHOUT_GPU = 16
# Enough to keep a GPU busy. With more, the study would propose before learning from these.
_QUEUED_PER_GPU = 8
# Later in a search a longer queue costs little, and lets quick trials run in batches.
_MOST_QUEUED_PER_GPU, _FINISHED_PER_QUEUED = 48, 8
# Several configs wait for one compile, and a GPU takes them in batches.
_AHEAD_PER_CPU, _AHEAD_PER_GPU = 16, 192
_ROUNDS, _SLOW_ROUNDS, _LEAST_ROUND = 4, 2, 4


def trial_limit(resolved: ResolvedJob, family: Family, left_compiled: int) -> int:
    """The trials for each size. The default adds the configs that a job with no GPU compiled."""
    if resolved.trials is not None:
        return resolved.trials
    if resolved.time_s is not None or resolved.strategy == "exhaustive":
        return sys.maxsize
    if not resolved.target.gpus:
        return _TRIALS_WITHOUT_GPU
    shared = _JOB_TRIALS // len(resolved.sizes)
    return left_compiled + (family.usual_trials or max(_FEWEST_TRIALS, min(_MOST_TRIALS, shared)))


@dataclass(kw_only=True)
class Budget:
    trials: int
    # On the monotonic clock.
    ends_at: float = math.inf
    # Whether even a small budget is spent in rounds, so that later ones learn from the first.
    in_rounds: bool = False
    # A family that is slow to compile has fewer and larger rounds, which keep the cores busy.
    is_slow_to_compile: bool = False
    # Whether the strategy learns nothing from outcomes, so that it may propose far ahead of them.
    runs_ahead: bool = False
    asked: int = 0
    finished: int = 0
    _opening: set[str] = field(default_factory=set)
    _started_at: float = field(default_factory=time.monotonic)

    @property
    def has_trials(self) -> bool:
        is_in_time = self.asked < OPENING_TRIALS or time.monotonic() < self.ends_at
        return self.asked < self.trials and is_in_time

    def room(self, cpus: int, gpus: int) -> int:
        """How many trials may be running at once."""
        if self.runs_ahead and self.finished:
            return _AHEAD_PER_CPU * cpus + _AHEAD_PER_GPU * gpus
        earned = min(self.finished // _FINISHED_PER_QUEUED, _MOST_QUEUED_PER_GPU * gpus)
        room = cpus + max(1, _QUEUED_PER_GPU * gpus, earned)
        rounds = _SLOW_ROUNDS if self.is_slow_to_compile else _ROUNDS
        one_round = max(self.trials // rounds, _LEAST_ROUND, 2 * gpus)
        return min(room, one_round) if self.in_rounds else room

    def begin(self, config_id: str) -> None:
        if self.asked < OPENING_TRIALS:
            self._opening.add(config_id)
        self.asked += 1

    def finish(self, config_id: str) -> None:
        self._opening.discard(config_id)
        self.finished += 1

    @property
    def is_out_of_time(self) -> bool:
        return not self._opening and time.monotonic() >= self.ends_at

    @property
    def fraction(self) -> float:
        by_time = (time.monotonic() - self._started_at) / max(1e-3, self.ends_at - self._started_at)
        return min(1.0, max(by_time, self.finished / self.trials if self.trials else 1.0))
