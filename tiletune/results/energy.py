"""Orders a size's finalists by the joules of a call."""

from collections.abc import Iterator

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.model.outcomes.objective import ENERGY
from tiletune.results.ranking import RankedTiming, finalists, forbidden_configs, ranking
from tiletune.results.validity.wrong_results import has_failed


def has_energy(outcomes: Outcomes, scope: Scope) -> bool:
    """Whether the latest final measured it."""
    final = outcomes.latest_final(scope)
    return final is not None and any(timing.energy_j for _, timing in final.finalists)


def ranking_by_energy(
    outcomes: Outcomes, scope: Scope, confirm: bool = False
) -> list[RankedTiming]:
    """The least first, and the stale last. It is empty unless the latest final measured energy."""
    if not has_energy(outcomes, scope):
        return []
    forbidden = forbidden_configs(outcomes, scope)
    entries = [
        entry
        for entry in finalists(outcomes, scope, confirm)
        if entry.timing.energy_j and entry.config.id not in forbidden
        if not (entry.is_stale and has_failed(outcomes, entry.config, scope))
    ]
    return sorted(entries, key=lambda entry: (entry.is_stale, entry.timing.energy_j))


def ranking_for(outcomes: Outcomes, scope: Scope, objective: str) -> Iterator[RankedTiming]:
    """The current timings by a job's objective. Those with no energy follow, by time."""
    by_energy = ranking_by_energy(outcomes, scope) if objective == ENERGY else []
    yield from (leaders := [entry for entry in by_energy if not entry.is_stale])
    placed = {entry.config for entry in leaders}
    yield from (entry for entry in ranking(outcomes, scope) if entry.config not in placed)
