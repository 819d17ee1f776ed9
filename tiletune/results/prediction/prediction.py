"""Ranks configs for a size that was never measured, from the sizes that were.

A family's cost model says how a config's time changes with the size. The measurements show where
that model is wrong, and the correction is applied to similar configs at similar sizes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import log2

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.guesser import Guesser, Measured
from tiletune.results.ranking import ranking_of_any_age

# For each measured size, its best configs with their microseconds, the winner first.
Known = Mapping[Problem, Sequence[tuple[Config, float]]]

SIZES_DRAWN_ON = 6
CONFIGS_PER_SIZE = 32

# Below the smallest tile, or above enough tiles for many waves, an extent matters little.
_LEAST_EXTENT, _AMPLE_EXTENT = 16, 4096


def likeness(problem: Problem, other: Problem) -> float:
    """The similarity of two problems: 1 if they are the same, down to 0 if unrelated."""
    m, n, k = (
        abs(_scale(a) - _scale(b)) for a, b in zip(problem.extents, other.extents, strict=True)
    )
    batch = abs(_scale(_LEAST_EXTENT * problem.batch) - _scale(_LEAST_EXTENT * other.batch))
    distance = m + n + batch + k / 2 + problem.operation.distance(problem, other.operation, other)
    return 1 / (1 + distance) ** 3


def nearest(problem: Problem, known: Known) -> Known:
    """The measured sizes that a prediction is based on, the most similar first."""
    sizes = _most_similar(problem, known)[:SIZES_DRAWN_ON]
    return {other: known[other][:CONFIGS_PER_SIZE] for other in sizes}


def _most_similar(problem: Problem, others: Iterable[Problem]) -> list[Problem]:
    related = (other for other in others if likeness(problem, other))
    return sorted(related, key=lambda other: -likeness(problem, other))


def predict(problem: Problem, arch: str, known: Known) -> Iterator[Config]:
    """The built-in configs that are valid for the problem, the most promising first."""
    near, operation = nearest(problem, known), problem.operation
    for family in FAMILIES.values():
        if arch in family.archs and family.serves(operation) and not family.refusal(operation):
            yield from guesses(Space.of(family, {}, problem), problem, arch, near)


def guesses(
    space: Space,
    problem: Problem,
    arch: str,
    known: Known,
    has_passed: Callable[[Config], bool] = lambda _: False,
) -> dict[Config, float]:
    """Valid configs with their expected times, the fastest first.

    The rules are not applied again to a config that `has_passed` them.
    """
    measured = [
        Measured(other, likeness(problem, other), own)
        for other, timed in known.items()
        if (own := [each for each in timed if each[0].family == space.family.name])
    ]
    return Guesser(space, problem, arch, measured, has_passed).ranked()


def _scale(extent: int) -> float:
    doublings = log2(max(extent, _LEAST_EXTENT))
    return doublings - max(0, doublings - log2(_AMPLE_EXTENT)) / 2


def similar_sizes(outcomes: Outcomes, scope: Scope) -> Known:
    """The most similar first, with search times, since only finalists are timed again.

    Stale timings count too, so a size's own earlier leaders come first.
    """
    assert scope.problem
    families, known = outcomes.families or FAMILIES, {}
    sizes = {
        each.problem: each for each in outcomes.scopes if each.problem and each.gpu == scope.gpu
    }
    for other in _most_similar(scope.problem, sizes) if scope.gpu else ():
        ranked = islice(ranking_of_any_age(outcomes, sizes[other]), CONFIGS_PER_SIZE)
        timed = [
            (
                families[entry.config.family].completed(entry.config),
                entry.measurement.timing.median_us,
            )
            for entry in ranked
            if entry.config.family in families
        ]
        if timed:
            known[other] = timed
        if len(known) == SIZES_DRAWN_ON:
            break
    return known
