"""The space that a job searched at one size, and which of its configs the rules passed.

A job stores only the rejections that are new to the database, so every job's are read.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.queries.screenings import Screening, read_screenings
from tiletune.db.records import Scope, StoredJob
from tiletune.kernels import FAMILIES, family_of
from tiletune.kernels.family import Family
from tiletune.kernels.space import Space
from tiletune.model.errors import InputError
from tiletune.model.outcomes.rejections import ENTRY, Rejections


@dataclass(frozen=True)
class SearchedSpace:
    space: Space
    valid: int
    # Any rejection that may apply to it.
    rejections: list[Rejections]

    def rejected(self) -> list[Rejections]:
        """Only those of its own configs, each once."""
        whole = _whole(self.space)
        found: list[Rejections] = []
        for each in self.rejections:
            found.append(each.without([each.without([whole]), *found]))
        return found


class SearchedSpaces:
    def __init__(self, outcomes: Outcomes, job: StoredJob) -> None:
        self._outcomes, self._job = outcomes, job
        self._order = job.request.get("order") or {}
        self._screenings: dict[Scope, list[Screening]] = {}
        # What is valid at any size. Many of a job's sizes share a space.
        self._valid: dict[object, Rejections] = {}

    def at(self, scope: Scope) -> SearchedSpace | None:
        """Of a size that the job has screened. None if the job's record is not whole."""
        if not (self._order and self._job.checkpoint and self._order.get("validate", True)):
            return None
        found = None
        # As the job does, take the first family that has a valid config.
        for family in self._families(scope):
            # The knobs may be another family's, or may have changed since.
            with suppress(InputError):
                found = self._screened(self._space(family, scope), scope)
                if not found or found.valid:
                    break
        return found

    def _families(self, scope: Scope) -> list[Family]:
        operation = scope.operation
        if name := operation.kernel or self._order.get("family"):
            return [family_of(self._outcomes, name, scope)]
        serving = [f for f in FAMILIES.values() if f.serves(operation) and scope.arch in f.archs]
        return [family for family in serving if not family.refusal(operation)] or serving[:1]

    def _space(self, family: Family, scope: Scope) -> Space:
        assert scope.problem
        shape, sizes = scope.problem.shape, self._order["sizes"]
        is_for_a_range = any(size["shape"] == shape and size.get("tokens") for size in sizes)
        settled = family.for_ragged_sizes if is_for_a_range else {}
        return Space.of(family, {**settled, **(self._order["knobs"] or {})}, scope.problem)

    def _screened(self, space: Space, scope: Scope) -> SearchedSpace | None:
        general = self._rejections(scope.for_any_problem, space.family)
        sized = self._rejections(Scope(scope.arch, scope.operation, scope.problem), space.family)
        if _has_unscreened_value(space, general + sized):
            return None
        key = scope.for_any_problem, space.family.name, *space.values.values()
        if key not in self._valid:
            # The largest go first, which leaves the fewest configs to look up in the others.
            self._valid[key] = _whole(space).without(sorted(general, key=len, reverse=True))
        return SearchedSpace(space, len(self._valid[key].without(sized)), general + sized)

    def _rejections(self, scope: Scope, family: Family) -> list[Rejections]:
        """By the rules that the job ran with: those of the latest screening up to it."""
        if scope not in self._screenings:
            self._screenings[scope] = read_screenings(self._outcomes, [scope])
        own = [each for each in self._screenings[scope] if each.rejections.family == family.name]
        if all(each.job != self._job.id for each in own):
            # A user's constraints may since have been edited so as to reject nothing.
            own = [each for each in own if each.rules_edition == family.rules_edition]
        # A job that was resumed may rely on a later job's screening.
        latest = [each for each in own if each.job <= self._job.id][-1:] or own[:1]
        rules = {(each.rules_version, each.rules_edition) for each in latest}
        return [s.rejections for s in own if (s.rules_version, s.rules_edition) in rules]


def _has_unscreened_value(space: Space, rejections: list[Rejections]) -> bool:
    """A family may have gained values since the job, and their configs would all seem valid."""
    return bool(rejections) and any(
        set(values).difference(*(each.values.get(name, ()) for each in rejections))
        for name, values in space.values.items()
    )


def _whole(space: Space) -> Rejections:
    """Every config of the space, in the form that rejections can be taken away from."""
    entries = np.zeros(space.size, ENTRY)
    entries["index"] = np.arange(space.size)
    return Rejections(space.family.name, space.values, space.family.fixed_defaults, [], entries)
