"""Whatever ranks or compares two configs shows only times of one kind."""

import re

import pytest

import tiletune
from tests.support.internals import with_unchanged_kernels
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.cli.formatting import print_results
from tiletune.db.engine.location import SHIPPED
from tiletune.results.comparison import compare, figures_of, side_by_side

A, B, C, D = (SM90.config(stages=n) for n in range(2, 6))


@pytest.fixture(scope="module")
def shipped():
    """The ranked results of every shipped problem."""
    with with_unchanged_kernels():
        by_problem = {}
        for result in tiletune.leaderboard(top=32, db=SHIPPED):
            by_problem.setdefault(result.problem, []).append(result)
        assert len(by_problem) > 40
        yield list(by_problem.values())


def explained(result):
    return tiletune.why(result.config_id, shape=result.shape, db=SHIPPED, **result.variant)


def test_no_shipped_list_has_a_faster_time_below_a_slower_one_in_its_column(shipped, capsys):
    for results in shipped:
        print_results(results)
        cells = dict(re.findall(r"^([0-9a-f]{12}) +(\S+)", capsys.readouterr().out, re.MULTILINE))
        shown = [cells[each.config_id] for each in results]
        times_us = [float(cell.replace(",", "")) for cell in shown if cell != "-"]
        assert times_us == sorted(times_us)
        assert [cell != "-" for cell in shown] == [each.timed_in == "final" for each in results]


def test_why_and_compare_hold_a_shipped_config_to_the_winners_time_of_its_own_kind(shipped):
    for winner, *others in shipped:
        best = explained(winner)
        for other in {each.timed_in: each for each in reversed(others)}.values():
            stage, answer = other.timed_in, explained(other)
            winners_us = winner.time_us if stage == "final" else winner.search_us
            named = re.findall(r"took ([\d,.]+) µs[^.]*?(?:\.\d TFLOP/s\))? in the", answer.reason)
            assert named == [f"{other.time_us:,.2f}", f"{winners_us:,.2f}"]
            assert len(re.findall(f"in the (?:same )?{stage}", answer.reason)) == 2
            assert other.time_us >= winners_us or "not a finalist" in answer.reason
            both = side_by_side(best, answer)
            assert (both.timed_in, both.speedup) == (stage, other.time_us / winners_us)
            rows = {name: cells for name, *cells in figures_of(both)}
            rates = [other.tflops * both.speedup, other.tflops]
            assert rows[f"TFLOP/s in the {stage}"] == [f"{rate:,.1f}" for rate in rates]


def test_a_finalist_is_held_to_its_search_time_against_a_winner_that_missed_the_final(db):
    with made_up_job(db) as job:
        job.measured(A, 10)
        job.final((20,), {A: 15})
        job.measured(B, 9)
    reason = tiletune.why(A.id, db=db).reason
    assert f"{B.id}, took 9.00 µs in the search, where this config took 10.00 µs" in reason


def test_back_to_back_times_are_labelled_and_never_beat_those_in_context(db, cli):
    with made_up_job(db) as job:
        job.measured(A, 5, in_context=False)
        job.measured(D, 12, in_context=False)
        job.final((6,), {A: 5.5}, in_context=False)
    assert not tiletune.best(SHAPE, db=db).in_context
    assert "(6.00 µs), back to back" in cli("best", "--db", db).out
    with made_up_job(db) as job:
        job.measured(B, 10)
        job.measured(C, 13)
        job.final((20,), {B: 15})
    ranked = tiletune.leaderboard(SHAPE, top=9, db=db)
    assert [(each.config_id, each.in_context) for each in ranked] == [
        *((B.id, True), (C.id, True), (A.id, False), (D.id, False))
    ]
    assert "cannot be compared" in tiletune.why(A.id, db=db).reason
    assert compare(A.id, B.id, db=db).speedup is None
    listed = " ".join(cli("best", "--top", 9, "--db", db).out.split())
    assert listed.count("(back to") == 2
    assert tiletune.export_results(db.with_name("space.T4.json"), db=db).counts == {"ok": 2}
