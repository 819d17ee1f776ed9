"""Times functions beside one another with PyTorch's CUDA graphs, and no code of tiletune's."""

import random
from collections.abc import Callable, Mapping
from statistics import median

import torch

_ROUNDS = 15


def times_us(calls: Mapping[object, Callable[[], None]], launches: int) -> dict[object, float]:
    """Each call makes `launches` launches. The replays are shuffled, and the medians returned."""
    graphs = {name: torch.cuda.CUDAGraph() for name in calls}
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for name, call in calls.items():
            call()
            graphs[name].capture_begin()
            call()
            graphs[name].capture_end()
        shuffler, spans = random.Random(0), {name: [] for name in calls}
        for _ in range(_ROUNDS + 1):
            for name in shuffler.sample(list(calls), len(calls)):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                start.record()
                graphs[name].replay()
                end.record()
                spans[name].append((start, end))
        torch.cuda.synchronize()
    return {
        name: median(1000 * start.elapsed_time(end) / launches for start, end in each[1:])
        for name, each in spans.items()
    }
