"""Adds jobs to the server's queue: new ones, and stopped ones that are resumed."""

from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from typing import Any

from sqlalchemy import Connection
from starlette.exceptions import HTTPException

from tiletune.dashboards.queue.job_request import JobRequest, read_request, require_own_values
from tiletune.dashboards.service import Service
from tiletune.db.engine.database import reading, writing
from tiletune.db.engine.transactions import transact
from tiletune.db.queries.job_queue import requeue_job, unfinished_jobs
from tiletune.db.records import StoredJob
from tiletune.model.errors import InputError
from tiletune.results.jobs import find_job, state_of
from tiletune.search.tune import enqueue

ORIGIN = "server"
MAX_UNFINISHED = 100
STOPPED_STATES = ("interrupted", "cancelled", "failed")


def launch(service: Service, asked: JobRequest) -> int:
    with service.launching:
        _require_room(service)
        return enqueue(read_request(service, asked).spec, service.db, ORIGIN)


def resume(service: Service, job: int) -> None:
    """Queues what is left of a stopped job, wherever it was started."""
    with service.launching:
        stored = find_job(job, service.db)
        if (state := state_of(stored)) not in STOPPED_STATES:
            raise HTTPException(HTTPStatus.CONFLICT, f"job {job} has not stopped: it is {state}")
        if reason := why_blocked(service, stored):
            raise HTTPException(HTTPStatus.CONFLICT, f"job {job} cannot be resumed here: {reason}")
        _require_room(service)
        with writing(service.db) as engine:
            if not transact(engine, partial(requeue_job, seen=stored, origin=ORIGIN)):
                raise HTTPException(HTTPStatus.CONFLICT, f"another process just changed job {job}")


def _require_room(service: Service) -> None:
    with reading(service.db) as connection:
        if len(waiting_jobs(connection)) >= MAX_UNFINISHED:
            raise HTTPException(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"the queue has {MAX_UNFINISHED} jobs, and takes no more: wait, or cancel one",
            )


def waiting_jobs(connection: Connection) -> list[StoredJob]:
    """The jobs that a server launched and that have not ended, oldest first."""
    return [job for job in unfinished_jobs(connection, ORIGIN) if state_of(job) != "cancelled"]


def why_blocked(service: Service, job: StoredJob) -> str | None:
    """Why this server cannot run a job that was queued under other options. None if it can."""
    order: Mapping[str, Any] | None = job.request.get("order")
    if not order:
        return "its options were not stored"
    if order.get("ray") and not service.ray:
        return "it is for a Ray cluster, and this server was started without --ray"
    if order.get("kernel") is None:
        return None
    kernel = next((k for k in service.kernels.values() if k.path == order["kernel"]), None)
    if kernel is None:
        return f"this server was started without --kernel {order['kernel']}"
    try:
        require_own_values(kernel, order["knobs"] or {})
    except InputError as error:
        return str(error)
    return None
