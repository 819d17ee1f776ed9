"""Filters the results that an export holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, Stored, StoredBuild, StoredFailure
from tiletune.model.outcomes.outcome import FAILURE_STATUSES, RUN_FAILURE_STATUSES
from tiletune.results.failures.listing import stored_failures
from tiletune.results.ranking import RankedTiming, ranking_with_stale
from tiletune.results.selection import Selection
from tiletune.results.validity.versions import renew_allowance


@dataclass(frozen=True)
class ResultFilter:
    selection: Selection
    job: int | None
    family: str | None
    # Only so many of each size's fastest, and no failures.
    top: int | None

    @property
    def narrows_scopes(self) -> bool:
        return bool(self.selection.wanted or self.selection.gpu)

    def scopes(self, outcomes: Outcomes) -> list[Scope]:
        """Outcomes for every size or GPU are included only if some size and GPU match."""
        scopes = self.selection.scopes(outcomes)
        if self.selection.gpu:
            anchors = [scope for scope in scopes if scope.gpu]
        elif self.selection.wanted.keys() & {"shape", "batch"}:
            anchors = [scope for scope in scopes if scope.problem]
        else:
            return scopes
        wanted = {wider for scope in anchors for wider in with_wider(scope)}
        return [scope for scope in scopes if scope in wanted]

    def timed(self, outcomes: Outcomes, scope: Scope) -> Iterator[RankedTiming]:
        """Best first. Stale timings are given only where the choice has no current ones."""
        if self.top:
            # Each size is judged as `best` judges it, however many came before.
            renew_allowance(outcomes)
        places = ranking_with_stale(outcomes, scope, confirm=bool(self.top)) if scope.gpu else ()
        taken = (place for place in places if self._takes(place.measurement))
        _, first_kind = next(groupby(taken, lambda place: place.is_stale), (None, iter(())))
        return islice(first_kind, self.top)

    def failed(
        self, outcomes: Outcomes, scopes: list[Scope], rejections: bool
    ) -> Iterator[StoredFailure]:
        statuses = FAILURE_STATUSES if rejections else RUN_FAILURE_STATUSES
        failed = stored_failures(outcomes, scopes, statuses) if self.top is None else ()
        return (stored for stored in failed if self._takes(stored))

    def built(self, outcomes: Outcomes, scopes: list[Scope]) -> Iterator[StoredBuild]:
        """The builds, stale ones included.

        The caller drops most before checking which are current.
        """
        return filter(self._takes, outcomes.builds(scopes) if self.top is None else ())

    def _takes(self, stored: Stored) -> bool:
        return self.job in (None, stored.job) and self.family in (None, stored.config.family)


def with_wider(scope: Scope) -> list[Scope]:
    """The scope, and the wider ones whose outcomes apply to it too."""
    return [scope, *scope.of_builds]
