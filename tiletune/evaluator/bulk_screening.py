"""Applies the static rules to a whole space at once, with the verdicts of `screen`.

A rule runs once for each distinct value of the fields that it reads, and only where no earlier rule
has found anything. Arrays carry its answers to the configs.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.cute.rules import RULES, SIZE_RULES
from tiletune.cute.rules.rule import Rule
from tiletune.evaluator.screening import as_failure
from tiletune.kernels.described_space import DescribedSpace, describe_space
from tiletune.kernels.family import Family
from tiletune.kernels.space import Space
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.operation import Operation

Indices = NDArray[np.intp]
Size = tuple[int, int, int]

_NO_FINDING = -1


class SpaceVerdicts(NamedTuple):
    """Configs are given by their index in the space."""

    passed: list[int]
    # Those of them that drew a warning.
    warned: list[int]
    rejections: Rejections


def suits_bulk(family: Family) -> bool:
    """A family's own rules may read any knob, so they need each config."""
    kind = type(family)
    return (kind.violation, kind.undescribed_error) == (Family.violation, Family.undescribed_error)


def screen_space(
    space: Space, arch: str, operation: Operation, enforce: bool = True
) -> "tuple[SpaceVerdicts, BulkScreen] | None":
    """The verdicts of the rules for every size, and a screen for the rules on sizes.

    None if the family has rules of its own, or the space has too many descriptions.
    """
    if not suits_bulk(space.family):
        return None
    # `describe` need not work for an operation that the family refuses.
    blank = DescribedSpace([Description()], np.zeros(space.size, np.intp))
    described = blank if space.family.refusal(operation) else describe_space(space, arch, operation)
    if not described:
        return None
    bulk = BulkScreen(space, operation, described)
    return bulk.screen(range(space.size), None, enforce), bulk.for_sizes()


class BulkScreen:
    def __init__(self, space: Space, operation: Operation, described: DescribedSpace) -> None:
        self._space, self._operation = space, operation
        self._descriptions, self._positions = described
        self._columns: dict[str, Indices] = {}

    def for_sizes(self) -> "BulkScreen":
        """A far smaller screen, with only the descriptions that the rules on sizes tell apart."""
        fields = {field for rule in SIZE_RULES for field in rule.reads}
        firsts, groups = self._groups(fields, np.arange(len(self._descriptions)))
        described = DescribedSpace(firsts, groups[self._positions])
        return BulkScreen(self._space, self._operation, described)

    def screen(
        self, indices: Sequence[int], size: Size | None = None, enforce: bool = True
    ) -> SpaceVerdicts:
        """As `screening.screen`, for indices in ascending order."""
        space, chosen = self._space, np.asarray(indices, np.intp)
        if refusal := space.family.refusal(self._operation):
            findings, numbers, enforce = [refusal], np.zeros(len(chosen), np.intp), True
        else:
            findings, numbers = self._worst_findings(self._positions[chosen], size)
        # The last entry is for _NO_FINDING.
        rejects = np.array([*(enforce and each.severity == "error" for each in findings), False])
        is_rejected = rejects[numbers]
        rejections = Rejections.of_arrays(
            space.family.name,
            space.values,
            space.family.fixed_defaults,
            list(map(as_failure, findings)),
            indices=chosen[is_rejected],
            numbers=numbers[is_rejected],
            id_bytes=space.id_bytes(chosen[is_rejected]),
        )
        is_warned = ~is_rejected & (numbers != _NO_FINDING)
        return SpaceVerdicts(chosen[~is_rejected].tolist(), chosen[is_warned].tolist(), rejections)

    def _worst_findings(
        self, positions: Indices, size: Size | None
    ) -> tuple[list[Finding], Indices]:
        """The distinct findings, and the number of the worst one at each of these positions."""
        rules = RULES if not size else SIZE_RULES if self._operation.is_gemm else ()
        findings: dict[Finding, int] = {}
        worst = np.full(len(self._descriptions), _NO_FINDING)
        clean = np.flatnonzero(np.bincount(positions))
        for rule in sorted(rules, key=lambda each: each.severity != "error"):
            firsts, groups = self._groups(rule.reads, clean)
            found = (_apply(rule, description, size) for description in firsts)
            numbers = [findings.setdefault(f, len(findings)) if f else _NO_FINDING for f in found]
            worst[clean] = np.array(numbers, np.intp)[groups]
            clean = clean[worst[clean] == _NO_FINDING]
        return list(findings), worst[positions]

    def _groups(
        self, fields: Iterable[str], positions: Indices
    ) -> tuple[list[Description], Indices]:
        """A description for each distinct value of these fields, and each position's number."""
        keys = np.zeros(len(positions), np.intp)
        for field in fields:
            if (column := self._column(field)[positions]).any():
                # Numbering them afresh keeps the product from overflowing.
                combined = keys * len(self._descriptions) + column
                keys = np.unique(combined, return_inverse=True)[1]
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        return [self._descriptions[at] for at in positions[firsts].tolist()], groups

    def _column(self, field: str) -> Indices:
        """For each description, the number of its value of this field."""
        if field not in self._columns:
            values = list(map(itemgetter(Description._fields.index(field)), self._descriptions))
            numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
            self._columns[field] = np.fromiter(map(numbers.__getitem__, values), np.intp)
        return self._columns[field]


def _apply(rule: Rule, description: Description, size: Size | None) -> Finding | None:
    if "problem" in rule.reads:
        description = description._replace(problem=size)
    is_known = all(getattr(description, field) is not None for field in rule.needs)
    return rule(description) if is_known else None
