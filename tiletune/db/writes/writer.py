"""Everything that a job writes. A call or a batch is one transaction: a kill loses at most one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial

from sqlalchemy import Connection, Engine, Table, delete, insert, select

from tiletune.db.engine.transactions import transact
from tiletune.db.engine.waiting import Result
from tiletune.db.queries.screenings import add_screening
from tiletune.db.records import Scope, Stored, StoredKernel, utc_now
from tiletune.db.schema import tables
from tiletune.db.writes import rows
from tiletune.db.writes.rows import (
    Row,
    condition_columns,
    final_timing_columns,
    insert_one,
    timing_columns,
)
from tiletune.db.writes.trials import PendingRow, write_entries
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Build, Failure, Final, Timing
from tiletune.model.outcomes.rejections import Rejections


class JobWriter:
    """Writes one job's outcomes. It is not thread-safe, but several may share an engine."""

    def __init__(self, engine: Engine, job: int, gpu: Gpu | None, compiler: str) -> None:
        self.job = job
        self._engine = engine
        self._compiler = compiler
        self._driver = gpu.driver if gpu else None
        self._scope_ids: dict[Scope, int] = {}
        self._pending: list[PendingRow] = []
        self._open_batches = 0

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Buffers builds, failures, measurements and descriptions, and writes them on any exit."""
        self._open_batches += 1
        try:
            yield
        finally:
            self._open_batches -= 1
            if not self._open_batches:
                self._flush()

    def add_build(self, scope: Scope, config: Config, fingerprint: str, build: Build) -> None:
        columns = {"job_id": self.job, "fingerprint": fingerprint, **vars(build)}
        self._add(tables.builds, config, scope, fingerprint, columns)

    def add_failure(self, scope: Scope, config: Config, fingerprint: str, failure: Failure) -> None:
        columns = {
            "job_id": self.job,
            "compiler": self._compiler,
            "driver": self._driver,
            "status": failure.status.value,
            "version": fingerprint,
            "failed_at": utc_now(),
        }
        self._add(tables.failures, config, scope, fingerprint, columns, failure)

    def add_measurement(
        self, scope: Scope, config: Config, fingerprint: str, timing: Timing
    ) -> None:
        columns = {
            "job_id": self.job,
            "compiler": self._compiler,
            **condition_columns(timing.conditions, self._driver),
            **timing_columns(timing),
            "fingerprint": fingerprint,
            "measured_at": utc_now(),
        }
        self._add(tables.measurements, config, scope, fingerprint, columns)

    def add_description(self, scope: Scope, config: Config, edition: str, fields: Row) -> None:
        columns = {"rules_edition": edition, "fields": fields}
        self._add(tables.descriptions, config, scope, None, columns)

    def add_rejections(
        self, scope: Scope, rejections: Rejections, rules_version: int, rules_edition: str
    ) -> int:
        """Returns how many of them were new."""
        row = {
            "job_id": self.job,
            "scope_id": self._scope_id(scope),
            "rules_version": rules_version,
            "rules_edition": rules_edition,
        }
        return self._write(lambda each: add_screening(each, rejections, row, unique_in_job=False))

    def add_final(self, scope: Scope, final: Final, fingerprints: Mapping[str, str]) -> None:
        scope_id = self._scope_id(scope)
        timed = select(tables.measurements.c.id).where(tables.not_superseded(tables.measurements))

        def add(connection: Connection) -> None:
            final_id = insert_one(
                connection,
                tables.finals,
                job_id=self.job,
                scope_id=scope_id,
                measured_at=utc_now(),
                **(final_timing_columns(final.cublas) if final.cublas else {}),
                **condition_columns(final.conditions, self._driver),
            )
            for config_id, timing in final.timings.items():
                finalist = timed.filter_by(
                    config_id=config_id, scope_id=scope_id, fingerprint=fingerprints[config_id]
                )
                # Another job may have seen it fail since.
                if measurement_id := connection.scalar(finalist):
                    keys = {"final_id": final_id, "measurement_id": measurement_id}
                    insert_one(connection, tables.retimings, **keys, **final_timing_columns(timing))

        self._write(add)

    def set_kernel(self, scope: Scope, kernel: StoredKernel) -> None:
        key = {"scope_id": self._scope_id(scope)}

        def replace(connection: Connection) -> None:
            connection.execute(delete(tables.kernels).filter_by(**key))
            connection.execute(insert(tables.kernels), key | asdict(kernel))

        self._write(replace)

    def add_diagnosis(self, failed: Stored, diagnosis: Row) -> None:
        row = {
            "job_id": self.job,
            "scope_id": self._scope_id(failed.scope),
            "config_id": failed.config.id,
            "version": failed.version,
            "diagnosis": diagnosis,
        }
        self._write(lambda connection: insert_one(connection, tables.diagnoses, **row))

    def add_scope(self, scope: Scope) -> None:
        """Adds a size, so that a failure that applies to every size can be reproduced at one."""
        self._scope_id(scope)

    def _scope_id(self, scope: Scope) -> int:
        if scope not in self._scope_ids:
            self._scope_ids[scope] = transact(self._engine, partial(rows.scope_id, scope=scope))
        return self._scope_ids[scope]

    def _add(
        self,
        table: Table,
        config: Config,
        scope: Scope,
        version: str | None,
        columns: Row,
        failure: Failure | None = None,
    ) -> None:
        self._pending.append(
            PendingRow(table, config, self._scope_id(scope), version, columns, failure)
        )
        if not self._open_batches:
            self._flush()

    def _flush(self) -> None:
        entries, self._pending = self._pending, []
        if entries:
            transact(self._engine, partial(write_entries, entries=entries))

    def _write(self, work: Callable[[Connection], Result]) -> Result:
        """Runs `work` in a transaction, after writing everything that is buffered."""
        self._flush()
        return transact(self._engine, work)
