"""What the store promises, on SQLite and on PostgreSQL alike."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from threading import Event

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

import tiletune
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine.database import reading, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.queries.jobs import count_jobs, read_jobs
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, StoredKernel
from tiletune.db.schema import tables
from tiletune.db.writes import job_control
from tiletune.model.gpu import Conditions
from tiletune.model.outcomes.outcome import Build, Failure, Final, Status, Timing
from tiletune.model.problems.kinds.opaque import Opaque

A, B, C, D = CONFIGS = [SM90.config(cta_group=group) for group in (1, 2, 3, 4)]
TOO_DEEP = SM90.config(stages=8)


def rows_in(db, table):
    with reading(db) as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_every_answer(any_db, cli):
    assert tiletune.jobs(db=any_db) == []
    with made_up_job(any_db) as job:
        assert [job.rejected(TOO_DEEP), job.rejected(TOO_DEEP)] == [1, 0]
        for config in CONFIGS:
            job.compiled(config)
        for config, time_us in ((A, 10), (B, 11), (C, 9)):
            job.measured(config, time_us)
        job.failed(C, FAULT)
        job.final((15,), {A: 14, B: 13})
    best = tiletune.best(SHAPE, db=any_db)
    assert (best.config_id, best.time_us, best.cublas_us) == (B.id, 13, 15)
    assert tiletune.why(A.id[:7], db=any_db).evidence["rank"] == 2
    assert tiletune.why(C.id, db=any_db).nearest.config_id == A.id
    assert tiletune.why(TOO_DEEP.id, db=any_db).cause == "shared-memory"
    assert [f.config_id for f in tiletune.failures(db=any_db)] == [C.id, TOO_DEEP.id]
    for question in ({}, {"job": 1}):
        groups = tiletune.failure_summary(db=any_db, **question)
        assert [(g.status, g.count, g.working) for g in groups] == [
            ("fault", 1, 2),
            ("rejected", 1, 0),
        ]
    (listed,) = cli("jobs", "--db", any_db, "--json").json
    counts = {status: count for status, count in listed["counts"].items() if count}
    assert counts == {"rejected": 1, "compiled": 1, "fault": 1, "ok": 2}

    with reading(any_db) as connection:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_many_scopes_are_asked_for_in_one_query(any_db):
    for dtype, config in (("bf16", A), ("f16", B)):
        with made_up_job(any_db, dtype=dtype) as job:
            job.compiled(config)
            job.failed(config, FAULT)
    assert [f.config_id for f in tiletune.failures(db=any_db)] == [B.id, A.id]
    assert [f.config_id for f in tiletune.failures(dtype="f16", db=any_db)] == [B.id]
    assert [g.example for g in tiletune.failure_summary(dtype="f16", db=any_db)] == [B.id]


def test_awkward_values_are_kept(any_db):
    log = "a\0b \udcff \N{PILE OF POO} '; DROP TABLE jobs; -- 100% :name"
    evidence = {"log": log, "got": math.nan, "offset": 2**70}
    kernel = StoredKernel("/k.py", "f", "r", {"/caf\udce9.cu": "d"}, {"n": [1]}, {"n": 1})
    own = Scope("sm90", Opaque(kernel="k.py"))
    with made_up_job(any_db, (2**30,) * 3, batch=2**31 - 1) as job:
        job.failed(A, Failure(Status.COMPILE_ERROR, "error", log, log, evidence))
        build = Build("NVRTC", 1, 2**40, 2**40, "binary")
        job.writer.add_build(job.any_problem, A, job.fingerprint(A), build)
        for path in ("/older.py", "/k.py"):
            job.writer.set_kernel(own, replace(kernel, path=path))
    answer = tiletune.why(A.id, db=any_db)
    assert answer.reason == log.replace("\0", r"\x00").replace("\udcff", r"\udcff")
    assert answer.evidence == {"log": log, "got": "NaN", "offset": 2**70}
    assert (answer.batch, answer.build["spill_bytes"]) == (2**31 - 1, 2**40)
    with reading(any_db) as connection:
        assert Outcomes(connection).kernel(own) == kernel


def test_timings_keep_their_conditions(db):
    searching, sunk = Conditions("GPU-1", "580", 1980, 700), Conditions("GPU-2", "580", 1410, 650)
    with made_up_job(db) as job:
        for config, conditions in ((A, searching), (B, searching), (C, None)):
            timing = Timing((10,), conditions)
            job.writer.add_measurement(job.scope, config, job.fingerprint(config), timing)
        final = Final(None, {A.id: Timing((12,))}, sunk)
        job.writer.add_final(job.scope, final, {A.id: job.fingerprint(A)})
    found = [(r.clock_mhz, r.power_limit_w) for r in tiletune.leaderboard(top=3, db=db)]
    assert found == [(1410, 650), (1980, 700), (None, None)]


def test_a_batch_writes_what_single_calls_would(any_db):
    def history(shape, batch_size):
        draw = random.Random(0)
        with made_up_job(any_db, shape) as job:
            for step in range(0, 48, batch_size):
                with job.writer.batch() if batch_size > 1 else nullcontext():
                    for time_us in range(step + 1, step + 1 + batch_size):
                        config = draw.choice(CONFIGS)
                        if draw.random() < 0.4:
                            job.failed(config, FAULT)
                        else:
                            job.measured(config, time_us, draw.choice([None, "older"]))
        with reading(any_db) as connection:
            return [
                connection.execute(
                    select(table.c.config_id, version, table.c.superseded)
                    .filter_by(job_id=job.writer.job)
                    .order_by(table.c.id)
                ).all()
                for table, version in tables.VERSIONS.items()
            ]

    assert history("8x8x8", 1) == history("8x8x16", 16)


def test_a_batch_is_written_however_it_ends(db):
    with made_up_job(db) as job, pytest.raises(KeyboardInterrupt), job.writer.batch():
        job.measured(A, 10)
        assert rows_in(db, tables.measurements) == 0
        job.final(None, {A: 11})
        job.measured(B, 12)
        raise KeyboardInterrupt
    assert [r.time_us for r in tiletune.leaderboard(top=9, db=db)] == [11, 12]


def test_jobs_that_start_together_leave_one_standing_outcome(any_db):
    def run(seed):
        with made_up_job(any_db) as job:
            for config in random.Random(seed).sample(CONFIGS, len(CONFIGS)):
                with job.writer.batch():
                    job.compiled(config)
                    job.failed(config, FAULT) if seed % 2 else job.measured(config, 10)
            return job.rejected(TOO_DEEP)

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(run, range(4))) == 1
    with reading(any_db) as connection:
        outcomes = Outcomes(connection)
        standing = [*outcomes.measurements(None), *outcomes.failures(None, [Status.FAULT])]
    assert sorted(each.config.id for each in standing) == sorted(c.id for c in CONFIGS)
    assert (rows_in(any_db, tables.measurements), rows_in(any_db, tables.builds)) == (8, 4)


def test_a_reader_keeps_its_snapshot_and_holds_up_no_job(any_db):
    with made_up_job(any_db) as job:
        job.measured(A, 10)
        with reading(any_db) as connection:
            job.measured(B, 5)
            assert [m.config for m in Outcomes(connection).measurements(None)] == [A]
        assert tiletune.best(SHAPE, db=any_db).config_id == B.id


def test_twenty_readers_during_a_job(any_db):
    has_ended = Event()

    def watch():
        times = []
        while not has_ended.wait(0.02) or not times:
            times.append(tiletune.best(SHAPE, db=any_db).time_us)
        return times

    with made_up_job(any_db) as job:
        job.measured(A, 100)
    with ThreadPoolExecutor(20) as threads:
        watchers = [threads.submit(watch) for _ in range(20)]
        try:
            with made_up_job(any_db) as job:
                for time_us in (50, 40, 30):
                    job.measured(B, time_us)
        finally:
            has_ended.set()
    for watcher in watchers:
        assert watcher.result() == sorted(watcher.result(), reverse=True)
    assert tiletune.best(SHAPE, db=any_db).time_us == 30


def test_one_driver_owns_a_job_and_jobs_are_paged(any_db):
    with writing(any_db) as engine:

        def do(change, *arguments, **columns):
            return transact(engine, lambda connection: change(connection, *arguments, **columns))

        first, second, third = (do(job_control.add_job, {}) for _ in range(3))
        with ThreadPoolExecutor(4) as threads:
            assert sum(threads.map(partial(do, job_control.claim_job), [first] * 4)) == 1
        assert do(job_control.beat, first, 1, progress={"done": 1})
        assert do(job_control.claim_job, first, 1, "running")
        assert not do(job_control.beat, first, 1)
        do(job_control.end_job, first, 2, "failed", error="a\0b")
    assert tiletune.cancel(third, db=any_db).state == "cancelled"
    with reading(any_db) as connection:
        assert [job.id for job in read_jobs(connection, limit=1, offset=1)] == [second]
        ended = read_jobs(connection, states=["failed", "cancelled"])
        assert [(job.id, job.error) for job in ended] == [(third, None), (first, r"a\x00b")]
        assert (count_jobs(connection), count_jobs(connection, states=["queued"])) == (3, 1)


@pytest.mark.parametrize("sample", [0, -1, math.nan, math.inf])
def test_an_impossible_time_is_no_timing(sample):
    with pytest.raises(ValueError, match="its times were"):
        Timing((10, sample, 10))
