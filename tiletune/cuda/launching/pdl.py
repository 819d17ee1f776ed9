"""When a launch uses programmatic dependent launch (PDL).

In a CUDA graph on an H100, PDL saves about 1 µs behind a kernel that lets its dependents start
early, and costs 0.2 µs behind any other. A capture shows which kernel comes before. Either choice
is correct, so a query that fails only means a plain launch.
"""

import ctypes
from typing import Any

from cuda.bindings import driver

from tiletune.model.problems.problem import Problem

_PROGRAMMATIC = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
NEARLY_ALL_SMS = 0.9
STREAMING_BYTES = 16 * 1024**2
# cuGraphNodeGetDependencies, in the version of CUDA that added the edges' data.
_EDGE_DATA_VERSION = 12030
_GET_DEPENDENCIES = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)

# For each stream, the capture and the node of the last kernel that was noted there.
_last_captured: dict[int, tuple[int, ...]] = {}


def attribute() -> driver.CUlaunchAttribute:
    allowed = driver.CUlaunchAttribute()
    allowed.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    allowed.value.programmaticStreamSerializationAllowed = 1
    return allowed


def harms(problem: Problem, share_of_sms: float) -> bool:
    """Whether an early start would slow a kernel whose grid takes this share of the SMs.

    Its CTAs then go to whichever SMs are free first, and not evenly to the GPCs. Streaming from
    memory, that was measured to cost 10% to 20%.
    """
    return share_of_sms < NEARLY_ALL_SMS and problem.bytes > STREAMING_BYTES


def is_capturing(stream: int) -> bool:
    return bool(driver.cuStreamIsCapturing(stream)[1])


def follows_early_trigger(stream: int) -> bool:
    """Whether the kernel before is one of ours, or was itself launched with PDL."""
    capture, nodes = _capture_end(stream)
    is_ours = _last_captured.get(stream) == (capture, *map(int, nodes))
    return is_ours or any(map(has_programmatic_edge, nodes))


def note_captured(stream: int) -> None:
    """Call it after capturing a kernel that lets its dependents start early."""
    capture, nodes = _capture_end(stream)
    _last_captured[stream] = capture, *map(int, nodes)


def _capture_end(stream: int) -> tuple[int, list[Any]]:
    """The capture's id, and the nodes that its next one will depend on."""
    failed, _, capture, _, nodes, *_ = driver.cuStreamGetCaptureInfo(stream)
    return (0, []) if failed else (int(capture), list(nodes))


def has_programmatic_edge(node: Any) -> bool:
    """Whether a graph's node was launched with PDL, judged by its first dependency."""
    # Through ctypes, because cuda-bindings 13.0 frees the edges' data before it returns them.
    failed, address, _ = driver.cuGetProcAddress(
        b"cuGraphNodeGetDependencies", _EDGE_DATA_VERSION, 0
    )
    if failed or not address:
        return False
    before, edge, count = ctypes.c_void_p(), driver.CUgraphEdgeData(), ctypes.c_size_t(1)
    failed = _GET_DEPENDENCIES(int(address))(
        int(node), ctypes.addressof(before), edge.getPtr(), ctypes.addressof(count)
    )
    return not failed and count.value > 0 and edge.type == _PROGRAMMATIC
