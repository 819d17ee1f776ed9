from dataclasses import replace

import pytest
from sqlalchemy import func, select

import tiletune
from tests.support.full_store import FAULT, TOO_DEEP, A, B, C, D, add_users_kernel, content
from tests.support.stand_in import STAND_IN
from tests.support.store import SHAPE, MadeUpJob, made_up_job
from tiletune.db.engine.database import reading, writing
from tiletune.db.queries.job_queue import unfinished_jobs
from tiletune.db.schema import tables
from tiletune.db.writes.job_control import add_job, claim_job, end_job
from tiletune.db.writes.writer import JobWriter
from tiletune.model.outcomes.outcome import Failure, Status


def times(db):
    found = tiletune.leaderboard(SHAPE, top=99, db=db)
    return [(result.config_id, result.time_us) for result in found]


def rows(db, table):
    with reading(db) as connection:
        return connection.execute(select(table).order_by(*table.primary_key)).all()


def test_the_fixture_has_a_value_in_every_column(full):
    """So that the next test fails for a table or column that is not carried."""
    with reading(full) as connection:
        empty = {
            str(column)
            for table in tables.metadata.sorted_tables
            for column in table.c
            if not connection.scalar(select(func.count(column)))
        }
    assert empty == {"kernels.path", "receipts.writer", "receipts.serial"}


def test_everything_moves_once_and_comes_back_to_nothing(full, any_db, move):
    before = content(full)
    first = move(full, any_db)
    assert content(any_db) == before
    assert first.added == {"jobs": 2, "measurements": 4, "failures": 2, "builds": 4, "finals": 2}
    assert tiletune.jobs(db=any_db) == tiletune.jobs(db=full)
    for source, target in ((full, any_db), (any_db, full)):
        again = move(source, target)
        assert (sum(again.added.values()), again.already_there) == (0, first.added)
        assert content(target) == before
    assert not any(tiletune.import_results(any_db, db=full).added.values())


def test_ids_are_translated_and_later_jobs_find_the_same_scopes(full, db):
    other = replace(STAND_IN, model=replace(STAND_IN.model, name="Another GPU"))
    with made_up_job(db, "8x8x8", gpu=other) as job:
        job.measured(D, 1)
    assert tiletune.import_results(full, db=db).jobs == (2, 3)
    assert times(db) == [(B.id, 13), (A.id, 14)]
    scopes = rows(db, tables.scopes)
    with made_up_job(db) as job:
        job.measured(D, 20)
    assert rows(db, tables.scopes) == scopes


def test_the_newer_outcome_and_final_stand_on_both_sides(full, any_db, move):
    with made_up_job(any_db) as job:
        job.failed(B, FAULT)
        job.measured(A, 20)
        job.measured(C, 21)
        job.final((30,), {A: 23, C: 22})
    move(full, any_db)
    move(any_db, full)
    assert times(full) == times(any_db) == [(C.id, 22), (A.id, 23)]
    assert content(full) == content(any_db)
    assert sum(row.superseded for row in rows(full, tables.measurements)) == 3


def test_a_side_that_saw_both_outcomes_outranks_the_clocks(full, db, move, monkeypatch):
    move(full, db)
    long_ago = rows(full, tables.jobs)[0].started_at.replace(year=2001)
    monkeypatch.setattr("tiletune.db.writes.writer.utc_now", lambda: long_ago)
    with made_up_job(db) as job:
        job.failed(B, FAULT)
    move(db, full)
    assert times(full) == [(A.id, 14)]


def test_a_rejection_on_both_sides_stands_once(full, db, move):
    with made_up_job(db) as job:
        job.rejected(TOO_DEEP)
    move(full, db)
    move(db, full)
    for side in (full, db):
        assert len(tiletune.failures(status="rejected", db=side)) == 1
    assert content(full) == content(db)


def test_a_later_build_replaces_a_compile_error(db, tmp_path, move):
    with made_up_job(db) as job:
        error = Failure(Status.COMPILE_ERROR, "compile-deadline", "Too slow.", "Try again.")
        job.writer.add_failure(job.any_problem, A, job.fingerprint(A), error)
    with made_up_job(tmp_path / "other.db") as job:
        job.compiled(A)
    move(tmp_path / "other.db", db)
    assert tiletune.failures(db=db) == []


def test_a_resumed_job_adds_only_its_new_rows(db, tmp_path, move):
    target = tmp_path / "target.db"
    with made_up_job(db) as job:
        job.failed(A, FAULT)
        move(db, target)
        assert tiletune.jobs(db=target)[0].state == "interrupted"
        move(target, db)
        assert tiletune.jobs(db=db)[0].state == "running"
    with writing(db) as engine:
        with engine.begin() as connection:
            assert claim_job(connection, 1, 1, "done")
        resumed = MadeUpJob(JobWriter(engine, 1, STAND_IN, "NVRTC"), job.scope)
        resumed.measured(A, 5)
        with engine.begin() as connection:
            end_job(connection, 1, 2, "done")
    added = move(db, target).added
    assert {table: count for table, count in added.items() if count} == {"measurements": 1}
    assert content(target) == content(db)


