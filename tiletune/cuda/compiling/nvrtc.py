"""NVRTC, which needs neither a GPU nor a toolkit."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from cuda.bindings import nvrtc

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.model.errors import TiletuneError

_LIBRARY = "nvidia/cu13/lib/libnvrtc.so.13"


class CompileError(Exception):
    """The compiler refused the source. The one argument is its log."""


@cache
def compiler_version() -> str:
    """Loads NVRTC and returns its version. It refuses one older than 13."""
    # The bindings take the newest NVRTC that is already loaded. That could be a CUDA 12 PyTorch's,
    # whose binaries would not be the ones that the workers compile and verify.
    with suppress(PackageNotFoundError, OSError):
        library = Path(str(distribution("nvidia-cuda-nvrtc").locate_file(_LIBRARY)))
        # NVRTC opens its builtins by name, and does not look in its own folder.
        for each in (*library.parent.glob("libnvrtc-builtins.so.*"), library):
            ctypes.CDLL(str(each))
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise TiletuneError("NVRTC cannot be loaded: install nvidia-cuda-nvrtc 13") from error
    if major < 13:
        raise TiletuneError(
            f"this process has loaded NVRTC {major}.{minor}, and tiletune needs 13: install "
            "nvidia-cuda-nvrtc 13, and use a PyTorch that is built for CUDA 13"
        )
    return f"NVRTC {major}.{minor}"


def usual_options(arch: str) -> list[str]:
    return [
        f"-arch={ARCHITECTURES[arch].compiler_target}",
        "-std=c++17",
        "-Xptxas=-v",
        # NVRTC's own cache starts the GPU driver in every process that compiles.
        "--no-cache",
    ]


def run_nvrtc(source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """The cubin and the compiler's log."""
    compiler_version()
    _, program = nvrtc.nvrtcCreateProgram(os.fsencode(source), b"kernel.cu", 0, [], [])
    try:
        (result,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        raw_log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, raw_log)
        log = raw_log.decode(errors="replace").rstrip("\0")
        if result != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"{log}\n{result.name}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)
