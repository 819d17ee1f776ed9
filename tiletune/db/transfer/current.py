"""Decides which outcome is current, where both sides of an import have one."""

from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection, Table, delete, func, insert, select, update

from tiletune.db.queries.withdrawal import is_wrong_result
from tiletune.db.schema import tables
from tiletune.db.schema.sections import Row
from tiletune.db.transfer.jobs import ImportedJobs
from tiletune.model.kernels.version import binary_of
from tiletune.model.outcomes.outcome import Status

# The columns with an outcome's version, and with its time.
_COLUMNS = {
    tables.failures: ("version", "failed_at"),
    tables.measurements: ("fingerprint", "measured_at"),
}


class Outcome(NamedTuple):
    table: Table
    id: int
    at: datetime | None
    is_wrong: bool = False


class CurrentOutcomes:
    def __init__(self, connection: Connection, jobs: ImportedJobs) -> None:
        self._connection, self._jobs = connection, jobs
        # Our current outcomes before the import, by scope and then by config and binary.
        self._current_before: dict[int, dict[tuple[str, str], Outcome]] = {}
        # Our outcomes that the other side has, and has replaced.
        self._replaced_there: set[tuple[Table, int]] = set()
        self._restored: list[Outcome] = []
        self._conflicts: list[tuple[Outcome, Outcome]] = []

    def compare(self, table: Table, row_id: int, theirs: Row) -> None:
        """Reconciles an outcome that both sides have."""
        if theirs["superseded"]:
            self._replaced_there.add((table, row_id))
        elif theirs["job_id"] in self._jobs.withdrawn and theirs["scope_id"] in self._on_a_gpu:
            # What it replaced there may be new here. Withdrawing it again restores that.
            if (ours := self._conflicting(table, theirs)) is None:
                self._restored.append(Outcome(table, row_id, None))
            elif ours[:2] != (table, row_id):
                self.add_conflict(table, row_id, theirs, ours)

    def hold_back(self, table: Table, rows: list[Row]) -> dict[int, Outcome]:
        """Marks as superseded each row that conflicts with ours. Returns ours, by row index."""
        conflicts = {}
        for place, row in enumerate(rows):
            # This runs for every row, so that a scope is read before anything is added to it.
            if (ours := self._conflicting(table, row)) and not row["superseded"]:
                row["superseded"] = True
                conflicts[place] = ours
        return conflicts

    def add_conflict(self, table: Table, row_id: int, row: Row, ours: Outcome) -> None:
        is_wrong = row.get("status") == Status.WRONG_RESULT
        self._conflicts.append((Outcome(table, row_id, row[_COLUMNS[table][1]], is_wrong), ours))

    def settle(self) -> None:
        won = {ours: theirs for theirs, ours in self._conflicts if self._replaces(theirs, ours)}
        self._mark(list(won), superseded=True)
        self._mark([*won.values(), *self._restored], superseded=False)
        self._jobs.withdraw(self._jobs.withdrawn)
        self._mark(self._compiled_since(), superseded=True)

    def _replaces(self, theirs: Outcome, ours: Outcome) -> bool:
        if theirs.is_wrong != ours.is_wrong:
            return theirs.is_wrong
        # A side that has seen both outcomes knows their order, whatever the two clocks said.
        return ours[:2] in self._replaced_there or bool(
            theirs.at and ours.at and theirs.at > ours.at
        )

    @cached_property
    def _on_a_gpu(self) -> set[int]:
        scopes = tables.scopes
        return set(
            self._connection.scalars(select(scopes.c.id).where(scopes.c.gpu_id.is_not(None)))
        )

    def _conflicting(self, table: Table, row: Row) -> Outcome | None:
        binary = binary_of(row[_COLUMNS[table][0]])
        return self._current(row["scope_id"]).get((row["config_id"], binary))

    def _current(self, scope_id: int) -> dict[tuple[str, str], Outcome]:
        if scope_id not in self._current_before:
            self._current_before[scope_id] = {
                (config_id, binary_of(version)): Outcome(table, row_id, at, is_wrong)
                for table, (named, timed) in _COLUMNS.items()
                for row_id, config_id, version, at, is_wrong in self._connection.execute(
                    select(
                        table.c.id,
                        table.c.config_id,
                        table.c[named],
                        table.c[timed],
                        is_wrong_result(table),
                    )
                    .filter_by(scope_id=scope_id)
                    .where(tables.not_superseded(table))
                )
            }
        return self._current_before[scope_id]

    def _compiled_since(self) -> list[Outcome]:
        """The compile errors that a later build of the same source supersedes."""
        failures, builds, jobs = tables.failures, tables.builds, tables.jobs
        query = (
            select(failures.c.id, failures.c.failed_at, jobs.c.started_at)
            .join_from(failures, builds, builds.c.config_id == failures.c.config_id)
            .join(jobs, jobs.c.id == builds.c.job_id)
            .where(builds.c.scope_id == failures.c.scope_id)
            .where(builds.c.fingerprint == failures.c.version, tables.not_superseded(failures))
            .where(failures.c.status == Status.COMPILE_ERROR.value)
        )
        return [
            Outcome(failures, row_id, failed_at)
            for row_id, failed_at, built_at in self._connection.execute(query)
            if (failures, row_id) in self._replaced_there or (failed_at and built_at > failed_at)
        ]

    def _mark(self, outcomes: list[Outcome], superseded: bool) -> None:
        for table in _COLUMNS:
            chosen = tables.among(table.c.id, (each.id for each in outcomes if each.table is table))
            self._connection.execute(update(table).where(chosen).values(superseded=superseded))


def order_finals(connection: Connection) -> None:
    """Renumbers finals so that ids follow time, since queries take the highest id as latest."""
    finals, retimings = tables.finals, tables.retimings
    copied = [column for column in finals.c if column.name != "id"]
    by_time = select(finals.c.scope_id, finals.c.id).order_by(finals.c.measured_at, finals.c.id)
    highest: dict[int, int] = {}
    for scope_id, final_id in connection.execute(by_time).all():
        if final_id < highest.get(scope_id, 0):
            original = select(*copied).where(finals.c.id == final_id)
            connection.execute(insert(finals).from_select(copied, original))
            moved = connection.execute(select(func.max(finals.c.id))).scalar_one()
            connection.execute(
                update(retimings).filter_by(final_id=final_id).values(final_id=moved)
            )
            connection.execute(delete(finals).filter_by(id=final_id))
            final_id = moved
        highest[scope_id] = final_id
