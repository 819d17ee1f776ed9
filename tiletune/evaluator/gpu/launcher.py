"""Loads a binary through CuPy, and binds it to matrices."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Protocol

import cupy
import numpy as np
from cuda.bindings import driver

from tiletune.evaluator.bench import Runnable
from tiletune.evaluator.gpu.matrix import FACTORS, Matrix, Operands
from tiletune.hardware.architectures import TMA_PITCH_ALIGNMENT
from tiletune.hardware.tensor_maps import TMA_SWIZZLES, TMA_TYPES
from tiletune.model.kernel import Argument, Extent, Factor, Launch, Pointer, TensorMap, Workspace
from tiletune.model.operation import ELEMENT_BYTES
from tiletune.model.problem import Problem

# Queues one GEMM on the stream.
Call = Callable[[], None]

_TENSOR_MAP_BYTES = 128


class Loaded(Protocol):
    grid: int
    workspace: Matrix | None

    def bind(self, operands: Any) -> Call: ...


class LoadedKernel:
    def __init__(
        self, runnable: Runnable, problem: Problem, sm_count: int, stream: cupy.cuda.Stream
    ) -> None:
        assert isinstance(runnable.launch, Launch)
        self._problem = problem
        self._launch = launch = runnable.launch
        self._module = cupy.cuda.Module()
        self._module.load(runnable.cubin)
        self._function = driver.CUfunction(self._module.get_function(launch.entry).ptr)
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(self._function, limit, launch.shared_bytes))

        self.grid = launch.ctas_to_cover(problem)
        if launch.persistent:
            self.grid = min(self.grid, self._resident_ctas(sm_count))
        self._config = _launch_config(launch, self.grid)
        self._config.hStream = driver.CUstream(stream.ptr)
        if launch.dependent:
            self._config.attrs, self._config.numAttrs = [_dependent_launch()], 1

        per_cta = sum(
            each.bytes_per_cta for each in launch.arguments if isinstance(each, Workspace)
        )
        self.workspace = Matrix(self.grid, per_cta // 4, "f32", stream) if per_cta else None
        if self.workspace:
            self.workspace.clear()

    def bind(self, operands: Operands) -> Call:
        values = [self._value(argument, operands) for argument in self._launch.arguments]
        pointers = np.array([ctypes.addressof(value) for value in values], np.uint64)

        # CuPy's own launch has no way to ask for a dependent one. The default keeps `values` alive.
        def call(_: object = values) -> None:
            checked(driver.cuLaunchKernelEx(self._config, self._function, pointers.ctypes.data, 0))

        return call

    def _value(self, argument: Argument, operands: Operands) -> Any:
        match argument:
            case Pointer(operand):
                return _address(getattr(operands, operand))
            case Workspace():
                return _address(self.workspace)
            case Extent(axis):
                return ctypes.c_int32(getattr(self._problem, axis))
            case Factor(name):
                return ctypes.c_float(FACTORS[name])
            case TensorMap():
                matrix = getattr(operands, argument.operand)
                extents = matrix.columns, matrix.rows, matrix.batch
                raw = _encode(argument, matrix.address, matrix.dtype, extents)
                return ctypes.create_string_buffer(raw, _TENSOR_MAP_BYTES)

    def _resident_ctas(self, sm_count: int) -> int:
        """In whole sets of splits, which wait for each other."""
        launch, function = self._launch, self._function
        if launch.cluster_size == 1:
            occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
            clusters = sm_count * checked(occupancy(function, launch.threads, launch.shared_bytes))
        else:
            # A cluster must lie within one GPC, so this can be fewer than the SMs would hold.
            config = _launch_config(launch, launch.cluster_size)
            clusters = checked(driver.cuOccupancyMaxActiveClusters(function, config))
        if 0 < clusters < launch.splits:
            too_large = driver.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
            raise cupy.cuda.driver.CUDADriverError(int(too_large))
        # If none fits, the launch says why.
        return int(max(1, clusters // launch.splits) * launch.splits * launch.cluster_size)


def checked(returned: tuple[Any, ...]) -> Any:
    result, *values = returned
    if result != driver.CUresult.CUDA_SUCCESS:
        raise cupy.cuda.driver.CUDADriverError(int(result))
    return values[0] if values else None


def _address(matrix: Matrix | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(matrix.address if matrix else None)


def _launch_config(launch: Launch, grid: int) -> driver.CUlaunchConfig:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    return config


def _dependent_launch() -> driver.CUlaunchAttribute:
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


# Most configs share their boxes with an earlier one.
@lru_cache(maxsize=2**15)
def _encode(
    tensor_map: TensorMap, address: int, dtype: str, extents: tuple[int, int, int]
) -> bytes:
    pitch = extents[0] * ELEMENT_BYTES[dtype]
    if pitch % TMA_PITCH_ALIGNMENT:
        return bytes(_TENSOR_MAP_BYTES)
    data_type, swizzle = TMA_TYPES[dtype], TMA_SWIZZLES[tensor_map.swizzle_bytes]
    encoded = checked(
        driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{data_type}"),
            3,
            address,
            list(map(driver.cuuint64_t, extents)),
            list(map(driver.cuuint64_t, (pitch, pitch * extents[1]))),
            list(map(driver.cuuint32_t, (tensor_map.box_columns, tensor_map.box_rows, 1))),
            list(map(driver.cuuint32_t, (1, 1, 1))),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), _TENSOR_MAP_BYTES)
