"""Writes many trials' outcomes in a few statements, as if they had come one by one."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Table, bindparam, insert, select, update

from tiletune.db.queries.withdrawal import is_wrong_result
from tiletune.db.schema import tables
from tiletune.db.writes.rows import Row, explanation_ids, insert_new
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import binary_of, versions_replaced
from tiletune.model.outcomes.outcome import Failure, Status

# A config, a scope and a binary. It has at most one current outcome.
Key = tuple[str, int, str]


class PendingRow(NamedTuple):
    table: Table
    config: Config
    scope_id: int
    # None for a description, which is no outcome.
    version: str | None
    columns: Row
    failure: Failure | None = None


_CURRENT = {
    table: select(
        table.c.id, table.c.config_id, table.c.scope_id, version, is_wrong_result(table)
    ).where(
        table.c.config_id.in_(bindparam("configs", expanding=True)),
        # Force the index on configs, because a scope may have very many rows.
        tables.unindexed(table.c.scope_id).in_(bindparam("scopes", expanding=True)),
        tables.not_superseded(table),
    )
    for table, version in tables.VERSIONS.items()
}
# Keeps a statement's parameters within both databases' limits.
_MOST_ENTRIES = 4096


def write_entries(connection: Connection, entries: Sequence[PendingRow]) -> None:
    for start in range(0, len(entries), _MOST_ENTRIES):
        _write(connection, entries[start : start + _MOST_ENTRIES])


def _write(connection: Connection, entries: Sequence[PendingRow]) -> None:
    configs = [
        {"id": config.id, "family": config.family, "knobs_json": json.dumps(config.knobs)}
        for config in dict.fromkeys(entry.config for entry in entries)
    ]
    insert_new(connection, tables.configs, configs)
    # A wrong result is never superseded by a later outcome, so it is sorted last.
    ordered = sorted((entry for entry in entries if entry.version is not None), key=_is_wrong)
    latest = {_key(entry): entry for entry in ordered}
    known_wrong = _supersede(connection, ordered)
    explanations = explanation_ids(connection, {e.failure for e in entries if e.failure})
    rows: dict[Table, list[Row]] = {}
    for entry in entries:
        row = {**entry.columns, "config_id": entry.config.id, "scope_id": entry.scope_id}
        if entry.table in tables.VERSIONS:
            row["superseded"] = latest[_key(entry)] is not entry or _key(entry) in known_wrong
        if entry.failure:
            row["explanation_id"] = explanations[entry.failure]
        rows.setdefault(entry.table, []).append(row)
    for table, new in rows.items():
        if table in tables.VERSIONS:
            connection.execute(insert(table), new)
        else:
            insert_new(connection, table, new)


def _key(entry: PendingRow) -> Key:
    return entry.config.id, entry.scope_id, binary_of(entry.version or "")


def _is_wrong(entry: PendingRow) -> bool:
    return entry.failure is not None and entry.failure.status is Status.WRONG_RESULT


def _supersede(connection: Connection, entries: Sequence[PendingRow]) -> set[Key]:
    """Supersedes older outcomes. Returns the keys that keep an earlier wrong result."""
    new = {
        (entry.config.id, entry.scope_id, version): entry
        for entry in entries
        for version in versions_replaced(entry.version or "")
    }
    wanted = {"configs": list({key[0] for key in new}), "scopes": list({key[1] for key in new})}
    known_wrong = set()
    for table, query in _CURRENT.items():
        older = []
        for row_id, config_id, scope_id, version, was_wrong in connection.execute(query, wanted):
            entry = new.get((config_id, scope_id, binary_of(version)))
            if entry and was_wrong and not _is_wrong(entry):
                known_wrong.add(_key(entry))
            elif entry:
                older.append(row_id)
        if older:
            connection.execute(update(table).where(table.c.id.in_(older)).values(superseded=True))
    return known_wrong
