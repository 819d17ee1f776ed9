"""A query compiles only a few binaries to see if they have changed. The times are MADE UP."""

import csv
from dataclasses import replace

import pytest

import tiletune
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.model.problems.problem import Problem
from tiletune.results.validity import versions

WINNER, SECOND = SM90.config(tile_n=128), SM90.config()


def test_a_configs_old_timings_do_not_make_its_new_one_look_stale(db, monkeypatch):
    monkeypatch.setattr(versions, "compiled_hashes", lambda *_: {"todays"})
    with made_up_job(db) as job:
        job.measured(SECOND, 9, "older:replaced")
    for m in range(1, 9):
        with made_up_job(db, f"{m}x512x512") as job:
            job.measured(SECOND, 9, f"older:changed_{m}")
    with made_up_job(db) as job:
        job.measured(WINNER, 5, "before_an_edit:todays")
        job.measured(SECOND, 9, "before_an_edit:todays")
    answer = tiletune.why(SECOND.id, shape=SHAPE, db=db)
    assert (answer.stale, answer.evidence["rank"]) == (False, 2)


@pytest.mark.parametrize("changed_at", [0, 39])
def test_an_export_of_many_sizes_has_each_current_winner(db, tmp_path, monkeypatch, changed_at):
    """An edit has changed one size's winner. The runner-up is known to be unchanged."""
    monkeypatch.setattr(versions, "compiled_hashes", lambda *_: {"todays"})
    winners = {f"{m}x512x512": SM90.config(tile_n=128, cta_group=m) for m in range(1, 41)}
    with made_up_job(db) as job:
        job.compiled(SECOND)
        for place, (shape, winner) in enumerate(winners.items()):
            job.scope = replace(job.scope, problem=Problem.parse(shape))
            job.measured(winner, 5, "older:changed" if place == changed_at else "older:todays")
            job.measured(SECOND, 9, "older:binary")
    winners[list(winners)[changed_at]] = SECOND
    tiletune.export_results(tmp_path / "top.csv", top=1, db=db)
    rows = csv.DictReader((tmp_path / "top.csv").read_text().splitlines())
    assert {row["shape"]: row["config_id"] for row in rows} == {s: c.id for s, c in winners.items()}