def test_nothing_imported_is_run_or_contacted(db, tmp_path, move):
    target, kernel = tmp_path / "target.db", tmp_path / "mine.py"
    kernel.write_text("raise SystemExit('it was run')")
    with made_up_job(db) as job:
        add_users_kernel(job, "one", str(kernel))
    with writing(db) as engine, engine.begin() as connection:
        for named in ({"kernel": str(kernel)}, {"ray": "127.0.0.1:1"}):
            add_job(
                connection, {"order": {"sizes": [{"shape": SHAPE}], **named}, "origin": "server"}
            )
    move(db, target)
    on_cluster, of_kernel, _ = tiletune.jobs(db=target)
    assert (on_cluster.state, of_kernel.state) == ("interrupted", "interrupted")
    with reading(target) as connection:
        assert unfinished_jobs(connection, "server") == []
    assert on_cluster.request["order"]["ray"] is None
    with pytest.raises(tiletune.InputError, match="cannot be resumed from here"):
        tiletune.resume(of_kernel.job, db=target)
    assert str(tmp_path) not in str(content(target))
    assert tiletune.best(SHAPE, kernel="mine.py", db=target).family == "mine.py"
    before = content(db)
    move(target, db)
    assert content(db) == before


def test_an_imported_kernel_record_follows_the_latest_source(full, db, move, tmp_path):
    tiletune.export_results(tmp_path / "old", db=full)
    tiletune.import_results(tmp_path / "old", db=db)
    with made_up_job(full, "64x64x64", dtype="f16") as job:
        add_users_kernel(job, "two")
    move(full, db)
    tiletune.import_results(tmp_path / "old", db=db)
    assert [row.fingerprint for row in rows(db, tables.kernels)] == ["two"]


@pytest.mark.parametrize(
    ("filters", "jobs", "measurements", "failures"),
    [
        ({"shape": SHAPE}, 1, 3, 2),
        ({"dtype": "f16"}, 1, 1, 0),
        ({"kernel": "mine.py"}, 1, 1, 0),
        ({"family": "sm90"}, 2, 3, 2),
        ({"gpu": "stand-in"}, 2, 4, 2),
        ({"job": 2}, 1, 1, 0),
        ({"top": 1}, 2, 2, 0),
    ],
    ids=str,
)
def test_filters(full, tmp_path, filters, jobs, measurements, failures):
    counts = tiletune.export_results(tmp_path / "part", db=full, **filters).counts
    assert list(counts.values())[:3] == [jobs, measurements, failures]


def test_a_compact_export_gives_the_same_winners_and_the_rest_can_follow(full, db, move):
    move(full, db, top=1)
    assert tiletune.leaderboard(db=db) == tiletune.leaderboard(db=full)
    assert tiletune.best(SHAPE, db=db).cublas_us == 15
    move(full, db, shape=SHAPE)
    move(full, db)
    assert content(db) == content(full)


def test_one_jobs_final_brings_its_entrants(full, db, move):
    with made_up_job(full) as job:
        job.final((30,), {A: 21, B: 22})
    move(full, db, job=3)
    assert times(db) == [(A.id, 21), (B.id, 22)]


def test_a_withdrawal_travels_and_is_never_undone(full, db, move, tmp_path):
    with made_up_job(full) as job:
        job.measured(A, 1)
        job.measured(D, 2)
    tiletune.export_results(tmp_path / "before", db=full)
    tiletune.import_results(tmp_path / "before", db=db)
    tiletune.withdraw(3, db=db)
    tiletune.import_results(tmp_path / "before", db=db)
    move(db, full)
    assert times(full) == times(db) == [(B.id, 13), (A.id, 14)]
    assert tiletune.jobs(db=full)[0].state == "withdrawn"
    assert content(full) == content(db)


def test_what_a_withdrawn_job_replaced_elsewhere_stands_here(full, db, move):
    with made_up_job(full) as job:
        job.measured(A, 1)
        move(full, db, job=3)
        job.measured(B, 2)
    tiletune.withdraw(1, db=db)
    move(full, db)
    assert times(db) == [(B.id, 13), (A.id, 14)]
    assert tiletune.jobs(db=db)[-1].state == "withdrawn"


@pytest.mark.parametrize("top", [1, 2])
def test_a_later_final_does_not_hide_the_other_sides_faster_winner(any_db, tmp_path, move, top):
    shapes = [f"{64 * size}x64x64" for size in range(1, 9)]
    for where, config, time_us in ((tmp_path / "theirs.db", A, 10), (any_db, B, 20)):
        for shape in shapes:
            with made_up_job(where, shape) as job:
                job.measured(config, time_us)
                job.final((30,) * 21, {config: time_us})
    move(tmp_path / "theirs.db", any_db)
    ranked = [result.config_id for result in tiletune.leaderboard(top=top, db=any_db)]
    assert ranked == [A.id, B.id][:top] * len(shapes)


def test_the_top_configs_keep_their_winner_when_an_earlier_finals_was_timed_again(
    db, tmp_path, move
):
    source = tmp_path / "source.db"
    with made_up_job(source) as job:
        job.measured(A, 11)
        job.measured(B, 9)
        job.final(None, {A: 12, B: 13})
    with made_up_job(source) as job:
        job.measured(A, 10)
        job.final(None, {A: 12})
    move(source, db, top=2)
    for each in (source, db):
        best = tiletune.best(SHAPE, db=each)
        assert (best.config_id, best.time_us, best.timed_in) == (A.id, 12, "final")
