"""When a launch uses programmatic dependent launch (PDL).

In a CUDA graph on an H100, PDL saves about 1 µs behind a kernel that lets its dependents start
early, and costs 0.2 µs behind any other. A capture shows which kernel comes before. Either choice
is correct, so a query that fails only means a plain launch.
"""

from typing import Any

from cuda.bindings import driver

from tiletune.model.problem import Problem

_PROGRAMMATIC = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
_NEARLY_ALL = 0.9
_STREAMING_BYTES = 16 * 1024**2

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
    return share_of_sms < _NEARLY_ALL and problem.bytes > _STREAMING_BYTES


def is_capturing(stream: int) -> bool:
    return bool(driver.cuStreamIsCapturing(stream)[1])


def follows_early_trigger(stream: int) -> bool:
    """Whether the kernel before is one of ours, or was itself launched with PDL."""
    capture, nodes = _capture_end(stream)
    is_ours = _last_captured.get(stream) == (capture, *map(int, nodes))
    return is_ours or any(map(_has_programmatic_edge, nodes))


def note_captured(stream: int) -> None:
    """Call it after capturing a kernel that lets its dependents start early."""
    capture, nodes = _capture_end(stream)
    _last_captured[stream] = capture, *map(int, nodes)


def _capture_end(stream: int) -> tuple[int, list[Any]]:
    """The capture's id, and the nodes that its next one will depend on."""
    failed, _, capture, _, nodes, *_ = driver.cuStreamGetCaptureInfo(stream)
    return (0, []) if failed else (int(capture), list(nodes))


def _has_programmatic_edge(node: Any) -> bool:
    failed, _, edges, count = driver.cuGraphNodeGetDependencies(node, 1)
    return not failed and count > 0 and edges[0].type == _PROGRAMMATIC
