"""Loads the small kernel that runs between timed launches, as a norm does between GEMMs."""

from importlib.resources import files

import cupy
import numpy as np

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.compiler import compile_source

_BLOCKS, _THREADS = 16, 128
_BYTES_PER_THREAD = 16


class SpacerKernel:
    """A call queues one launch, which reads, changes and writes 32 KiB."""

    def __init__(self, arch: str, binaries: BinaryCache, stream: cupy.cuda.Stream) -> None:
        source = files(__package__).joinpath("spacer.cu").read_text("utf-8")
        self._module = cupy.cuda.Module()
        self._module.load(compile_source(source, arch, binaries)[0])
        self._function, self._stream = self._module.get_function("spacer"), stream
        self.memory = cupy.cuda.Memory(_BLOCKS * _THREADS * _BYTES_PER_THREAD)
        self._arguments = (np.uint64(self.memory.ptr),)
        cupy.cuda.runtime.memsetAsync(self.memory.ptr, 0, self.memory.size, stream.ptr)
        # A first launch may load the kernel, which is not allowed during graph capture.
        self()

    def __call__(self) -> None:
        self._function((_BLOCKS,), (_THREADS,), self._arguments, stream=self._stream)
