"""The timer's arithmetic, on a STAND-IN stream whose launches advance a made-up clock."""

import cupy
import pytest

from tests.support import numpy_gpu
from tiletune.evaluator.bench.timer import Spacer, TimedGraph, time_interleaved, time_replays


class ClockedStream(numpy_gpu.Stream):
    now_us = 0.0
    spacer_us = 1.5

    def spend(self, us):
        self.now_us += us

    def record(self):
        return self.now_us

    def graph_of(self, us, spacer=None):
        def call():
            self.queue(lambda: self.spend(us))

        return TimedGraph(self, [call], 10, lambda: self.spend(1000), spacer)


@pytest.fixture
def stream(monkeypatch):
    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: (end - start) / 1000)
    return ClockedStream()


@pytest.fixture
def spacer(stream):
    return Spacer(stream, lambda: stream.queue(lambda: stream.spend(stream.spacer_us)), int)


def test_the_spacer_runs_once_a_launch_and_is_taken_off(stream, spacer):
    in_context, started = stream.graph_of(6, spacer), stream.now_us
    in_context.graph.launch(stream)
    assert stream.now_us - started == 10 * 7.5
    assert time_replays(stream, [in_context, stream.graph_of(5)]) == pytest.approx([6, 5])


def test_interleaved_rounds_measure_the_spacer_afresh(stream, spacer):
    stream.spacer_us = 4
    graphs = {"in context": stream.graph_of(6, spacer), "back to back": stream.graph_of(5)}
    samples = time_interleaved(stream, graphs, 3)
    assert samples == {"in context": pytest.approx([6] * 3), "back to back": pytest.approx([5] * 3)}


def test_a_tiny_kernel_keeps_a_positive_time_when_the_spacer_speeds_up(stream, spacer):
    stream.spacer_us = 1
    assert 0 < time_replays(stream, [stream.graph_of(0.2, spacer)])[0] <= 0.2
