"""A job's best so far, over time."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise

from tiletune.dashboards.charts.plot import Plot, PlotAxis, Point, Series, speed_in_words
from tiletune.dashboards.rendering import config_link
from tiletune.db.records import Scope, StoredMeasurement


def progress_chart(
    lines: Mapping[Scope, Sequence[StoredMeasurement]],
    ids: Mapping[Scope, int],
    started_at: datetime,
) -> Plot:
    several_gpus = len({scope.gpu for scope in lines}) > 1
    has_rates = all(scope.problem and scope.problem.flops for scope in lines)
    series = []
    for colour, (scope, steps) in enumerate(lines.items()):
        problem = scope.problem
        assert problem
        points = [
            Point(
                max(0, (step.measured_at - started_at).total_seconds()),
                (problem.tflops(step.time_us) or 0) if has_rates else step.time_us,
                f"{step.config.id}: {speed_in_words(problem, step.time_us)}",
                config_link(step.config.id, ids[scope]),
            )
            for step in steps
        ]
        # A best holds until the next one.
        stairs = [at for a, b in pairwise(points) for at in ((a.x, a.y), (b.x, a.y), (b.x, b.y))]
        name = f"{problem} on {scope.gpu}" if several_gpus else str(problem)
        series.append(Series(name, colour, points, stairs))
    every = [point for each in series for point in each.points]
    return Plot(
        PlotAxis.from_zero("seconds since the job started", (point.x for point in every)),
        PlotAxis.from_zero("TFLOP/s" if has_rates else "µs", (point.y for point in every)),
        series,
    )
