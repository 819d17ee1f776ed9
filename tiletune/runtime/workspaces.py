"""Gives each stream, and each graph, a workspace of its own, so that no two launches race for one.

The memory is not the array library's, whose graph pools allow nothing to outlive a call.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from threading import Lock, get_ident
from typing import NamedTuple

from cuda.bindings import driver

from tiletune.evaluator.gpu.driver_calls import checked

_PER_THREAD_STREAM = 2
_SEMAPHORE_BYTES = 64
_LIBC = ctypes.CDLL(None)
_LIBC.calloc.restype = ctypes.c_void_p


class Capture(NamedTuple):
    id: int
    graph: driver.CUgraph


def capture_of(stream: int) -> Capture | None:
    result, status, identity, graph, *_ = driver.cuStreamGetCaptureInfo(stream)
    checked((result,))
    return Capture(int(identity), graph) if status else None


class _GraphWatch:
    """Tells when a graph, and all that was made from it, is gone.

    The driver reports that on a thread of its own, even while Python shuts down, so what it calls
    is sem_post.
    """

    def __init__(self, graph: driver.CUgraph) -> None:
        self._semaphore = ctypes.c_void_p(_LIBC.calloc(1, _SEMAPHORE_BYTES))
        _LIBC.sem_init(self._semaphore, 0, 0)
        post = driver.CUhostFn(ctypes.cast(_LIBC.sem_post, ctypes.c_void_p).value)
        unordered = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        token = checked(driver.cuUserObjectCreate(self._semaphore.value, post, 1, int(unordered)))
        move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        checked(driver.cuGraphRetainUserObject(graph, token, 1, int(move)))

    def has_just_ended(self) -> bool:
        """Once it has said so, it must not be asked again."""
        if _LIBC.sem_trywait(self._semaphore):
            return False
        _LIBC.free(self._semaphore)
        return True


class Workspaces:
    """Of one GPU. A workspace starts as zeros, and only its owner ever writes to it."""

    def __init__(self, entered: Callable[[], AbstractContextManager[None]]) -> None:
        self._entered = entered
        self._lock = Lock()
        self._in_use: dict[Hashable, int] = {}
        self._of_graphs: defaultdict[Hashable, dict[Hashable, _GraphWatch]] = defaultdict(dict)

    def address(
        self, owner: Hashable, size: int, stream: int, make_room: Callable[[], None]
    ) -> int:
        capture = capture_of(stream)
        thread = get_ident() if stream == _PER_THREAD_STREAM else None
        key = owner, stream, thread, capture.id if capture else None
        with self._lock:
            if key not in self._in_use:
                self._in_use[key] = self._left_by_a_graph(owner) or self._allocate(size, make_room)
                if capture:
                    self._of_graphs[owner][key] = _GraphWatch(capture.graph)
            return self._in_use[key]

    def _left_by_a_graph(self, owner: Hashable) -> int | None:
        watches = self._of_graphs[owner]
        key = next((key for key, watch in watches.items() if watch.has_just_ended()), None)
        if key is None:
            return None
        del watches[key]
        return self._in_use.pop(key)

    def _allocate(self, size: int, make_room: Callable[[], None]) -> int:
        """Cleared on a stream of its own, which keeps that out of any graph."""
        with self._entered():
            allocated = driver.cuMemAlloc(size)
            if allocated[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                make_room()
                allocated = driver.cuMemAlloc(size)
            memory = checked(allocated)
            side = checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            checked(driver.cuMemsetD8Async(memory, 0, size, side))
            checked(driver.cuStreamSynchronize(side))
            checked(driver.cuStreamDestroy(side))
        return int(memory)
