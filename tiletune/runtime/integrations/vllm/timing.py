"""Times calls beside one another in CUDA graphs, in context and with a cold L2."""

from collections.abc import Callable, Sequence
from statistics import median

import torch

Call = Callable[[], object]

_ROUNDS = 9
_SPACER_ELEMENTS = 8192


class GraphTimer:
    """All its graphs share one memory pool, which goes when the timer does."""

    def __init__(self, device: torch.device) -> None:
        # A capture needs another stream than the default one. PyTorch keeps a cuBLAS workspace
        # for each stream for good, so vLLM's own stream is the first choice.
        self._stream = torch.cuda.current_stream(device)
        if self._stream == torch.cuda.default_stream(device):
            self._stream = torch.cuda.Stream(device)
        l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        self._flushed = torch.zeros(l2_bytes // 2, dtype=torch.float32, device=device)
        self._spacer = torch.zeros(_SPACER_ELEMENTS, dtype=torch.float32, device=device)
        self._pool = None
        self._owner_of_pool = self._captured([lambda: None])
        self._pool = self._owner_of_pool.pool()

    def times_us(self, *sides: Sequence[Call]) -> list[float]:
        """The median time of a call of each side, with the spacer that runs before it."""
        graphs = [self._captured(calls) for calls in sides]
        spans: list[list[tuple[torch.cuda.Event, ...]]] = [[] for _ in sides]
        # The first round uploads the graphs. The order alternates, so drift favours no side.
        for number in range(1 + _ROUNDS):
            for side in sorted(range(len(sides)), reverse=number % 2 == 1):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                self._flushed.sum()
                start.record()
                graphs[side].replay()
                end.record()
                spans[side].append((start, end))
        torch.cuda.synchronize()
        return [
            1000 * median(start.elapsed_time(end) for start, end in each[1:]) / len(calls)
            for each, calls in zip(spans, sides, strict=True)
        ]

    def _captured(self, calls: Sequence[Call]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # `torch.cuda.graph` would also empty the allocator's cache, which is slow.
        with torch.cuda.stream(self._stream):
            # The first call on a stream may allocate a workspace, which must not be the graph's.
            calls[0]()
            # NCCL's watchdog thread makes CUDA calls meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                for call in calls:
                    self._spacer.mul_(0.5)
                    call()
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        return graph
