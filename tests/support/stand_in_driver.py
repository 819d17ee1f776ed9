"""A STAND-IN for the CUDA driver, under which PyTorch's CPU tensors pass for a GPU's.

A launch multiplies what its arguments point at, laid out as the kernels read it.
"""

import ctypes
from dataclasses import dataclass, field
from functools import cache, partial

import torch
from cuda.bindings import driver

from tests.support.gates import gated
from tests.support.stand_in import STAND_IN
from tiletune.runtime import device, planner, sources
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.integrations import patching

SUCCESS = driver.CUresult.CUDA_SUCCESS
MEMORY_NODE = 4096
_SETTINGS = ("tile_rows", "order_by_rows", "cta_group", "prefetch_tiles")
_NUMBERS = (*_SETTINGS, "alpha", "beta", "m", "n", "k", "batch")
_ARGUMENTS = ("a", "b", "d_map", "workspace", "d", "c", "bias", "a_scale", "b_scale")
_ARGUMENTS += ("alpha", "beta", "m", "n", "k", "batch", *_SETTINGS)
_CAPTURED_GRAPH = 1
_DOING_NOTHING = (
    *("cuKernelSetAttribute", "cuCtxPopCurrent", "cuLibraryUnload", "cuMemFreeAsync"),
)
_GIVING_ONE = (
    *("cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuLibraryLoadData"),
    *("cuKernelGetFunction", "cuThreadExchangeStreamCaptureMode"),
    "cuOccupancyMaxActiveBlocksPerMultiprocessor",
)
_KERNELS = {b"gemm": 1, b"reduce": 2, b"swiglu_bf16": 3, b"geglu_bf16": 4, b"geglu_tanh_bf16": 5}


@dataclass
class State:
    stream: int = 0
    capture: int | None = None
    # How the next launch reads its operands.
    dtype: torch.dtype = torch.bfloat16
    scales: str | None = None
    gate: str | None = None
    # Whether the next launch takes B's tensor map first.
    is_swapped: bool = False
    tile_rows: list[int] = field(default_factory=list)
    # For each launch of `gemm`, whether it had the attribute for PDL.
    dependent: list[bool] = field(default_factory=list)
    # For each captured node, whether its edge is programmatic. Its handle is its place, from 1.
    nodes: list[bool] = field(default_factory=list)
    workspaces: list[int] = field(default_factory=list)
    reductions: int = 0
    # The launches of the unfused gate.
    gates: int = 0
    # The contexts that were made current.
    pushed: list[int] = field(default_factory=list)
    context: int = 1


