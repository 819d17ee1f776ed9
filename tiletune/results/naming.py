"""Works out which config a question is about, from its id or from its knobs."""

import re

from tiletune.db.engine.database import Location, database_path
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.queries.screenings import configs_starting
from tiletune.db.records import Scope
from tiletune.kernels import families_for, family_of
from tiletune.kernels.space import KnobChoices, chosen_values
from tiletune.model.errors import InputError, NotFoundError
from tiletune.model.kernels.config import Config
from tiletune.model.problems.operation import Operation
from tiletune.results.selection import Selection


def config_by_id(outcomes: Outcomes, given: str, db: Location) -> Config:
    prefix = given.strip().lower()
    if not re.fullmatch(r"[0-9a-f]{1,12}", prefix):
        raise InputError(f"{given!r} is not a config id: those are 12 hexadecimal digits")
    matches = configs_starting(outcomes, prefix, limit=2)
    if not matches:
        advice = "name one that was never tried with --set"
        if holder_of(prefix, db) != db:
            advice = f"it is among the shipped results, so add --db {SHIPPED}"
        raise NotFoundError(f"{database_path(db)} has no config {prefix}: {advice}")
    if len(matches) > 1:
        raise InputError(f"more than one config id starts with {prefix}: give more digits")
    return matches[0]


def config_by_knobs(
    outcomes: Outcomes, choices: KnobChoices, family: str | None, selection: Selection
) -> tuple[Config, Scope]:
    """The config and the scope that it would have. Knobs that are left out have their defaults."""
    scopes = selection.scopes(outcomes)
    operation = selection.problem.operation
    if selection.kernel:
        recorded = [scope for scope in scopes if outcomes.kernel(scope)]
        if not recorded:
            raise NotFoundError(f"no job has tuned {selection.kernel}")
        named = family_of(outcomes, selection.kernel, recorded[-1])
        operation = recorded[-1].operation
    else:
        named = families_for(operation, family or None)[0]
    arch = next((s.arch for s in reversed(scopes) if s.arch in named.archs), named.archs[0])
    chosen = chosen_values(named.name, named.knobs, choices)
    if several := [knob for knob, values in chosen.items() if len(values) > 1]:
        raise InputError(f"one config has one value of {several[0]}")
    config = named.config(**{knob: values[0] for knob, values in chosen.items()})
    return config, _scope_for(arch, operation, selection, scopes)


def _scope_for(arch: str, operation: Operation, selection: Selection, known: list[Scope]) -> Scope:
    if "shape" not in selection.wanted:
        return Scope(arch, operation)
    problem = selection.problem.doing(operation)
    gpus = [scope.gpu for scope in known if scope.problem == problem and scope.gpu]
    return Scope(arch, operation, problem, gpus[-1] if gpus else None)


def holder_of(config_id: str | None, db: Location) -> Location:
    """The database that has this config: `db`, unless only the shipped results have it."""
    prefix = (config_id or "").strip().lower()
    for place in (db, SHIPPED) if prefix.isalnum() and prefix.isascii() else ():
        with reading_outcomes(place) as outcomes:
            if configs_starting(outcomes, prefix, limit=1):
                return place
    return db
