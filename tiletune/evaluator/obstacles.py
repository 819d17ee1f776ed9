"""Why the rules pass no config at all for a problem."""

from collections.abc import Collection
from functools import lru_cache
from itertools import islice

from tiletune.cute.rules import RULES
from tiletune.evaluator.bulk_screening import BulkScreen, SpaceVerdicts, screen_space, suits_bulk
from tiletune.evaluator.screening import as_failure, rejection_of, screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.family import Family
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.outcome import Failure
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

_SEED_CONFIGS = 16


def last_obstacle(rejections: Rejections) -> Failure:
    """The failure of the configs that got furthest. Earlier rules only weeded out the others."""
    ranks = {rule.name: rank for rank, rule in enumerate(RULES)}
    return max(rejections.failures, key=lambda each: ranks.get(each.cause, -1))


def obstacle_to(problem: Problem, archs: Collection[str] = ()) -> Failure | None:
    """Why no family takes the problem on any of these architectures. None if one may.

    The default architecture is that of a job with no GPU.
    """
    families = [family for family in FAMILIES.values() if family.serves(problem.operation)]
    archs = sorted(archs) or [family.archs[0] for family in families[:1]]
    pairs = [(family, arch) for family in families for arch in archs if arch in family.archs]
    # A seed config usually passes, which saves screening any space.
    if any(_takes_a_seed_config(family, arch, problem) for family, arch in pairs):
        return None
    obstacles = []
    for family, arch in pairs:
        if not (obstacle := _obstacle_in(family, arch, problem)):
            return None
        obstacles.append(obstacle)
    return next(iter(obstacles), None)


def explained(obstacle: Failure) -> str:
    return f"{obstacle.reason} Rule: {obstacle.cause}. Fix: {obstacle.fix}."


def _takes_a_seed_config(family: Family, arch: str, problem: Problem) -> bool:
    operation, size = problem.operation, problem.extents
    if family.refusal(operation):
        return False
    seeds = family.seed_configs(problem, Space.of(family, {}, problem).values)
    configs = (family.config(**knobs) for knobs in islice(seeds, _SEED_CONFIGS))
    return not all(rejection_of(family, config, arch, operation, size) for config in configs)


def _obstacle_in(family: Family, arch: str, problem: Problem) -> Failure | None:
    operation, size = problem.operation, problem.extents
    if refusal := family.refusal(operation):
        return as_failure(refusal)
    space = Space.of(family, {}, problem)
    if not suits_bulk(family):
        passed = screen(space, range(space.size), arch, operation).passed
        each = screen(space, passed, arch, operation, size)
        return None if each.passed else next((one.failure for one in each.rejections), None)
    if not (screened := _screened(family, tuple(space.values.items()), arch, operation)):
        return None
    general, bulk = screened
    sized = bulk.screen(general.passed, size)
    return None if sized.passed else last_obstacle(sized.rejections or general.rejections)


# A job's sizes share a few spaces, and screening one takes half a second.
@lru_cache(maxsize=8)
def _screened(
    family: Family,
    values: tuple[tuple[str, tuple[KnobValue, ...]], ...],
    arch: str,
    operation: Operation,
) -> tuple[SpaceVerdicts, BulkScreen] | None:
    return screen_space(Space(family, dict(values)), arch, operation)
