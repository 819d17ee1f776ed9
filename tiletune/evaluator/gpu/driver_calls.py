"""Launches a built-in kernel through the CUDA driver. The bench and `matmul` both use this."""

import ctypes
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from cuda.bindings import driver

from tiletune.hardware.architectures import TMA_PITCH_ALIGNMENT
from tiletune.hardware.tensor_maps import TMA_SWIZZLES, TMA_TYPES
from tiletune.model.errors import TiletuneError
from tiletune.model.kernel import Extent, Factor, Launch, Pointer, TensorMap, Workspace
from tiletune.model.operation import ELEMENT_BYTES
from tiletune.model.problem import Problem

_TENSOR_MAP_BYTES, _TENSOR_MAP_ALIGNMENT = 128, 64


class Addresses(NamedTuple):
    """0 for what a launch does not have."""

    a: int
    b: int
    d: int
    bias: int = 0
    a_scale: int = 0
    b_scale: int = 0
    workspace: int = 0
    c: int = 0


class DriverError(TiletuneError):
    """Its one argument is the CUresult."""

    @property
    def status(self) -> int:
        return int(self.args[0])

    def __str__(self) -> str:
        result = driver.CUresult(self.status)
        return f"{result.name}: {driver.cuGetErrorString(result)[1].decode()}"


def checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise DriverError(int(returned[0]))
    return returned[1] if len(returned) > 1 else None


class Function:
    """A kernel that is loaded in the current context."""

    def __init__(self, handle: driver.CUfunction, launch: Launch, sm_count: int) -> None:
        self.handle, self.launch = handle, launch
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(handle, limit, launch.shared_bytes))
        self.resident_ctas = self._resident_ctas(sm_count) if launch.persistent else None

    def grid(self, problem: Problem) -> int:
        ctas = self.launch.ctas_to_cover(problem)
        return min(ctas, self.resident_ctas or ctas)

    def _resident_ctas(self, sm_count: int) -> int:
        """In whole sets of splits, which wait for each other."""
        launch, handle = self.launch, self.handle
        if launch.cluster_size == 1:
            occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
            clusters = sm_count * checked(occupancy(handle, launch.threads, launch.shared_bytes))
        else:
            # A cluster must lie within one GPC, so this can be fewer than the SMs would hold.
            config = _launch_config(launch, launch.cluster_size)
            clusters = checked(driver.cuOccupancyMaxActiveClusters(handle, config))
        if 0 < clusters < launch.splits:
            raise DriverError(int(driver.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE))
        # If none fits, the launch says why.
        return int(max(1, clusters // launch.splits) * launch.splits * launch.cluster_size)


class Launcher:
    """One kernel's arguments for one problem. It is for one thread at a time."""

    def __init__(
        self,
        function: Function,
        problem: Problem,
        addresses: Addresses,
        factors: Mapping[str, float],
    ) -> None:
        launch = function.launch
        self._handle = function.handle
        self._stream = 0
        self._config = _launch_config(launch, function.grid(problem))
        if launch.dependent:
            self._config.attrs, self._config.numAttrs = [_dependent_launch()], 1
        # What `aim` rewrites, each with its place among the addresses.
        self._pointers: list[tuple[int, ctypes.c_uint64]] = []
        self._tensor_maps: list[tuple[int, driver.CUtensorMap]] = []
        self._values: list[Any] = []
        for argument in launch.arguments:
            match argument:
                case Pointer(operand):
                    self._add_pointer(operand, addresses)
                case Workspace():
                    self._add_pointer("workspace", addresses)
                case TensorMap():
                    self._add_tensor_map(argument, problem, addresses)
                case Extent(axis):
                    self._values.append(ctypes.c_int32(getattr(problem, axis)))
                case Factor(name):
                    self._values.append(ctypes.c_float(factors.get(name, 0)))
        self._table = (ctypes.c_uint64 * len(self._values))(*map(ctypes.addressof, self._values))
        self._table_address = ctypes.addressof(self._table)

    def aim(self, addresses: tuple[int, ...]) -> None:
        """At other matrices of the same sizes, in the order of `Addresses`."""
        for place, pointer in self._pointers:
            pointer.value = addresses[place]
        for place, tensor_map in self._tensor_maps:
            (result,) = driver.cuTensorMapReplaceAddress(tensor_map, addresses[place])
            if result:
                raise DriverError(int(result))

    def launch(self, stream: int) -> None:
        if stream != self._stream:
            self._config.hStream, self._stream = driver.CUstream(stream), stream
        (result,) = driver.cuLaunchKernelEx(self._config, self._handle, self._table_address, 0)
        if result:
            raise DriverError(int(result))

    def _add_pointer(self, name: str, addresses: Addresses) -> None:
        place = Addresses._fields.index(name)
        self._values.append(pointer := ctypes.c_uint64(addresses[place]))
        if addresses[place]:
            self._pointers.append((place, pointer))

    def _add_tensor_map(self, argument: TensorMap, problem: Problem, addresses: Addresses) -> None:
        place, (rows, columns, dtype) = (
            Addresses._fields.index(argument.operand),
            problem.stored(argument.operand),
        )
        room = bytearray(_TENSOR_MAP_BYTES + _TENSOR_MAP_ALIGNMENT)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(room)) % _TENSOR_MAP_ALIGNMENT
        if columns * ELEMENT_BYTES[dtype] % TMA_PITCH_ALIGNMENT == 0:
            extents = columns, rows, problem.batch
            encoded = _encode(argument, addresses[place], dtype, extents)
            room[start : start + _TENSOR_MAP_BYTES] = encoded
        self._values.append(value := (ctypes.c_char * _TENSOR_MAP_BYTES).from_buffer(room, start))
        if any(room):
            self._tensor_maps.append((place, driver.CUtensorMap(_ptr=ctypes.addressof(value))))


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
    box = tensor_map.box_columns, tensor_map.rows_of_box(extents[1]), 1
    data_type, swizzle = TMA_TYPES[dtype], TMA_SWIZZLES[tensor_map.swizzle_bytes]
    encoded = checked(
        driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{data_type}"),
            3,
            address,
            list(map(driver.cuuint64_t, extents)),
            list(map(driver.cuuint64_t, (pitch, pitch * extents[1]))),
            list(map(driver.cuuint32_t, box)),
            list(map(driver.cuuint32_t, (1, 1, 1))),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), _TENSOR_MAP_BYTES)
