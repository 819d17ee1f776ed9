"""The fastest configs of many sizes, as results for the user."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import islice

from tiletune.db.engine.database import Location, database_path
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.objective import TIME
from tiletune.results.energy import ranking_by_energy
from tiletune.results.ranking import Result, ranking_of_any_age, ranking_with_stale
from tiletune.results.reproduce import refresh_command
from tiletune.results.validity.versions import is_current

# For this many, reading every finalist is quicker than finding the likely winners.
_FEW_SCOPES = 32
_MOST_SIZES_CHECKED = 32


def top_results(
    outcomes: Outcomes,
    scopes: Collection[Scope],
    top: int,
    db: Location,
    is_barred: Callable[[Config, Scope, str], bool] = lambda *_: False,
    objective: str = TIME,
) -> dict[Scope, list[Result]]:
    """The `top` best of each scope that has a timing: the current ones, and then the stale."""
    found: dict[Scope, list[Result]] = {}
    is_many = len(scopes) > _FEW_SCOPES
    outcomes.prefetch_finals(scopes, for_winners=is_many and top == 1 and objective == TIME)
    if is_many:
        outcomes.prefetch_wrong_results()
    is_shipped = database_path(db) == SHIPPED
    for scope in scopes:
        last_winner = next(ranking_of_any_age(outcomes, scope), None) if scope.gpu else None
        if last_winner is None:
            continue
        is_outdated = not is_current(outcomes, last_winner.measurement, confirm=True)
        rank = ranking_with_stale if objective == TIME else ranking_by_energy
        ranked = rank(outcomes, scope, confirm=True)
        allowed = (e for e in ranked if not is_barred(e.config, scope, e.measurement.version))
        for entry in islice(allowed, top):
            is_due = entry.is_stale or is_outdated
            command = refresh_command(scope, outcomes.kernel(scope), db) if is_due else None
            result = replace(entry.result(), shipped=is_shipped, command=command)
            found.setdefault(scope, []).append(result)
    return found


def first_won(
    outcomes: Outcomes, configs: Collection[Config], scopes: Sequence[Scope]
) -> Scope | None:
    """The first scope whose winner is one of the configs. Give the likeliest scopes first."""
    outcomes.prefetch_finals(checked := scopes[:_MOST_SIZES_CHECKED])
    for scope in checked:
        winner = next(ranking_with_stale(outcomes, scope), None)
        if winner and winner.config in configs:
            return scope
    return None
