"""Points and lines on two axes. A position is a percentage, so a chart fits any width."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, floor, log, log10
from typing import Literal, NamedTuple, Self

from tiletune.model.problems.problem import Problem

_MOST_TICKS = 7


@dataclass(frozen=True)
class PlotAxis:
    title: str
    # The first and the last are its ends.
    ticks: Sequence[float]
    is_log: bool = False

    @classmethod
    def from_zero(cls, title: str, values: Iterable[float]) -> Self:
        most = max(values) or 1
        unit = 10.0 ** floor(log10(most / _MOST_TICKS))
        step = next(unit * n for n in (1, 2, 5, 10) if most / (unit * n) <= _MOST_TICKS)
        return cls(title, [step * n for n in range(ceil(most / step) + 1)])

    @classmethod
    def logarithmic(cls, title: str, values: Sequence[float]) -> Self:
        first = floor(log10(min(values)))
        last = max(first + 1, ceil(log10(max(values))))
        return cls(title, [10.0**power for power in range(first, last + 1)], is_log=True)

    def percent(self, value: float) -> float:
        first, last = self.ticks[0], self.ticks[-1]
        share = log(value / first) / log(last / first) if self.is_log else value / last
        return round(100 * share, 2)


class Point(NamedTuple):
    x: float
    y: float
    tooltip: str
    link: str


@dataclass(frozen=True)
class Series:
    name: str
    # The number of one of the style sheet's colours.
    colour: int
    points: Sequence[Point] = ()
    line: Sequence[tuple[float, float]] = ()
    style: Literal["solid", "hollow", "dotted"] = "solid"


class Plot(NamedTuple):
    x: PlotAxis
    y: PlotAxis
    series: Sequence[Series]


def speed_in_words(problem: Problem, time_us: float) -> str:
    tflops = problem.tflops(time_us)
    return f"{time_us:,.2f} µs" + (f", {tflops:,.1f} TFLOP/s" if tflops else "")
