"""The jobs that a server has still to run. The database is its only queue."""

from sqlalchemy import Connection, select, update

from tiletune.db.records import StoredJob, utc_now
from tiletune.db.schema.tables import jobs


def unfinished_jobs(connection: Connection, origin: str) -> list[StoredJob]:
    """Oldest first, and without their counts."""
    query = select(jobs).where(jobs.c.state.in_(["queued", "running", "interrupted"]))
    rows = connection.execute(query.order_by(jobs.c.id))
    ours = (row for row in rows if row.request.get("origin") == origin)
    return [StoredJob(**row._asdict(), counts={}) for row in ours]


def requeue_job(connection: Connection, seen: StoredJob, origin: str) -> bool:
    """False if the job has moved on from what the caller saw."""
    same = update(jobs).filter_by(id=seen.id, claims=seen.claims, state=seen.state)
    queued = same.values(
        state="queued",
        request={**seen.request, "origin": origin},
        cancel_requested=False,
        ended_at=None,
        error=None,
    )
    return connection.execute(queued).rowcount == 1


def give_up_job(connection: Connection, seen: StoredJob, error: str) -> None:
    """Unless the job has moved on from what the caller saw."""
    same = update(jobs).filter_by(id=seen.id, claims=seen.claims, state=seen.state)
    connection.execute(same.values(state="failed", error=error, ended_at=utc_now()))
