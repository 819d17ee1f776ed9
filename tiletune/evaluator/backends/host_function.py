"""Calls the host function in a library that project_build.py made."""

import ctypes
import os
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

from cuda.bindings import runtime

from tiletune.evaluator.backends.project_build import original_paths
from tiletune.model.outcomes.outcome import Failure, LaunchError, Status

_STDERR = 2
_KEPT_BYTES = 16 * 1024

# For each Ending in host_call.cu: the cause, what the function did, and a fix.
_KEEP_OUT = "fix what it reports, or keep such configs out with a constraint"
_ENDINGS = {
    1: ("host-exit", "called exit({detail})", _KEEP_OUT),
    2: ("host-assert", "failed an assert", _KEEP_OUT),
    3: ("host-abort", "called abort()", _KEEP_OUT),
    4: ("host-exception", "threw an exception", _KEEP_OUT),
    6: (
        "argument-count",
        "has {detail} parameters, and the kernel file gives {count} arguments",
        "make `arguments` match its parameters",
    ),
}
_CUDA_ERROR = 5


class _Argument(ctypes.Structure):
    _fields_ = (("integer", ctypes.c_longlong), ("real", ctypes.c_double))


def _load(library: bytes) -> Any:
    """Loads a copy with fresh static variables. Its CUDA runtime cannot be unloaded safely."""
    # The library may call the driver, and CuPy loads libcuda without exporting its symbols.
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1", os.RTLD_GLOBAL)
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(library)
        file.flush()
        try:
            return ctypes.CDLL(file.name)
        except OSError as error:
            reason = f"The library cannot be loaded: {str(error).removeprefix(f'{file.name}: ')}."
            fix = "name the libraries that the host function calls in `flags`, with an rpath"
            raise LaunchError(Failure(Status.LAUNCH_ERROR, "cannot-load", reason, fix)) from error


class HostFunction:
    def __init__(self, library: bytes) -> None:
        self._library = _load(library)
        self.has_setup = hasattr(self._library, "tiletune_setup")
        weakref.finalize(self, self._library.tiletune_release).atexit = False

    def __call__(self, arguments: Sequence[int | float], is_setup: bool = False) -> None:
        """Calls the function. On failure, raises LaunchError with what it wrote to stderr."""
        packed = (_Argument * len(arguments))(*(_Argument(int(each), each) for each in arguments))
        call = self._library.tiletune_setup if is_setup else self._library.tiletune_call
        detail = ctypes.c_int()
        with _stderr_in_file() as file:
            ending = call(packed, len(arguments), ctypes.byref(detail))
            if ending:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_BYTES))
                stderr = original_paths(file.read().decode(errors="replace")).strip()
                raise LaunchError(_explain(ending, detail.value, len(arguments), stderr))


@contextmanager
def _stderr_in_file() -> Iterator[IO[bytes]]:
    sys.stderr.flush()
    before = os.dup(_STDERR)
    try:
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), _STDERR)
            yield file
    finally:
        os.dup2(before, _STDERR)
        os.close(before)


def _explain(ending: int, detail: int, count: int, stderr: str) -> Failure:
    if ending == _CUDA_ERROR:
        cause = runtime.cudaError_t(detail).name
        did = f"left the error {cause}"
        fix = (
            "check its grid, block and cluster, and that it raises the kernel's limit of dynamic "
            "shared memory with cudaFuncSetAttribute"
        )
    else:
        cause, did, fix = _ENDINGS[ending]
        did = did.format(detail=detail, count=count)
    last_line = f": {stderr.splitlines()[-1][:300]}" if stderr else "."
    reason = f"The host function {did}{last_line}"
    return Failure(Status.LAUNCH_ERROR, cause, reason, fix, {"stderr": stderr})
