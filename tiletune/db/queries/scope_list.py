"""Every scope of a database. It is cached, since reading thousands takes longer than a query."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from tiletune.db.queries.decoding import scope_of
from tiletune.db.records import Scope
from tiletune.db.schema import tables
from tiletune.model.gpu import GpuModel
from tiletune.model.problems.operation import Operation

_MOST_KEPT = 8

# Scopes are only ever added. A job's uid tells a database from another at the same path.
_STAMP = select(
    select(func.count()).select_from(tables.scopes).scalar_subquery(),
    select(tables.scopes.c.key).order_by(tables.scopes.c.id.desc()).limit(1).scalar_subquery(),
    select(tables.jobs.c.uid).order_by(tables.jobs.c.id.desc()).limit(1).scalar_subquery(),
)


class ScopeList:
    """The scopes, indexed by shape and by operation. Every list is oldest first."""

    def __init__(self, by_id: Mapping[int, Scope]) -> None:
        self.by_id = by_id
        self.ids = {scope: scope_id for scope_id, scope in by_id.items()}
        self.models = {scope.gpu for scope in by_id.values() if scope.gpu}
        self._by_shape: defaultdict[str | None, list[int]] = defaultdict(list)
        self._by_operation: defaultdict[Operation, list[Scope]] = defaultdict(list)
        for scope_id, scope in by_id.items():
            self._by_shape[scope.problem.shape if scope.problem else None].append(scope_id)
            self._by_operation[scope.operation].append(scope)

    def holding_at(self, shape: str) -> list[Scope]:
        """The scopes of that shape, and those of every size."""
        ids = self._by_shape.get(shape, []) + self._by_shape.get(None, [])
        return [self.by_id[scope_id] for scope_id in sorted(ids)]

    def doing(self, operation: Operation) -> list[Scope]:
        return list(self._by_operation.get(operation, ()))

    def ids_of(self, scopes: Collection[Scope]) -> list[int]:
        return sorted(set(filter(None, map(self.ids.get, scopes))))


_kept: dict[object, tuple[object, ScopeList]] = {}


def read_scopes(connection: Connection) -> ScopeList:
    stamp = tuple(connection.execute(_STAMP).one())
    kept_stamp, found = _kept.get(connection.engine.url, (None, None))
    if found is None or kept_stamp != stamp:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        found = ScopeList(_read(connection))
        _kept[connection.engine.url] = stamp, found
    return found


def _read(connection: Connection) -> dict[int, Scope]:
    scopes = tables.scopes
    query = select(*scopes.c["id", "arch", "kind", "operation", "sizes", "gpu_id"])
    rows: list[Any] = list(connection.execute(query.order_by(scopes.c.id)))
    models = {
        row.id: GpuModel(row.name, row.sm_count, row.clock_mhz, row.memory_gb_per_s)
        for row in connection.execute(select(tables.gpus))
    }
    return {
        scope_id: scope_of(arch, kind, operation, sizes, models.get(gpu_id))
        for scope_id, arch, kind, operation, sizes, gpu_id in rows
    }
