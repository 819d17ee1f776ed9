"""Launches a built-in kernel through the CUDA driver. The bench and `matmul` both use this."""

import ctypes
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from cuda.bindings import driver

from tiletune.cuda.architectures import TMA_PITCH_ALIGNMENT
from tiletune.cuda.launching import pdl
from tiletune.cuda.launching.tensor_maps import TMA_SWIZZLES, TMA_TYPES
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.chain import Step, StepArgument
from tiletune.model.kernels.kernel import (
    Extent,
    Factor,
    Launch,
    Pointer,
    Setting,
    TensorMap,
    Workspace,
    output_pairs,
)
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.problem import Problem

_TENSOR_MAP_BYTES, _TENSOR_MAP_ALIGNMENT = 128, 64


class Addresses(NamedTuple):
    """The device address of each operand, or 0 if the launch has none."""

    a: int
    b: int
    d: int
    bias: int = 0
    a_scale: int = 0
    b_scale: int = 0
    workspace: int = 0
    c: int = 0


class DriverError(TiletuneError):
    """A CUDA driver call failed. The one argument is the CUresult."""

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


class LoadedBinary:
    """A binary, loaded for the current context's GPU. It launches in any context of that GPU."""

    def __init__(self, cubin: bytes) -> None:
        self._library = checked(driver.cuLibraryLoadData(cubin, None, None, 0, None, None, 0))
        weakref.finalize(self, driver.cuLibraryUnload, self._library).atexit = False

    def load_kernel(self, entry: str, shared_bytes: int = 0) -> driver.CUkernel:
        kernel = checked(driver.cuLibraryGetKernel(self._library, entry.encode()))
        # Module loading is lazy. Forcing it here keeps it out of the first launch.
        checked(driver.cuKernelGetFunction(kernel))
        if shared_bytes:
            attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            device = checked(driver.cuCtxGetDevice())
            checked(driver.cuKernelSetAttribute(attribute, shared_bytes, kernel, device))
        return kernel


def resident_clusters(kernel: driver.CUkernel, launch: Launch | Step, sm_count: int) -> int:
    """How many of its clusters the GPU holds at once."""
    function = checked(driver.cuKernelGetFunction(kernel))
    if launch.cluster_size == 1:
        occupancy = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return sm_count * int(checked(occupancy(function, launch.threads, launch.shared_bytes)))
    # A cluster must lie within one GPC, so occupancy can be lower than the SM count suggests.
    config = launch_config((launch.cluster_size, 1), launch.threads, launch.shared_bytes)
    return int(checked(driver.cuOccupancyMaxActiveClusters(function, config)))


