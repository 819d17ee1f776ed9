"""What the process keeps on one GPU: loaded kernels, and their workspaces."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from cuda.bindings import driver

from tiletune.evaluator.gpu.cublas_lt import CublasLt
from tiletune.evaluator.gpu.discovery import find_gpus
from tiletune.evaluator.gpu.driver_calls import Function, checked
from tiletune.runtime.bundle import BuiltKernel
from tiletune.runtime.workspaces import Workspaces


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.gpu = find_gpus([index])[0]
        self.context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(index))))
        # Never unloaded, because a graph may hold them.
        self._functions: dict[bytes, Function] = {}
        self.workspaces = Workspaces(self.entered)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Makes it current, and allows what a graph capture in this process would forbid."""
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuCtxPushCurrent(self.context))
        mode = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            yield
        finally:
            driver.cuThreadExchangeStreamCaptureMode(mode)
            driver.cuCtxPopCurrent()

    @cached_property
    def cublas_lt(self) -> CublasLt:
        return CublasLt()

    def function(self, kernel: BuiltKernel) -> Function:
        if kernel.cubin not in self._functions:
            with self.entered():
                module = checked(driver.cuModuleLoadData(kernel.cubin))
                handle = checked(driver.cuModuleGetFunction(module, kernel.launch.entry.encode()))
                function = Function(handle, kernel.launch, self.gpu.model.sm_count)
            self._functions[kernel.cubin] = function
        return self._functions[kernel.cubin]


@cache
def device_at(index: int) -> Device:
    return Device(index)
