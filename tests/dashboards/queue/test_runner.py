import json
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

import tiletune
from tests.dashboards import fake_driver
from tiletune.dashboards.queue import runner as running
from tiletune.dashboards.queue.launching import resume
from tiletune.dashboards.queue.runner import MAX_STARTS, Runner
from tiletune.dashboards.service import Service, load_kernels
from tiletune.db.engine.database import writing
from tiletune.db.engine.transactions import transact
from tiletune.db.writes.job_control import claim_job
from tiletune.results.jobs import find_job
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.tune import enqueue


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(running, "_POLL_S", 0.02)


def queue(db, act="finish", origin="server", shape="64x64x64", **order):
    return enqueue(JobSpec([Size(shape)], seed=fake_driver.ACTS.index(act), **order), db, origin)


def new_runner(db, kernels=(), **options):
    service = Service(db, load_kernels(kernels), **options)
    return Runner(service, [sys.executable, "-I", "-S", fake_driver.__file__])


def drain(runner):
    while runner.step():
        pass


def states(db):
    return [job.state for job in reversed(tiletune.jobs(db=db))]


def starts(db):
    log = db.with_name("starts")
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def test_its_own_jobs_run_oldest_first_and_see_no_secret(db, monkeypatch):
    monkeypatch.setenv("TILETUNE_TOKEN", "secret")
    for origin in ("server", "user", "server", "server"):
        queue(db, origin=origin)
    tiletune.cancel(3, db=db)
    drain(new_runner(db, cpus=1, allow_busy=True))
    assert states(db) == ["done", "queued", "cancelled", "done"]
    options = {"devices": None, "cpus": 1, "ray": None, "allow_busy": True}
    assert starts(db) == [[job, options, False] for job in "14"]


def test_a_job_that_is_cancelled_as_its_process_starts_does_not_run(db, monkeypatch):
    job, popen = queue(db, trials=1), subprocess.Popen

    def cancel_and_start(*arguments, **options):
        tiletune.cancel(job, db=db)
        return popen(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", cancel_and_start)
    assert Runner(Service(db, cpus=1)).step()
    assert (states(db), find_job(job, db).claims) == (["cancelled"], 0)


def test_a_cancel_just_before_a_shutdown_holds(db):
    job = queue(db, "wait")
    with new_runner(db).running():
        while states(db) != ["running"]:
            time.sleep(0.01)
        tiletune.cancel(job, wait_s=0, db=db)
    assert (states(db), new_runner(db).step()) == (["cancelled"], False)


def test_a_job_that_never_ends_is_given_up_and_the_next_runs(db):
    for act in ("crash", "refuse", "finish"):
        queue(db, act)
    drain(new_runner(db))
    assert states(db) == ["failed", "failed", "done"]
    assert len(starts(db)) == 2 * MAX_STARTS + 1
    _, refused, crashed = tiletune.jobs(db=db)
    assert crashed.error.endswith("3 times: its process ended with signal 9")
    assert refused.error.endswith("(there is no such GPU)")


def test_a_job_may_be_resumed_more_often_than_it_may_crash(db):
    job, runner = queue(db, "crash"), new_runner(db)
    for _ in range(MAX_STARTS + 1):
        runner.step()
        tiletune.cancel(job, db=db)
        resume(Service(db), job)
    assert (states(db), len(starts(db))) == (["queued"], MAX_STARTS + 1)


def test_a_job_that_takes_each_server_with_it_is_given_up_too(db, monkeypatch):
    monkeypatch.setattr(running, "MAX_CLAIMS", 2)
    queue(db, "crash")
    while new_runner(db).step():
        pass
    assert (states(db), len(starts(db))) == (["failed"], 2)


def test_a_shutdown_interrupts_the_job_and_a_restart_takes_it_up(db):
    queue(db, "wait")
    queue(db)
    with new_runner(db).running():
        while states(db)[0] != "running":
            time.sleep(0.01)
    assert states(db) == ["interrupted", "queued"]
    drain(new_runner(db))
    assert states(db) == ["done", "done"]


def test_nothing_starts_while_another_servers_job_runs(db):
    first, _ = queue(db), queue(db)
    with writing(db) as engine:
        transact(engine, partial(claim_job, job=first))
    assert not new_runner(db).step()


def test_a_job_waits_for_a_server_that_was_given_its_kernel(db, kernel_file, serving):
    queue(db, shape="64", kernel=kernel_file)
    queue(db, shape="64", kernel=kernel_file, knobs={"ATOM": "int x;"})
    queue(db, ray="127.0.0.1:1")
    queue(db)
    drain(new_runner(db))
    assert states(db) == ["queued", "queued", "queued", "done"]
    assert f"without --kernel {kernel_file}" in serving(db).get("/jobs/1").text
    drain(new_runner(db, [kernel_file]))
    assert states(db) == ["done", "queued", "queued", "done"]


def test_the_queue_outlasts_a_database_that_is_away(db, caplog):
    queue(db)
    kept = db.rename(db.with_name("kept"))
    db.write_text("This is no database, and is long enough for SQLite to say so." * 4)
    with new_runner(db).running():
        while "The queue waits" not in caplog.text:
            time.sleep(0.01)
        kept.replace(db)
        while states(db) != ["done"]:
            time.sleep(0.01)
    assert len(starts(db)) == 1


def test_a_job_is_told_to_stop_when_its_server_is_gone():
    script = (
        "import time, tiletune.dashboards.queue.job_process as p\n"
        "p.exit_with_parent(); time.sleep(99)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as child:
        child.stdin.close()
        assert child.wait() == -signal.SIGTERM