class Function(LoadedBinary):
    """The kernels of one GEMM."""

    def __init__(self, cubin: bytes, launch: Launch, sm_count: int) -> None:
        super().__init__(cubin)
        self.launch, self.sm_count = launch, sm_count
        self._owner: Function | None = None
        self.kernel = self.load_kernel(launch.entry, launch.shared_bytes)
        self.reduction = launch.reduction and self.load_kernel(launch.reduction.entry)
        self._resident_clusters = (
            resident_clusters(self.kernel, launch, sm_count) if launch.persistent else None
        )

    def launched_as(self, launch: Launch) -> "Function":
        """The same loaded binary, for a launch with the same block."""
        other = copy(self)
        # The binary is unloaded once the first function is gone.
        other.launch, other._owner = launch, self._owner or self
        return other

    def tile_rows(self, problem: Problem) -> int:
        return self.launch.tile_rows_at(problem, self._clusters_at_once(problem) or 1)

    def grid(self, problem: Problem) -> tuple[int, int]:
        splits = self.launch.splits_at(problem)
        ctas = self.launch.ctas_to_cover(problem, self.tile_rows(problem)) // splits
        at_once = self._clusters_at_once(problem)
        return min(ctas, at_once * self.launch.cluster_size) if at_once else ctas, splits

    def _clusters_at_once(self, problem: Problem) -> int | None:
        """Those of one split, for a persistent kernel."""
        if self._resident_clusters is None:
            return None
        # If no cluster fits, launch one anyway so that the driver reports the error.
        return max(1, self._resident_clusters // self.launch.splits_at(problem))


class LaunchSequence(ABC):
    """Kernel launches with their arguments, ready to be queued. It is not thread-safe."""

    def __init__(
        self, dependent: bool, extents: Mapping[str, int], factors: Mapping[str, float]
    ) -> None:
        self._dependent, self._extents, self._factors = dependent, extents, factors
        self._starts_early = dependent
        self._stream = 0
        # The arguments that `set_addresses` rewrites. Each lies at an offset from one address.
        self._pointers: list[tuple[int, int, ctypes.c_uint64]] = []
        self._tensor_maps: list[tuple[int, int, driver.CUtensorMap]] = []
        # These must stay alive, because the launches hold only their addresses.
        self._values: list[Any] = []
        self._launches: list[tuple[driver.CUlaunchConfig, driver.CUfunction, int]] = []

    @abstractmethod
    def _place(self, name: str) -> tuple[int, int]:
        """Which of the addresses an array lies behind, and how far."""

    @abstractmethod
    def _stored(self, name: str) -> tuple[int, int, int, str]:
        """An array's batch, rows, columns and type."""

    def set_addresses(self, addresses: tuple[int, ...]) -> None:
        """Points the launch at other matrices of the same sizes, in the same order."""
        for place, offset, pointer in self._pointers:
            pointer.value = addresses[place] + offset
        for place, offset, tensor_map in self._tensor_maps:
            (result,) = driver.cuTensorMapReplaceAddress(tensor_map, addresses[place] + offset)
            if result:
                raise DriverError(int(result))

    def launch(self, stream: int) -> None:
        """Launches in the stream's context. For stream 0, that is the current context."""
        if stream != self._stream:
            self._stream = stream
            for config, _, _ in self._launches:
                config.hStream = driver.CUstream(stream)
        if self._dependent and pdl.is_capturing(stream):
            self._capture(stream)
        else:
            self._queue()

    def _capture(self, stream: int) -> None:
        first = self._launches[0][0]
        if not pdl.follows_early_trigger(stream):
            # Only split-K was measured to gain from PDL there.
            first.numAttrs = int(len(self._launches) > 1)
        try:
            self._queue()
        finally:
            first.numAttrs = int(self._starts_early)
        pdl.note_captured(stream)

    def _queue(self) -> None:
        for config, kernel, arguments in self._launches:
            (result,) = driver.cuLaunchKernelEx(config, kernel, arguments, 0)
            if result:
                raise DriverError(int(result))

    def _add_launch(
        self,
        config: driver.CUlaunchConfig,
        kernel: driver.CUkernel,
        arguments: Sequence[StepArgument],
        addresses: Sequence[int],
    ) -> None:
        if self._dependent:
            config.attrs, config.numAttrs = [pdl.attribute()], 1
        values = [self._value(argument, addresses) for argument in arguments]
        table = (ctypes.c_uint64 * len(values))(*map(ctypes.addressof, values))
        self._values += [*values, table]
        self._launches.append((config, driver.CUfunction(int(kernel)), ctypes.addressof(table)))

    def _value(self, argument: StepArgument, addresses: Sequence[int]) -> Any:
        match argument:
            case Pointer(operand):
                return self._pointer(operand, addresses)
            case Workspace():
                return self._pointer("workspace", addresses)
            case TensorMap():
                return self._tensor_map(argument, addresses)
            case Extent(axis):
                return ctypes.c_int32(self._extents[axis])
            case Setting(_, value):
                return ctypes.c_int32(value)
            case Factor(name):
                return ctypes.c_float(self._factors.get(name, 0))
        raise TypeError(f"{argument} is only for a step of a chain")

    def _pointer(self, name: str, addresses: Sequence[int]) -> ctypes.c_uint64:
        place, offset = self._place(name)
        pointer = ctypes.c_uint64(addresses[place] + offset)
        if addresses[place]:
            self._pointers.append((place, offset, pointer))
        return pointer

    def _tensor_map(self, argument: TensorMap, addresses: Sequence[int]) -> Any:
        place, offset = self._place(argument.operand)
        batch, rows, columns, dtype = self._stored(argument.operand)
        room = bytearray(_TENSOR_MAP_BYTES + _TENSOR_MAP_ALIGNMENT)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(room)) % _TENSOR_MAP_ALIGNMENT
        if columns * ELEMENT_BYTES[dtype] % TMA_PITCH_ALIGNMENT == 0:
            extents = columns, rows, batch
            box_rows = argument.rows_of_box(rows, self._extents.get("tile_rows", 0))
            encoded = _encode(argument, box_rows, addresses[place] + offset, dtype, extents)
            room[start : start + _TENSOR_MAP_BYTES] = encoded
        value = (ctypes.c_char * _TENSOR_MAP_BYTES).from_buffer(room, start)
        if any(room):
            tensor_map = driver.CUtensorMap(_ptr=ctypes.addressof(value))
            self._tensor_maps.append((place, offset, tensor_map))
        return value


class Launcher(LaunchSequence):
    """The kernel launches of one GEMM. Its addresses are in the order of `Addresses`."""

    def __init__(
        self,
        function: Function,
        problem: Problem,
        addresses: Addresses,
        factors: Mapping[str, float],
    ) -> None:
        launch, grid = function.launch, function.grid(problem)
        extents = vars(problem) | {"splits": grid[1], "tile_rows": function.tile_rows(problem)}
        super().__init__(launch.dependent, extents, factors)
        self._function, self._problem = function, problem
        config = launch_config(grid, launch.threads, launch.shared_bytes)
        self._add_launch(config, function.kernel, launch.arguments, addresses)
        if launch.reduction and grid[1] > 1:
            threads = launch.reduction.threads
            config = launch_config((-(-output_pairs(problem) // threads), 1), threads, 0)
            self._add_launch(config, function.reduction, launch.reduction.arguments, addresses)
        self._starts_early &= not pdl.harms(problem, prod(grid) / function.sm_count)
        self._launches[0][0].numAttrs = int(self._starts_early)

    def _place(self, name: str) -> tuple[int, int]:
        return Addresses._fields.index(name), 0

    def _stored(self, name: str) -> tuple[int, int, int, str]:
        return self._problem.batch, *self._problem.stored(name)


def launch_config(grid: tuple[int, int], threads: int, shared_bytes: int) -> driver.CUlaunchConfig:
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = *grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes = shared_bytes
    return config


# Most configs have the same TMA boxes as an earlier one.
@lru_cache(maxsize=2**15)
def _encode(
    tensor_map: TensorMap, box_rows: int, address: int, dtype: str, extents: tuple[int, int, int]
) -> bytes:
    pitch = extents[0] * ELEMENT_BYTES[dtype]
    box = tensor_map.box_columns, box_rows, 1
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