def _matrix(address, rows, columns, dtype):
    assert address % 16 == 0
    memory = (ctypes.c_char * (rows * columns * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).view(rows, columns)


def _launch(state, config, function, table, extra):
    if state.capture is not None:
        state.nodes.append(bool(config.numAttrs and state.nodes))
    if int(function) == _KERNELS[b"reduce"]:
        state.reductions += 1
        return (SUCCESS,)
    places = (ctypes.c_uint64 * len(_ARGUMENTS)).from_address(table)
    at = {
        name: (ctypes.c_int32 if name in _NUMBERS else ctypes.c_uint64).from_address(place).value
        for name, place in zip(_ARGUMENTS, places, strict=True)
    }
    if state.is_swapped:
        at["a"], at["b"] = at["b"], at["a"]
    m, n, k = at["m"], at["n"], at["k"]
    assert int(config.hStream) == state.stream and at["d_map"] == at["d"]
    a, b = (_matrix(at[x], rows, k, state.dtype).double() for x, rows in (("a", m), ("b", n)))
    if state.scales == "tensor":
        a = a * _matrix(at["a_scale"], 1, 1, torch.float32)
        b = b * _matrix(at["b_scale"], 1, 1, torch.float32)
    if state.scales == "row":
        a = a * _matrix(at["a_scale"], m, 1, torch.float32)
        b = b * _matrix(at["b_scale"], n, 1, torch.float32)
    if state.scales == "block":
        blocks = torch.arange(k) // 128
        a = a * _matrix(at["a_scale"], k // 128, m, torch.float32).T[:, blocks]
        of_b = _matrix(at["b_scale"], n // 128, k // 128, torch.float32)
        b = b * of_b[torch.arange(n) // 128][:, blocks]
    bias = _matrix(at["bias"], 1, n, torch.bfloat16) if at["bias"] else 0
    d = gated(a @ b.T + bias, state.gate) if state.gate else a @ b.T + bias
    _matrix(at["d"], *d.shape, torch.bfloat16)[...] = d
    state.workspaces.append(at["workspace"])
    state.tile_rows.append(at["tile_rows"])
    state.dependent.append(bool(config.numAttrs))
    return (SUCCESS,)


def _launch_gate(state, function, blocks, y, z, threads, *others):
    *_, stream, table, _ = others
    places = (ctypes.c_uint64 * 5).from_address(table)
    product, out, rows = (ctypes.c_uint64.from_address(at).value for at in places[:3])
    width, is_vectorised = (ctypes.c_uint32.from_address(at).value for at in places[3:])
    assert not is_vectorised or (out % 16, width % 8) == (0, 0)
    assert blocks * threads * (8 if is_vectorised else 1) >= rows * width
    assert int(stream) == state.stream
    name = next(name for name, number in _KERNELS.items() if number == int(function))
    given = _matrix(product, rows, 2 * width, torch.bfloat16).double()
    memory = (ctypes.c_char * (2 * rows * width)).from_address(out)
    d = torch.frombuffer(memory, dtype=torch.bfloat16).view(rows, width)
    d[...] = gated(given, name.decode().removesuffix("_bf16"))
    state.gates += 1
    return (SUCCESS,)


def _replace_address(tensor_map, address):
    assert tensor_map.getPtr() % 8 == 0
    ctypes.c_uint64.from_address(tensor_map.getPtr()).value = address
    return SUCCESS, tensor_map


def _capture_info(state):
    last = [driver.CUgraphNode(len(state.nodes))] if state.nodes else []
    return SUCCESS, 1, state.capture, _CAPTURED_GRAPH, last, [], len(last)


def _get_dependencies(state, node, before, edge, count):
    ctypes.c_size_t.from_address(count).value = int(node > 1)
    kinds = driver.CUgraphDependencyType
    if state.nodes[node - 1]:
        driver.CUgraphEdgeData(_ptr=edge).type = kinds.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    return 0


def install(patch):
    state = State()
    c_function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)
    by_name = {b"cuGraphNodeGetDependencies": c_function(partial(_get_dependencies, state))}
    calls = {
        **dict.fromkeys(_DOING_NOTHING, lambda *_: (SUCCESS,)),
        **dict.fromkeys(_GIVING_ONE, lambda *_: (SUCCESS, 1)),
        "cuCtxGetDevice": lambda: (SUCCESS, 0),
        "cuCtxGetCurrent": lambda: (SUCCESS, state.context),
        "cuCtxPushCurrent": lambda context: (state.pushed.append(context), (SUCCESS,))[1],
        "cuLibraryGetKernel": lambda library, name: (SUCCESS, _KERNELS[name]),
        "cuStreamGetCaptureInfo": lambda stream: _capture_info(state),
        "cuGetProcAddress": lambda name, *_: (
            SUCCESS,
            ctypes.cast(by_name[name], ctypes.c_void_p).value,
            0,
        ),
        "cuMemAllocAsync": lambda size, stream: (SUCCESS, MEMORY_NODE),
        "cuStreamIsCapturing": lambda stream: (SUCCESS, state.capture is not None),
        "cuTensorMapEncodeTiled": lambda *given: _replace_address(driver.CUtensorMap(), given[2]),
        "cuTensorMapReplaceAddress": lambda *given: _replace_address(*given)[:1],
        "cuLaunchKernelEx": lambda *given: _launch(state, *given),
        "cuLaunchKernel": lambda *given: _launch_gate(state, *given),
    }
    for name, call in calls.items():
        patch.setattr(driver, name, call)
    view, device_at = torch_arrays.view, cache(device.Device)
    patch.setattr(torch_arrays, "view", lambda array: view(array)._replace(device=0))
    patch.setattr(torch_arrays, "stream", lambda index: state.stream)
    for module in (device, sources):
        patch.setattr(module, "find_gpus", lambda devices=None: [STAND_IN])
    for module in (patching, planner):
        patch.setattr(module, "device_at", device_at)
    return state
