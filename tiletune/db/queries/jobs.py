"""Queries on jobs."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select

from tiletune.db.records import StoredJob
from tiletune.db.schema import tables
from tiletune.model.outcomes.outcome import Status


def read_jobs(
    connection: Connection,
    job: int | None = None,
    *,
    states: Collection[str] | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[StoredJob]:
    """Newest first. `states` are as stored: a job whose driver was killed is still `running`."""
    jobs = tables.jobs
    query = select(jobs).where(*_chosen(job, states)).order_by(jobs.c.id.desc())
    rows = connection.execute(query.limit(limit).offset(offset)).all()
    counts = _counts(connection, [row.id for row in rows]) if rows else {}
    return [
        StoredJob(
            **row._asdict(),
            counts={status.value: counts[row.id][status] for status in Status},
        )
        for row in rows
    ]


def count_jobs(
    connection: Connection, job: int | None = None, *, states: Collection[str] | None = None
) -> int:
    query = select(func.count()).select_from(tables.jobs).where(*_chosen(job, states))
    return int(connection.execute(query).scalar_one())


def count_timed_scopes(connection: Connection, jobs: Collection[int]) -> dict[int, int]:
    """In how many scopes each job timed something. A job that timed nothing is left out."""
    job, scope = tables.measurements.c["job_id", "scope_id"]
    query = select(job, func.count(scope.distinct())).where(tables.among(job, jobs))
    return dict(connection.execute(query.group_by(job)).all())


def count_by_scope(connection: Connection, table: Table, job: int) -> Counter[int]:
    """A job's rows of a table of outcomes, by the id of their scope."""
    query = select(table.c.scope_id, func.count()).filter_by(job_id=job).group_by(table.c.scope_id)
    return Counter(dict(connection.execute(query).all()))


def compact_copies(connection: Connection, jobs: Collection[int]) -> set[int]:
    """Those that came from an export of each size's fastest, which drops a job's host."""
    query = select(tables.jobs.c.id).where(tables.among(tables.jobs.c.id, jobs))
    return set(connection.scalars(query.where(tables.jobs.c.host.is_(None))))


def requests_of(connection: Connection, jobs: Collection[int]) -> list[dict[str, Any]]:
    return list(connection.scalars(select(tables.jobs.c.request).where(tables.jobs.c.id.in_(jobs))))


def requests_without_gpu(connection: Connection) -> dict[int, dict[str, Any]]:
    jobs = tables.jobs
    query = select(jobs.c.id, jobs.c.request).where(jobs.c.gpu.is_(None))
    return {row.id: row.request for row in connection.execute(query)}


def _chosen(job: int | None, states: Collection[str] | None) -> list[ColumnElement[bool]]:
    by_id = [] if job is None else [tables.jobs.c.id == job]
    return by_id if states is None else [*by_id, tables.jobs.c.state.in_(states)]


def _counts(connection: Connection, jobs: list[int]) -> defaultdict[int, Counter[str]]:
    builds, failures, measurements = tables.builds, tables.failures, tables.measurements
    counts: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def count(table: Table, *conditions: Any, by: tuple[str, ...] = ()) -> list[Any]:
        keys = table.c["job_id", *by]
        query = select(*keys, func.count()).where(tables.among(table.c.job_id, jobs), *conditions)
        return list(connection.execute(query.group_by(*keys)))

    def has(other: Table, table: Table, *keys: str) -> ColumnElement[bool]:
        same = (other.c[key] == table.c[key] for key in ("job_id", "config_id", *keys))
        return exists().where(*same)

    screened = select(*tables.screenings.c["job_id", "counts"])
    for row in connection.execute(screened.where(tables.among(tables.screenings.c.job_id, jobs))):
        counts[row.job_id][Status.REJECTED] += sum(row.counts.values())
    for job, status, number in count(failures, by=("status",)):
        counts[job][status] = number
    for job, number in count(measurements):
        counts[job][Status.OK] = number
    failed_its_final = tables.superseded(measurements), has(failures, measurements, "scope_id")
    for job, number in count(measurements, *failed_its_final):
        counts[job][Status.OK] -= number
    # A build counts as `compiled` only if its job took it no further.
    for job, number in count(builds, ~has(measurements, builds), ~has(failures, builds)):
        counts[job][Status.COMPILED] = number
    return counts
