"""Reads the latest final of any number of scopes, in three queries."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from sqlalchemy import Connection, FromClause, ScalarSelect, bindparam, exists, func, select

from tiletune.db.queries.decoding import conditions_of, measurement_of, with_config
from tiletune.db.queries.scope_list import ScopeList
from tiletune.db.queries.withdrawal import (
    WITHDRAWN_JOBS,
    counting_finals,
    is_wrong_result,
    same_cubin_among,
)
from tiletune.db.records import Scope, StoredMeasurement
from tiletune.db.schema import tables
from tiletune.db.schema.tables import failures, finals, measurements, retimings
from tiletune.model.gpu import Conditions
from tiletune.model.outcomes.outcome import Timing

Finalist = tuple[StoredMeasurement, Timing]

_every, _earlier, _raced = finals.alias(), finals.alias(), retimings.alias()
_finalist = measurements.alias()

_SCOPES = bindparam("scopes", type_=finals.c.scope_id.type, expanding=True, literal_execute=True)
_LATEST = (
    select(func.max(_every.c.id))
    .where(_every.c.scope_id.in_(_SCOPES), counting_finals(_every))
    .group_by(_every.c.scope_id)
)
_IS_LATEST = finals.c.id.in_(_LATEST)
_FINALS = select(finals).where(_IS_LATEST)
_TIMING = "samples_us", "in_context", "back_to_back_us", "energy_j"
_RETIMED = (
    with_config(measurements)
    .add_columns(*(retimings.c[name].label(f"final_{name}") for name in _TIMING))
    .join(retimings, retimings.c.measurement_id == measurements.c.id)
    .where(tables.not_superseded(measurements))
    .order_by(retimings.c.time_us, retimings.c.id)
)
_FINALISTS = _RETIMED.join(finals, finals.c.id == retimings.c.final_id).where(_IS_LATEST)
_FINALISTS_OF_ONE = _RETIMED.where(retimings.c.final_id == bindparam("final"))

_WRONG_VERSIONS = select(failures.c.version).where(is_wrong_result(failures))
_STANDING = _WRONG_VERSIONS.where(failures.c.job_id.not_in(WITHDRAWN_JOBS))
_WITHDRAWN = _WRONG_VERSIONS.where(failures.c.job_id.in_(WITHDRAWN_JOBS))

# A ranking seldom reads past the first finalist whose cubin never gave a wrong result.
_LIKELY_WINNERS = (
    select(_raced.c.final_id, func.min(_raced.c.time_us).label("time_us"))
    .join_from(_raced, _finalist, _finalist.c.id == _raced.c.measurement_id)
    .where(
        _raced.c.final_id.in_(_LATEST),
        _finalist.c.fingerprint.not_in(_STANDING),
        ~same_cubin_among(_finalist.c.fingerprint, _STANDING),
    )
    .group_by(_raced.c.final_id)
    .subquery()
)
_LEADING_FINALISTS = _RETIMED.join(
    _LIKELY_WINNERS, _LIKELY_WINNERS.c.final_id == retimings.c.final_id
).where(retimings.c.time_us <= _LIKELY_WINNERS.c.time_us)

_FASTEST_FINALIST_US = (
    select(func.min(_finalist.c.time_us))
    .join_from(_raced, _finalist, _finalist.c.id == _raced.c.measurement_id)
    .where(_raced.c.final_id == finals.c.id, ~_finalist.c.superseded)
    .scalar_subquery()
)
_IS_IN_CONTEXT = exists().where(_raced.c.final_id == finals.c.id, _raced.c.in_context)


def winner_of(final: FromClause) -> ScalarSelect[Any]:
    """The id of the measurement that won a row of `finals`, or of an alias of it."""
    return (
        select(_raced.c.measurement_id)
        .where(_raced.c.final_id == final.c.id)
        .order_by(_raced.c.time_us, _raced.c.id)
        .limit(1)
        .scalar_subquery()
    )


# As when two databases have been merged.
_WON_ANOTHER_FINAL = exists().where(
    _earlier.c.scope_id == measurements.c.scope_id, measurements.c.id == winner_of(_earlier)
)
# A wrong result that has been withdrawn may have kept it out of the final.
_WAS_BARRED = measurements.c.config_id.in_(
    _WITHDRAWN.with_only_columns(failures.c.config_id)
) | same_cubin_among(measurements.c.fingerprint, _WITHDRAWN)
_CHALLENGERS = (
    with_config(measurements)
    .join(finals, finals.c.scope_id == measurements.c.scope_id)
    .where(
        _IS_LATEST,
        tables.not_superseded(measurements),
        measurements.c.time_us < _FASTEST_FINALIST_US,
        # Back to back is the faster way, so such a time proves nothing against one in context.
        measurements.c.in_context | ~_IS_IN_CONTEXT,
        (measurements.c.measured_at > finals.c.measured_at) | _WON_ANOTHER_FINAL | _WAS_BARRED,
    )
    .order_by(measurements.c.time_us, measurements.c.id)
)


_LIKELY_TIMES = select(finals.c.scope_id, _LIKELY_WINNERS.c.time_us, finals.c.time_us).join(
    _LIKELY_WINNERS, _LIKELY_WINNERS.c.final_id == finals.c.id
)


@dataclass(frozen=True)
class LatestFinal:
    cublas: Timing | None
    measured_at: datetime
    # Fastest first, each with its time in the final.
    finalists: Iterable[Finalist]
    # Faster in the search than every finalist, and unknown to the final. Fastest first.
    challengers: list[StoredMeasurement]


@dataclass
class _Finalists:
    """Fastest first. Those after the leading ones are read only if they are asked for."""

    read_all: Callable[[], list[Finalist]] | None
    known: list[Finalist] = field(default_factory=list)

    def __iter__(self) -> Iterator[Finalist]:
        leading = self.known
        yield from leading
        if self.read_all:
            self.known, self.read_all = self.read_all(), None
        yield from self.known[len(leading) :]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Finalists) and list(self) == list(other)


def _timing_of(row: Any, prefix: str, conditions: Conditions | None) -> Timing:
    samples_us, in_context, *extras = (getattr(row, prefix + name) for name in _TIMING)
    return Timing(tuple(samples_us), conditions, bool(in_context), *extras)


def read_finals(
    connection: Connection, known: ScopeList, scopes: Collection[Scope], for_winners: bool
) -> dict[Scope, LatestFinal]:
    """Scopes that have no final are left out.

    With `for_winners`, finalists after the likely winner cost a query, in the same transaction.
    """
    wanted = {"scopes": known.ids_of(scopes)}
    found: dict[int, LatestFinal] = {}
    finalists: dict[int, _Finalists] = {}
    conditions: dict[int, Conditions | None] = {}

    def finalist(row: Any) -> Finalist:
        timing = _timing_of(row, "final_", conditions[row.scope_id])
        return measurement_of(row, known.by_id[row.scope_id]), timing

    def read_all(final: int) -> list[Finalist]:
        return list(map(finalist, connection.execute(_FINALISTS_OF_ONE, {"final": final})))

    for row in connection.execute(_FINALS, wanted):
        scope_id = row.scope_id
        conditions[scope_id] = conditions_of(row)
        cublas = _timing_of(row, "", conditions[scope_id]) if row.samples_us else None
        finalists[scope_id] = _Finalists(partial(read_all, row.id) if for_winners else None)
        found[scope_id] = LatestFinal(cublas, row.measured_at, finalists[scope_id], [])
    if found:
        query = _LEADING_FINALISTS if for_winners else _FINALISTS
        for row in connection.execute(query, wanted).all():
            finalists[row.scope_id].known.append(finalist(row))
        for row in connection.execute(_CHALLENGERS, wanted):
            found[row.scope_id].challengers.append(measurement_of(row, known.by_id[row.scope_id]))
    return {known.by_id[scope_id]: final for scope_id, final in found.items()}


def likely_winning_times(
    connection: Connection, known: ScopeList, scopes: Collection[Scope]
) -> dict[Scope, tuple[float, float | None]]:
    """The time of each latest final's likely winner, and its baseline's. It decodes no config.

    A scope is left out if it has no final, or a faster timing that its final did not know.
    """
    wanted = {"scopes": known.ids_of(scopes)}
    challenged = {row.scope_id for row in connection.execute(_CHALLENGERS, wanted)}
    rows: Iterable[Any] = connection.execute(_LIKELY_TIMES, wanted)
    return {known.by_id[at]: (own, theirs) for at, own, theirs in rows if at not in challenged}
