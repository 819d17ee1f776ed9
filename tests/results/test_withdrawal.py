import pytest

import tiletune
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine.database import reading
from tiletune.db.queries.outcomes import Outcomes
from tiletune.model.outcomes.outcome import RUN_FAILURE_STATUSES, Failure, Status

A, B, C, D, E = (SM90.config(cta_group=group) for group in range(1, 6))


def standing(db):
    timed = [(r.config_id, r.time_us) for r in tiletune.leaderboard(SHAPE, top=9, db=db)]
    return timed, [(failure.config_id, failure.job) for failure in tiletune.failures(db=db)]


def test_what_a_spoiled_job_replaced_stands_again(any_db, cli):
    with made_up_job(any_db) as job:
        for config, time_us in ((A, 10), (B, 11), (C, 9)):
            job.measured(config, time_us)
        job.failed(C, FAULT)
        job.final((15,), {A: 14, B: 13})
    before = standing(any_db)
    for time_us in (1, 2):
        with made_up_job(any_db) as job:
            job.failed(B, FAULT)
            for config in (A, C, D):
                job.measured(config, time_us)
            job.final((15,), {D: time_us})
    spoiled = standing(any_db)
    assert cli("withdraw", 2, "--db", any_db, "--json").json["state"] == "withdrawn"
    assert standing(any_db) == spoiled != before
    for _ in range(2):
        assert "Job 3 is withdrawn" in cli("withdraw", 3, "--db", any_db).out
        assert standing(any_db) == before
    assert [failure.config_id for failure in tiletune.failures(job=3, db=any_db)] == [B.id]
    assert tiletune.jobs(db=any_db)[0].counts["ok"] == 3
    with made_up_job(any_db) as job:
        job.measured(D, 5)
    assert tiletune.best(SHAPE, db=any_db).config_id == D.id


def test_what_needed_no_gpu_stays_and_the_rest_is_untried(db):
    with made_up_job(db) as job:
        job.rejected(SM90.config(stages=8))
        error = Failure(Status.COMPILE_ERROR, "error", "It did not compile.", "mend it")
        job.writer.add_failure(job.any_problem, E, job.fingerprint(E), error)
        job.compiled(A)
        job.measured(A, 10)
        job.failed(B, FAULT)
    tiletune.withdraw(1, db=db)
    assert [f.status for f in tiletune.failures(db=db)] == ["compile_error", "rejected"]
    assert tiletune.why(A.id, db=db).status == "compiled"
    with reading(db) as connection:
        outcomes, scopes = Outcomes(connection), [job.scope]
        assert not [
            *outcomes.measurements(scopes),
            *outcomes.failures(scopes, RUN_FAILURE_STATUSES),
        ]


def test_a_later_final_goes_with_the_timings_that_chose_its_entrants(db):
    for times in ({A: 10, B: 20}, {A: 30}):
        with made_up_job(db) as job:
            for config, time_us in times.items():
                job.measured(config, time_us)
    with made_up_job(db) as job:
        job.final(None, {A: 11, B: 21})
    tiletune.withdraw(2, db=db)
    assert standing(db)[0] == [(A.id, 10), (B.id, 20)]


def test_a_running_or_unknown_job_is_refused(db):
    with made_up_job(db), pytest.raises(tiletune.TiletuneError, match="tiletune cancel 1"):
        tiletune.withdraw(1, db=db)
    with pytest.raises(tiletune.NotFoundError, match="no job 2"):
        tiletune.withdraw(2, db=db)
