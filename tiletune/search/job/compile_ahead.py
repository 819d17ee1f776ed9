"""Has idle cores compile for later sizes, where each size may need binaries of its own.

The results are dropped: they only fill the compiler's cache for the trials to come.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from tiletune.model.kernels.config import Config
from tiletune.model.problems.problem import Problem
from tiletune.search.job.running_job import RunningJob
from tiletune.search.strategies.candidates import Candidates

# These stay free, so that a trial whose binary is cached never waits behind a compile.
_SPARE_WORKERS = 3
_SIZES_AHEAD = 4


class CompileAhead:
    def __init__(self, job: RunningJob, sizes: Sequence[Problem]) -> None:
        self._job, self._later = job, list(sizes)
        self._waiting: dict[Problem, deque[Config]] = {}
        self._running: list[Future[Any]] = []

    def begin(self, problem: Problem, candidates: Candidates, tries_all: bool) -> None:
        """A size's search starts. Only if it tries every config is it known what the next will."""
        self._later.remove(problem)
        self._waiting.pop(problem, None)
        space = candidates.space
        if tries_all and space.family.compiles_by_size and self._job.gpus.size:
            untried = [space.config(index) for index in candidates.indices[candidates.untried]]
            for later in self._later[:_SIZES_AHEAD]:
                self._waiting.setdefault(later, deque(untried))

    def top_up(self, compiling: int) -> None:
        """`compiling` is how many of the search's own trials are at a CPU worker."""
        job = self._job
        self._running = [future for future in self._running if not future.done()]
        room = job.cpus.size - _SPARE_WORKERS - compiling
        for problem, configs in self._waiting.items():
            scope = job.scope(problem)
            while configs and len(self._running) < room:
                config = configs.popleft()
                if not job.families[config.family].violation(config, scope.arch, problem):
                    self._running.append(job.compile(config, scope))
