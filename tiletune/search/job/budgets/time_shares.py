"""Shares a job's time among its sizes."""

import time
from collections.abc import Mapping
from statistics import median_low

from tiletune.cute.hardware.roofline import roofline_us
from tiletune.model.problems.problem import Problem
from tiletune.search.job.spec.job_spec import Size
from tiletune.search.job.spec.target import Target

_LAUNCH_US = 3
# The part of the time that is split equally, so that a rarely called size still gets enough trials.
_SHARED_EQUALLY = 0.5


def weigh(sizes: Mapping[Problem, Size], target: Target) -> dict[Problem, float]:
    """Each problem's share of the time, ordered by how long the workload spends in it."""
    if target.model is None or not any(size.count for size in sizes.values()):
        return dict.fromkeys(sizes, 1.0)
    spent_us = {
        problem: (size.count or 1)
        * ((roofline_us(problem, target.arch, target.model) or 0) + _LAUNCH_US)
        for problem, size in sizes.items()
    }
    total_us = sum(spent_us.values())
    return {
        problem: _SHARED_EQUALLY / len(sizes) + (1 - _SHARED_EQUALLY) * spent_us[problem] / total_us
        for problem in sorted(sizes, key=lambda each: -spent_us[each])
    }


class TimeShares:
    def __init__(self, weights: Mapping[Problem, float], ends_at: float) -> None:
        self._left = dict(weights)
        self._ends_at = ends_at
        self._search_ended_at: float | None = None
        # From the end of one search to the start of the next: a final, and the next size's rules.
        self._gaps_s: list[float] = []

    def take(self, problem: Problem) -> float:
        """The deadline of this problem's search, which starts now, on the monotonic clock."""
        now = time.monotonic()
        if self._search_ended_at is not None:
            self._gaps_s.append(now - self._search_ended_at)
        # The lower median, since a first use of a space costs more than later ones will.
        gaps_to_come_s = len(self._left) * median_low(self._gaps_s or [0.0])
        total = sum(self._left.values())
        return (
            now + max(0.0, self._ends_at - now - gaps_to_come_s) * self._left.pop(problem) / total
        )

    def search_ended(self) -> None:
        self._search_ended_at = time.monotonic()
