"""Follows a job's progress, and passes it on."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Lock

from tiletune.model.problems.problem import Problem
from tiletune.search.job.budgets.budget import Budget
from tiletune.search.job.progress.report import Progress


class Tracker:
    """The progress of the work on one GPU model."""

    def __init__(
        self, problems: Sequence[Problem], publish: Callable[[], None], warning: str | None
    ) -> None:
        self.stage = "starting"
        self.counts: Counter[str] = Counter()
        self.best_us: float | None = None
        self.budget: Budget | None = None
        # What the job waits for, and what its search is likely to take.
        self.hold_up: str | None = None
        self.forecast: str | None = None
        self._warning = warning
        self.publish = publish
        # A search is one step.
        self.steps = len(problems)
        self._problem, self._position = problems[0], 0.0
        # When the first trial ended, and the progress by then. Start-up is left out of the
        # estimate.
        self._pace_from: tuple[float, float] | None = None

    def begin(self, problem: Problem, position: float, stage: str = "validating") -> None:
        self._problem, self._position = problem, position
        self.stage, self.best_us, self.budget, self.forecast = stage, None, None, None

    def progress(self) -> Progress:
        problem, budget, best_us = self._problem, self.budget, self.best_us
        fraction = (self._position + (budget.fraction if budget else 0)) / self.steps
        if self._pace_from is None and budget and budget.finished:
            self._pace_from = time.monotonic(), fraction
        return Progress(
            shape=problem.shape,
            stage=self.stage,
            counts=dict(self.counts),
            fraction=fraction,
            seconds_left=self._seconds_left(fraction),
            best_us=best_us,
            best_tflops=problem.tflops(best_us) if best_us else None,
            notice=self.hold_up or self._warning or self.forecast,
        )

    def _seconds_left(self, fraction: float) -> float | None:
        if self._pace_from is None or fraction <= self._pace_from[1]:
            return None
        since, fraction_then = self._pace_from
        return (time.monotonic() - since) * (1 - fraction) / (fraction - fraction_then)


class Board:
    """Reports the counts of all the trackers, and the rest of the one that is furthest behind."""

    def __init__(
        self, problems: Sequence[Problem], listener: Callable[[Progress], None], warning: str | None
    ) -> None:
        self._warning = warning
        self._problems = problems
        self._listener = listener
        self._trackers: list[Tracker] = []
        self._lock = Lock()

    def add(self) -> Tracker:
        self._trackers.append(Tracker(self._problems, self.publish, self._warning))
        return self._trackers[-1]

    def publish(self, notice: str | None = None) -> None:
        """The `notice` is for the time before there is a tracker."""
        with self._lock:
            warning = notice or self._warning
            trackers = self._trackers or [Tracker(self._problems, self.publish, warning)]
            parts = [tracker.progress() for tracker in trackers]
            counts = sum((Counter(part.counts) for part in parts), Counter[str]())
            self._listener(replace(min(parts, key=lambda part: part.fraction), counts=dict(counts)))
