"""Applies many rules with few cache look-ups, so that a job can validate its whole space."""

from collections.abc import Callable
from functools import lru_cache
from itertools import compress, repeat
from operator import is_
from typing import Any, NamedTuple

from tiletune.cute.rules.rule import MEMO_ENTRIES, Rule
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding

# Sorts errors before warnings, and then in the order of RULES.
Rank = tuple[bool, int]


class _Batch(NamedTuple):
    """Rules that read a subset of the first rule's fields, and so can share its cache key."""

    key: Callable[[Description], Any]
    rules: list[tuple[Rank, Rule]]
    answers: dict[Any, list[tuple[Rank, Finding]]]

    def ask(self, description: Description) -> list[tuple[Rank, Finding]]:
        if len(self.answers) >= MEMO_ENTRIES:
            self.answers.clear()
        found = [(rank, finding) for rank, rule in self.rules if (finding := rule(description))]
        self.answers[self.key(description)] = found
        return found


@lru_cache(maxsize=64)
def _batches(rules: tuple[Rule, ...], is_unknown: tuple[bool, ...]) -> list[_Batch]:
    """Drops the rules that lack a field, which is the same for most configs of a family."""
    unknown = set(compress(Description._fields, is_unknown))
    batches: list[_Batch] = []
    for position, rule in sorted(enumerate(rules), key=lambda pair: -len(pair[1].reads)):
        if unknown.intersection(rule.needs):
            continue
        # Take the last batch that fits: it reads the fewest fields, so has the fewest keys.
        fitting = (b for b in reversed(batches) if set(rule.reads) <= set(b.rules[0][1].reads))
        if (batch := next(fitting, None)) is None:
            batches.append(batch := _Batch(rule.key, [], {}))
        batch.rules.append(((rule.severity != "error", position), rule))
    return batches


def apply_rules(rules: tuple[Rule, ...], description: Description) -> list[Finding]:
    found: list[tuple[Rank, Finding]] = []
    for batch in _batches(rules, tuple(map(is_, description, repeat(None)))):
        known = batch.answers.get(batch.key(description))
        found += batch.ask(description) if known is None else known
    return [finding for _, finding in sorted(found)]
