"""Workspace memory that is private to one call, even when graphs are replayed concurrently."""

from collections.abc import Callable

from cuda.bindings import driver

from tiletune.cuda.launching.driver_calls import checked
from tiletune.runtime.arrays.interface import Array, Arrays

# Two of the 20 MiB blocks by which PyTorch grows a pool.
_MOST_POOL_GROWTH_BYTES = 40 * 1024**2


def capture_of(stream: int) -> int | None:
    """The id of the graph capture that the stream is in."""
    if not checked(driver.cuStreamIsCapturing(stream)):
        return None
    return int(driver.cuStreamGetCaptureInfo(stream)[2])


class Workspaces:
    """Allocates the workspaces of one GPU.

    They come from the array library's allocator, which is free for graphs that share a memory pool.
    If every capture grows the pool, each graph has a pool of its own and would keep its own
    workspace. Later graphs then get CUDA graph memory nodes, whose physical memory the driver
    shares among graphs that do not run at once. Memory nodes are the second choice because they
    break PDL.
    """

    def __init__(self) -> None:
        self._last_capture: int | None = None
        self._pool_growth = self._reserved = 0

    def lend(
        self, launch: Callable[[int], None], size: int, arrays: Arrays, like: Array, stream: int
    ) -> None:
        """Calls `launch` with an address. The memory is freed in the stream's order."""
        capture = capture_of(stream)
        if capture is None or (arrays.KNOWS_GRAPHS and capture == self._last_capture):
            workspace = arrays.empty(like, (size,), arrays.dtype("uint8"))
        else:
            workspace = self._first_of_graph(capture, size, arrays, like)
        if workspace is not None:
            launch(arrays.address(workspace))
            return
        address = checked(driver.cuMemAllocAsync(size, stream))
        try:
            launch(int(address))
        finally:
            checked(driver.cuMemFreeAsync(address, stream))

    def _first_of_graph(self, capture: int, size: int, arrays: Arrays, like: Array) -> Array | None:
        before = arrays.reserved_bytes(like)
        # Reserved memory falls when graphs are destroyed, which resets the count.
        if before < self._reserved:
            self._pool_growth = 0
        if not arrays.KNOWS_GRAPHS or self._pool_growth > _MOST_POOL_GROWTH_BYTES:
            self._reserved = before
            return None
        workspace = arrays.empty(like, (size,), arrays.dtype("uint8"))
        self._last_capture, self._reserved = capture, arrays.reserved_bytes(like)
        growth = self._reserved - before
        self._pool_growth = self._pool_growth + growth if growth else 0
        return workspace
