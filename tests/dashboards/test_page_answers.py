"""What the pages work out, against values worked out by hand."""

from datetime import datetime, timedelta

import pytest

from tests.dashboards.made_up import CRASHED, REJECTED, SHAPE, UNCOMPILED, WINNER
from tests.support.store import SM90, made_up_job
from tiletune.dashboards.charts.heat import heat_chart
from tiletune.dashboards.charts.plot import PlotAxis
from tiletune.dashboards.mistakes import without_flags
from tiletune.dashboards.views.config_history import config_history
from tiletune.dashboards.views.importance import explained_share, knob_effects
from tiletune.dashboards.views.landscape import (
    HeatCell,
    HeatMap,
    heat_map,
    in_order,
    of_family,
    read_trials,
)
from tiletune.dashboards.views.timeline import best_so_far, funnel
from tiletune.dashboards.views.winners import WinnerQuery, find_winners
from tiletune.db.engine.database import reading
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import StoredMeasurement
from tiletune.model.outcomes.outcome import Timing
from tiletune.results.failures.causes import FailureSearch


@pytest.fixture
def outcomes(filled):
    with reading(filled) as connection:
        yield Outcomes(connection)


@pytest.fixture
def landscape(outcomes):
    scope = next(s for s in outcomes.scopes if s.problem and s.problem.shape == SHAPE)
    return scope, *of_family(outcomes, scope, read_trials(outcomes, scope).current, "sm90")


def cells(outcomes, landscape, x, y, hold=False):
    scope, trials, values = landscape
    grid = heat_map(outcomes, scope, trials, {x: values[x], y: values[y]}, WINNER, hold)
    return {(cell.x, cell.y): cell for cell in grid.cells}


def test_a_heat_map_tells_failed_rejected_and_untried_from_slow(outcomes, landscape):
    grid = cells(outcomes, landscape, "tile_n", "stages")
    assert (grid[128, 3].time_us, grid[128, 3].timed) == (10, 2)
    shown = {at: (cell.status, cell.config_id) for at, cell in grid.items() if not cell.time_us}
    assert shown[256, 3] == ("fault", CRASHED.id)
    assert shown[256, 4] == ("compile_error", UNCOMPILED.id)
    assert shown[128, 9] == ("rejected", REJECTED.id)
    assert shown[32, 3] == (None, None)
    # Its one timing is of older source.
    assert (96, 3) not in grid


def test_holding_the_other_knobs_leaves_one_config_a_cell(outcomes, landscape):
    assert cells(outcomes, landscape, "stages", "cta_group")[3, 8].timed == 2
    held = cells(outcomes, landscape, "stages", "cta_group", hold=True)
    assert {at: cell.time_us for at, cell in held.items() if cell.timed} == {
        (3, 1): 12,
        (3, 8): 10,
        (4, 8): 11,
    }


def test_the_knob_that_sets_the_time_comes_first(landscape):
    first, *others = knob_effects(*landscape[1:])
    assert (first.knob, {each.knob for each in others}) == ("tile_n", {"stages", "cta_group"})
    assert first.share > 0.9
    costs = [(each.value, each.slower, each.failed) for each in first.values]
    assert costs == [(32, 2, 0), (128, 0, 0), (192, 1, 0), (256, None, 2)]


def test_a_knob_with_one_timed_value_has_no_share_and_comes_last(landscape):
    _, trials, values = landscape
    last = knob_effects(trials, {"split_k": [1, 2], "cta_group": values["cta_group"]})[-1]
    assert (last.knob, last.share) == ("split_k", None)


@pytest.mark.parametrize(("slowest_us", "heat"), [(10, 100), (10.1, 90), (12, 0), (40, 0)])
def test_a_cell_is_palest_only_if_it_is_a_tenth_slower(landscape, slowest_us, heat):
    timed = [HeatCell(x, 0, "ok", "", time_us) for x, time_us in enumerate([10, slowest_us])]
    chart = heat_chart(HeatMap("x", "y", [0, 1], [0], timed), landscape[0].problem)
    assert [each.heat for each in chart.rows[0]] == [100, heat]


