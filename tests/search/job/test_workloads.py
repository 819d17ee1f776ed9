"""A job over a whole workload."""

import math

import pytest

import tiletune
from tests.support.stand_in import CUBLAS_US, FINAL_SLOWDOWN, STAND_IN, ScriptedFamily
from tiletune.kernels import FAMILIES
from tiletune.model.problems.problem import Problem
from tiletune.search.job.budgets.time_shares import TimeShares, weigh
from tiletune.search.job.spec.job_spec import Size
from tiletune.search.job.spec.target import Target

TARGET = Target("sm90", (STAND_IN,))
SMALL, LARGE = Problem(64, 64, 64), Problem(1024, 1024, 1024)


def test_a_workload_ends_with_a_table_and_its_total(scripted, cli, monkeypatch, tmp_path, db):
    monkeypatch.setitem(FAMILIES, "scripted", ScriptedFamily())
    sizes = tmp_path / "sizes.csv"
    sizes.write_text("m,n,k,count\n8,8,8,2\n16,8,8,1\n24,8,8,1\n8,8,8,5\n")
    knobs = "--family=scripted", "--set=act=sound", "--set=time=4", "--strategy=exhaustive"
    ran = cli("tune", "--shapes", sizes, "--shape=32x8x8", *knobs, "--db", db)

    rows = [line.split() for line in ran.out.splitlines() if "x8x8" in line]
    assert [row[0] for row in rows] == ["32x8x8", "8x8x8", "16x8x8", "24x8x8"]
    assert rows[1][2] == "7"
    ours_us = 10 * 4 * FINAL_SLOWDOWN
    assert f"takes {ours_us} µs on Stand-in GPU, and {10 * CUBLAS_US} µs with cuBLAS" in ran.out
    assert "has 1 configs left to try" in ran.err


@pytest.mark.parametrize("majors", ["kn", "nk"])
def test_each_operation_of_a_workload_gets_its_own_verdicts(
    shared_ray, no_gpu, tmp_path, db, majors
):
    """Both have the same knobs to search, but tf32 cannot be N-major."""
    sizes = tmp_path / "sizes.csv"
    sizes.write_text("shape,b_major\n" + "".join(f"512x512x512,{major}\n" for major in majors))
    knobs = FAMILIES["sm90"].config(tile_k=32).knobs
    report = tiletune.tune(tiletune.shapes(sizes, dtype="tf32"), family="sm90", knobs=knobs, db=db)
    valid = dict(zip(majors, (result.valid for result in report.results), strict=True))
    assert (valid, report.counts["rejected"]) == ({"k": 1, "n": 0}, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((), "give a size"), (("--shape=8x8x8", "--tokens=1"), "are for a model's --shapes")],
)
def test_sizes_must_come_from_somewhere(cli, arguments, cause):
    ran = cli("tune", *arguments)
    assert (ran.status, cause in ran.err) == (2, True)


def test_time_goes_first_to_where_the_workload_spends_it():
    def order(small_calls):
        weights = weigh({SMALL: Size("", count=small_calls), LARGE: Size("", count=1)}, TARGET)
        assert sum(weights.values()) == pytest.approx(1)
        assert min(weights.values()) >= 0.25
        return list(weights)

    assert order(small_calls=1) == [LARGE, SMALL]
    assert order(small_calls=1000) == [SMALL, LARGE]
    assert weigh({SMALL: Size(""), LARGE: Size("")}, TARGET) == {SMALL: 1, LARGE: 1}


def test_shares_leave_time_for_the_finals(monkeypatch):
    now = 0
    monkeypatch.setattr("tiletune.search.job.budgets.time_shares.time.monotonic", lambda: now)
    third = Problem(1, 1, 1)
    shares = TimeShares({LARGE: 2, SMALL: 1, third: 1}, ends_at=100)
    now = shares.take(LARGE)
    assert now == 50
    shares.search_ended()
    now += 10
    assert shares.take(SMALL) == 60 + (40 - 2 * 10) / 2
    assert TimeShares({SMALL: 1}, math.inf).take(SMALL) == math.inf
