"""The search of one size: propose, evaluate, record, tell.

A trial is compiled on a CPU worker, and then verified and timed on a GPU worker. Many are under way
at once. Each outcome goes to the store, the history and the study, and is never read back.
"""

import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from tiletune.db.records import Scope
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.evaluator.workers.remote import StoppedError
from tiletune.model.config import Config
from tiletune.model.outcome import Failure, Timing
from tiletune.search.job.budgets.budget import Budget
from tiletune.search.job.compile_ahead import CompileAhead
from tiletune.search.job.history import History, name_of
from tiletune.search.job.running_job import RunningJob
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.study import ConfigStudy

_STORE_EVERY_S = 0.2


class _Trial(NamedTuple):
    config: Config
    # None while it is being compiled.
    binary: Binary | None = None


class SearchLoop:
    def __init__(
        self,
        job: RunningJob,
        scope: Scope,
        candidates: Candidates,
        study: ConfigStudy,
        history: History,
        budget: Budget,
        ahead: CompileAhead,
    ) -> None:
        self._job, self._scope, self._candidates = job, scope, candidates
        self._study, self._history, self._budget = study, history, budget
        self._ahead = ahead
        self._running: dict[Future[Any], _Trial] = {}

    def run(self) -> None:
        job, first = self._job, self._history.first_config
        if first and first not in self._history.done:
            self._running[job.compile(first, self._scope)] = _Trial(first)
        try:
            self._propose()
            while self._running:
                # Outcomes are stored together. If the driver is killed first, they are run again.
                store_at = time.monotonic() + _STORE_EVERY_S
                with job.writer.batch(), suppress(StoppedError):
                    while self._running and time.monotonic() < store_at:
                        for future in job.wait_for_any(self._awaited()):
                            self._advance(self._running.pop(future), future.result())
                        self._propose()
                trials = self._history.earlier_trials + self._budget.finished
                job.heartbeat.trials[name_of(self._scope)] = trials
                if job.interrupt.requested:
                    raise StoppedError
        finally:
            for future in self._running:
                future.cancel()

    def _propose(self) -> None:
        job, budget = self._job, self._budget
        job.shared_memory.mark(self._candidates)
        while budget.has_trials and len(self._running) < budget.room(job.cpus.size, job.gpus.size):
            config = self._study.ask()
            budget.begin(config.id)
            self._running[job.compile(config, self._scope)] = _Trial(config)
        self._ahead.top_up(sum(not trial.binary for trial in self._running.values()))
        if budget.is_out_of_time:
            # Out of time: wait only for the trials that a GPU has started.
            self._running = {f: t for f, t in self._running.items() if not f.cancel() and t.binary}

    def _awaited(self) -> list[Future[Any]]:
        """The user's own config runs before any other."""
        own = self._history.first_config
        first = [f for f, t in self._running.items() if t.config == own] if own else []
        return first or list(self._running)

    def _advance(self, trial: _Trial, outcome: Binary | Timing | Failure) -> None:
        job, scope, config = self._job, self._scope, trial.config
        job.record(scope, config, outcome, trial.binary)
        if not trial.binary:
            job.shared_memory.learn(
                config, outcome.build if isinstance(outcome, Binary) else outcome
            )
        if isinstance(outcome, Binary) and scope.problem and scope.gpu:
            entry = job.runnable(config, scope, outcome), self._history.best_us
            future = job.gpus.submit_to_batch(GpuWorker.evaluate_some, scope.problem, entry)
            self._running[future] = _Trial(config, outcome)
            return
        self._history.add(config, outcome, trial.binary)
        job.tracker.best_us = self._history.best_us
        if config == self._history.first_config:
            # It is outside the budget, and the study did not propose it.
            self._study.remember(config, self._history.done[config])
        else:
            self._study.tell(config, self._history.done[config])
            self._budget.finish(config.id)
