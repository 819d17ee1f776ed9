"""The jobs that were run, and cancelling or withdrawing one."""

import socket
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta
from functools import partial
from typing import Any

import psutil

from tiletune.db.engine.database import Location, database_path, reading, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.queries.jobs import read_jobs
from tiletune.db.queries.withdrawal import WITHDRAWN, withdraw_job
from tiletune.db.records import StoredJob, utc_now
from tiletune.db.writes.job_control import cancel_job
from tiletune.model.errors import NotFoundError, TiletuneError, at_least_one

# A driver's heartbeat comes every second. The margin is for a slow database and for clock skew.
_SILENCE = timedelta(seconds=60)
_POLL_S = 0.2


@dataclass(frozen=True)
class Job:
    """A job in the database.

    Attributes:
        job: Its number.
        state: "queued", "running", "done", "interrupted", "cancelled", "failed" or "withdrawn".
        counts: The outcomes that it added, by status.
        request: What it was asked to do: its problems, strategy, trials, seed and so on.
        gpu: The GPU model's name, or None if it had no GPU.
        started_at: When it started, in ISO 8601 and UTC.
        seconds: How long it has run, in all.
        progress: While it runs, the fields of `Progress` except `counts`.
        error: Why it failed, if it did.
        finished: The problems whose searches have ended, which `resume` does not repeat.
    """

    job: int
    state: str
    counts: Mapping[str, int]
    request: Mapping[str, Any]
    gpu: str | None
    started_at: str
    seconds: float | None
    progress: Mapping[str, Any] | None
    error: str | None
    finished: Sequence[str] = ()

    @classmethod
    def of(cls, stored: StoredJob, db: Location) -> "Job":
        if (state := state_of(stored)) != stored.state:
            # Its driver may have ended cleanly since the row was read.
            state = state_of(stored := find_job(stored.id, db))
        return cls(
            job=stored.id,
            state=state,
            counts=stored.counts,
            request=stored.request,
            gpu=stored.gpu,
            started_at=stored.started_at.replace(tzinfo=UTC).isoformat(timespec="seconds"),
            seconds=stored.checkpoint["spent_s"] if stored.checkpoint else None,
            progress=stored.progress if state == "running" else None,
            error=stored.error,
            finished=_finished(stored),
        )


def _finished(stored: StoredJob) -> list[str]:
    """On a mixed cluster, a problem is finished once it is on every GPU model."""
    problems = list(stored.request.get("problems", []))
    searches = (stored.checkpoint or {}).get("finished", [])
    # A refresh lists no searches, and neither does a job from an export of the fastest.
    if stored.state == "done" and not searches:
        return problems
    models = Counter(search.rpartition(" on ")[0] for search in searches)
    return [each for each in problems if models[each] >= len((stored.gpu or "").split("; "))]


def jobs(*, db: Location = None) -> list[Job]:
    """Lists the jobs, newest first.

    Args:
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
    """
    with reading(db) as connection:
        found = read_jobs(connection)
    return [Job.of(stored, db) for stored in found]


def cancel(job: int, *, wait_s: float = 60, db: Location = None) -> Job:
    """Stops a job, whichever process runs it. Its outcomes are kept.

    Args:
        job: The job's number.
        wait_s: How long to wait for it to stop. After that it is returned as still "running".
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
    """
    while (state := state_of(stored := find_job(job, db))) != "cancelled":
        if state not in ("queued", "running", "interrupted"):
            raise TiletuneError(f"job {job} has already ended: it is {state}")
        with writing(db) as engine:
            if transact(engine, partial(cancel_job, seen=stored, has_driver=state == "running")):
                break
    give_up = time.monotonic() + wait_s
    while state_of(stored := find_job(job, db)) == "running" and time.monotonic() < give_up:
        time.sleep(_POLL_S)
    return Job.of(stored, db)


def find_job(job: int, db: Location) -> StoredJob:
    with reading(db) as connection:
        if found := read_jobs(connection, at_least_one("job", job)):
            return found[0]
    raise NotFoundError(f"{database_path(db)} has no job {job}")


def state_of(stored: StoredJob) -> str:
    """The true state. A driver may be killed before it records its end, or before a cancel."""
    if stored.state == "interrupted" or (stored.state == "running" and not _has_driver(stored)):
        return "cancelled" if stored.cancel_requested else "interrupted"
    return stored.state


def _has_driver(stored: StoredJob) -> bool:
    if stored.heartbeat_at is None or utc_now() - stored.heartbeat_at > _SILENCE:
        return False
    try:
        is_here = stored.host == socket.gethostname()
        return not is_here or psutil.Process(stored.pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def withdraw(job: int, *, db: Location = None) -> Job:
    """Discards a job's timings, finals and run-time failures, as after a run on a faulty GPU.

    The outcomes that they had replaced become current again.

    Args:
        job: The job's number. It must not be queued or running.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
    """
    while (state := state_of(stored := find_job(job, db))) != WITHDRAWN:
        if state in ("queued", "running"):
            raise TiletuneError(
                f"job {job} is {state}: stop it first, with `tiletune cancel {job}`"
            )
        with writing(db) as engine:
            transact(engine, partial(withdraw_job, seen=stored))
    return Job.of(stored, db)
