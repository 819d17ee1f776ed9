"""Ends a job on a range of tokens: the kernels that it found are timed at the sizes in between."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from tiletune.evaluator.compiler import Binary
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem
from tiletune.results.dispatch_table import DispatchTable
from tiletune.search.job.finals.benchmark import Benchmark, record_benchmark, start_benchmark
from tiletune.search.job.finals.range_candidates import candidates_in_gaps, candidates_on_ladder
from tiletune.search.job.running_job import RunningJob

# The rounds time the ladder of sizes, then sizes between them, then any untimed crossovers.
_ROUNDS = 3


class RangeBenchmarks:
    def __init__(self, job: RunningJob) -> None:
        """Create it before the searches, so that their finals add to the job's dispatch tables."""
        self._job = job
        self._compiles: dict[tuple[Config, Operation], Future[Binary | Failure]] = {}
        job.tracker.steps += _ROUNDS * len(job.resolved.ranges)
        job.dispatch_tables.update(self._stored_tables())

    def run(self) -> None:
        """Runs each round over all layers, so that a job short of time still covers every layer."""
        job = self._job
        try:
            for number in range(_ROUNDS):
                if job.tracker.counts[Status.WRONG_RESULT]:
                    # It may void finalists of other sizes and layers, and only the store knows.
                    job.dispatch_tables.update(self._stored_tables())
                due: dict[Problem, list[Config]] = {}
                for layer, tokens in job.resolved.ranges:
                    table = job.dispatch_tables[layer]
                    due |= (
                        candidates_in_gaps(table, tokens, in_every_gap=number == 1)
                        if number
                        else candidates_on_ladder(job.resolved, table, tokens)
                    )
                if not self._benchmark_all(due, number):
                    job.notes.append(
                        "The time ran out before every size of the range had been checked. "
                        "The same command goes on from here."
                    )
                    break
        finally:
            job.ranges.extend(table.report() for table in self._stored_tables().values())

    def _stored_tables(self) -> dict[Layer, DispatchTable]:
        job, target = self._job, self._job.resolved.target
        assert target.model
        return {
            layer: job.read(DispatchTable(layer, target.arch, target.model, job.families).read)
            for layer, _ in job.resolved.ranges
        }

    def _benchmark_all(self, candidates: Mapping[Problem, list[Config]], number: int) -> bool:
        """Benchmarks the cheapest sizes first. Returns False if the time ran out."""
        job = self._job
        due = sorted(candidates, key=lambda problem: -problem.m)
        for problem in reversed(due):
            for config in candidates[problem]:
                if (key := (config, problem.operation)) not in self._compiles:
                    self._compiles[key] = job.compile(config, job.scope(problem))
        running: dict[Future[Any], Benchmark] = {}
        while running or (due and time.monotonic() < job.ends_at):
            while due and len(running) < max(1, job.gpus.size) and time.monotonic() < job.ends_at:
                rounds_left = _ROUNDS - number - 1 + len(due) / len(candidates)
                problem = due.pop()
                position = job.tracker.steps - rounds_left * len(job.resolved.ranges)
                job.tracker.begin(problem, position, "racing")
                binaries = dict(self._binaries(problem, candidates[problem]))
                benchmark = start_benchmark(job, job.scope(problem), binaries, binaries)
                running[benchmark.future] = benchmark
            for future in job.wait_for_any(running):
                record_benchmark(job, running.pop(future))
        return not due

    def _binaries(self, problem: Problem, configs: list[Config]) -> Iterator[tuple[Config, Binary]]:
        for config in configs:
            built = self._job.result(self._compiles[config, problem.operation])
            if isinstance(built, Failure):
                raise TiletuneError(f"config {config.id} does not compile: {built.reason}")
            yield config, built
