"""Reads the rows that an export carries."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, and_, exists, false, or_, select, true

from tiletune.db.queries.finals import winner_of
from tiletune.db.queries.withdrawal import counting_finals, is_wrong_result, same_cubin_among
from tiletune.db.schema import tables
from tiletune.db.schema.sections import CARRIED, Section, stream_rows


@dataclass(frozen=True)
class ExportFilter:
    """The part of a database that is carried. None is all."""

    scopes: Collection[int] | None = None
    job: int | None = None
    family: str | None = None
    # The only measurements to carry, with their builds and finals.
    winners: Collection[int] | None = None


def read_sections(connection: Connection, wanted: ExportFilter) -> Iterator[Section]:
    conditions = _conditions(wanted)
    for table in CARRIED.values():
        query = select(table).where(conditions.get(table, true())).order_by(*table.primary_key)
        yield Section(table, stream_rows(connection, query))


def count_rejections(connection: Connection, wanted: ExportFilter) -> int:
    carried = _conditions(wanted).get(tables.screenings, true())
    by_rule = connection.scalars(select(tables.screenings.c.counts).where(carried))
    return sum(sum(counts.values()) for counts in by_rule)


def _conditions(wanted: ExportFilter) -> dict[Table, ColumnElement[bool]]:
    if wanted == ExportFilter():
        return {}
    conditions = {
        table: _within(table, wanted) for table in CARRIED.values() if "scope_id" in table.c
    }
    if wanted.winners is not None:
        _keep_winners(conditions, wanted.winners)
    measurements, finals, retimings = tables.measurements, tables.finals, tables.retimings
    entered = retimings.c.final_id.in_(select(finals.c.id).where(conditions[finals]))
    if wanted.job is not None and wanted.winners is None:
        # A job's final may include configs that earlier jobs found.
        finalists = select(retimings.c.measurement_id).where(entered)
        in_scope = _within(measurements, ExportFilter(wanted.scopes, None, wanted.family))
        conditions[measurements] |= measurements.c.id.in_(finalists) & in_scope
    carried = select(measurements.c.id).where(conditions[measurements])
    # A wrong result goes with its config's, binary's or cubin's timings, from any size or job.
    timed = select(measurements.c.config_id).where(conditions[measurements])
    failures, builds = tables.failures, tables.builds.alias()
    shares_binary = exists().where(
        builds.c.config_id.in_(timed), failures.c.version.endswith(builds.c.binary_hash)
    )
    versions = select(measurements.c.fingerprint).where(conditions[measurements])
    shares_cubin = same_cubin_among(failures.c.version, versions)
    conditions[failures] |= is_wrong_result(failures) & (
        failures.c.config_id.in_(timed) | shares_binary | shares_cubin
    )
    conditions[retimings] = entered & retimings.c.measurement_id.in_(carried)
    # The rest is carried if something that is carried refers to it.
    for table in reversed(CARRIED.values()):
        if table not in conditions:
            conditions[table] = or_(*_references(table, conditions))
    if wanted.job is not None:
        conditions[tables.jobs] |= tables.jobs.c.id == wanted.job
    return conditions


def _within(table: Table, wanted: ExportFilter) -> ColumnElement[bool]:
    parts: list[ColumnElement[bool]] = [true()]
    if wanted.scopes is not None:
        parts.append(tables.among(table.c.scope_id, wanted.scopes))
    if wanted.job is not None and "job_id" in table.c:
        parts.append(table.c.job_id == wanted.job)
    if wanted.family is not None and "config_id" in table.c:
        of_family = select(tables.configs.c.id).filter_by(family=wanted.family)
        parts.append(table.c.config_id.in_(of_family))
    if wanted.family is not None and "family" in table.c:
        parts.append(table.c.family == wanted.family)
    return and_(*parts)


def _keep_winners(conditions: dict[Table, ColumnElement[bool]], winners: Collection[int]) -> None:
    measurements, builds, retimings = tables.measurements, tables.builds, tables.retimings
    conditions[measurements] = tables.among(measurements.c.id, winners)
    configs = select(measurements.c.config_id).where(conditions[measurements])
    was_timed = select(measurements.c.id).where(
        conditions[measurements],
        measurements.c.config_id == builds.c.config_id,
        measurements.c.fingerprint.endswith(builds.c.binary_hash)
        | (measurements.c.fingerprint == builds.c.fingerprint),
    )
    conditions[builds] = was_timed.exists()
    final_ids = select(retimings.c.final_id).where(
        tables.among(retimings.c.measurement_id, winners)
    )
    conditions[tables.finals] = tables.finals.c.id.in_(final_ids) & _reads_the_same(winners)
    conditions[tables.descriptions] &= tables.descriptions.c.config_id.in_(configs)
    conditions[tables.failures] = conditions[tables.diagnoses] = false()
    conditions[tables.screenings] = false()


def _reads_the_same(winners: Collection[int]) -> ColumnElement[bool]:
    """An earlier final must go with its winner, or the runner-up would pass for that."""
    finals, later = tables.finals, tables.finals.alias()
    is_earlier = exists().where(
        later.c.scope_id == finals.c.scope_id, later.c.id > finals.c.id, counting_finals(later)
    )
    return ~is_earlier | tables.among(winner_of(finals), winners)


def _references(
    table: Table, conditions: dict[Table, ColumnElement[bool]]
) -> Iterator[ColumnElement[bool]]:
    for other, condition in conditions.items():
        for key in other.foreign_keys:
            if key.column.table is table:
                yield key.column.in_(select(key.parent).where(condition))
