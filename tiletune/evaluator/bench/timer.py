"""Times launches by replaying CUDA graphs, which keeps the host out of the figures."""

import random
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from statistics import median

import cupy

from tiletune.evaluator.backends.backend import Call

_SPACER_LAUNCHES = 128
_SPACER_SAMPLES = 5
# Every launch costs a good part of what the spacer does. Only noise can leave it less than this.
_LEAST_SHARE = 0.1


class TimedGraph:
    """A CUDA graph of `launches` launches that cycles through `calls`. `before` is not timed.

    With a spacer, which runs before each launch, it times them in context. Without, back to back.
    """

    def __init__(
        self,
        stream: cupy.cuda.Stream,
        calls: Sequence[Call],
        launches: int,
        before: Call,
        spacer: "Spacer | None" = None,
    ) -> None:
        self.launches, self.before, self.spacer = launches, before, spacer
        # A graph does not keep its kernels' modules loaded; the calls do.
        self.calls = calls
        stream.begin_capture()
        try:
            for call in islice(cycle(calls), launches):
                if spacer:
                    spacer.call()
                call()
        finally:
            self.graph = stream.end_capture()
        self.graph.upload(stream)


class Spacer:
    """The kernel between the launches of a graph, and the time that it takes by itself."""

    def __init__(self, stream: cupy.cuda.Stream, call: Call, before: Call) -> None:
        self.call, self._stream = call, stream
        self.alone = TimedGraph(stream, [call], _SPACER_LAUNCHES, before)
        self.measure()

    def measure(self) -> None:
        self.own_us = median(_gross_times(self._stream, [self.alone] * _SPACER_SAMPLES))


def time_call(stream: cupy.cuda.Stream, call: Call) -> float:
    """A rough time of one call in microseconds, launch latency included."""
    start = stream.record()
    call()
    end = stream.record()
    end.synchronize()
    return 1000 * float(cupy.cuda.get_elapsed_time(start, end))


def time_replays(stream: cupy.cuda.Stream, replays: Sequence[TimedGraph]) -> list[float]:
    """The microseconds per launch of each replay, less its spacer's as last measured."""
    return [
        without_spacer(gross_us, replay.spacer.own_us if replay.spacer else 0)
        for replay, gross_us in zip(replays, _gross_times(stream, replays), strict=True)
    ]


def time_interleaved(
    stream: cupy.cuda.Stream, replays: Mapping[str, TimedGraph], rounds: int
) -> dict[str, list[float]]:
    """Samples each replay once a round, in shuffled order, so clock drift favours none.

    The spacer is sampled in the same rounds, and its median is taken off.
    """
    spacers = [replay.spacer.alone for replay in replays.values() if replay.spacer]
    graphs = list(dict.fromkeys([*replays.values(), *spacers]))
    shuffler = random.Random(0)
    order = [graph for _ in range(rounds) for graph in shuffler.sample(graphs, len(graphs))]
    gross: dict[TimedGraph, list[float]] = {graph: [] for graph in graphs}
    for graph, sample in zip(order, _gross_times(stream, order), strict=True):
        gross[graph].append(sample)

    def net(replay: TimedGraph) -> list[float]:
        spacer_us = median(gross[replay.spacer.alone]) if replay.spacer else 0
        return [without_spacer(sample, spacer_us) for sample in gross[replay]]

    return {name: net(replay) for name, replay in replays.items()}


def without_spacer(gross: float, of_spacer: float) -> float:
    """What is left for the launch itself. It is positive if `gross` is."""
    return max(gross - of_spacer, _LEAST_SHARE * gross)


def _gross_times(stream: cupy.cuda.Stream, replays: Sequence[TimedGraph]) -> list[float]:
    # An untimed replay keeps the GPU busy while the host queues the rest.
    replays[-1].graph.launch(stream)
    spans = []
    for replay in replays:
        replay.before()
        start = stream.record()
        replay.graph.launch(stream)
        spans.append((start, stream.record()))
    stream.synchronize()
    return [
        1000 * cupy.cuda.get_elapsed_time(*span) / replay.launches
        for replay, span in zip(replays, spans, strict=True)
    ]
