"""What both backends share: a config is compiled by tracing its launcher, with no GPU."""

import signal
from dataclasses import replace

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Backend
from tiletune.evaluator.backends.python.errors import with_diagnostics
from tiletune.evaluator.compile_errors import host_fault
from tiletune.evaluator.compiler import Binary
from tiletune.kernels.user.python.tracer import Tracer, TracerDiedError
from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import Card, PythonKernel
from tiletune.model.outcomes.outcome import Failure, Status

_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGILL, signal.SIGFPE)

# This worker's tracer, which is kept because it takes seconds to import PyTorch.
_tracers: dict[tuple[Card, BinaryCache], Tracer] = {}


class TracedBackend(Backend[PythonKernel]):
    # The "module:function" that the tracer calls with a kernel and the cache.
    trace: str

    def compiler(self, kernel: PythonKernel) -> str:
        return kernel.compiler

    def compile(
        self, kernel: PythonKernel, arch: str, cache: BinaryCache, *options: str
    ) -> Binary | Failure:
        assert kernel.card, "a kernel in Python is compiled for one problem"
        try:
            tracer = _tracer_for(kernel.card, cache)
            built: Binary | Failure = tracer.call(self.trace, kernel, cache)
        except InputError as error:
            return host_fault(str(error))
        except TracerDiedError as error:
            last_line = tracer.output.strip().rpartition("\n")[2]
            if -error.status not in _CRASHES:
                return host_fault(
                    f"it ended with status {error.status}. {last_line}", tracer.output
                )
            reason = f"{kernel.compiler} crashed with {signal.Signals(-error.status).name}."
            fix = "keep such configs out with a constraint, or try another release of the compiler"
            built = Failure(Status.COMPILE_ERROR, "compiler-crash", reason, fix)
        if isinstance(built, Failure):
            return with_diagnostics(built, tracer.output, kernel.program)
        return replace(built, backend=self.name)


def _tracer_for(card: Card, cache: BinaryCache) -> Tracer:
    tracer = _tracers.get((card, cache))
    if not tracer or not tracer.is_alive:
        while _tracers:
            _tracers.popitem()[1].close()
        tracer = _tracers[card, cache] = Tracer(card, cache.folder)
    return tracer
