"""The roofline chart: each winner against the peak rates of its GPU."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tiletune.cute.hardware.roofline import peak_tflops
from tiletune.dashboards.charts.plot import Plot, PlotAxis, Point, Series, speed_in_words
from tiletune.dashboards.views.winners import Winner
from tiletune.db.records import Scope
from tiletune.model.problems.kinds import baseline_of


def roofline_chart(rows: Iterable[Winner]) -> Plot | None:
    """Draws one roofline for each GPU model and type."""
    groups: defaultdict[str, list[Winner]] = defaultdict(list)
    for row in rows:
        if row.result.tflops:
            groups[f"{row.result.gpu}, {row.scope.operation.dtype}"].append(row)
    if not groups:
        return None
    series = []
    for colour, (name, group) in enumerate(groups.items()):
        series.append(Series("", colour, list(_points(group, of_baseline=True)), style="hollow"))
        series.append(Series(name, colour, list(_points(group))))
    points = [point for each in series for point in each.points]
    peaks = [_peaks(group[0].scope) for group in groups.values()]
    x = PlotAxis.logarithmic("FLOP for each byte moved", [point.x for point in points])
    y = PlotAxis.logarithmic("TFLOP/s", [*(point.y for point in points), *(p for p, _ in peaks)])
    roofs = [Series("", n, line=_roof(x, y, *each), style="dotted") for n, each in enumerate(peaks)]
    return Plot(x, y, roofs + series)


def _points(rows: Iterable[Winner], of_baseline: bool = False) -> Iterator[Point]:
    for number, scope, result in rows:
        problem, time_us = scope.problem, result.cublas_us if of_baseline else result.time_us
        if problem and time_us:
            whose = baseline_of([result.kind]) if of_baseline else "winner"
            tooltip = f"{problem}, {whose}: {speed_in_words(problem, time_us)}"
            if result.timed_in == "search":
                tooltip += ", in the search"
            if not result.in_context:
                tooltip += ", back to back"
            rate = problem.tflops(time_us) or 0
            yield Point(problem.flops / problem.bytes, rate, tooltip, f"/problems/{number}")


def _peaks(scope: Scope) -> tuple[float, float]:
    """In TFLOP/s and TB/s."""
    gpu = scope.gpu
    assert gpu
    return peak_tflops(scope.operation.dtype, scope.arch, gpu), gpu.memory_gb_per_s / 1000


def _roof(x: PlotAxis, y: PlotAxis, tflops: float, terabytes: float) -> list[tuple[float, float]]:
    """Its corners, within the axes."""
    first, last = max(x.ticks[0], y.ticks[0] / terabytes), x.ticks[-1]
    corners = first, min(max(first, tflops / terabytes), last), last
    return [(intensity, min(tflops, intensity * terabytes)) for intensity in corners]
