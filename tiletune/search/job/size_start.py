"""What a size's search starts from. It can be worked out while the size before it is at the GPU."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.prediction import similar_sizes
from tiletune.search.job.budgets.budget import trial_limit
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.screener import Screener
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.warm_starts import Starts, starts_of


class SizeStart(NamedTuple):
    candidates: Candidates
    starts: Starts


class SizeStarts:
    """Starts sizes ahead of their turn, so that their openings are compiled when it comes."""

    def __init__(self, job: RunningJob, screener: Screener, due: Iterable[Problem]) -> None:
        self._job, self._screener, self._due = job, screener, list(due)
        self._started: dict[Problem, SizeStart] = {}
        self._sizes_ahead = 1

    def take(self, problem: Problem) -> SizeStart:
        """Its turn has come."""
        if is_due := problem in self._due:
            self._due.remove(problem)
        start = self._started.pop(problem, None)
        start = start or _start_size(self._job, self._screener, problem, is_due)
        # A search that keeps to its opening, with its final, ends sooner than a wave of compiles.
        # After a longer one, what it has found is worth more to the next size than the wait.
        self._sizes_ahead = 2 if start.starts.opening.is_all else 1
        return start

    def before_search(self) -> None:
        self._start_next(self._sizes_ahead - 1)

    def during_final(self) -> None:
        self._start_next(self._sizes_ahead)

    def _start_next(self, count: int) -> None:
        for problem in self._due[:count]:
            if problem not in self._started and _has_opening(self._job, problem):
                self._started[problem] = _start_size(self._job, self._screener, problem, True)


def _has_opening(job: RunningJob, problem: Problem) -> bool:
    """Whether it pays to start a size early: its first binaries are then known."""
    family = job.resolved.spaces[problem][0].family
    return job.resolved.strategy == "guided" and family.learned_us([], problem) is not None


def _start_size(job: RunningJob, screener: Screener, problem: Problem, is_due: bool) -> SizeStart:
    """It also sets the workers to compile the opening."""
    candidates, scope = screener.candidates(problem), job.scope(problem)
    if not is_due or job.resolved.strategy != "guided" or not candidates.left:
        return SizeStart(candidates, Starts())
    known = job.read(partial(similar_sizes, scope=scope))
    trials = trial_limit(job.resolved, candidates.space.family, 0)
    starts = starts_of(candidates, problem, scope.arch, known, trials)
    # With a time limit on few cores, most would still be compiling when the search has to end.
    for config in starts.opening.configs[: job.cpus.size + 1] if scope.gpu else ():
        job.compile(config, scope)
    return SizeStart(candidates, starts)