def test_a_share_is_what_chance_would_not_explain():
    assert explained_share([[1, 3], [5, 7]]) == pytest.approx(1 - 2 / (20 / 3))
    assert explained_share([[1, 1], [2, 2]]) == 1
    for groups in ([], [[1], [2], [3]], [[1, 2], [1, 2]], [[4, 4], [4]]):
        assert explained_share(groups) == 0


def test_values_are_in_the_order_of_their_numbers():
    assert in_order(["128B", "64B", "64B"]) == ["64B", "128B"]
    assert in_order(["(128,8)", "(64,16)", "(64,8)"]) == ["(64,8)", "(64,16)", "(128,8)"]


def test_the_funnel_loses_each_status_at_its_stage():
    counts = {"rejected": 90, "compile_error": 1, "compiled": 2, "fault": 3, "wrong_result": 1}
    assert [stage.reached for stage in funnel(counts | {"ok": 3})] == [10, 9, 4, 3]


def test_best_so_far_keeps_the_records_and_runs_to_the_last_trial():
    start = datetime(2026, 1, 1)
    steps = [
        StoredMeasurement(WINNER, None, "", job, Timing((us,)), start + timedelta(job))
        for job, us in enumerate([5, 7, 3, 3, 4])
    ]
    best = [(each.job, each.measured_at.day) for each in best_so_far(steps)]
    assert best == [(0, 1), (2, 3), (2, 5)]


def test_a_history_keeps_what_no_longer_stands(outcomes):
    timed = [entry for entry in config_history(outcomes, WINNER) if entry.outcome.time_us]
    assert [(each.outcome.time_us, each.lapsed) for each in timed] == [
        (40, None),
        (50, "replaced or withdrawn"),
        (10, None),
    ]
    older = config_history(outcomes, SM90.config(tile_n=96, stages=3))
    assert {entry.lapsed for entry in older} == {"older source"}


@pytest.mark.parametrize(
    ("column", "descending", "times_us"),
    [
        ("time_us", False, [5, 15, 40]),
        ("vs_cublas", False, [15, 40, 5]),
        ("vs_cublas", True, [40, 15, 5]),
        ("tflops", True, [40, 15, 5]),
        ("cublas_us", True, [40, 15, 5]),
        ("vs_roofline", False, [15, 40, 5]),
        ("shape", True, [5, 40, 15]),
    ],
)
def test_winners_are_sorted_across_pages(filled, column, descending, times_us):
    asked = WinnerQuery(sort=column, order="descending" if descending else "ascending")
    pages = [find_winners(filled, asked, slice(n, n + 1)) for n in range(3)]
    assert [row.result.time_us for page in pages for row in page.rows] == times_us


def test_an_axis_has_round_ticks_and_places_values_between_its_ends():
    linear, logarithmic = PlotAxis.from_zero("", [3, 47]), PlotAxis.logarithmic("", [2, 700])
    assert (linear.ticks, linear.percent(10)) == ([0, 10, 20, 30, 40, 50], 20)
    assert (logarithmic.ticks, logarithmic.percent(100)) == ([1, 10, 100, 1000], 66.67)
    assert PlotAxis.from_zero("", [0]).percent(0) == PlotAxis.logarithmic("", [10]).percent(10) == 0


def test_a_flag_becomes_a_field_but_not_in_a_command():
    message = "--tensor-parallel is odd: run `tiletune tune --shape 8`, or serve --kernel FILE"
    assert without_flags(message) == message.replace("--tensor-parallel", "tensor_parallel")


def test_the_count_of_rejections_follows_the_database(db):
    def counted(job=None, text=None):
        with reading(db) as connection:
            outcomes = Outcomes(connection)
            return FailureSearch.of(outcomes, outcomes.scopes, job, text).counts().total()

    for stages in (9, 10):
        with made_up_job(db) as job:
            job.rejected(SM90.config(stages=stages))
            job.rejected(SM90.config(stages=stages + 10), rules_edition="older")
        assert counted() == stages - 8
    assert (counted(job=2), counted(text="SHARED"), counted(text="absent")) == (2, 2, 0)
    db.unlink()
    with made_up_job(db) as job:
        for stages in range(30, 35):
            job.rejected(SM90.config(stages=stages))
    assert counted() == 5
