"""The backends, by the name that a family's kernels give."""

from dataclasses import replace
from typing import Any

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Backend
from tiletune.evaluator.backends.nvrtc import NvrtcBackend
from tiletune.evaluator.backends.project import ProjectBackend
from tiletune.evaluator.backends.python.cute_dsl import CuteDslBackend
from tiletune.evaluator.backends.python.triton import TritonBackend
from tiletune.evaluator.compile_errors import host_fault
from tiletune.evaluator.compiler import Binary
from tiletune.model.errors import one_of
from tiletune.model.kernels.kernel import Compilable
from tiletune.model.outcomes.outcome import Failure
from tiletune.model.registry import Plugins, Registry

BACKENDS = Registry[Backend[Any]](
    {
        each.name: each
        for each in (NvrtcBackend(), ProjectBackend(), TritonBackend(), CuteDslBackend())
    },
    Plugins("tiletune.backends"),
)


def backend_named(name: str) -> Backend[Any]:
    return BACKENDS.get(name) or BACKENDS[one_of("backend", name, BACKENDS)]


def compile_kernel(
    kernel: Compilable, arch: str, binaries: BinaryCache, *options: str
) -> Binary | Failure:
    try:
        built = backend_named(kernel.backend).compile(kernel, arch, binaries, *options)
    except (OSError, MemoryError) as error:
        return host_fault(str(error) or "out of memory")
    return replace(built, backend=kernel.backend) if isinstance(built, Binary) else built
