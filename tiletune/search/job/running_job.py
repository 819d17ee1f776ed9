"""What the parts of a running job share. A job on a mixed cluster has one for each GPU model."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from tiletune.cute.check.fields import write_description
from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.records import Scope
from tiletune.db.writes.writer import JobWriter
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.compile_worker import CompileWorker
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.evaluator.workers.remote import StoppedError
from tiletune.evaluator.workers.work_queue import WorkQueue
from tiletune.evaluator.workers.worker_pool import WorkerPool
from tiletune.kernels import FAMILIES
from tiletune.kernels.family import Family
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.objective import ENERGY
from tiletune.model.outcomes.outcome import Failure, Final, Status, Timing
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import Problem
from tiletune.results.dispatch_table import DispatchTable, FinalTimes, LayerReport
from tiletune.search.job.head_start import Screens
from tiletune.search.job.progress.heartbeat import Heartbeat
from tiletune.search.job.progress.interrupt import Interrupt
from tiletune.search.job.progress.report import ShapeReport
from tiletune.search.job.progress.tracker import Tracker
from tiletune.search.job.shared_compiles import SharedCompiles
from tiletune.search.job.spec.resolved_job import ResolvedJob
from tiletune.search.strategies.shared_memory import SharedMemoryModel

Result = TypeVar("Result")

POLL_S = 0.1
# The searches' share of the job's time. The rest is for benchmarks between the searched sizes.
_SEARCHING_FOR_RANGES = 0.5


@dataclass(frozen=True)
class RunningJob:
    resolved: ResolvedJob
    db: Location
    writer: JobWriter
    pool: WorkerPool
    interrupt: Interrupt
    heartbeat: Heartbeat
    tracker: Tracker
    early_screens: Screens
    # One for each size. They run last, because a wrong result at a later size can void a winner.
    reporters: list[Callable[[Outcomes], ShapeReport]] = field(default_factory=list)
    ranges: list[LayerReport] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # One for each layer with a range of tokens. Recorded failures and finals update them.
    dispatch_tables: dict[Layer, DispatchTable] = field(default_factory=dict)
    # What the compiler has said of shared memory, at any size so far.
    shared_memory: SharedMemoryModel = field(default_factory=SharedMemoryModel)

    @cached_property
    def families(self) -> Mapping[str, Family]:
        return FAMILIES | {family.name: family for family in self.resolved.families}

    @property
    def cpus(self) -> WorkQueue[CompileWorker]:
        return self.pool.cpus

    @cached_property
    def _compiles(self) -> SharedCompiles:
        return SharedCompiles(self.cpus)

    @property
    def gpus(self) -> WorkQueue[GpuWorker]:
        model = self.resolved.target.model
        return self.pool.gpus[model] if model else WorkQueue()

    @property
    def ends_at(self) -> float:
        """The job's deadline, on the monotonic clock."""
        return self.heartbeat.started_at + (self.resolved.time_s or math.inf)

    @property
    def searches_end_at(self) -> float:
        share = _SEARCHING_FOR_RANGES if self.resolved.ranges else 1
        return self.heartbeat.started_at + share * (self.resolved.time_s or math.inf)

    @property
    def wants_energy(self) -> bool:
        return self.resolved.objective == ENERGY

    @cached_property
    def counts_energy(self) -> bool:
        return self.result(self.gpus.submit(GpuWorker.counts_energy))

    def require_energy_counter(self) -> None:
        """Call it first, so that no search is spent on a job whose finals would fail."""
        model = self.resolved.target.model
        if self.wants_energy and model and self.gpus.size and not self.counts_energy:
            raise TiletuneError(
                f"NVML has no energy counter for {model.name}, as for a MIG slice or some virtual "
                "GPUs, so --objective energy cannot be measured here"
            )

    def read(self, question: Callable[[Outcomes], Result]) -> Result:
        with reading_outcomes(self.db, self.interrupt.is_patient) as outcomes:
            outcomes.families = self.families
            return question(outcomes)

    def report_sizes(self) -> list[ShapeReport]:
        return self.read(lambda outcomes: [report(outcomes) for report in self.reporters])

    def scope(self, problem: Problem) -> Scope:
        target = self.resolved.target
        return Scope(target.arch, problem.operation, problem, target.model)

    def compile(self, config: Config, scope: Scope) -> Future[Binary | Failure]:
        kernel = self.families[config.family].kernel_at(config, scope)
        return self._compiles.submit(kernel, scope.arch)

    def compile_all(
        self, configs: Iterable[Config], scope: Scope
    ) -> dict[Config, Binary | Failure]:
        futures = {config: self.compile(config, scope) for config in configs}
        return {config: self.result(future) for config, future in futures.items()}

    def runnable(
        self, config: Config, scope: Scope, binary: Binary, skips_first_round: bool = False
    ) -> Runnable:
        assert scope.problem
        family = self.families[config.family]
        launch = family.launch(config, scope.arch, scope.problem)
        cubin, symbol = binary.cubin, binary.symbol
        return Runnable(config.id, cubin, launch, symbol, skips_first_round, binary.backend)

    def record(
        self,
        scope: Scope,
        config: Config,
        outcome: Binary | Timing | Failure,
        ran: Binary | None = None,
    ) -> None:
        """Stores what came of a compile, or of running the binary `ran`."""
        family, any_problem = self.families[config.family], scope.for_any_problem
        if family.record and not ran:
            fields = write_description(family.describe(config, scope.arch, scope.operation))
            if fields:
                self.writer.add_description(any_problem, config, family.rules_edition, fields)
        if isinstance(outcome, Binary):
            self.writer.add_build(
                family.build_scope(scope), config, outcome.fingerprint, outcome.build
            )
            if not scope.gpu:
                self.tracker.counts[Status.COMPILED] += 1
        elif isinstance(outcome, Timing):
            assert ran
            self.writer.add_measurement(scope, config, ran.version, outcome)
            self.tracker.counts[Status.OK] += 1
        elif ran:
            self.writer.add_failure(scope, config, ran.version, outcome)
            self.tracker.counts[outcome.status] += 1
            if (table := self._table_of(scope)) and not outcome.may_be_the_machines:
                table.failed.add(config)
        else:
            source = family.kernel(config, scope.arch, scope.operation).fingerprint
            self.writer.add_failure(family.build_scope(scope), config, source, outcome)
            self.tracker.counts[outcome.status] += 1

    def record_final(self, scope: Scope, final: Final, versions: Mapping[Config, str]) -> None:
        self.writer.add_final(scope, final, {config.id: v for config, v in versions.items()})
        if scope.problem and (table := self._table_of(scope)):
            times_us = {c: final.timings[c.id].median_us for c in versions if c.id in final.timings}
            cublas_us = final.cublas.median_us if final.cublas else None
            table.finals[scope.problem.m] = FinalTimes(times_us, cublas_us)

    def _table_of(self, scope: Scope) -> DispatchTable | None:
        layer = Layer.of(scope.problem) if scope.problem else None
        return self.dispatch_tables.get(layer) if layer else None

    def wait_for_any(self, futures: Collection[Future[Any]]) -> set[Future[Any]]:
        """Returns the finished futures, or none after a short wait. Ctrl-C raises StoppedError."""
        self.check_in()
        return wait(futures, POLL_S, FIRST_COMPLETED).done

    def check_in(self) -> None:
        """Reports progress. It raises if the job has been stopped, or cannot go on."""
        if self.interrupt.requested:
            raise StoppedError
        self.tracker.hold_up = self.pool.check(self.resolved.target.model)
        self.tracker.publish()

    def result(self, future: Future[Result]) -> Result:
        while not self.wait_for_any([future]):
            pass
        return future.result()
