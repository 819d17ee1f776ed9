"""Applies the rules to a user's description."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tiletune.cute.check.builder import with_builder_picks
from tiletune.cute.check.fields import FIELDS, with_defaults, write_description
from tiletune.cute.check.files import read_descriptions
from tiletune.cute.check.fixes import tried_fix
from tiletune.cute.check.nearest import nearest_valid
from tiletune.cute.check.settings import settings_between
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.hardware.umma import UMMA_ARCHS
from tiletune.cute.rules import RULES, validate
from tiletune.cute.rules.rule import Rule
from tiletune.cute.rules.triton import TRITON
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding

# If one of these is left out, the kernel is taken not to use the feature.
_OPTIONAL_FEATURES = {"cluster", "smem_offset", "buffers_sized_by", "val_layout", "schedule"}
_OPTIONAL_FEATURES |= {"language", "shared_bytes", *set(Description._fields).difference(FIELDS)}
_WARP_LEVEL_FIELDS = {
    "mma_tile",
    "smem_atom",
    "copy_bits",
    "copy_threads",
    "copy_values",
    "smem_copy_atom",
    "k_blocks_from",
}
# Triton's compiler chooses all of these, and a collective builder most.
_COMPILERS_FIELDS = {*_WARP_LEVEL_FIELDS, "swizzle", "mma_atom", "atom_layout"}


@dataclass(frozen=True)
class Verdict:
    """Whether a described kernel can work.

    Attributes:
        valid: True if no rule that could be applied found an error.
        findings: Errors before warnings, with the root cause first.
        not_applied: The rules that could not be applied, each with the fields that it lacks.
        nearest: For an invalid description, the closest valid one, if there is any.
        changes: The fields in which `nearest` differs.
        line: The description's line in a JSON Lines file. Otherwise None.
        picked: What a collective builder picks for the fields that were left to it.
    """

    valid: bool
    findings: list[Finding]
    not_applied: dict[str, list[str]]
    nearest: dict[str, Any] | None
    changes: dict[str, Any]
    line: int | None = None
    picked: dict[str, Any] = field(default_factory=dict)
    # The changes as lines of TOML, which name only the operand that changes.
    _settings: tuple[str, ...] = field(default=(), repr=False)

    def as_json(self) -> dict[str, Any]:
        """Returns what `tiletune check --json` prints."""
        fields = {name: value for name, value in asdict(self).items() if name != "_settings"}
        return fields | {"findings": [finding._asdict() for finding in self.findings]}


def changed_settings(verdict: Verdict) -> tuple[str, ...]:
    return verdict._settings


def _concerns(rule: Rule, kernel: Description, missing: list[str]) -> bool:
    """Whether a rule that could not be applied is relevant to this kind of kernel."""
    atom = parse_mma_atom(kernel.mma_atom) if kernel.mma_atom else None
    if rule.topic == "blackwell":
        if atom and atom.umma:
            return atom.ctas == 2 or "cluster" not in missing
        return not atom and kernel.arch in UMMA_ARCHS and kernel.language != TRITON
    if rule.topic == "built_in" or _OPTIONAL_FEATURES.intersection(missing):
        return False
    if rule.topic == "builder" and not (kernel.schedule or kernel.auto_stages):
        return False
    if rule.name == "shared-memory" and kernel.shared_bytes is not None:
        return False
    if kernel.language == TRITON or (kernel.schedule and atom):
        return not _COMPILERS_FIELDS.intersection(missing)
    if not atom:
        return True
    if atom.reads_smem:
        return not _WARP_LEVEL_FIELDS.intersection(missing)
    return rule.topic != "tma" and not rule.name.startswith("tma")


def _differences(before: Description, after: Description) -> dict[str, Any]:
    old = write_description(before)
    return {name: new for name, new in write_description(after).items() if new != old.get(name)}


def judge(given: Description, line: int | None = None, own: Sequence[Finding] = ()) -> Verdict:
    """`own` are the findings of a kernel file itself, which no edit of a description clears."""
    stated = with_defaults(given)
    kernel = with_builder_picks(stated)
    findings = validate(kernel)
    not_applied = {
        rule.name: missing
        for rule in RULES
        if (missing := rule.missing(kernel)) and _concerns(rule, kernel, missing)
    }
    repaired = nearest_valid(stated) if any(x.severity == "error" for x in findings) else None
    changes = _differences(stated, repaired) if repaired else {}
    tried = [each._replace(fix=tried_fix(given, each, findings, changes)) for each in findings]
    findings = sorted([*own, *tried], key=lambda finding: finding.severity != "error")
    fields = write_description(given)
    return Verdict(
        all(finding.severity != "error" for finding in findings),
        findings,
        not_applied,
        fields | changes if repaired else None,
        changes,
        line,
        _differences(stated, kernel),
        tuple(settings_between(fields, fields | changes)),
    )


def check_descriptions(path: Path) -> Iterator[Verdict]:
    """The whole file is read before the first verdict."""
    return (judge(given, line) for line, given in read_descriptions(path))
