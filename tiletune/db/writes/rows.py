"""Inserts that mean the same in SQLite and in PostgreSQL. The caller holds the write lock."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, fields
from functools import cache
from hashlib import blake2b

from sqlalchemy import Connection, Insert, Table, insert, select
from sqlalchemy.dialects import sqlite

from tiletune.db.records import Scope
from tiletune.db.schema import tables
from tiletune.model.gpu import Conditions, GpuModel
from tiletune.model.outcomes.outcome import Failure, Timing
from tiletune.model.problems.sizes import Sizes

Row = Mapping[str, object]

_SIZES = sorted(field.name for field in fields(Sizes))


def insert_one(connection: Connection, table: Table, **row: object) -> int:
    """Inserts a row and returns its id. It avoids RETURNING, which needs SQLite 3.35."""
    key = connection.execute(insert(table), row).inserted_primary_key
    assert key
    return int(key[0])


def insert_new(connection: Connection, table: Table, rows: Sequence[Row]) -> None:
    """Inserts the rows that are not there already."""
    if rows:
        connection.execute(_insert_or_skip(connection.dialect.name, table), rows)


@cache
def _insert_or_skip(dialect: str, table: Table) -> Insert:
    if dialect == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table).on_conflict_do_nothing()


def scope_id(connection: Connection, scope: Scope) -> int:
    """The scope's id. A new scope is added."""
    problem = scope.problem
    row = {
        **scope.operation_columns,
        "sizes": problem and json.dumps({name: getattr(problem, name) for name in _SIZES}),
        "gpu_id": _gpu_id(connection, scope.gpu) if scope.gpu else None,
    }
    return _find_or_add(connection, tables.scopes, {"key": scope_key(row)}, row)


def scope_key(row: Row) -> str:
    names = "arch", "kind", "operation", "sizes", "gpu_id"
    return "/".join(str(row[name] or "") for name in names)


def _gpu_id(connection: Connection, model: GpuModel) -> int:
    key = {"name": model.name, "sm_count": model.sm_count}
    return _find_or_add(connection, tables.gpus, key, asdict(model))


def _find_or_add(connection: Connection, table: Table, key: Row, rest: Row) -> int:
    found = connection.scalar(select(table.c.id).filter_by(**key))
    return int(found or insert_one(connection, table, **{**rest, **key}))


def explanation_ids(connection: Connection, failures: Collection[Failure]) -> dict[Failure, int]:
    """The id of each failure's explanation. New explanations are added."""
    table = tables.explanations
    digests, rows = {}, []
    for failure in failures:
        row = {name: getattr(failure, name) for name in ("cause", "reason", "fix", "evidence")}
        digests[failure] = blake2b(json.dumps(row).encode(), digest_size=16).hexdigest()
        rows.append(row | {"digest": digests[failure]})
    if not rows:
        return {}
    insert_new(connection, table, rows)
    stored = select(table.c.digest, table.c.id).where(
        tables.among(table.c.digest, digests.values())
    )
    ids = {row.digest: row.id for row in connection.execute(stored)}
    return {failure: ids[digest] for failure, digest in digests.items()}


def timing_columns(timing: Timing) -> dict[str, object]:
    return {
        "time_us": timing.median_us,
        "spread_us": timing.spread_us,
        "samples_us": list(timing.samples_us),
        "in_context": timing.in_context or None,
    }


def final_timing_columns(timing: Timing) -> dict[str, object]:
    extras = {"back_to_back_us": timing.back_to_back_us, "energy_j": timing.energy_j}
    return timing_columns(timing) | extras


def condition_columns(conditions: Conditions | None, driver: str | None) -> dict[str, object]:
    unknown = {"card": None, "driver": driver, "clock_mhz": None, "power_limit_w": None}
    return dict(vars(conditions) if conditions else unknown)
