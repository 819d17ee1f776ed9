"""A query compiles only a few binaries to see if they have changed. The times are MADE UP."""

import tiletune
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.results import versions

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
