"""Compiles a source once for all the configs that differ only in their launch."""

from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future
from functools import partial
from threading import RLock
from typing import NamedTuple

from tiletune.evaluator.backends import backend_named
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.compile_worker import CompileWorker
from tiletune.evaluator.workers.work_queue import WorkQueue
from tiletune.model.kernels.kernel import Compilable
from tiletune.model.outcomes.outcome import Failure

Compile = Future[Binary | Failure]

# A source and its cubin take about 100 KB.
_MOST_KEPT = 512


class _Shared(NamedTuple):
    compile: Compile
    waiting: dict[Compile, Compilable]

    @property
    def must_be_repeated(self) -> bool:
        if not self.compile.done():
            return False
        if self.compile.cancelled() or self.compile.exception():
            return True
        built = self.compile.result()
        return isinstance(built, Failure) and built.may_be_the_machines


class SharedCompiles:
    def __init__(self, cpus: WorkQueue[CompileWorker]) -> None:
        self._cpus = cpus
        self._recent: OrderedDict[Hashable, _Shared] = OrderedDict()
        self._lock = RLock()

    def submit(self, kernel: Compilable, arch: str) -> Compile:
        """Cancelling the result cancels the compile only if no other config waits for it."""
        start = partial(self._cpus.submit_to_batch, CompileWorker.compile_some, arch, kernel)
        if (source := backend_named(kernel.backend).shared_source(kernel)) is None:
            return start()
        own: Compile = Future()
        with self._lock:
            shared = self._recent.pop((arch, source), None)
            if shared is None or shared.must_be_repeated:
                shared = _Shared(start(), {})
            self._recent[arch, source] = shared
            if len(self._recent) > _MOST_KEPT:
                self._recent.popitem(last=False)
            shared.waiting[own] = kernel
        own.add_done_callback(partial(self._leave, shared))
        # A future keeps its callbacks. One that held `own` would make a cycle, and so keep the
        # source and the cubin until a full collection, which is rare in a job.
        shared.compile.add_done_callback(partial(self._answer, shared.waiting))
        return own

    def _answer(self, waiting: dict[Compile, Compilable], shared: Compile) -> None:
        with self._lock:
            due = list(waiting.items())
            waiting.clear()
        for own, kernel in due:
            _pass_on(kernel, own, shared)

    def _leave(self, shared: _Shared, own: Compile) -> None:
        with self._lock:
            shared.waiting.pop(own, None)
            if not shared.waiting:
                shared.compile.cancel()


def _pass_on(kernel: Compilable, own: Compile, shared: Compile) -> None:
    if shared.cancelled() or not own.set_running_or_notify_cancel():
        return
    try:
        built = shared.result()
        backend = backend_named(kernel.backend)
        own.set_result(backend.relaunched(built, kernel) if isinstance(built, Binary) else built)
    except Exception as error:
        own.set_exception(error)
