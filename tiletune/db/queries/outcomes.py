"""Reads builds, failures and measurements. It does not know which versions are current."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, Row, Select, Table, or_, select

from tiletune.db.engine.database import Location, reading
from tiletune.db.engine.waiting import Patience
from tiletune.db.queries import decoding
from tiletune.db.queries.decoding import with_config
from tiletune.db.queries.finals import LatestFinal, read_finals
from tiletune.db.queries.scope_list import ScopeList, read_scopes
from tiletune.db.queries.withdrawal import WITHDRAWN_JOBS, is_wrong_result
from tiletune.db.records import (
    BriefFailure,
    Scope,
    Stored,
    StoredBuild,
    StoredFailure,
    StoredKernel,
    StoredMeasurement,
)
from tiletune.db.schema import tables
from tiletune.db.schema.tables import builds, configs, failures, measurements
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import hashes_of
from tiletune.model.outcomes.outcome import RUN_FAILURE_STATUSES, Status

Json = dict[str, Any]
# None stands for all.
Scopes = Collection[Scope] | None
ConfigIds = str | Collection[str] | None

_FIRST_PAGE_ROWS = 64
_WRONG = is_wrong_result(failures), failures.c.job_id.not_in(WITHDRAWN_JOBS)
# Past this, or for one config, the index on scopes is the slower way to the first page of rows.
_FEW_SCOPES = 64
_FEW_LOOK_UPS = 4


class WrongBinary(NamedTuple):
    """As much of a wrong result as tells which timings it voids."""

    row_id: int
    config_id: str
    scope: Scope
    version: str


class Outcomes:
    """One consistent view of the store, for as long as its connection's transaction lasts.

    With `job`, a method gives all that the job recorded. Otherwise it gives the outcomes that
    count or, with `superseded`, those that were replaced or withdrawn.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # By name, the families that a job has loaded. It knows their source better than the store.
        self.families: Mapping[str, Any] = {}
        self._finals: dict[Scope, LatestFinal | None] = {}
        self._failures: dict[int, StoredFailure] = {}
        self._wrong_by_keys: dict[tuple[str, ...], Mapping[str, list[WrongBinary]]] = {}

    @cached_property
    def scope_list(self) -> ScopeList:
        return read_scopes(self.connection)

    @property
    def scopes(self) -> list[Scope]:
        return list(self.scope_list.ids)

    def builds(
        self, scopes: Scopes, config_id: ConfigIds = None, job: int | None = None
    ) -> Iterator[StoredBuild]:
        """Oldest first."""
        query = self._filtered(builds, scopes, config_id, job).order_by(builds.c.id)
        return (decoding.build_of(*each) for each in self.rows(query))

    def failures(
        self,
        scopes: Scopes,
        statuses: Collection[Status] = RUN_FAILURE_STATUSES,
        config_id: ConfigIds = None,
        job: int | None = None,
        superseded: bool = False,
    ) -> Iterator[StoredFailure]:
        """Newest first. Rejections are not among them: see `screenings`."""
        query = self._filtered(failures, scopes, config_id, job, superseded)
        query = query.where(failures.c.status.in_([status.value for status in statuses]))
        rows = self.rows(query.order_by(failures.c.id.desc()))
        return (decoding.failure_of(*each) for each in rows)

    def measurements(
        self,
        scopes: Scopes,
        config_id: ConfigIds = None,
        job: int | None = None,
        superseded: bool = False,
    ) -> Iterator[StoredMeasurement]:
        """Fastest first."""
        query = self._filtered(measurements, scopes, config_id, job, superseded)
        rows = self.rows(query.order_by(measurements.c.time_us, measurements.c.id))
        return (decoding.measurement_of(*each) for each in rows)

    def measurements_by_method(self, scope: Scope) -> Iterator[StoredMeasurement]:
        """Those in context, fastest first, and then likewise those that were back to back."""
        query = self._filtered(measurements, [scope], None, None)
        query = query.order_by(measurements.c.time_us, measurements.c.id)
        in_context = measurements.c.in_context

        def read(*conditions: Any) -> Iterator[StoredMeasurement]:
            return (decoding.measurement_of(*each) for each in self.rows(query.where(*conditions)))

        # Most sizes have only timings in context, and then one query is enough.
        for given, each in enumerate(read()):
            if not each.timing.in_context:
                yield from islice(read(in_context.is_(True)), given, None)
                yield from read(in_context.is_not(True))
                return
            yield each

    def wrong_results(self, *configs_or_binaries: str) -> Iterator[StoredFailure]:
        """Newest first, replaced or not, but for those of withdrawn jobs. By default, all."""
        found = self.wrong_binaries(*configs_or_binaries)
        return iter(self.failures_by_id([each.row_id for each in found]))

    def wrong_binaries(self, *configs_or_binaries: str) -> list[WrongBinary]:
        """As `wrong_results`, but without reading each failure in full."""
        found = self._wrong_by(configs_or_binaries)
        keys = configs_or_binaries or found
        by_id = {each.row_id: each for key in keys for each in found.get(key, ())}
        return [by_id[row_id] for row_id in sorted(by_id, reverse=True)]

    def prefetch_wrong_results(self) -> None:
        """For a question that will look up many."""
        self._wrong_by(())

    def failures_by_id(self, row_ids: Sequence[int]) -> list[StoredFailure]:
        if missing := set(row_ids).difference(self._failures):
            query = with_config(failures).where(tables.among(failures.c.id, missing))
            for row, scope in self.rows(query.order_by(failures.c.id)):
                self._failures[row.id] = decoding.failure_of(row, scope)
        return [self._failures[row_id] for row_id in row_ids]

    def brief_failures(self, scopes: Scopes, job: int | None) -> list[BriefFailure]:
        """As `failures`, but far quicker, for counting and searching them all."""
        columns = failures.c["id", "job_id", "config_id", "scope_id", "status", "explanation_id"]
        query = self._filtered(failures, scopes, None, job, query=select(*columns))
        query = query.where(failures.c.status.in_([each.value for each in RUN_FAILURE_STATUSES]))
        rows: Sequence[Any] = self.connection.execute(query.order_by(failures.c.id.desc())).all()
        known = self.scope_list.by_id
        rows = [row for row in rows if row[3] in known]
        examples = {row[4:]: row[0] for row in rows}
        explained = dict(zip(examples, self.failures_by_id(list(examples.values())), strict=True))
        return [
            BriefFailure(row[0], row[1], row[2], explained[row[4:]].failure, known[row[3]])
            for row in rows
        ]

    def _wrong_by(self, keys: tuple[str, ...]) -> Mapping[str, list[WrongBinary]]:
        """Each look-up scans the failures, so a question that makes many reads them all once."""
        known = self._wrong_by_keys
        if () in known or (keys not in known and max(len(keys), len(known)) >= _FEW_LOOK_UPS):
            keys = ()
        if keys not in known:
            known[keys] = self._read_wrong(keys)
        return known[keys]

    def _read_wrong(self, keys: tuple[str, ...]) -> Mapping[str, list[WrongBinary]]:
        """By config, and again by cubin and by binary. No keys stand for all."""
        query = select(*failures.c["id", "scope_id", "config_id", "version"]).where(*_WRONG)
        if keys:
            of_binary = (failures.c.version.contains(key, autoescape=True) for key in keys)
            query = query.where(or_(failures.c.config_id.in_(keys), *of_binary))
        found, scopes = defaultdict(list), self.scope_list.by_id
        for row_id, scope_id, config_id, version in self.connection.execute(query).all():
            if scope_id in scopes:
                wrong = WrongBinary(row_id, config_id, scopes[scope_id], version)
                for key in (config_id, *hashes_of(version)):
                    found[key].append(wrong)
        return found

    def latest_final(self, scope: Scope) -> LatestFinal | None:
        if scope not in self._finals:
            self.prefetch_finals([scope])
        return self._finals[scope]

    def prefetch_finals(self, scopes: Collection[Scope], for_winners: bool = False) -> None:
        """Makes `latest_final` quick for these scopes, until the next call."""
        found = read_finals(self.connection, self.scope_list, scopes, for_winners)
        self._finals = dict.fromkeys(scopes) | found

    @cached_property
    def _kernels(self) -> dict[Scope, StoredKernel]:
        names = [field.name for field in fields(StoredKernel)]
        return {
            scope: StoredKernel(*(getattr(row, name) for name in names))
            for row, scope in self.rows(select(tables.kernels).order_by(tables.kernels.c.scope_id))
        }

    def kernel(self, scope: Scope) -> StoredKernel | None:
        return self._kernels.get(scope.for_any_problem) if scope.operation.kernel else None

    def description(self, config_id: str, scope: Scope) -> Json | None:
        """Of a user's kernel, as its file describes it now."""
        kernel = self.kernel(scope)
        query = select(tables.descriptions.c.fields).filter_by(
            config_id=config_id,
            scope_id=self.scope_list.ids.get(scope.for_any_problem),
            rules_edition=kernel.rules_edition if kernel else None,
        )
        return cast(Json | None, self.connection.scalar(query))

    def diagnosis(self, stored: Stored) -> Json | None:
        """The latest."""
        query = select(tables.diagnoses.c.diagnosis).filter_by(
            config_id=stored.config.id,
            scope_id=self.scope_list.ids.get(stored.scope),
            version=stored.version,
        )
        latest = query.order_by(tables.diagnoses.c.id.desc()).limit(1)
        return cast(Json | None, self.connection.scalar(latest))

    def configs_starting(self, prefix: str, limit: int) -> list[Config]:
        query = (
            select(configs).where(configs.c.id >= prefix, configs.c.id < prefix + "g").limit(limit)
        )
        return [decoding.config_of(*row) for row in self.connection.execute(query)]

    def configs_by_id(self, ids: Collection[str]) -> list[Config]:
        query = select(configs).where(tables.among(configs.c.id, ids))
        return [decoding.config_of(*row) for row in self.connection.execute(query).all()]

    def rows(self, query: Select[Any]) -> Iterator[tuple[Row[Any], Scope]]:
        """An ordered query's rows, with their scopes. Growing pages leave no cursor open."""
        scopes, skip, size = self.scope_list.by_id, 0, _FIRST_PAGE_ROWS
        while True:
            rows = self.connection.execute(query.offset(skip).limit(size)).all()
            # A read that lost its connection goes on in a snapshot that may have more scopes.
            yield from ((row, scopes[row.scope_id]) for row in rows if row.scope_id in scopes)
            if len(rows) < size:
                return
            skip, size = skip + size, size * 16

    def _filtered(
        self,
        table: Table,
        scopes: Scopes,
        config_id: ConfigIds,
        job: int | None,
        superseded: bool = False,
        query: Select[Any] | None = None,
    ) -> Select[Any]:
        query = with_config(table) if query is None else query
        if config_id is not None:
            ids = [config_id] if isinstance(config_id, str) else config_id
            query = query.where(table.c.config_id.in_(ids))
        if scopes is not None:
            by_scope = config_id is None and len(scopes) <= _FEW_SCOPES
            column = table.c.scope_id if by_scope else tables.unindexed(table.c.scope_id)
            query = query.where(tables.among(column, self.scope_list.ids_of(scopes)))
        if job is not None:
            return query.where(table.c.job_id == job)
        if table is builds:
            return query
        return query.where(tables.superseded(table) if superseded else tables.not_superseded(table))


@contextmanager
def reading_outcomes(db: Location, patience: Patience | None = None) -> Iterator[Outcomes]:
    with reading(db, patience) as connection:
        yield Outcomes(connection)
