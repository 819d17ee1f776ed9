"""Finds the working config that is nearest to a failing one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, Stored
from tiletune.kernels import family_of
from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.results.validity.versions import is_current
from tiletune.results.validity.wrong_results import wrong_result_against

# A database may hold millions of timings, so only this many of each kind are read.
_AT_THE_SAME_SIZE = 20_000
_ELSEWHERE = 250
_ADJACENT = 64


@dataclass(frozen=True)
class Neighbour:
    """The working config that differs from another in the fewest knobs.

    Attributes:
        config_id: Its id.
        config: Its knobs.
        changes: Its values of the knobs that differ.
        shape: The size at which it was timed. None if it has only been compiled.
        time_us: Its time in the search at that size, or None.
    """

    config_id: str
    config: Mapping[str, KnobValue]
    changes: Mapping[str, KnobValue]
    shape: str | None
    time_us: float | None

    @classmethod
    def of(cls, stored: Stored, config: Config) -> "Neighbour":
        problem = stored.scope.problem
        return cls(
            stored.config.id,
            stored.config.knobs,
            {k: v for k, v in stored.config.knobs.items() if config.knobs.get(k) != v},
            problem.shape if problem else None,
            stored.time_us,
        )


def working(outcomes: Outcomes, family: str, scopes: Iterable[Scope], enough: int) -> list[Stored]:
    """Timings from the newest scopes, fastest first. Stale ones are included."""
    left = [scope for scope in scopes if scope.gpu]
    found: list[Stored] = []
    step = 2
    while left and len(found) < enough:
        timed = islice(outcomes.measurements(left[-step:]), enough)
        found += [each for each in timed if each.config.family == family]
        left, step = left[:-step], 4 * step
    return sorted(found, key=lambda each: each.time_us or 0)


def compiled(outcomes: Outcomes, family: str, scope: Scope, most: int) -> list[Stored]:
    built = islice(outcomes.builds(scope.of_builds), most)
    return [each for each in built if each.config.family == family]


def alike(outcomes: Outcomes, scope: Scope) -> list[Scope]:
    """The scopes of the same operation and GPU, at any size."""
    return [
        each
        for each in outcomes.scope_list.doing(scope.operation)
        if each.arch == scope.arch and (scope.gpu is None or each.gpu == scope.gpu)
    ]


def nearest_working(
    outcomes: Outcomes, config: Config, scope: Scope, or_compiled: bool
) -> Neighbour | None:
    """Prefers a config that worked at the same size, and of equally near ones the fastest.

    With `or_compiled`, a config that only compiled will do if nothing has been run.
    """
    own = config.knobs.items()
    for candidates in _candidates(outcomes, config, scope, or_compiled):
        others = [each for each in candidates if each.config.id != config.id]
        others.sort(key=lambda each: (len(each.config.knobs.items() - own), each.time_us or 0))
        for each in others:
            if is_current(outcomes, each) and not wrong_result_against(outcomes, each):
                return Neighbour.of(each, config)
    return None


def _candidates(
    outcomes: Outcomes, config: Config, scope: Scope, or_compiled: bool
) -> Iterator[list[Stored]]:
    """Lists of candidates in order of preference. Each is read only if the last had none."""
    if scope.problem:
        same_size = [
            each
            for each in outcomes.scope_list.holding_at(scope.problem.shape)
            if (each.arch, each.problem) == (scope.arch, scope.problem)
            and scope.gpu in (None, each.gpu)
        ]
        yield working(outcomes, config.family, same_size, _AT_THE_SAME_SIZE)
    family = family_of(outcomes, config.family, scope)
    near = outcomes.measurements(alike(outcomes, scope), _one_knob_away(family, config))
    adjacent: list[Stored] = list(islice(near, _ADJACENT))
    yield adjacent
    timed = working(outcomes, config.family, alike(outcomes, scope), _ELSEWHERE)
    yield timed
    if or_compiled and not timed and not adjacent:
        yield compiled(outcomes, config.family, scope, _AT_THE_SAME_SIZE)


def _one_knob_away(family: Family, config: Config) -> list[str]:
    """The ids of the configs that differ in one knob, for each knob's first usual values."""
    return [
        family.config(**{**config.knobs, knob.name: value}).id
        for knob in family.knobs
        for value in {knob.default, *knob.values[:_ADJACENT]} - {config.knobs.get(knob.name)}
    ]
