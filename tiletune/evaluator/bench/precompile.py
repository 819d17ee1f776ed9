"""Compiles the bench's own kernels into the cache. It imports no CuPy, so a driver can call it."""

from contextlib import suppress
from importlib.resources import files

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.nvrtc import CompileError
from tiletune.evaluator.compiler import compile_source
from tiletune.model.errors import TiletuneError


def precompile_bench(arch: str, binaries: BinaryCache) -> None:
    for name in ("inputs/harness.cu", "spacer.cu"):
        # The GPU worker would meet the same error, and reports it.
        with suppress(CompileError, TiletuneError):
            compile_source(files(__package__).joinpath(name).read_text("utf-8"), arch, binaries)
