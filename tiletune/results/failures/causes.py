"""Failures by cause, searched and in pages."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.queries.screenings import Screening
from tiletune.db.records import BriefFailure, Scope, StoredFailure
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.results.failures.knob_filter import KnobFilter
from tiletune.results.failures.listing import chosen_statuses
from tiletune.results.failures.rejections import rejected_in
from tiletune.results.validity.versions import current_failures


@dataclass(frozen=True)
class FailureSearch:
    """The failures that `tiletune failures` lists, in its order: rejections come last."""

    outcomes: Outcomes
    ran: list[BriefFailure]
    rejected: list[Screening]

    @classmethod
    def of(
        cls, outcomes: Outcomes, scopes: Collection[Scope], job: int | None, text: str | None
    ) -> "FailureSearch":
        """The current failures, or all that one job recorded.

        Each word of `text` must be in the explanation or its evidence, unless `text` is a prefix of
        the config's id.
        """
        ran = outcomes.brief_failures(scopes, job)
        if job is None:
            ran = current_failures(outcomes, ran)
        every = cls(outcomes, ran, rejected_in(outcomes, scopes, job))
        words = (text or "").lower().split()

        def has_words(failure: Failure) -> bool:
            evidence = json.dumps(failure.evidence, ensure_ascii=False)
            searched = f"{failure.cause} {failure.reason} {failure.fix} {evidence}".lower()
            return all(word in searched for word in words)

        id_start = re.fullmatch("[0-9a-f]{4,12}", " ".join(words))
        return every._where(has_words, id_start[0] if id_start else None) if words else every

    def narrowed(self, status: str | None, cause: str | None) -> "FailureSearch":
        if status is None and cause is None:
            return self
        statuses = chosen_statuses(status)
        return self._where(lambda each: each.status in statuses and cause in (None, each.cause))

    def with_knobs(self, knobs: KnobFilter) -> "FailureSearch":
        if not knobs:
            return self
        configs = self.outcomes.configs_by_id({each.config_id for each in self.ran})
        taken = {config.id for config in configs if knobs.takes(config)}
        return FailureSearch(
            self.outcomes,
            [each for each in self.ran if each.config_id in taken],
            [each.having(each.rejections[knobs.mask(each.rejections)]) for each in self.rejected],
        )

    def counts(self) -> Counter[tuple[Status, str]]:
        """By status and cause."""
        counts = Counter((each.failure.status, each.failure.cause) for each in self.ran)
        for each in self.rejected:
            for rule, count in each.rejections.counts().items():
                counts[Status.REJECTED, rule] += count
        return counts

    def page(self, limit: int, offset: int = 0) -> list[StoredFailure]:
        found = self.outcomes.failures_by_id([s.row_id for s in self.ran[offset : offset + limit]])
        offset = max(0, offset - len(self.ran))
        for each in self.rejected:
            found += each.having(each.rejections[offset : offset + limit - len(found)])
            offset = max(0, offset - len(each.rejections))
        return found

    def _where(self, test: Callable[[Failure], bool], or_id: str | None = None) -> "FailureSearch":
        # Many failures share one explanation.
        shared = {id(each.failure): each.failure for each in self.ran}
        passing = {key for key, failure in shared.items() if test(failure)}
        ran = [
            each
            for each in self.ran
            if id(each.failure) in passing or (or_id and each.config_id.startswith(or_id))
        ]
        rejected = []
        for each in self.rejected:
            mask = each.rejections.with_failure(test)
            if or_id:
                mask |= each.rejections.with_id(or_id)
            rejected.append(each.having(each.rejections[mask]))
        return FailureSearch(self.outcomes, ran, rejected)
