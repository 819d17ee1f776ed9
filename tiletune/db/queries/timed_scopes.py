"""Lists the scopes that have timings."""

from sqlalchemy import func, select

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.db.schema.tables import among, finals, measurements, not_superseded, retimings, scopes

_FASTEST_IN_SCOPE = (
    select(measurements.c.time_us)
    .where(measurements.c.scope_id == scopes.c.id, not_superseded(measurements))
    .order_by(measurements.c.time_us)
    .limit(1)
    .scalar_subquery()
)


def timed_scopes(outcomes: Outcomes) -> list[Scope]:
    """The scopes with a measurement, current or stale, oldest first."""
    query = select(scopes.c.id.label("scope_id")).where(_FASTEST_IN_SCOPE.is_not(None))
    return [scope for _, scope in outcomes.rows(query.order_by(scopes.c.id))]


def scopes_with_energy(outcomes: Outcomes) -> list[Scope]:
    """The scopes in which any final measured energy, oldest first."""
    query = select(finals.c.scope_id).join(retimings).where(retimings.c.energy_j.is_not(None))
    return [scope for _, scope in outcomes.rows(query.distinct().order_by(finals.c.scope_id))]


def scopes_of_config(outcomes: Outcomes, config_id: str) -> list[Scope]:
    """The scopes in which a config was timed, those where it did best in a final first."""
    own, rival = retimings.alias(), retimings.alias()
    is_ahead = (rival.c.final_id == own.c.final_id) & (rival.c.time_us < own.c.time_us)
    place = select(func.count()).where(is_ahead).scalar_subquery()
    timed = select(measurements.c.id, measurements.c.scope_id).filter_by(config_id=config_id)
    scope_ids = dict(outcomes.connection.execute(timed.where(not_superseded(measurements))).all())
    placed = select(own.c.measurement_id).where(among(own.c.measurement_id, scope_ids))
    best_first = outcomes.connection.scalars(placed.order_by(place, own.c.id.desc()))
    ordered = [*map(scope_ids.__getitem__, best_first), *sorted(scope_ids.values(), reverse=True)]
    known = outcomes.scope_list.by_id
    return [known[scope_id] for scope_id in dict.fromkeys(ordered) if scope_id in known]


def scopes_timed_by(outcomes: Outcomes, job: int) -> list[Scope]:
    """The scopes in which a job timed something, the latest first."""
    query = select(measurements.c.scope_id).filter_by(job_id=job).group_by(measurements.c.scope_id)
    return [scope for _, scope in outcomes.rows(query.order_by(func.max(measurements.c.id).desc()))]
