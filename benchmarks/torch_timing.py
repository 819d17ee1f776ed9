"""Times functions beside one another with PyTorch's CUDA graphs, and no code of tiletune's."""

import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from math import ceil
from statistics import median

import torch

Call = Callable[[], object]

# Eight times an H100's L2, so that no launch finds its weights there.
_WEIGHT_BYTES = 400 * 2**20
_FLUSHED_BYTES, _SPACER_BYTES = 128 * 2**20, 32 * 2**10
_ROUNDS, _MOST_SETTLING_ROUNDS = 21, 200
# The load that brings the clocks down to the power cap.
_SETTLING_US = 100_000
# A replay lasts at least this long, so that the launch of its graph is under 1% of it.
_REPLAY_US = 1000
_SPACERS_ALONE = 512


def weight_count(weight_bytes: int) -> int:
    """How many weights of this size a benchmark must rotate through."""
    return ceil(_WEIGHT_BYTES / weight_bytes)


def times_us(calls: Mapping[Hashable, Call], launches: int) -> dict[Hashable, float]:
    """The time of one launch, back to back. Each call makes `launches` launches."""
    timed = time_replays({name: _captured([call]) for name, call in calls.items()})
    return {name: time_us / launches for name, time_us in timed.items()}


def times_in_context_us(
    rotations: Mapping[Hashable, Sequence[Call]], rounds: int = _ROUNDS
) -> dict[Hashable, float]:
    """The time of one call of each rotation, with a small ordinary kernel before every call.

    That kernel, the spacer, stands for a norm or an activation. It keeps neighbouring calls from
    overlapping. It is also timed alone in the same rounds, and that time is taken off.
    """
    steps = {
        name: [step for call in calls for step in (_spacer, call)]
        for name, calls in rotations.items()
    }
    replays = {name: _captured(each) for name, each in steps.items()}
    passes = ceil(_REPLAY_US / min(_rough_times_us(replays)))
    if passes > 1:
        replays = {name: _captured(each * passes) for name, each in steps.items()}
    timed = time_replays(replays | {_spacer: _spacers_alone().replay}, rounds)
    spacer_us = timed[_spacer] / _SPACERS_ALONE
    return {
        name: timed[name] / (passes * len(calls)) - spacer_us for name, calls in rotations.items()
    }


def time_replays(replays: Mapping[Hashable, Call], rounds: int = _ROUNDS) -> dict[Hashable, float]:
    """Median microseconds over shuffled rounds, with the clocks settled."""
    round_us = sum(_rough_times_us(replays))
    settling = min(_MOST_SETTLING_ROUNDS, ceil(_SETTLING_US / round_us))
    samples = _sample(replays, settling + rounds)
    return {name: median(times[settling:]) for name, times in samples.items()}


def _rough_times_us(replays: Mapping[Hashable, Call]) -> list[float]:
    # A graph's first replay also uploads it.
    return [min(times) for times in _sample(replays, 2).values()]


def _sample(replays: Mapping[Hashable, Call], rounds: int) -> dict[Hashable, list[float]]:
    shuffler, spans = random.Random(0), {name: [] for name in replays}
    for _ in range(rounds):
        for name in shuffler.sample(list(replays), len(replays)):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # Reading flushes L2, where an evict-first kernel would find the last graph's weights.
            _buffer(_FLUSHED_BYTES).sum()
            start.record()
            replays[name]()
            end.record()
            spans[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: [1000 * start.elapsed_time(end) for start, end in each]
        for name, each in spans.items()
    }


def _captured(calls: Sequence[Call]) -> Call:
    """The replay of their graph. All share one memory pool, as a server's graphs do."""
    return _graph_of(calls, _spacers_alone().pool()).replay


@cache
def _spacers_alone() -> torch.cuda.CUDAGraph:
    return _graph_of([_spacer] * _SPACERS_ALONE, None)


def _spacer() -> None:
    _buffer(_SPACER_BYTES).mul_(0.5)


def _graph_of(calls: Sequence[Call], pool: tuple[int, int] | None) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # `torch.cuda.graph` would also collect garbage, which takes longer than the timing.
    with torch.cuda.stream(_capture_stream()):
        # A first call may compile or load, which a capture cannot do.
        for call in dict.fromkeys(calls):
            call()
        graph.capture_begin(pool)
        try:
            for call in calls:
                call()
        finally:
            graph.capture_end()
    torch.cuda.synchronize()
    return graph


@cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@cache
def _buffer(size: int) -> torch.Tensor:
    return torch.zeros(size // 4, dtype=torch.float32, device="cuda")
