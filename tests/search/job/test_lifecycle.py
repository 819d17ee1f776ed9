"""Stopping a job and taking it up again, on real Ray workers with a stand-in for the GPU."""

import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from threading import Timer

import pytest
from sqlalchemy import text, update

import tiletune
from tests.support.stand_in import ScriptedFamily
from tests.support.store import made_up_job
from tiletune.cuda.discovery import NoGpuError, find_gpus
from tiletune.db.engine.database import reading, writing
from tiletune.db.records import utc_now
from tiletune.db.schema import tables
from tiletune.kernels import FAMILIES
from tiletune.model.errors import TiletuneError
from tiletune.results.jobs import Job, find_job
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.job.spec.resolved_job import usable_cpus
from tiletune.search.tune import enqueue


@pytest.fixture(autouse=True)
def known_by_name(monkeypatch):
    monkeypatch.setitem(FAMILIES, "scripted", ScriptedFamily())


def once(is_due, action):
    """A progress listener."""
    done = []

    def listen(progress):
        if not done and is_due(progress):
            done.append(action())

    return listen


def measurements(db):
    with reading(db) as connection:
        query = "SELECT count(*), count(DISTINCT config_id) FROM measurements"
        return tuple(connection.execute(text(query)).one())


def test_a_cancelled_job_resumes_with_the_trials_that_it_has_left(scripted, db, cli):
    with ThreadPoolExecutor(1) as elsewhere:
        cancelling = []
        listener = once(
            lambda progress: progress.counts.get("ok"),
            lambda: cancelling.append(elsewhere.submit(tiletune.cancel, 1, db=db)),
        )
        options = {"strategy": "random", "trials": 30, "remeasure": True, "on_progress": listener}
        stopped = scripted(act="slow", time=range(1, 2000, 40), **options)
    assert stopped.state == cancelling[0].result().state == "cancelled"
    assert 0 < stopped.counts["ok"] < 30

    resumed = cli("resume", 1, "--db", db, "--json").json
    assert (resumed["job"], resumed["state"], resumed["counts"]["ok"]) == (1, "done", 30)
    assert resumed["seconds"] > stopped.seconds
    assert measurements(db) == (30, 30)
    assert "nothing to resume" in cli("resume", 1, "--db", db).err
    assert "already ended" in cli("cancel", 1, "--db", db).err


def test_builds_and_compile_errors_count_as_trials(scripted, no_gpu, db):
    shapes = "8x8x8", "16x8x8"
    listener = once(
        lambda progress: sum(progress.counts.values()) >= 3,
        lambda: os.kill(os.getpid(), signal.SIGINT),
    )
    options = {"strategy": "random", "trials": 12, "on_progress": listener}
    stopped = scripted(*shapes, act=["sound", "bad_source"], time=range(1, 99), **options)
    assert f"`tiletune resume 1 --db {db}` runs the rest." in stopped.notes
    assert sum(tiletune.resume(1, db=db).counts.values()) == 12 * len(shapes)


def test_a_database_that_is_away_is_waited_for(scripted, postgres_db, postgres_server):
    def crash():
        postgres_server.stop("immediate")
        Timer(0.5, postgres_server.start).start()

    listener = once(lambda progress: progress.counts.get("ok"), crash)
    report = scripted(act="slow", time=range(1, 400, 40), db=postgres_db, on_progress=listener)
    assert (report.state, measurements(postgres_db)) == ("done", (10, 10))


def test_after_a_full_disk_a_job_is_resumed(scripted, db, monkeypatch):
    connect = sqlite3.connect

    def with_no_room_to_grow(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    with writing(db):
        pass
    # The migrations leave free pages behind.
    with closing(connect(db, isolation_level=None)) as connection:
        connection.execute("VACUUM")
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_no_room_to_grow)
        with pytest.raises(tiletune.TiletuneError, match="disk is full"):
            scripted(time=range(1, 2000, 40))
    assert tiletune.resume(1, db=db).state == "done"
    assert measurements(db) == (50, 50)


def test_a_driver_that_has_gone_silent_on_another_host_is_interrupted(db):
    def state_after(silence_s):
        with writing(db) as engine, engine.begin() as connection:
            beat = utc_now() - timedelta(seconds=silence_s)
            connection.execute(update(tables.jobs).values(host="elsewhere", heartbeat_at=beat))
        return tiletune.jobs(db=db)[0].state

    with made_up_job(db):
        assert state_after(5) == "running"
        with pytest.raises(tiletune.TiletuneError, match=r"still running, as process .* elsewhere"):
            tiletune.resume(1, db=db)
        assert state_after(120) == "interrupted"
        assert tiletune.cancel(1, db=db).state == "cancelled"


def test_a_job_that_ends_as_it_is_read_is_not_taken_for_interrupted(db):
    with made_up_job(db):
        as_read = replace(find_job(1, db), pid=2**22 + 1)
    assert Job.of(as_read, db).state == "done"


def test_a_queued_job_that_can_no_longer_start_has_failed(db, monkeypatch, no_gpu):
    job = enqueue(JobSpec([Size("8x8x8")], family="scripted"), db)
    monkeypatch.delitem(FAMILIES, "scripted")
    with pytest.raises(tiletune.InputError, match="unknown family"):
        tiletune.resume(job, db=db)
    assert tiletune.jobs(db=db)[0].state == "failed"


def test_a_job_is_not_resumed_without_its_gpu(db, no_gpu):
    job = enqueue(JobSpec([Size("8x8x8")], family="scripted"), db)
    with writing(db) as engine, engine.begin() as connection:
        connection.execute(update(tables.jobs).values(state="interrupted", gpu="Stand-in GPU"))
    with pytest.raises(
        tiletune.TiletuneError, match="ran on Stand-in GPU, and here it finds no GPU"
    ):
        tiletune.resume(job, db=db)
    assert tiletune.jobs(db=db)[0].state == "interrupted"


def test_under_slurm_a_job_takes_only_its_allocation(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert usable_cpus(None) == usable_cpus(64) == 1
    with pytest.raises(NoGpuError, match="Slurm job was given no GPU"):
        find_gpus()


def test_a_database_that_is_deleted_under_a_job_is_named(scripted, db):
    def delete():
        for file in db.parent.glob(f"{db.name}*"):
            file.unlink()

    with pytest.raises(TiletuneError, match=r"tiletune\.db was deleted"):
        scripted(on_progress=once(lambda progress: progress.stage == "confirming", delete))
