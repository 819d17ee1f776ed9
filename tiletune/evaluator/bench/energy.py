"""Measures the energy of a launch: the card's mean power under it, times its GPU time."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from statistics import fmean

import cupy

from tiletune.evaluator.bench.interface import ReadWatts
from tiletune.evaluator.bench.timer import Spacer, TimedGraph, time_call, without_spacer

# The clock and the power settle for this long after a like load, and after a heavier one.
_SETTLE_S, _COOLING_S = 0.15, 1.0
# After a lighter one, a card overshoots its power cap for more than a second.
_WARMING_S = 2.5
# It counts as steady once two measurements in a row agree within this ratio, or after so many more.
_STEADY_RATIO, _MOST_WARM_UPS = 1.01, 6
# This much work is kept queued, so that the GPU stays busy while the host is held up.
_QUEUED_US = 30_000
_QUEUED_REPLAYS = 2, 256


def measure_energy(
    stream: cupy.cuda.Stream,
    replays: Mapping[str, TimedGraph],
    spacer: Spacer,
    read_watts: ReadWatts,
) -> dict[str, float]:
    """The joules per launch of each graph in context, less the spacer's.

    A card leaks more as it heats up. So the graphs run in order and then in reverse, which gives
    each the same mean temperature.
    """
    spacer_j = _joules_per_launch(stream, spacer.alone, read_watts, _COOLING_S)
    first, *others = [*replays, *reversed(list(replays))]
    gross: dict[str, list[float]] = {name: [] for name in replays}
    gross[first].append(_once_steady(stream, replays[first], read_watts))
    for name in others:
        gross[name].append(_joules_per_launch(stream, replays[name], read_watts, _SETTLE_S))
    return {name: without_spacer(fmean(joules), spacer_j) for name, joules in gross.items()}


def _once_steady(stream: cupy.cuda.Stream, replay: TimedGraph, read_watts: ReadWatts) -> float:
    latest = _joules_per_launch(stream, replay, read_watts, _WARMING_S)
    for _ in range(_MOST_WARM_UPS):
        before, latest = latest, _joules_per_launch(stream, replay, read_watts, _SETTLE_S)
        if max(before, latest) <= _STEADY_RATIO * min(before, latest):
            break
    return latest


def _joules_per_launch(
    stream: cupy.cuda.Stream, replay: TimedGraph, read_watts: ReadWatts, settle_s: float
) -> float:
    fewest, most = _QUEUED_REPLAYS
    replay_us = time_call(stream, lambda: replay.graph.launch(stream))
    queued = min(most, max(fewest, ceil(_QUEUED_US / replay_us)))
    # An event after each replay.
    marks: list[cupy.cuda.Event] = []

    def keep_busy(is_over: Callable[[], bool]) -> None:
        while True:
            replay.graph.launch(stream)
            marks.append(stream.record())
            if len(marks) > queued:
                marks[-queued - 1].synchronize()
            if is_over():
                return

    settled_at = time.monotonic() + settle_s
    keep_busy(lambda: time.monotonic() >= settled_at)
    start, settling = marks[-1], len(marks)
    # A launch or a query of NVML may block, and neither must delay the other.
    with ThreadPoolExecutor(1) as thread:
        watts = thread.submit(read_watts)
        keep_busy(watts.done)
    stream.synchronize()
    seconds = float(cupy.cuda.get_elapsed_time(start, marks[-1])) / 1000
    return watts.result() * seconds / ((len(marks) - settling) * replay.launches)
