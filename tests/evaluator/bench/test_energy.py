"""The energy's arithmetic, on a STAND-IN card with a made-up clock and a made-up power."""

import time
from types import SimpleNamespace

import cupy
import pynvml
import pytest

from tests.support import numpy_gpu
from tests.support.stand_in import STAND_IN
from tiletune.cuda import monitor
from tiletune.evaluator.bench import energy
from tiletune.evaluator.bench.timer import Spacer, TimedGraph
from tiletune.model.errors import TiletuneError


class SteppingCounter:
    """It advances ten times a second, and each query takes its time."""

    def __init__(self, patch, watts, query_s=0.003):
        self.now_s, self.watts, self.query_s = 12.345, watts, query_s
        clock = SimpleNamespace(monotonic=lambda: self.now_s, sleep=self.spend)
        patch.setattr(monitor, "time", clock)
        patch.setattr(monitor.Monitor, "_card", "card")
        patch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", self.read)

    def spend(self, seconds):
        self.now_s += seconds

    def read(self, card):
        self.spend(self.query_s)
        if self.watts is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return 10**9 + 100 * self.watts * int(10 * self.now_s)


@pytest.mark.parametrize("query_s", [0.0001, 0.003, 0.007, 0.03])
def test_power_is_read_between_the_counters_steps(monkeypatch, query_s):
    counter = SteppingCounter(monkeypatch, 640, query_s)
    for _ in range(10):
        began_at = counter.now_s
        assert monitor.Monitor(STAND_IN).mean_watts() == pytest.approx(640, rel=0.02)
        assert counter.now_s - began_at < (0.8 if query_s < 0.005 else 2.1)
        counter.spend(0.013)


@pytest.mark.parametrize(("watts", "message"), [(0, "does not advance"), (None, "cannot read")])
def test_a_counter_that_is_stuck_or_missing_is_an_error(monkeypatch, watts, message):
    SteppingCounter(monkeypatch, watts)
    assert monitor.Monitor(STAND_IN).counts_energy() == (watts is not None)
    with pytest.raises(TiletuneError, match=message):
        monitor.Monitor(STAND_IN).mean_watts()


class PoweredStream(numpy_gpu.Stream):
    now_us = 0.0
    # A graph is said to draw the power of its last kernel.
    watts = 0

    def kernel(self, us, watts):
        def run():
            self.now_us, self.watts = self.now_us + us, watts

        return lambda: self.queue(run)

    def record(self):
        self.settled_watts = self.watts
        return SimpleNamespace(us=self.now_us, synchronize=lambda: None)


@pytest.mark.parametrize("warming_watts", [[-4], [-60, -30, -4], [-60, -30] * 3])
def test_joules_are_power_times_gpu_time_less_the_spacers_and_drift_favours_none(
    monkeypatch, warming_watts
):
    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: (end.us - start.us) / 1e3)
    for name in ("_SETTLE_S", "_COOLING_S", "_WARMING_S"):
        monkeypatch.setattr(energy, name, 0)
    stream, leaked_watts = PoweredStream(), iter([0, *warming_watts, -3, -1, 1, 3])
    spacer = Spacer(stream, stream.kernel(2, 100), int)

    def read_watts():
        time.sleep(0.005)
        return stream.settled_watts + next(leaked_watts)

    graphs = {
        name: TimedGraph(stream, [stream.kernel(us, watts)], 10, int, spacer)
        for name, us, watts in (("fast", 8, 600), ("frugal", 18, 200))
    }
    expected = {"fast": (10 * 600 - 2 * 100) / 1e6, "frugal": (20 * 200 - 2 * 100) / 1e6}
    assert energy.measure_energy(stream, graphs, spacer, read_watts) == pytest.approx(expected)
