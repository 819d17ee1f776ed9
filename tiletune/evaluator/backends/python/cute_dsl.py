"""CuTe DSL: a CPU worker records the launcher's calls, and a GPU worker replays them without it."""

import pickle
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Loaded, Runnable
from tiletune.evaluator.backends.python.recording import FORMAT
from tiletune.evaluator.backends.python.traced import TracedBackend
from tiletune.evaluator.compile_errors import host_fault
from tiletune.evaluator.compiler import Binary
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.python_kernel import CUTE_DSL, PythonKernel
from tiletune.model.outcomes.outcome import Failure
from tiletune.model.problems.problem import Problem


class CuteDslBackend(TracedBackend):
    name = CUTE_DSL
    trace = f"{__package__}.cute_dsl_trace:trace"

    def compile(
        self, kernel: PythonKernel, arch: str, cache: BinaryCache, *options: str
    ) -> Binary | Failure:
        """Without CuTe DSL, it takes what another machine has compiled into the cache."""
        key = _portable_key(kernel, cache)
        if find_spec("cutlass"):
            built = super().compile(kernel, arch, cache)
            if isinstance(built, Binary) or not built.may_be_the_machines:
                cache.write(key, {"outcome": pickle.dumps(built)})
            return built
        if not (entry := cache.read(key)):
            return host_fault("CuTe DSL is not installed, and the cache lacks this config and size")
        built = pickle.loads(entry["outcome"])
        return (
            replace(built, fingerprint=kernel.fingerprint) if isinstance(built, Binary) else built
        )

    def load(self, runnable: Runnable, problem: Problem, gpu: Gpu, stream: Any) -> Loaded:
        from tiletune.evaluator.backends.python.cute_dsl_replay import LoadedCalls

        return LoadedCalls(pickle.loads(runnable.cubin), stream.ptr)


def _portable_key(kernel: PythonKernel, cache: BinaryCache) -> str:
    """It leaves out paths and the fingerprint, which differ between machines."""
    launch, card, program = kernel.launch, kernel.card, kernel.program
    assert launch and card
    call = {name: value for name, value in vars(launch).items() if name != "program"}
    texts = (text.hex() for text in program.files.values())
    return cache.key(
        FORMAT, kernel.compiler, repr([call, card[:2], program.entry, program.setup]), *texts
    )
