"""The static findings for a config, without running it."""

from tiletune.cute.rules import validate
from tiletune.db.records import Scope
from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.finding import Finding


def rule_findings(family: Family, config: Config, scope: Scope) -> list[Finding] | None:
    """None if the config has no description, so that the rules never saw it."""
    config, violation = family.completed(config), family.refusal(scope.operation)
    for problem in (None, scope.problem):
        violation = violation or family.violation(config, scope.arch, problem)
    if violation:
        return [violation]
    if (description := family.description(config, scope)) is None:
        return None
    is_sized = scope.problem is not None and scope.operation.is_gemm
    findings = validate(
        description._replace(problem=scope.problem.extents if is_sized and scope.problem else None)
    )
    if error := family.undescribed_error(config, scope.arch, scope.operation):
        findings.insert(sum(each.severity == "error" for each in findings), error)
    return findings
