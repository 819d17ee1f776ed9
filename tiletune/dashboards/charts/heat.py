"""A heat map of throughput over two knobs, as the rows of a table."""

from typing import NamedTuple

from tiletune.dashboards.charts.plot import speed_in_words
from tiletune.dashboards.views.landscape import HeatCell, HeatMap
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.problem import Problem

# The palest shade is at least this much slower than the darkest, so that noise does not stand out.
_LEAST_SPAN = 0.1


class ShadedCell(NamedTuple):
    cell: HeatCell
    speed: str = ""
    # From 0 to 100, which is the fastest cell.
    heat: int = 0
    is_fastest: bool = False
    tooltip: str = ""


class HeatChart(NamedTuple):
    grid: HeatMap
    unit: str
    # From the top down.
    rows: dict[KnobValue, list[ShadedCell]]


def heat_chart(grid: HeatMap, problem: Problem) -> HeatChart:
    times_us = [cell.time_us for cell in grid.cells if cell.time_us]
    fastest_us, slowest_us = min(times_us, default=1), max(times_us, default=1)
    span = max(_LEAST_SPAN, 1 - fastest_us / slowest_us)

    def shaded(cell: HeatCell) -> ShadedCell:
        tried = f"{cell.timed:,} ok, {cell.failed:,} failed"
        if not cell.time_us:
            return ShadedCell(cell, tooltip=f"rejected by {cell.rule}" if cell.rule else tried)
        speed = problem.tflops(cell.time_us) or 100 * fastest_us / cell.time_us
        return ShadedCell(
            cell,
            f"{speed:,.0f}" if speed >= 99.95 else f"{speed:#.3g}",
            round(100 - 100 * (1 - fastest_us / cell.time_us) / span),
            cell.time_us == fastest_us,
            f"{cell.config_id}: {speed_in_words(problem, cell.time_us)}; {tried}",
        )

    cells = {(cell.x, cell.y): cell for cell in grid.cells}
    rows = {y: [shaded(cells[x, y]) for x in grid.columns] for y in reversed(grid.rows)}
    return HeatChart(grid, "TFLOP/s" if problem.flops else "% of the best speed", rows)
