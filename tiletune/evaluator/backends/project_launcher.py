"""Loads a user's kernel or host function, and binds it to arrays."""

import ctypes
from collections.abc import Mapping
from functools import partial
from itertools import count, takewhile
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from tiletune.cuda.launching.driver_calls import checked
from tiletune.evaluator.backends.backend import Call, Loaded, Runnable
from tiletune.evaluator.backends.host_function import HostFunction
from tiletune.model.kernels.kernel import ExplicitLaunch
from tiletune.model.kernels.user_kernel import STREAM
from tiletune.model.outcomes.outcome import Failure, LaunchError, Status

_INTEGERS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
_REALS = {4: ctypes.c_float, 8: ctypes.c_double}


class LoadedHostFunction(Loaded):
    clears_workspace = has_host_code = True

    def __init__(
        self, runnable: Runnable, launch: ExplicitLaunch, stream: cupy.cuda.Stream
    ) -> None:
        self._launch, self._stream = launch, stream
        self._function = HostFunction(runnable.cubin)
        self.workspace_bytes = launch.workspace_bytes
        # A set-up call leaves its results in static variables.
        self.binds_once = self._function.has_setup

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        numbers = _numbers(self._launch, arguments, self._stream)
        if self._function.has_setup:
            self._function(numbers, is_setup=True)
        return partial(self._function, numbers)


class LoadedKernel(Loaded):
    clears_workspace = True

    def __init__(
        self, runnable: Runnable, launch: ExplicitLaunch, stream: cupy.cuda.Stream
    ) -> None:
        self.grid, self.workspace_bytes = launch.ctas, launch.workspace_bytes
        self._launch, self._stream = launch, stream
        self._module = cupy.cuda.Module()
        self._module.load(runnable.cubin)
        self._function = driver.CUfunction(self._module.get_function(runnable.symbol).ptr)
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(self._function, limit, launch.shared_bytes))

        # The driver reads as many arguments as the kernel has, so a wrong count must be caught
        # here.
        answers = (driver.cuFuncGetParamInfo(self._function, index) for index in count())
        found = takewhile(lambda answer: answer[0] == driver.CUresult.CUDA_SUCCESS, answers)
        self._sizes = [int(size) for _, _, size in found]
        if len(self._sizes) != len(launch.arguments):
            raise _mismatch(
                f"The kernel has {len(self._sizes)} parameters, and the kernel file gives "
                f"{len(launch.arguments)} arguments."
            )

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        launch, stream = self._launch, driver.CUstream(self._stream.ptr)
        numbers = _numbers(launch, arguments, self._stream)
        values = [_fit(*each) for each in zip(count(1), numbers, self._sizes, strict=False)]
        pointers = np.array([ctypes.addressof(value) for value in values], np.uint64)
        shape = (*launch.grid, 1, 1)[:3] + (*launch.block, 1, 1)[:3]

        # The default argument keeps `values` alive.
        def call(_: object = values) -> None:
            options = launch.shared_bytes, stream, pointers.ctypes.data, 0
            checked(driver.cuLaunchKernel(self._function, *shape, *options))

        return call


def _numbers(
    launch: ExplicitLaunch, arguments: Mapping[str, Any], stream: cupy.cuda.Stream
) -> list[int | float]:
    addresses = {**arguments, STREAM: stream.ptr}
    return [addresses[each] if isinstance(each, str) else each for each in launch.arguments]


def _fit(position: int, number: int | float, size: int) -> Any:
    kind: Any = (_REALS if isinstance(number, float) else _INTEGERS).get(size)
    if kind is None or (isinstance(number, int) and abs(number).bit_length() > 8 * size):
        raise _mismatch(f"Argument {position} does not fit its parameter, which takes {size} B.")
    return kind(number)


def _mismatch(reason: str) -> LaunchError:
    fix = "make `arguments` match its parameters; only a host function can pass a struct"
    return LaunchError(Failure(Status.LAUNCH_ERROR, "argument-count", reason, fix))
