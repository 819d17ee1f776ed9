"""The search of one size: propose, evaluate, record, tell.

A trial is compiled on a CPU worker, and then verified and timed on a GPU worker. Many are under way
at once. Each outcome goes to the store, the history and the study, and is never read back.
"""

import time
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tiletune.db.records import Scope
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.gpu_process import Outcome
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.evaluator.workers.remote import StoppedError
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Timing
from tiletune.search.job.budgets.budget import Budget
from tiletune.search.job.compile_ahead import CompileAhead
from tiletune.search.job.history import History, name_of
from tiletune.search.job.running_job import POLL_S, RunningJob
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.study import ConfigStudy

_STORE_EVERY_S = 0.2


class _Trial(NamedTuple):
    future: Future[Any]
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
        self._running: dict[Config, _Trial] = {}
        self._answered: SimpleQueue[Config] = SimpleQueue()
        # By their effect at this size. Configs that do the very same share one run.
        self._runs: dict[Hashable, Future[Outcome]] = {}

    def run(self) -> None:
        job, first = self._job, self._history.first_config
        if first and first not in self._history.done:
            self._follow(first, job.compile(first, self._scope))
        try:
            self._propose()
            while self._running:
                # Outcomes are stored together. If the driver is killed first, they are run again.
                store_at = time.monotonic() + _STORE_EVERY_S
                with job.writer.batch(), suppress(StoppedError):
                    while self._running and time.monotonic() < store_at:
                        for config in self._wait():
                            self._advance(config, self._running.pop(config))
                        self._propose()
                if is_stopped := job.interrupt.requested:
                    self._store_finished_runs()
                trials = self._history.earlier_trials + self._budget.finished
                job.heartbeat.trials[name_of(self._scope)] = trials
                if is_stopped:
                    raise StoppedError
        finally:
            for trial in self._running.values():
                trial.future.cancel()

    def _store_finished_runs(self) -> None:
        """One may be a wrong result, which must count against the others of its binary."""
        with self._job.writer.batch():
            for config, trial in list(self._running.items()):
                if trial.binary and trial.future.done() and not trial.future.exception():
                    self._advance(config, self._running.pop(config))

    def _propose(self) -> None:
        job, budget = self._job, self._budget
        job.shared_memory.mark(self._candidates)
        while budget.has_trials and len(self._running) < budget.room(job.cpus.size, job.gpus.size):
            config = self._study.ask()
            budget.begin(config.id)
            self._follow(config, job.compile(config, self._scope))
        self._ahead.top_up(sum(not trial.binary for trial in self._running.values()))
        if budget.is_out_of_time:
            # Out of time: wait only for the trials that a GPU has started.
            queued = job.gpus.withdraw(trial.future for trial in self._running.values())
            started = ((c, t) for c, t in self._running.items() if t.future not in queued)
            self._running = {c: t for c, t in started if not t.future.cancel() and t.binary}

    def _follow(self, config: Config, future: Future[Any], binary: Binary | None = None) -> None:
        self._running[config] = _Trial(future, binary)
        future.add_done_callback(lambda _: self._answered.put(config))

    def _wait(self) -> Iterator[Config]:
        """The configs whose compile or run has ended, or none after a short wait."""
        own = self._history.first_config
        if own and own in self._running:
            # The user's own config runs before any other.
            answered = [own] if self._job.wait_for_any([self._running[own].future]) else []
        else:
            self._job.check_in()
            answered = []
            with suppress(Empty):
                answered.append(self._answered.get(timeout=POLL_S))
                answered += [self._answered.get() for _ in range(self._answered.qsize())]
        return (config for config in answered if config in self._running)

    def _advance(self, config: Config, trial: _Trial) -> None:
        job, scope = self._job, self._scope
        outcome: Binary | Timing | Failure = trial.future.result()
        job.record(scope, config, outcome, trial.binary)
        if not trial.binary:
            job.shared_memory.learn(
                config, outcome.build if isinstance(outcome, Binary) else outcome
            )
        if isinstance(outcome, Binary) and scope.gpu:
            self._follow(config, self._run_of(config, outcome), outcome)
            return
        if trial.binary and isinstance(outcome, Failure) and outcome.may_be_the_machines:
            # It says nothing of the configs that would have shared this run.
            self._runs.pop(self._effect_of(config), None)
        self._history.add(config, outcome, trial.binary)
        job.tracker.best_us = self._history.best_us
        if config == self._history.first_config:
            # It is outside the budget, and the study did not propose it.
            self._study.remember(config, self._history.done[config])
        else:
            self._study.tell(config, self._history.done[config])
            self._budget.finish(config.id)

    def _run_of(self, config: Config, binary: Binary) -> Future[Outcome]:
        job, problem, effect = self._job, self._scope.problem, self._effect_of(config)
        if effect not in self._runs:
            entry = job.runnable(config, self._scope, binary), self._history.best_us
            self._runs[effect] = job.gpus.submit_to_batch(GpuWorker.evaluate_some, problem, entry)
        return self._runs[effect]

    def _effect_of(self, config: Config) -> Hashable:
        assert self._scope.problem
        return self._job.families[config.family].effect_at(config, self._scope.problem)
