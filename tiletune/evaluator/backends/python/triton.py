"""Triton: CPU workers fill its cache, and a GPU worker calls the user's launcher as it stands."""

import os
from typing import Any

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Loaded, Runnable
from tiletune.evaluator.backends.python.traced import TracedBackend
from tiletune.kernels.user.python.tracer import triton_settings
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.python_kernel import TRITON, PythonKernel
from tiletune.model.problems.problem import Problem


class TritonBackend(TracedBackend):
    name = TRITON
    slow_imports = ("torch",)
    trace = f"{__package__}.triton_trace:trace"

    def warm_up(self, kernel: PythonKernel, stream: Any) -> None:
        cache = BinaryCache.from_environment().folder
        os.environ.update(triton_settings(cache))
        from tiletune.evaluator.backends.python.triton_launcher import TritonRuntime

        self._runtime = TritonRuntime(kernel.program, cache, stream.ptr)

    def load(self, runnable: Runnable, problem: Problem, gpu: Gpu, stream: Any) -> Loaded:
        return self._runtime.load(runnable)
