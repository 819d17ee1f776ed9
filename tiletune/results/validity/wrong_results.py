"""A wrong result sticks to its cubin, at every size and on every GPU, until it is withdrawn."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from weakref import WeakKeyDictionary

from tiletune.db.queries.outcomes import Outcomes, WrongBinary
from tiletune.db.records import Scope, Stored, StoredFailure, StoredMeasurement
from tiletune.kernels import FAMILIES
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import hashes_of, names_binary, names_cubin, source_of
from tiletune.model.problems.operation import Operation
from tiletune.results.validity.versions import compiled_version, is_current

# For each question, the wrong results that name a cubin, by the knobs that were compiled into it.
_by_knobs: WeakKeyDictionary[Outcomes, Mapping[Hashable, list[int]]] = WeakKeyDictionary()


def wrong_result(
    outcomes: Outcomes, config: Config, operation: Operation, version: str = ""
) -> StoredFailure | None:
    """The latest, at any size, of this config's current binary or of the cubin of `version`.

    With no version, that of any config with the same source counts too.
    """
    if (row_id := _wrong_row(outcomes, config, operation, version)) is not None:
        return outcomes.failures_by_id([row_id])[0]
    return None if version else _of_same_source(outcomes, config, operation)


def may_share_code(one: Operation, other: Operation) -> bool:
    """Expert layers that differ in routing run one cubin. A user's file has its own reference."""
    return one == other or (one.kind == other.kind and not one.kernel and not other.kernel)


def _wrong_row(
    outcomes: Outcomes, config: Config, operation: Operation, version: str
) -> int | None:
    # Other configs may share its binary, or its cubin.
    for each in outcomes.wrong_binaries(config.id, *hashes_of(version)):
        is_same = not set(each.version.split(":")).isdisjoint(version.split(":"))
        if is_same and may_share_code(each.scope.operation, operation):
            return each.row_id
        if each.scope.operation == operation and _may_be_todays(
            outcomes, outcomes.failures_by_id([each.row_id])[0]
        ):
            return each.row_id
    return None


def _may_be_todays(outcomes: Outcomes, wrong: StoredFailure) -> bool:
    if names_binary(wrong.version) or wrong.scope.operation.kernel:
        return is_current(outcomes, wrong)
    # Release 0.1.0 named no binary, so only a pass at the same size shows that it was mended.
    passes = outcomes.measurements([wrong.scope], wrong.config.id)
    return is_current(outcomes, wrong) or all(source_of(p.version) == wrong.version for p in passes)


def _of_same_source(
    outcomes: Outcomes, config: Config, operation: Operation
) -> StoredFailure | None:
    """It compares sources, so the answer is the same with another compiler or with none."""
    if operation.kernel or config.family not in FAMILIES:
        return None
    if outcomes not in _by_knobs:
        _by_knobs[outcomes] = _index_by_knobs(outcomes)
    family = FAMILIES[config.family]
    for wrong in outcomes.failures_by_id(_by_knobs[outcomes].get(_compiled_knobs(config), [])):
        theirs = family.cuda_kernel(wrong.config, wrong.scope.arch, wrong.scope.operation)
        own = family.cuda_kernel(config, wrong.scope.arch, operation)
        if own and theirs and own.source == theirs.source and is_current(outcomes, wrong):
            return wrong
    return None


def _index_by_knobs(outcomes: Outcomes) -> Mapping[Hashable, list[int]]:
    wrong = [each for each in outcomes.wrong_binaries() if names_cubin(each.version)]
    configs = outcomes.configs_by_id({each.config_id for each in wrong}) if wrong else []
    keys = {config.id: _compiled_knobs(config) for config in configs if config.family in FAMILIES}
    found = defaultdict(list)
    for each in wrong:
        found[keys.get(each.config_id)].append(each.row_id)
    return found


def _compiled_knobs(config: Config) -> Hashable:
    family = FAMILIES[config.family]
    knobs = {**family.fixed_defaults, **config.knobs}
    return family.name, *(each for each in knobs.items() if each[0] not in family.launch_knobs)


def wrong_result_if_compiled(
    outcomes: Outcomes, config: Config, scope: Scope
) -> StoredFailure | None:
    """For an untimed built-in config. It compiles only if a wrong binary could be its own."""

    def could_be_its_own(each: WrongBinary) -> bool:
        return names_binary(each.version) and may_share_code(each.scope.operation, scope.operation)

    if known := wrong_result(outcomes, config, scope.operation):
        return known
    kernel = FAMILIES[config.family].cuda_kernel(config, scope.arch, scope.operation)
    if not kernel or not any(map(could_be_its_own, outcomes.wrong_binaries())):
        return None
    return wrong_result(outcomes, config, scope.operation, compiled_version(kernel, scope.arch))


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
