"""Failures by cause, each with what sets them apart from the configs that worked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.queries.timed_scopes import scopes_timed_by
from tiletune.db.records import Scope, Stored, StoredFailure
from tiletune.kernels import family_of
from tiletune.model.outcomes.outcome import Status
from tiletune.model.problems.problem import Shape
from tiletune.results.failures.judgement import rule_findings
from tiletune.results.failures.listing import chosen_statuses, require_job, stored_failures
from tiletune.results.failures.neighbours import alike, compiled, working
from tiletune.results.failures.rejections import rejected_in
from tiletune.results.failures.separation import MOST_TERMS, SIZE, Features, Separation, separate
from tiletune.results.selection import KernelName, Selection, Where
from tiletune.results.validity.versions import current_by_job

_LISTED_EXCEPTIONS = 10
# About this many working configs are compared, from the newest sizes.
_MOST_WORKING = 20_000


@dataclass(frozen=True)
class FailureGroup:
    """The failures of one cause, and the knobs that separate them from working configs.

    Attributes:
        family: The kernel family, or the name of your kernel.
        status: The failures' status.
        cause: Their shared cause, such as a rule or a CUDA error.
        count: How many there are.
        example: The id of one of the configs.
        reason: That config's reason.
        condition: Terms of `knob`, `relation` and `value` that all hold. Empty if none was found.
        failing_matches: How many of the failures meet the condition.
        working_matches: How many working configs meet it.
        working: How many working configs were compared.
        failing_exceptions: Up to 10 ids of failures that do not meet it.
        working_exceptions: Up to 10 ids of working configs that do.
        rule_gaps: How many of the failures the static rules missed.
        summary: The condition as a sentence.
    """

    family: str
    status: str
    cause: str
    count: int
    example: str
    reason: str
    condition: list[dict[str, object]]
    failing_matches: int
    working_matches: int
    working: int
    failing_exceptions: list[str]
    working_exceptions: list[str]
    rule_gaps: int
    summary: str


def failure_summary(
    *,
    job: int | None = None,
    status: str | None = None,
    shape: Shape | None = None,
    kernel: KernelName = None,
    gpu: str | None = None,
    db: Location = None,
    **variant: Any,
) -> list[FailureGroup]:
    """Groups the failures by cause, the largest group first and rejections last.

    Args:
        job: Everything that this job recorded. By default, only failures that are still current.
        status: Only this status, such as "fault".
        shape: Only this size, as "MxNxK", and failures that apply to every size.
        kernel: Only this kernel of yours, as its file or a `Kernel`.
        gpu: Any part of the GPU model's name.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: Only this `dtype`, `batch`, `a_major`, `b_major` or `epilogue`.
    """
    selection = Selection.parse(shape, variant, gpu, kernel=kernel)
    with reading_outcomes(db) as outcomes:
        require_job(outcomes, job, db)
        scopes = selection.scopes(outcomes)
        statuses = chosen_statuses(status)
        summaries = _run_failures(outcomes, scopes, set(statuses) - {Status.REJECTED}, job)
        if Status.REJECTED in statuses:
            summaries += _rejections(outcomes, scopes, job)
    return sorted(summaries, key=lambda group: (group.status == Status.REJECTED, -group.count))


def _kind(stored: StoredFailure) -> object:
    scope, failure = stored.scope, stored.failure
    return stored.config.family, scope.arch, scope.operation, failure.status, failure.cause


def _rejections(outcomes: Outcomes, scopes: list[Scope], job: int | None) -> list[FailureGroup]:
    groups: dict[object, tuple[StoredFailure, int]] = {}
    for screening in rejected_in(outcomes, scopes, job):
        for rule, count in screening.rejections.counts().items():
            example = next(iter(screening.having(screening.rejections.by_rules([rule]))))
            first, so_far = groups.get(_kind(example), (example, 0))
            groups[_kind(example)] = first, so_far + count
    return [
        _plain_group(first, count, f"The rule {first.failure.cause} rejected {count:,}.")
        for first, count in groups.values()
    ]


def _run_failures(
    outcomes: Outcomes, scopes: list[Scope], statuses: set[Status], job: int | None
) -> list[FailureGroup]:
    groups: defaultdict[object, list[StoredFailure]] = defaultdict(list)
    for stored in stored_failures(outcomes, scopes, statuses, job):
        groups[_kind(stored)].append(stored)
    # A job's failures are compared with what works at its own sizes.
    compared = set(scopes)
    if job is not None:
        failed_in = (each.scope for each in outcomes.failures(None, job=job))
        compared &= {*scopes_timed_by(outcomes, job), *failed_in}

    @cache
    def sound(family: str, kind: Scope, is_sized: bool) -> list[Stored]:
        chosen = [scope for scope in alike(outcomes, kind) if scope in compared]
        found = working(outcomes, family, chosen, _MOST_WORKING)
        if not is_sized:
            found = found or compiled(outcomes, family, kind, _MOST_WORKING)
        found = current_by_job(outcomes, found)
        return found if is_sized else list({each.config.id: each for each in found}.values())

    summaries = []
    for group in groups.values():
        family, scope = group[0].config.family, group[0].scope
        worked = sound(family, replace(scope, problem=None), scope.problem is not None)
        summaries.append(_compare(outcomes, group, worked))
    return summaries


def _compare(
    outcomes: Outcomes, group: list[StoredFailure], sound: Sequence[Stored]
) -> FailureGroup:
    is_sized = group[0].scope.problem is not None
    separation = separate(_features(group, is_sized), _features(sound, is_sized))
    found = separation or Separation([], [], [])
    judged = (
        rule_findings(family_of(outcomes, s.config.family, s.scope), s.config, s.scope)
        for s in group
    )
    return replace(
        _plain_group(group[0], len(group), _in_words(separation, bool(sound))),
        condition=[term._asdict() for term in found.terms],
        failing_matches=sum(found.failing),
        working_matches=sum(found.working),
        working=len(sound),
        failing_exceptions=_ids(group, [not meets for meets in found.failing]),
        working_exceptions=_ids(sound, found.working),
        rule_gaps=sum(f is not None and all(x.severity != "error" for x in f) for f in judged),
    )


def _plain_group(first: StoredFailure, count: int, summary: str) -> FailureGroup:
    return FailureGroup(
        family=first.config.family,
        status=first.failure.status.value,
        cause=first.failure.cause,
        count=count,
        example=first.config.id,
        reason=first.failure.reason,
        condition=[],
        failing_matches=0,
        working_matches=0,
        working=0,
        failing_exceptions=[],
        working_exceptions=[],
        rule_gaps=0,
        summary=summary,
    )


def _features(outcomes: Sequence[Stored], is_sized: bool) -> list[Features]:
    return [
        {**stored.config.knobs, SIZE: shape}
        if is_sized and (shape := Where.of(stored.scope).shape)
        else stored.config.knobs
        for stored in outcomes
    ]


def _ids(outcomes: Sequence[Stored], wanted: list[bool]) -> list[str]:
    ids = (
        stored.config.id for stored, is_wanted in zip(outcomes, wanted, strict=False) if is_wanted
    )
    return list(dict.fromkeys(ids))[:_LISTED_EXCEPTIONS]


def _in_words(separation: Separation | None, any_worked: bool) -> str:
    if not any_worked:
        return "No config worked, so there is nothing to compare them with."
    if separation is None:
        return f"No condition on up to {MOST_TERMS} knobs tells them from the working configs."
    meeting, count = sum(separation.failing), len(separation.failing)
    some = f"All {count:,} have" if meeting == count else f"{meeting:,} of the {count:,} have"
    sound, all_sound = sum(separation.working), len(separation.working)
    others = (
        f"{sound:,} of the {all_sound:,} that worked too" if sound else "no working config does"
    )
    condition = " and ".join(map(str, separation.terms))
    return f"{'It has' if count == 1 else some} {condition}; {others}."
