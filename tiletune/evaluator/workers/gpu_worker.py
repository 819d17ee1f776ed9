"""Runs trials on one GPU, and replaces its process after a crash or a hang."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from threading import Event
from typing import Any, NoReturn, cast

from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.workers import remote
from tiletune.evaluator.workers.gpu_leases import GpuLeases, Lease
from tiletune.evaluator.workers.gpu_process import Extras, GpuProcess, Outcome, Setup, has_crashed
from tiletune.evaluator.workers.node import Node, placed_on
from tiletune.evaluator.workers.remote import ATTEMPTS, DeadlineError, StoppedError, WorkerLostError
from tiletune.evaluator.workers.work_queue import RequeueError, SetAsideError, Worker
from tiletune.model.errors import TiletuneError
from tiletune.model.gpu import GpuModel
from tiletune.model.outcomes.outcome import (
    WORKER_LOST,
    Failure,
    Final,
    ImpossibleTimingError,
    Status,
    Timing,
)
from tiletune.model.problems.problem import Problem

_SEARCH_SEED, _FINAL_SEED = 1, 2
_START_DEADLINE_S = 60
_PREPARE_DEADLINE_S = 600
_SANITIZER_DEADLINE_S = 120
_KNOWN_GOOD_DEADLINE_S = 60
_BASE_DEADLINE_S = 5
# For each graph whose energy is measured. It takes under 2 s, and longer if NVML is slow.
_ENERGY_DEADLINE_S = 8
# A trial is a few launches, and the slowest correct kernels are hundreds of times slower than
# cuBLAS.
_DEADLINE_IN_CUBLAS_CALLS = 5000
_LOOK_FOR_NEIGHBOURS_EVERY_S = 60
_NEIGHBOUR_PAUSE_S = 2
_MAY_BE_THE_CARDS = (Status.FAULT, Status.WRONG_RESULT, Status.TIMEOUT)
_NOT_A_FAILURE_OF_THE_CALL = (StoppedError, RequeueError, SetAsideError)


class UnfitSizeError(TiletuneError):
    """The GPU works, but cannot run this problem, as when memory is short."""


@dataclass
class GpuContext:
    """What the GPU workers of a job share."""

    setup: Setup
    deadline_s: float | None
    allow_busy: bool
    nodes: dict[str, Node] = field(default_factory=dict)
    closing: Event = field(default_factory=Event)
    # How many cards of a model could not do a problem.
    unfit: Counter[tuple[GpuModel, Problem]] = field(default_factory=Counter)
    # The seconds for which another program kept the job off each card.
    kept_off_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def count(self, model: GpuModel) -> int:
        return sum(len(node.gpus_of(model)) for node in list(self.nodes.values()))


@cache
def _actor_class() -> Any:
    import ray

    # The lease holds the GPU. Replacing an actor is quicker than Ray's own restart of it.
    return ray.remote(num_cpus=0, max_restarts=0)(GpuProcess)


class GpuWorker(Worker):
    """`source` is a fixed GPU on a single machine, or the job's leases on a cluster."""

    def __init__(self, model: GpuModel, source: Lease | GpuLeases, context: GpuContext) -> None:
        self._model = model
        self._leases = source if isinstance(source, GpuLeases) else None
        self._lease = source if isinstance(source, Lease) else None
        self._context = context
        self._closing = context.closing
        self._actor: Any = None
        self._process: remote.Process | None = None
        self._prepared: tuple[Problem, int] | None = None
        self._unfit: dict[Problem, str] = {}
        self._usual_us = 0.0
        self._next_look = 0.0
        # How many trials of a failed batch are still to be run alone.
        self._to_run_alone = 0

    def __str__(self) -> str:
        assert self._lease
        return f"{self._model.name} ({self._lease.gpu.uuid}) on {self._lease.node.name}"

    def get_ready(self) -> bool:
        if leases := self._leases:
            if self._lease and (self._lease.is_lost or leases.must_give_way(self._lease)):
                self._end_process()
                leases.back_off()
                self.release()
            self._lease = self._lease or leases.take(self, self._model)
            if self._lease is None:
                self.waiting_for = f"a free {self._model.name} from Ray"
                return False
        with suppress(RequeueError):
            if not self._has_neighbour():
                self.waiting_for = None
                return True
        return False

    def release(self) -> None:
        self._end_process()
        if self._leases:
            self._leases.withdraw(self)
            if self._lease:
                remote.cancel(self._lease.task)
            self._lease, self._next_look = None, 0.0

    def retire(self) -> None:
        if lease := self._lease:
            del lease.node.gpus[lease.gpu_id]

    def prepare(self, problem: Problem, seed: int = _SEARCH_SEED) -> None:
        if problem in self._unfit:
            raise UnfitSizeError(self._unfit[problem])
        if self._prepared != (problem, seed):
            try:
                self._usual_us = self._retry(f"set up {problem} on", "prepare", problem, seed)
            except SetAsideError as error:
                self._give_up_on(problem, seed, str(error))
            self._prepared = problem, seed

    def evaluate_some(
        self, problem: Problem, trials: list[tuple[Runnable, float | None]]
    ) -> list[Outcome]:
        """Evaluates one or more trials from the front.

        Each is a kernel and the best time so far.
        """
        return self._run_trials("evaluate", problem, _SEARCH_SEED, trials)

    def recheck(self, problem: Problem, runnable: Runnable) -> Outcome:
        return self.recheck_some(problem, [runnable])[0]

    def recheck_some(self, problem: Problem, runnables: Sequence[Runnable]) -> list[Outcome]:
        """Verifies one or more from the front, on the final's inputs."""
        return self._run_trials("recheck", problem, _FINAL_SEED, runnables)

    def counts_energy(self) -> bool:
        return bool(self._retry("read the energy counter of", "counts_energy"))

    def final(self, problem: Problem, finalists: Sequence[Runnable], extras: Extras) -> Final | str:
        """The final, or why it failed. A crash or a hang here cannot be traced to one kernel."""
        self.prepare(problem, _FINAL_SEED)
        deadline_s = self._deadline_s * (len(finalists) + 1)
        if extras.energy:
            # cuBLAS and the spacer are measured too.
            deadline_s += _ENERGY_DEADLINE_S * (len(finalists) + 2)
        try:
            return cast(Final, self._call("final", finalists, extras, deadline_s=deadline_s))
        except _NOT_A_FAILURE_OF_THE_CALL:
            raise
        except Exception as error:
            self._check_card(_FINAL_SEED)
            return _in_words(error)

    def benchmark(
        self, problem: Problem, finalists: Sequence[Runnable], extras: Extras
    ) -> tuple[list[Outcome], Final | str]:
        """Verifies each finalist, and times those that pass in one final."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(finalists):
            outcomes += self.recheck_some(problem, finalists[len(outcomes) :])
        sound = [f for f, each in zip(finalists, outcomes, strict=True) if isinstance(each, Timing)]
        return outcomes, self.final(problem, sound, extras) if sound else "no config passed"

    def sanitize(self, sanitizer: str, problem: Problem, runnable: Runnable) -> str:
        """The report of compute-sanitizer on one launch."""
        # The sanitizer's process needs the GPU's memory.
        self._end_process()
        arguments = sanitizer, problem, runnable
        try:
            return str(self._call("sanitize", *arguments, deadline_s=_SANITIZER_DEADLINE_S))
        except (DeadlineError, WorkerLostError):
            return "compute-sanitizer did not finish."

    @property
    def _deadline_s(self) -> float:
        scaled = _BASE_DEADLINE_S + _DEADLINE_IN_CUBLAS_CALLS * self._usual_us / 1e6
        return self._context.deadline_s or math.ceil(scaled)

    def _run_trials(
        self, method: str, problem: Problem, seed: int, trials: Sequence[object]
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        stalls = losses = 0
        if self._to_run_alone:
            trials, self._to_run_alone = trials[:1], self._to_run_alone - 1
        while not outcomes:
            self.prepare(problem, seed)
            try:
                outcomes = self._call(
                    method, remote.PlainValues(trials), deadline_s=self._deadline_s
                )
            except (DeadlineError, WorkerLostError, ImpossibleTimingError, TiletuneError) as error:
                if len(trials) > 1:
                    # A failed batch does not show which trial failed, so retry them one at a time.
                    trials, self._to_run_alone = trials[:1], len(trials) - 1
                elif isinstance(error, TiletuneError):
                    self._give_up_on(
                        problem, seed, f"cannot go on with {problem} on {self}: {error}"
                    )
                elif isinstance(error, DeadlineError):
                    # One stall may be caused by another program, so only a second counts as a hang.
                    if (stalls := stalls + 1) == 2:
                        outcomes = [_timed_out(self._deadline_s, self._usual_us)]
                elif (losses := losses + 1) == ATTEMPTS:
                    outcomes = [_lost(error)]
                else:
                    remote.pause(self._closing, remote.RETRY_PAUSES_S[losses])
        last = outcomes[-1]
        if isinstance(last, Failure) and last.status in _MAY_BE_THE_CARDS:
            # The kernel may have written anywhere, even into the references.
            self._prepared = None
            self._check_card(seed)
        return outcomes

    def _has_neighbour(self) -> bool:
        """Whether another program is using the card. It looks once a minute."""
        if self._context.allow_busy or (looked_at := time.monotonic()) < self._next_look:
            return False
        if is_busy := self._retry("look at", "has_neighbour"):
            self.waiting_for = (
                f"{self._model.name}, which another program is using: see --allow-busy"
            )
            remote.pause(self._closing, _NEIGHBOUR_PAUSE_S)
            self._context.kept_off_s[str(self)] += time.monotonic() - looked_at
        else:
            self._next_look = time.monotonic() + _LOOK_FOR_NEIGHBOURS_EVERY_S
        return bool(is_busy)

    def _check_card(self, seed: int) -> None:
        task = "run a known-good kernel on"
        self._retry(task, "try_known_good", seed, deadline_s=_KNOWN_GOOD_DEADLINE_S)

    def _give_up_on(self, problem: Problem, seed: int, trouble: str) -> NoReturn:
        """If one GPU cannot do a problem, that GPU is dropped. If two cannot, the problem is."""
        self._check_card(seed)
        context = self._context
        context.unfit[self._model, problem] += 1
        if context.unfit[self._model, problem] == 1 and context.count(self._model) > 1:
            raise SetAsideError(trouble)
        self._unfit[problem] = trouble
        raise UnfitSizeError(trouble)

    def _retry(
        self, task: str, method: str, *arguments: object, deadline_s: float = _PREPARE_DEADLINE_S
    ) -> Any:
        """Retries a call that involves no config. If it keeps failing, the GPU is set aside."""
        for _ in remote.attempts(self._closing):
            try:
                return self._call(method, *arguments, deadline_s=deadline_s)
            except _NOT_A_FAILURE_OF_THE_CALL:
                raise
            except Exception as error:
                trouble = _in_words(error)
        raise SetAsideError(f"cannot {task} {self}: {trouble}")

    def _call(self, method: str, *arguments: object, deadline_s: float) -> Any:
        """Runs a method of `GpuProcess`. After any trouble, the next call gets a new process."""
        remote.pause(self._closing, 0)
        if self._process is None:
            self._start_process()
        try:
            call = self._actor.run.remote(method, *arguments)
            remote.receive(call, self._closing)
            result = remote.receive(call, self._closing, deadline_s)
        except Exception:
            self._end_process()
            self._check_lease()
            raise
        if has_crashed(result):
            self._end_process()
        return result

    def _start_process(self) -> None:
        assert self._lease
        node = self._lease.node
        for _ in remote.attempts(self._closing):
            self._actor = _actor_class().options(**placed_on(node.ray_id)).remote()
            call = self._actor.start.remote(self._lease.gpu, self._context.setup)
            with suppress(WorkerLostError, DeadlineError):
                pid, started_at = remote.receive(call, self._closing, _START_DEADLINE_S)
                self._process = remote.Process(node.ray_id, pid, started_at, [])
                return
            self._check_lease()
        raise SetAsideError(f"Ray could not start a worker on {node.name}: is it short of memory?")

    def _check_lease(self) -> None:
        if self._lease and self._lease.is_lost:
            raise RequeueError

    def _end_process(self) -> None:
        if self._lease and self._process:
            remote.end_process(self._lease.node, self._process)
        # Dropping the last handle ends an actor that has not started yet.
        self._actor = self._process = self._prepared = None


def _in_words(error: Exception) -> str:
    return str(error).rstrip(".") or repr(error)


def _timed_out(deadline_s: float, usual_us: float) -> Failure:
    return Failure(
        Status.TIMEOUT,
        "deadline",
        f"Twice it was still running after {deadline_s:g} s, and was killed. "
        f"A good kernel takes about {usual_us:,.1f} µs.",
        "look for a barrier that never completes; if it is only slow, raise --deadline",
        {"deadline_s": deadline_s},
    )


def _lost(error: Exception) -> Failure:
    return Failure(
        Status.FAULT,
        WORKER_LOST,
        f"It failed on {ATTEMPTS} fresh workers in a row: {error}.",
        "check that the host has memory to spare, then tune again",
    )
