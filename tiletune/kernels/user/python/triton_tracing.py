"""A driver under which Triton compiles and checks its kernels as usual, and launches nothing."""

from collections.abc import Callable
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from tiletune.cuda.architectures import (
    ARCHITECTURES,
    MAX_THREADS,
    REGISTERS_PER_SM,
    WARP_THREADS,
)
from tiletune.cuda.compiling.cubin import Cubin
from tiletune.kernels.user.python.torch_tracing import STREAM_HANDLE, capability
from tiletune.kernels.user.python.triton_knobs import intercept_launches
from tiletune.model.kernels.python_kernel import Card

# A thread's registers are allocated in eights.
_REGISTER_STEP = 8


class TracingDriver:
    def __init__(self, card: Card) -> None:
        self._card, self.utils = card, self
        # The source and the metadata of each kernel that was launched.
        self.launched: list[tuple[Any, Any]] = []

    def get_current_target(self) -> Any:
        major, minor = capability(self._card)
        return GPUTarget("cuda", 10 * major + minor, WARP_THREADS)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return STREAM_HANDLE

    def get_active_torch_device(self) -> Any:
        return torch.device("cuda", 0)

    def get_benchmarker(self) -> None:
        return None

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": ARCHITECTURES[self._card.arch].shared_bytes_per_block,
            "max_num_regs": REGISTERS_PER_SM,
            "multiprocessor_count": self._card.sm_count,
            "warpSize": WARP_THREADS,
        }

    def load_binary(self, name: str, cubin: bytes, *_: object) -> tuple[int, int, int, int, int]:
        """A module, a function, the registers, the spilled words and the most threads."""
        elf = Cubin(cubin)
        allocated = -(-max(1, elf.registers) // _REGISTER_STEP) * _REGISTER_STEP
        threads = min(MAX_THREADS, REGISTERS_PER_SM // allocated // WARP_THREADS * WARP_THREADS)
        return 1, 1, elf.registers, elf.stack_bytes // 4, threads

    def unload_module(self, module: int) -> None:
        return None

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        return lambda *_: self.launched.append((source, metadata))


def trace_for(card: Card) -> None:
    """For the rest of the process."""
    driver.set_active(TracingDriver(card))
    intercept_launches()
