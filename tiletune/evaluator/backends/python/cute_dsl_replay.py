"""Repeats a recorded CuTe DSL launcher on the bench's arrays."""

import ctypes
import os
import tempfile
import weakref
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import cupy
from cuda.bindings import runtime
from cuda.pathfinder import load_nvidia_dynamic_lib

from tiletune.evaluator.backends.backend import Call, Loaded
from tiletune.evaluator.backends.python.recording import (
    PREFIX,
    Address,
    Clearing,
    HostCall,
    RecordedCalls,
)
from tiletune.model.outcomes.outcome import Failure, LaunchError, Status


class LoadedCalls(Loaded):
    clears_workspace = True

    def __init__(self, recording: RecordedCalls, stream: int) -> None:
        self._steps, self._stream = recording.steps, stream
        self.workspace_bytes = recording.workspace_bytes
        calls = (step for step in recording.steps if isinstance(step, HostCall))
        self._libraries = {each: _Library(each) for each in {call.library for call in calls}}

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        steps = [self._bind_step(step, arguments) for step in self._steps]

        def call() -> None:
            for step in steps:
                step()

        return call

    def _bind_step(self, step: HostCall | Clearing, arguments: Mapping[str, Any]) -> Call:
        def resolved(address: Address) -> int:
            return int(arguments[address.array] + address.offset)

        if isinstance(step, Clearing):
            clear = cupy.cuda.runtime.memsetAsync
            return partial(clear, resolved(step.address), 0, step.bytes, self._stream)
        values = [ctypes.create_string_buffer(each.data) for each in step.arguments]
        for value, argument in zip(values, step.arguments, strict=True):
            if argument.address:
                ctypes.c_uint64.from_buffer(value).value = resolved(argument.address)
        function = f"_mlir_ciface_{step.function}"
        return partial(self._libraries[step.library].call, function, *values)


class _Library:
    def __init__(self, binary: bytes) -> None:
        with tempfile.NamedTemporaryFile(suffix=".so") as file:
            file.write(binary)
            file.flush()
            unload = _cuda_runtime().cudaLibraryUnload
            self._library = ctypes.CDLL(file.name)
        module = ctypes.c_void_p()
        self.call("cuda_init", ctypes.pointer(module))
        weakref.finalize(self, unload, module).atexit = False
        self.call("cuda_load_to_device", ctypes.pointer(module), ctypes.c_int32(0))

    def call(self, function: str, *values: Any) -> None:
        """MLIR's functions take the address of each argument, and then that of the result."""
        status = ctypes.c_int32()
        addresses = [ctypes.addressof(each) for each in (*values, status)]
        packed = (ctypes.c_void_p * len(addresses))(*addresses)
        getattr(self._library, f"_mlir_{PREFIX}_{function}")(packed)
        if status.value:
            _cuda_runtime().cudaGetLastError()
            name = runtime.cudaError_t(status.value).name
            fix = "check its grid, block, cluster and shared memory against the card's limits"
            reason = f"CUDA refused to load or launch it: {name}."
            raise LaunchError(Failure(Status.LAUNCH_ERROR, name, reason, fix))


@cache
def _cuda_runtime() -> Any:
    return ctypes.CDLL(load_nvidia_dynamic_lib("cudart").abs_path, os.RTLD_GLOBAL)
