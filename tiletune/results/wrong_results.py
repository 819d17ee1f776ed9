"""A wrong result sticks to its cubin, at every size and on every GPU, until it is withdrawn."""

from collections.abc import Iterable

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, Stored, StoredFailure, StoredMeasurement
from tiletune.kernels import FAMILIES
from tiletune.model.config import Config
from tiletune.model.operation import Operation
from tiletune.model.version import hashes_of, names_binary, source_of
from tiletune.results.versions import compiled_version, is_current


def wrong_result(
    outcomes: Outcomes, config: Config, operation: Operation, version: str = ""
) -> StoredFailure | None:
    """The latest, at any size, of this config's current binary or of the binary of `version`."""
    row_id = _wrong_row(outcomes, config, operation, version)
    return None if row_id is None else outcomes.failures_by_id([row_id])[0]


def _wrong_row(
    outcomes: Outcomes, config: Config, operation: Operation, version: str
) -> int | None:
    # Other configs may share its binary, or its cubin.
    for each in outcomes.wrong_binaries(config.id, *hashes_of(version)):
        is_same = not set(each.version.split(":")).isdisjoint(version.split(":"))
        if each.scope.operation == operation and (
            is_same or _may_be_todays(outcomes, outcomes.failures_by_id([each.row_id])[0])
        ):
            return each.row_id
    return None


def _may_be_todays(outcomes: Outcomes, wrong: StoredFailure) -> bool:
    if names_binary(wrong.version) or wrong.scope.operation.kernel:
        return is_current(outcomes, wrong)
    # Release 0.1.0 named no binary, so only a pass at the same size shows that it was mended.
    passes = outcomes.measurements([wrong.scope], wrong.config.id)
    return is_current(outcomes, wrong) or all(source_of(p.version) == wrong.version for p in passes)


def version_to_check(outcomes: Outcomes, config: Config, scope: Scope) -> str:
    """Today's version of an untimed built-in config, if any wrong binary could be its own."""
    wrong = (each for each in outcomes.wrong_binaries() if each.scope.operation == scope.operation)
    kernel = FAMILIES[config.family].cuda_kernel(config, scope.arch, scope.operation)
    if not kernel or not any(names_binary(each.version) for each in wrong):
        return ""
    return compiled_version(kernel, scope.arch)


def wrong_result_against(outcomes: Outcomes, timed: Stored) -> StoredFailure | None:
    """A wrong result that voids this timing."""
    return wrong_result(outcomes, timed.config, timed.scope.operation, timed.version)


def is_voided(outcomes: Outcomes, timed: Stored) -> bool:
    """As `wrong_result_against`, but it seldom needs a query, so it suits a whole ranking."""
    return _wrong_row(outcomes, timed.config, timed.scope.operation, timed.version) is not None


def without_voided(
    outcomes: Outcomes, timings: Iterable[StoredMeasurement]
) -> list[StoredMeasurement]:
    """The timings that no wrong result voids."""
    if listed := list(timings):
        # One query reads the wrong results of them all.
        outcomes.wrong_binaries(*{each.config.id for each in listed})
    return [each for each in listed if not is_voided(outcomes, each)]


def has_failed(outcomes: Outcomes, config: Config, scope: Scope, version: str = "") -> bool:
    """Whether today's binary failed in this scope by its own fault, or was wrong in any."""
    failures = outcomes.failures([scope, *scope.of_builds], config_id=config.id)
    return bool(wrong_result(outcomes, config, scope.operation, version)) or any(
        not each.failure.may_be_the_machines and is_current(outcomes, each) for each in failures
    )
