"""Works out which configs the rules reject, from what the jobs stored of their spaces."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from tiletune.cute.rules import RULES_VERSION, is_unchanged
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.queries.screenings import Screening, read_screenings
from tiletune.db.records import Scope, StoredFailure
from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES, family_of
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.rejections import Rejections


def rejected_in(
    outcomes: Outcomes, scopes: Collection[Scope], job: int | None = None
) -> list[Screening]:
    """The current rejections, or all that one job recorded, newest first."""
    stored = read_screenings(outcomes, scopes, job)
    return current_screenings(outcomes, stored) if job is None else stored[::-1]


def rejections_of(
    outcomes: Outcomes, config: Config
) -> tuple[list[StoredFailure], list[StoredFailure]]:
    """A config's current rejections, and those that expired when a rule changed. Newest first."""
    own = [each.having(each.rejections.of_config(config)) for each in read_screenings(outcomes)]
    current = [stored for each in current_screenings(outcomes, own) for stored in each]
    scopes = {stored.scope for stored in current}
    return current, [stored for each in own[::-1] if each.scope not in scopes for stored in each]


def current_screenings(outcomes: Outcomes, stored: list[Screening]) -> list[Screening]:
    """The rejections by today's rules, each under the first job that found it. Newest first."""
    found: list[Screening] = []
    known: defaultdict[Scope, list[Rejections]] = defaultdict(list)
    # The current rules' screenings go first, which leaves the fewest to check again.
    for each in sorted(stored, key=lambda each: each.rules_version != RULES_VERSION):
        if each.rejections and _is_todays_edition(outcomes, each):
            new = each.having(each.rejections.without(known[each.scope]))
            for rejections in filter(None, _by_todays_rules(new)):
                known[each.scope].append(rejections)
                found.append(each.having(rejections))
    return sorted(found, key=lambda each: each.job)[::-1]


def _is_todays_edition(outcomes: Outcomes, screening: Screening) -> bool:
    family = family_of(outcomes, screening.rejections.family, screening.scope)
    return screening.rules_edition == family.rules_edition


def _by_todays_rules(screening: Screening) -> Iterator[Rejections]:
    """Checks again what a changed rule had rejected, if the family is available."""
    rejections, scope = screening.rejections, screening.scope
    holds = rejections.with_failure(lambda each: is_unchanged(each.cause, screening.rules_version))
    yield rejections[holds]
    family = FAMILIES.get(rejections.family)
    if family and not holds.all():
        space = Space(family, {name: tuple(each) for name, each in rejections.values.items()})
        indices = rejections[~holds].entries["index"].tolist()
        size = scope.problem.extents if scope.problem else None
        again = screen(space, indices, scope.arch, scope.operation, size).rejections
        yield Rejections.of(family.name, space.values, rejections.defaults, again)
