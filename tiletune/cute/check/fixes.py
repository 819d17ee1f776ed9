"""Tries each fix that a rule proposes on the whole description, and keeps those that work.

A rule sees only its own fields, so its fix may break another rule, or mend only one operand.
"""

import re
from functools import partial

from tiletune.cute.check.builder import with_builder_picks
from tiletune.cute.check.edits import cost, edits_of
from tiletune.cute.check.fields import (
    read_description,
    with_defaults,
    with_implied_fields,
    write_description,
)
from tiletune.cute.check.settings import Fields, names_a_setting, settings_between, with_settings
from tiletune.cute.rules import RULES, validate
from tiletune.model.errors import InputError
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding

NO_FIX = "none was found that leaves the other fields as they are"

_RULES = {rule.name: rule for rule in RULES}
_MOST_TRIES = 8
# The field that advice in words is about: the first one that it names.
_SUBJECTS = {
    "MMA tile": "mma_tile",
    "smem atom": "smem_atom",
    "AtomLayout": "atom_layout",
    "warpgroups": "atom_layout",
    "atoms": "atom_layout",
    "atom": "mma_atom",
    "B, M or S": "swizzle",
    **{name: name for name in Description._fields},
}
_SUBJECT = re.compile(rf"\b(?:{'|'.join(_SUBJECTS)})\b")
# A builder derives these, so its user cannot set them.
_PICKED = ("mma_atom", "atom_layout", "producer_threads", "consumer_teams")


class _Trials:
    """Edits of one description, judged against one of its findings."""

    def __init__(self, given: Description, finding: Finding, findings: list[Finding]) -> None:
        self.fields, self.kernel = write_description(given), with_defaults(given)
        self.rule = _RULES[finding.rule]
        self.tolerated = {each.rule for each in findings} - {finding.rule}

    def passes(self, fields: Fields) -> bool:
        """Whether the finding is gone, and no new error has come."""
        if "schedule" in fields and any(x in fields and x not in self.fields for x in _PICKED):
            return False
        try:
            findings = validate(with_implied_fields(read_description(fields)))
        except InputError:
            return False
        return not any(
            each.rule == self.rule.name
            or (each.severity == "error" and each.rule not in self.tolerated)
            for each in findings
        )

    def spell(self, fields: Fields) -> str:
        return " and ".join(settings_between(self.fields, fields))

    def edit_of(self, field: str) -> str | None:
        """The cheapest edit of this field that passes."""
        edits = [x for x in edits_of(self.kernel, field) if not self.rule(with_builder_picks(x))]
        before = write_description(self.kernel)
        for edited in sorted(edits, key=partial(cost, self.kernel))[:_MOST_TRIES]:
            changes = {
                x: new for x, new in write_description(edited).items() if new != before.get(x)
            }
            if self.passes(self.fields | changes):
                return self.spell(self.fields | changes)
        return None

    def tried(self, proposal: str) -> str | None:
        """The proposal if it passes. Advice in words is given with a setting that does."""
        if names_a_setting(proposal):
            return proposal if self.passes(with_settings(self.fields, proposal)) else None
        subject = _SUBJECT.search(proposal)
        setting = subject and self.edit_of(_SUBJECTS[subject[0]])
        return f"{proposal} ({setting})" if setting else None

    def part_of(self, changes: Fields) -> str | None:
        """Those of the nearest valid description's changes that this finding needs."""
        if not changes or not self.passes(self.fields | changes):
            return None
        for field in list(changes):
            fewer = {name: value for name, value in changes.items() if name != field}
            if self.passes(self.fields | fewer):
                return self.part_of(fewer)
        return self.spell(self.fields | changes)


def tried_fix(
    given: Description, finding: Finding, findings: list[Finding], changes: Fields
) -> str:
    """A fix each of whose alternatives clears the finding, and brings no new error.

    If no setting does, it is the rule's advice in words.
    """
    trials, proposals = _Trials(given, finding, findings), finding.fix.split(", or ")
    if passing := list(filter(None, map(trials.tried, proposals))):
        return ", or ".join(passing)
    edits = filter(None, map(trials.edit_of, trials.rule.reads))
    found = trials.part_of(changes) or next(edits, None)
    return found or ", or ".join(x for x in proposals if not names_a_setting(x)) or NO_FIX
