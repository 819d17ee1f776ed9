"""Validates and compiles, in Ray tasks that ask for one core each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import Event
from typing import TypeVar

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers import remote
from tiletune.evaluator.workers.node import Node, placed_among
from tiletune.evaluator.workers.remote import ATTEMPTS, DeadlineError, StoppedError, WorkerLostError
from tiletune.evaluator.workers.work_queue import Worker
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.kernel import Compilable
from tiletune.model.outcomes.outcome import (
    COMPILE_DEADLINE,
    HOST_FAULT,
    WORKER_LOST,
    Failure,
    Status,
)

Result = TypeVar("Result")

DEADLINE_S = 300

_UNPROBED_PAUSE_S = 1


class CompileWorker(Worker):
    """It has one task in Ray at a time. Without `binaries`, each node uses its own cache."""

    def __init__(
        self, nodes: dict[str, Node], binaries: BinaryCache | None, closing: Event
    ) -> None:
        self._nodes = nodes
        self._binaries = binaries
        self._closing = closing

    def warm_up(self) -> None:
        """Has a process import the compilers, which the first trial would otherwise wait for."""
        with suppress(WorkerLostError, DeadlineError):
            self._call(_nothing)

    def apply_rules(self, screening: Callable[[], Result]) -> Result:
        for _ in remote.attempts(self._closing):
            with suppress(WorkerLostError, DeadlineError):
                return self._call(screening)
        raise TiletuneError(f"{ATTEMPTS} workers in a row died or hung while applying the rules")

    def compile_some(self, arch: str, kernels: list[Compilable]) -> list[Binary | Failure]:
        if len(kernels) > 1:
            with suppress(WorkerLostError, DeadlineError):
                built = self._call(_compile_some, kernels, arch, self._binaries)
                if not any(map(_is_host_fault, built)):
                    return built
        return [self.compile(kernels[0], arch)]

    def compile(self, kernel: Compilable, arch: str, *options: str) -> Binary | Failure:
        built: Binary | Failure = Failure(
            Status.COMPILE_ERROR,
            WORKER_LOST,
            f"The compiler's process died on this source {ATTEMPTS} times in a row.",
            "check that the host has memory to spare, then tune again",
        )
        for _ in remote.attempts(self._closing):
            try:
                [built] = self._call(_compile_some, [kernel], arch, self._binaries, *options)
            except WorkerLostError:
                continue
            except DeadlineError:
                return Failure(
                    Status.TIMEOUT,
                    COMPILE_DEADLINE,
                    f"The compiler was stopped after {DEADLINE_S:g} s.",
                    "unroll less: a smaller tile, or a smaller tile K",
                    {"deadline_s": DEADLINE_S},
                )
            if not _is_host_fault(built):
                break
        return built

    def _call(self, function: Callable[..., Result], *arguments: object) -> Result:
        while True:
            self.waiting_for = "a core from Ray"
            fit = placed_among(self._nodes, lambda node: node.cpus > 0)
            task = remote.submit(partial(function, *arguments), num_cpus=1, **fit)
            try:
                process = remote.Process(*remote.receive(task, self._closing))
            except StoppedError:
                remote.cancel(task)
                raise
            if (node := self._nodes.get(process.node_id)) and node.cpus:
                break
            # The node has only just joined, and may have another tiletune.
            remote.cancel(task)
            remote.pause(self._closing, _UNPROBED_PAUSE_S)
        self.waiting_for = None
        try:
            result: Result = remote.receive(task, self._closing, DEADLINE_S)
        except (DeadlineError, StoppedError):
            remote.end_process(node, process)
            raise
        return result


class RulesInDriver(CompileWorker):
    """For a job that will compile nothing, and so has no Ray."""

    def _call(self, function: Callable[..., Result], *arguments: object) -> Result:
        return function(*arguments)


def _nothing() -> None:
    """Unpickling it imports this module."""


def _is_host_fault(built: Binary | Failure) -> bool:
    return isinstance(built, Failure) and built.cause == HOST_FAULT


def _compile_some(
    kernels: Sequence[Compilable], arch: str, binaries: BinaryCache | None, *options: str
) -> list[Binary | Failure]:
    binaries = binaries or BinaryCache.from_environment()
    return [compile_kernel(each, arch, binaries, *options) for each in remote.while_quick(kernels)]
