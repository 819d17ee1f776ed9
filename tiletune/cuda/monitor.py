"""Reads a card's clocks, load and energy from the driver, without a CUDA context."""

import time
from collections.abc import Callable
from functools import cached_property
from statistics import linear_regression
from typing import Any

import pynvml

from tiletune.model.errors import TiletuneError
from tiletune.model.gpu import Conditions, Gpu

# A reading is reused for this long, because an NVML query can take as long as a small trial.
_FRESH_S = 0.5
_IDLE_PERCENT = 10
# The driver averages load over up to a second, so our own last kernels take that long to fade.
_WATCH_S = 1.5
_POLL_S = 0.05

# The energy counter advances about every 100 ms, so a window has at least four of its steps.
_WINDOW_S, _LONGEST_WINDOW_S = 0.55, 1.5
# A step's time is known only to within one poll, so slow polls need a longer window.
_POLLS_PER_WINDOW = 50
_COUNTER_POLL_S = 0.001
_STALLED_S = 1.0


class Monitor:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._last: tuple[float, Conditions] | None = None

    def conditions(self) -> Conditions:
        if self._last is None or time.monotonic() - self._last[0] > _FRESH_S:
            clock = self._read(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
            milliwatts = self._read(pynvml.nvmlDeviceGetEnforcedPowerLimit)
            watts = milliwatts and milliwatts / 1000
            self._last = (
                time.monotonic(),
                Conditions(self._gpu.uuid, self._gpu.driver, clock, watts),
            )
        return self._last[1]

    def stays_busy(self) -> bool:
        """Whether another program is using the GPU. Call it while tiletune runs nothing there."""
        give_up = time.monotonic() + _WATCH_S
        while time.monotonic() < give_up:
            load = self._read(pynvml.nvmlDeviceGetUtilizationRates)
            if load is None or load.gpu <= _IDLE_PERCENT:
                return False
            time.sleep(_POLL_S)
        return True

    def counts_energy(self) -> bool:
        return bool(self._read(pynvml.nvmlDeviceGetTotalEnergyConsumption))

    def mean_watts(self) -> float:
        """The slope of the energy counter over the next few of its steps. Keep the load steady.

        Between steps the counter stands still, so only the moments at which it changes are used.
        """
        last_mj, began_at, polls = self._millijoules(), time.monotonic(), 0
        times_s: list[float] = []
        joules: list[float] = []
        while True:
            time.sleep(_COUNTER_POLL_S)
            now_mj, now_s, polls = self._millijoules(), time.monotonic() - began_at, polls + 1
            if now_mj > last_mj:
                last_mj = now_mj
                times_s.append(now_s)
                joules.append(now_mj / 1000)
                window_s = min(_LONGEST_WINDOW_S, max(_WINDOW_S, _POLLS_PER_WINDOW * now_s / polls))
                if now_s - times_s[0] >= window_s:
                    return linear_regression(times_s, joules).slope
            elif now_s - max(times_s, default=0) > _STALLED_S:
                raise TiletuneError(f"NVML's energy counter of {self._gpu.name} does not advance")

    def _millijoules(self) -> int:
        if (count := self._read(pynvml.nvmlDeviceGetTotalEnergyConsumption)) is None:
            raise TiletuneError(f"NVML cannot read the energy counter of {self._gpu.name}")
        return int(count)

    @cached_property
    def _card(self) -> object:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(self._gpu.uuid)

    def _read(self, query: Callable[..., Any], *arguments: int) -> Any:
        """Returns None where NVML has no answer, as for a MIG slice."""
        try:
            return query(self._card, *arguments)
        except pynvml.NVMLError:
            return None
