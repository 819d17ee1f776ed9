"""Applies the static rules to a chunk of a space."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from tiletune.cute.rules import RULES, SIZE_RULES, validate
from tiletune.kernels.family import Family
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.outcome import Failure, Rejection, Status
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem


@dataclass
class Screened:
    """The results of screening. Configs are given by their index in the space."""

    passed: list[int] = field(default_factory=list)
    # Those of them that drew a warning.
    warned: list[int] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


def screen(
    space: Space,
    indices: Iterable[int],
    arch: str,
    operation: Operation,
    size: tuple[int, int, int] | None = None,
    enforce: bool = True,
) -> Screened:
    """Without a size, applies the rules that hold for every size; with one, only the others.

    Unless `enforce`, a rule's error only warns. The family's own constraints always apply.
    """
    screened = Screened()
    family, refusal = space.family, space.family.refusal(operation)
    problem = Problem(*size, operation=operation) if size else None
    rules_apply = operation.is_gemm or not size
    for index in indices:
        config = space.config(index)
        finding = violation = refusal or family.violation(config, arch, problem)
        if rules_apply and not violation:
            finding = _worst_finding(family.describe(config, arch, operation), size)
        if not size and not (finding and finding.severity == "error"):
            finding = family.undescribed_error(config, arch, operation) or finding
        if finding and finding.severity == "error" and (enforce or violation):
            screened.rejections.append(Rejection(index, config.id, as_failure(finding)))
            continue
        screened.passed.append(index)
        if finding:
            screened.warned.append(index)
    return screened


def rejection_of(
    family: Family,
    config: Config,
    arch: str,
    operation: Operation,
    size: tuple[int, int, int] | None,
    enforce: bool = True,
) -> Failure | None:
    """One config's rejection: by the rules for every size, and then by those for `size`."""
    alone = Space.around(family, config)
    for each in dict.fromkeys((None, size)):
        if rejections := screen(alone, [0], arch, operation, each, enforce).rejections:
            return rejections[0].failure
    return None


@lru_cache(maxsize=1024)
def _worst_finding(description: Description, size: tuple[int, int, int] | None) -> Finding | None:
    findings = validate(description._replace(problem=size), SIZE_RULES if size else RULES)
    return findings[0] if findings else None


@lru_cache(maxsize=1 << 14)
def as_failure(finding: Finding) -> Failure:
    return Failure(Status.REJECTED, finding.rule, finding.message, finding.fix)
