"""Validates a job's spaces, and records what the rules reject.

A CPU worker screens a space in bulk, and the driver then applies the rules on each size. A space
that cannot be screened in bulk is shared among the workers, which go through it config by config.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from tiletune.cute.rules import RULES_VERSION
from tiletune.db.records import Scope
from tiletune.evaluator.bulk_screening import (
    BulkScreen,
    Size,
    SpaceVerdicts,
    screen_space,
    suits_bulk,
)
from tiletune.evaluator.obstacles import last_obstacle
from tiletune.evaluator.screening import screen
from tiletune.evaluator.workers.compile_worker import CompileWorker
from tiletune.kernels.space import Space
from tiletune.model.outcomes.outcome import Failure, Rejection, Status
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem
from tiletune.search.job.head_start import screen_key
from tiletune.search.job.running_job import RunningJob
from tiletune.search.strategies.candidates import Candidates

_CHUNK_CONFIGS = 2048


class Screener:
    def __init__(self, job: RunningJob, problems: Iterable[Problem]) -> None:
        """Sets the workers to screen the first spaces, so that later sizes need not wait."""
        self._job = job
        self._started = dict(job.early_screens)
        self._for_any_size: dict[object, tuple[SpaceVerdicts, BulkScreen | None]] = {}
        # Why each problem that has no valid config has none.
        self.obstacles: dict[Problem, Failure] = {}
        chunks = 0
        for problem in problems:
            space = job.resolved.spaces[problem][0]
            if len(self._started) < job.cpus.size and suits_bulk(space.family):
                self._start(space, problem.operation)
                chunks = max(chunks, space.size // _CHUNK_CONFIGS)
        # Meanwhile the other workers get ready, if the space is large enough to need them.
        for _ in range(min(job.cpus.size, chunks) - len(self._started)):
            job.cpus.submit(CompileWorker.warm_up)

    def candidates(self, problem: Problem) -> Candidates:
        """The valid configs of the first of the job's spaces that has any."""
        operation, size, rejected = problem.operation, problem.extents, []
        for space in self._job.resolved.spaces[problem]:
            general, bulk = self._general(space, operation)
            if bulk:
                sized = bulk.screen(general.passed, size, self._job.resolved.validate)
            else:
                sized = self._one_by_one(space, general.passed, operation, size)
            self._record(space, operation, problem, sized.rejections)
            if sized.passed:
                break
            rejected.append(sized.rejections or general.rejections)
        else:
            self.obstacles[problem] = last_obstacle(rejected[0])
        return Candidates(space, sized.passed, general.warned + sized.warned)

    def _start(self, space: Space, operation: Operation) -> None:
        job, key = self._job, screen_key(space, operation)
        if key not in self._started and suits_bulk(space.family):
            arch, enforce = job.resolved.target.arch, job.resolved.validate
            rules = partial(screen_space, space, arch, operation, enforce)
            self._started[key] = job.cpus.submit(CompileWorker.apply_rules, rules)

    def _general(
        self, space: Space, operation: Operation
    ) -> tuple[SpaceVerdicts, BulkScreen | None]:
        """The verdicts of the rules that hold for every size."""
        if (key := screen_key(space, operation)) not in self._for_any_size:
            self._start(space, operation)
            in_bulk = self._job.result(self._started[key]) if key in self._started else None
            found = in_bulk or (self._one_by_one(space, range(space.size), operation, None), None)
            self._record(space, operation, None, found[0].rejections)
            self._for_any_size[key] = found
        return self._for_any_size[key]

    def _record(
        self, space: Space, operation: Operation, problem: Problem | None, rejections: Rejections
    ) -> None:
        if rejections:
            job = self._job
            scope = Scope(job.resolved.target.arch, operation, problem)
            job.tracker.counts[Status.REJECTED] += job.writer.add_rejections(
                scope, rejections, RULES_VERSION, space.family.rules_edition
            )

    def _one_by_one(
        self, space: Space, indices: Sequence[int], operation: Operation, size: Size | None
    ) -> SpaceVerdicts:
        job, family = self._job, space.family
        arch, enforce = job.resolved.target.arch, job.resolved.validate
        chunks = (
            indices[at : at + _CHUNK_CONFIGS] for at in range(0, len(indices), _CHUNK_CONFIGS)
        )
        rules = partial(screen, space, arch=arch, operation=operation, size=size, enforce=enforce)
        futures = deque(
            job.cpus.submit(CompileWorker.apply_rules, partial(rules, chunk)) for chunk in chunks
        )
        passed: list[int] = []
        warned: list[int] = []

        def rejected() -> Iterator[Rejection]:
            while futures:
                chunk = job.result(futures.popleft())
                passed.extend(chunk.passed)
                warned.extend(chunk.warned)
                yield from chunk.rejections

        rejections = Rejections.of(family.name, space.values, family.fixed_defaults, rejected())
        return SpaceVerdicts(passed, warned, rejections)
