"""Takes a job's timings and run-time failures out of every answer."""

from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    Table,
    exists,
    false,
    func,
    select,
    update,
)

from tiletune.db.records import StoredJob, utc_now
from tiletune.db.schema import tables
from tiletune.model.kernels.kernel import DIGEST_LENGTH
from tiletune.model.kernels.version import binary_of, versions_replaced
from tiletune.model.outcomes.outcome import Status

WITHDRAWN = "withdrawn"

WITHDRAWN_JOBS = select(tables.jobs.c.id).where(tables.jobs.c.state == WITHDRAWN)
_RECORDED_AT = {
    tables.failures: tables.failures.c.failed_at,
    tables.measurements: tables.measurements.c.measured_at,
}


def is_wrong_result(outcomes: Table) -> ColumnElement[bool]:
    """Among the outcomes of one binary, a wrong result takes precedence over any other."""
    return outcomes.c.status == Status.WRONG_RESULT.value if "status" in outcomes.c else false()


def same_cubin_among(version: ColumnElement[str], others: Select[Any]) -> ColumnElement[bool]:
    """Whether a version names the same cubin as one of `others`, which selects only versions."""
    cubins = others.with_only_columns(_first_hash(others.selected_columns[0]))
    return (_first_hash(version) != "") & _first_hash(version).in_(cubins)


def _first_hash(version: ColumnElement[str]) -> ColumnElement[str]:
    """The cubin's, or else the binary's. SQL counts characters from 1."""
    return func.substr(version, DIGEST_LENGTH + 2, DIGEST_LENGTH)


def withdraw_job(connection: Connection, seen: StoredJob) -> bool:
    """Withdraws a job. False if its state has changed since it was read."""
    jobs = tables.jobs
    same = update(jobs).filter_by(id=seen.id, claims=seen.claims, state=seen.state)
    ended_at = seen.ended_at or seen.heartbeat_at or utc_now()
    if not connection.execute(same.values(state=WITHDRAWN, ended_at=ended_at)).rowcount:
        return False
    # Outcomes that needed no GPU are kept.
    on_a_gpu = select(tables.scopes.c.id).where(tables.scopes.c.gpu_id.is_not(None))
    vacated: dict[tuple[str, int, str], object] = {}
    for table, version in tables.VERSIONS.items():
        in_scope = tables.unindexed(table.c.scope_id).in_(on_a_gpu)
        own: list[Any] = [table.c.job_id == seen.id, in_scope, tables.not_superseded(table)]
        keys = select(table.c.config_id, table.c.scope_id, version).where(*own)
        for row in connection.execute(keys):
            vacated |= {(row[0], row[1], each): row for each in versions_replaced(row[2])}
        connection.execute(update(table).where(*own).values(superseded=True))
    _restore(connection, vacated)
    return True


def _restore(connection: Connection, vacated: dict[tuple[str, int, str], object]) -> None:
    """Restores the latest outcome that each withdrawn one replaced, from a job not withdrawn."""
    history = []
    for table, version in tables.VERSIONS.items():
        query = select(
            table.c.config_id,
            table.c.scope_id,
            version,
            table.c.id,
            is_wrong_result(table),
            _RECORDED_AT[table],
        )
        earlier = query.where(
            tables.among(table.c.scope_id, {scope_id for _, scope_id, _ in vacated}),
            table.c.superseded,
            table.c.job_id.not_in(WITHDRAWN_JOBS),
        )
        rows = connection.execute(earlier)
        history += [
            ((is_wrong, at or datetime.min, row_id), table.name, place)
            for config_id, scope_id, its_version, row_id, is_wrong, at in rows
            if (place := vacated.get((config_id, scope_id, binary_of(its_version))))
        ]
    history.sort(key=lambda each: each[0])
    latest = {place: (name, row_id) for (*_, row_id), name, place in history}
    for table in tables.VERSIONS:
        ids = [row_id for name, row_id in latest.values() if name == table.name]
        restored = update(table).where(tables.among(table.c.id, ids))
        connection.execute(restored.values(superseded=False))


@cache
def counting_finals(finals: FromClause) -> ColumnElement[bool]:
    """The finals that count: not a withdrawn job's, nor one whose finalists such a job timed."""
    retimings, measurements = tables.retimings.alias(), tables.measurements.alias()
    has_withdrawn_finalist = exists().where(
        retimings.c.final_id == finals.c.id,
        measurements.c.id == retimings.c.measurement_id,
        tables.unindexed(measurements.c.job_id).in_(WITHDRAWN_JOBS),
    )
    is_sound = finals.c.job_id.not_in(WITHDRAWN_JOBS) & ~has_withdrawn_finalist
    return ~WITHDRAWN_JOBS.exists() | is_sound
