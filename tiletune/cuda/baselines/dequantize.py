"""Launches dequantize.cu, which precedes cuBLAS in the baseline and in `matmul`'s fallback."""

import ctypes
from math import prod

from cuda.bindings import driver

from tiletune.cuda.baselines.gate import GateKernels
from tiletune.cuda.launching.driver_calls import checked
from tiletune.model.problems.kinds.quantized_weights import QuantizedWeights

_THREADS = 256


class _Packed(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("blocks", "out")),
        *((name, ctypes.c_uint32) for name in ("n", "k", "group_size", "block_bytes")),
        *((name, ctypes.c_uint32) for name in ("is_mxfp4", "has_zero_points")),
    )


def can_dequantize(gate_cubin: bytes) -> bool:
    """The binary in an older bundle has only the gate's kernels."""
    return b"dequantize_bf16" in gate_cubin


class DequantizeLauncher:
    """The dequantisation of one matrix, or of each expert's. It is not thread-safe."""

    def __init__(
        self, kernels: GateKernels, operation: QuantizedWeights, shape: tuple[int, ...]
    ) -> None:
        """`shape` is [N, K] or [experts, N, K]."""
        (*experts, n, k), layout = shape, operation.layout
        atoms, blocks, block_bytes = layout.shape(n, k)
        self._kernels, self._grid = kernels, (atoms * blocks, prod(experts), 1)
        self._function = kernels.function(f"dequantize_{operation.dtype}")
        self._packed = _Packed(
            *(0, 0, n, k, layout.stored_group_size, block_bytes),
            *(layout.weights == "mxfp4", layout.has_zero_points),
        )
        self._table = ctypes.c_uint64(ctypes.addressof(self._packed))

    def launch(self, blocks: int, out: int, stream: int) -> None:
        """Both addresses are multiples of 16."""
        self._packed.blocks, self._packed.out = blocks, out
        checked(
            driver.cuLaunchKernel(
                self._function,
                *(*self._grid, _THREADS, 1, 1),
                *(0, driver.CUstream(stream), ctypes.addressof(self._table), 0),
            )
        )
