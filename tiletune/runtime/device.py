"""What the process keeps on one GPU: its loaded kernels and their workspaces."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from cuda.bindings import driver

from tiletune.cuda.baselines.cublas_lt import CublasLt
from tiletune.cuda.baselines.gate import GateKernels
from tiletune.cuda.discovery import find_gpus
from tiletune.cuda.launching.chains import ChainFunction
from tiletune.cuda.launching.driver_calls import Function, checked
from tiletune.model.kernels.chain import Chain
from tiletune.runtime.bundle import BuiltKernel
from tiletune.runtime.workspaces import Workspaces


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.gpu = find_gpus([index])[0]
        self._primary = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(index))))
        self.workspaces = Workspaces()
        # Kernels are never unloaded, because a CUDA graph may refer to them.
        self._functions: dict[bytes, Function] = {}
        self._chains: dict[tuple[bytes, Chain], ChainFunction] = {}
        self._gate_kernels: dict[bytes, GateKernels] = {}

    def is_current(self) -> bool:
        """Whether this thread is in any context of this GPU, such as a green one."""
        result, device = driver.cuCtxGetDevice()
        return not result and int(device) == self.index

    @contextmanager
    def entered(self, primary: bool = False) -> Iterator[None]:
        """Makes this GPU current, in relaxed capture mode so that loading works during a capture.

        Stream 0 is a different stream in each context, so the caller's context is kept unless
        `primary` is set.
        """
        keeps_context = not primary and self.is_current()
        context = checked(driver.cuCtxGetCurrent()) if keeps_context else self._primary
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuCtxPushCurrent(context))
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
            # The grid size is cached, so compute it for all SMs and not for a green context's.
            with self.entered(primary=True):
                function = Function(kernel.cubin, kernel.launch, self.gpu.model.sm_count)
            self._functions.setdefault(kernel.cubin, function)
        return self._functions[kernel.cubin]

    def chain_function(self, kernel: BuiltKernel) -> ChainFunction:
        assert isinstance(kernel.launch, Chain)
        if (key := (kernel.cubin, kernel.launch)) not in self._chains:
            with self.entered(primary=True):
                function = ChainFunction(*key, self.gpu.model.sm_count)
            self._chains.setdefault(key, function)
        return self._chains[key]

    def gate_kernels(self, cubin: bytes) -> GateKernels:
        if cubin not in self._gate_kernels:
            self._gate_kernels.setdefault(cubin, GateKernels(cubin))
        return self._gate_kernels[cubin]


@cache
def device_at(index: int) -> Device:
    return Device(index)
