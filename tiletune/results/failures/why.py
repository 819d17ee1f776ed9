"""Explains one config's outcome."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.records import Scope, Stored, StoredBuild, StoredFailure, StoredMeasurement
from tiletune.evaluator.build_warnings import judge_build
from tiletune.kernels import family_of
from tiletune.kernels.space import KnobChoices
from tiletune.model.errors import InputError, NotFoundError
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.outcome import FAILURE_STATUSES, OWN_VIOLATIONS, Status
from tiletune.model.problems.problem import Problem, Shape
from tiletune.results.assessment import Remark, assess
from tiletune.results.failures.judgement import rule_findings
from tiletune.results.failures.neighbours import Neighbour, nearest_working
from tiletune.results.failures.rejections import rejections_of
from tiletune.results.naming import config_by_id, config_by_knobs
from tiletune.results.ranking import Result, ranking_down_to
from tiletune.results.reproduce import command_for, refresh_command
from tiletune.results.selection import KernelName, Selection, Where
from tiletune.results.validity.versions import is_current
from tiletune.results.validity.wrong_results import wrong_result_against

UNTRIED = "untried"
_OK, _REJECTED = Status.OK.value, Status.REJECTED.value
_FIGURES = (
    *("time_us", "spread_us", "samples", "tflops", "timed_in"),
    *("cublas_us", "vs_cublas", "verdict", "vs_roofline", "clock_mhz"),
    *("in_context", "search_us", "back_to_back_us", "cublas_back_to_back_us"),
    *("energy_j", "cublas_energy_j"),
)


@dataclass(frozen=True)
class Explanation(Where):
    """One config's outcome, its cause and what to do about it.

    Attributes:
        config_id: The config's id.
        family: Its kernel family, or the name of your kernel.
        config: Its knobs.
        status: Its status, such as "ok" or "fault", or "untried".
        stage: Where it failed: "validate", "compile", "launch", "run" or "verify".
        cause: A short name for the failure, such as a rule or a CUDA error.
        reason: What happened, with this config's numbers.
        fix: What to change, if anything.
        evidence: The details, which depend on the status: see docs/failures.md.
        job: The job that recorded the outcome.
        findings: Errors and warnings of the rules and the build: `rule`, `severity`, `message` and
            `fix`.
        rule_gap: Whether it failed although the static rules passed it.
        build: Its registers, spills and shared memory, if it compiled.
        nearest: The nearest config that works or, for one that works itself, the winner.
        reproduce: The command that runs it again.
        diagnosis: The latest result of `diagnose`, if any.
        elsewhere: Its other outcomes: the problem, GPU and status of each.
        stale: Whether the outcome is of a binary that the current source no longer gives.
        assessment: For a timing, how it stands and what limits it: `topic` and `message`.
    """

    config_id: str
    family: str
    config: Mapping[str, KnobValue]
    status: str
    stage: str | None
    cause: str | None
    reason: str
    fix: str | None
    evidence: Mapping[str, object]
    job: int | None
    findings: list[Mapping[str, str]]
    rule_gap: bool
    build: Mapping[str, object] | None
    nearest: Neighbour | None
    reproduce: str | None
    diagnosis: Mapping[str, object] | None
    elsewhere: list[Mapping[str, object]]
    stale: bool = False
    assessment: list[Mapping[str, str]] = field(default_factory=list)


class Current(NamedTuple):
    """A config's current outcomes. One that was timed at every size has thousands."""

    failed: list[StoredFailure]
    timed: list[Scope]
    built: list[StoredBuild]
    # The latest rejection that no longer holds.
    lapsed: StoredFailure | None


class Subject(NamedTuple):
    """The config and the outcome that a query is about."""

    config: Config
    scope: Scope
    # None for a config that was never tried.
    shown: Stored | None
    current: Current
    # The scope's problem or, for an outcome that applies to every size, one that was tuned.
    problem: Problem | None


def why(
    config_id: str | None = None,
    *,
    knobs: KnobChoices | None = None,
    family: str | None = None,
    kernel: KernelName = None,
    shape: Shape | None = None,
    gpu: str | None = None,
    db: Location = None,
    **variant: Any,
) -> Explanation:
    """Explains a config's outcome. If it has several, a failure is the one explained.

    Args:
        config_id: The config's id, or a unique prefix of it.
        knobs: Its knobs' values, in place of an id. It need not have been tried.
        family: The built-in family that `knobs` belong to.
        kernel: Your kernel, as its file or a `Kernel`.
        shape: Only this size, as "MxNxK".
        gpu: Any part of the GPU model's name.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: Only this `dtype`, `batch`, `a_major`, `b_major` or `epilogue`.

    Raises:
        NotFoundError: The database has no such config, or no outcome of it that matches.
    """
    selection = Selection.parse(shape, variant, gpu, kernel=kernel)
    with reading_outcomes(db) as outcomes:
        return _explain(
            outcomes, find_subject(outcomes, config_id, knobs, family, selection, db), db
        )


def find_subject(
    outcomes: Outcomes,
    config_id: str | None,
    knobs: KnobChoices | None,
    family: str | None,
    selection: Selection,
    db: Location,
) -> Subject:
    if (config_id is None) == (knobs is None):
        raise InputError("name the config in one way: by its id, or by its knobs with --set")
    if config_id is None:
        config, scope = config_by_knobs(outcomes, knobs or {}, family, selection)
    else:
        config, scope = config_by_id(outcomes, config_id, db), None
    failed = list(outcomes.failures(None, FAILURE_STATUSES, config.id))
    rejected, lapsed = rejections_of(outcomes, config)
    built, ids = list(outcomes.builds(None, config.id)), outcomes.scope_list.ids
    # The size that was added last comes first.
    timed = sorted(outcomes.measurements(None, config.id), key=lambda each: -ids[each.scope])
    # A query makes only a few compiles, and the newest binaries are the likeliest to be today's.
    newest_first = sorted(timed, key=lambda each: -each.job)
    confirmed = {each for each in newest_first if is_current(outcomes, each, confirm=True)}
    current = Current(
        # Run failures go before rejections: a config that was run despite the rules shows more.
        [stored for stored in failed if is_current(outcomes, stored)] + rejected,
        list({each.scope: None for each in timed if each in confirmed}),
        [stored for stored in built if is_current(outcomes, stored)],
        next((each for each in lapsed if selection.among(outcomes, [each.scope])), None),
    )
    if scope is None and current.lapsed:
        scope = current.lapsed.scope
    shown = _outcome_to_show(outcomes, current, timed, selection)
    every = (stored.scope for stored in (*timed, *failed, *built))
    is_stale = not shown and selection.among(outcomes, every)
    if is_stale or not (scope := shown.scope if shown else scope):
        history = "; it has results for older source" if is_stale else ""
        raise NotFoundError(f"config {config.id} has no outcome for {selection.label}{history}")
    asked = selection.problem.doing(scope.operation) if "shape" in selection.wanted else None
    tuned = (s.problem for s in reversed(outcomes.scope_list.doing(scope.operation)) if s.problem)
    problem = scope.problem or asked or next(tuned, None)
    return Subject(config, scope, shown, current, problem)


def _outcome_to_show(
    outcomes: Outcomes, current: Current, ever_timed: list[StoredMeasurement], selection: Selection
) -> Stored | None:
    timed = selection.among(outcomes, current.timed)
    others: list[Stored] = [*current.failed, *current.built]
    selected = set(selection.among(outcomes, (stored.scope for stored in (*others, *ever_timed))))
    matching = [stored for stored in others if stored.scope in selected]
    failed = (stored for stored in matching if _is_relevant_failure(stored, timed))
    measured = [each for each in ever_timed if each.scope in selected]
    measured.sort(key=lambda each: not is_current(outcomes, each, confirm=True))
    # A wrong result at any size voids a timing.
    telling = (wrong_result_against(outcomes, each) or each for each in measured)
    return next(chain(failed, telling, matching), None)


def _is_relevant_failure(stored: Stored, timed: list[Scope]) -> bool:
    """Whether to show this failure before a timing. A timing at its size overrides a rejection."""
    if not isinstance(stored, StoredFailure):
        return False
    if stored.failure.status is not Status.REJECTED or stored.failure.cause in OWN_VIOLATIONS:
        return True
    return not any(stored.scope.problem in (None, scope.problem) for scope in timed)


def _elsewhere(current: Current, shown: Stored | None) -> list[Mapping[str, object]]:
    own = shown.scope if isinstance(shown, StoredMeasurement) else None
    failed = [(each.scope, _status(each)) for each in current.failed if each is not shown]
    timed = [(scope, _OK) for scope in current.timed if scope != own]
    # Rejections come last.
    listed = sorted(failed + timed, key=lambda each: each[1] == _REJECTED)
    return [{**vars(Where.of(scope)), "status": status} for scope, status in listed]


def _explain(outcomes: Outcomes, subject: Subject, db: Location) -> Explanation:
    config, scope, shown, current, problem = subject
    builds = [stored.build for stored in current.built if stored.scope in scope.of_builds]
    family = family_of(outcomes, config.family, scope)
    by_rules = rule_findings(family, config, scope)
    findings = (by_rules or []) + (judge_build(builds[-1], by_rules or []) if builds else [])
    errors = [finding for finding in findings if finding.severity == "error"]
    failure = shown.failure if isinstance(shown, StoredFailure) else None
    was_rejected = failure is not None and failure.status is Status.REJECTED
    evidence = failure.evidence if failure else {}
    # A wrong result may be that of another config with the same cubin.
    ran = shown.config if shown else config

    advice = findings[0].fix if findings else None
    is_stale = (
        shown is not None and not was_rejected and not is_current(outcomes, shown, confirm=True)
    )
    remarks: list[Remark] = []
    if isinstance(shown, StoredMeasurement):
        reason, evidence, nearest, remarks = _describe_timing(outcomes, shown)
        if is_stale:
            reason = f"This timing is old: the binary has changed since. {reason}"
            advice = f"run `{refresh_command(scope, outcomes.kernel(scope), db)}`"
    else:
        nearest = nearest_working(outcomes, config, scope, or_compiled=scope.gpu is None)
        if failure:
            # Prefer the rules' fix: they name the cause, where a crash shows only its effect.
            reason, advice = failure.reason, errors[0].fix if errors else failure.fix
            if ran != config:
                reason = f"It shares its cubin with config {ran.id}, which was wrong. {reason}"
        elif shown:
            reason = f"It compiled for {scope.arch}, but it has not been run."
            advice = f"run `tiletune tune` on an {scope.arch} GPU"
        else:
            reason = _untried(errors, by_rules is not None, current.lapsed)
    breaks_rules = bool(errors) or was_rejected
    return Explanation(
        **vars(Where.of(scope)),
        config_id=config.id,
        family=config.family,
        config=config.knobs,
        status=_status(shown) if shown else UNTRIED,
        stage=failure.stage if failure else None,
        cause=failure.cause if failure else None,
        reason=reason,
        fix=advice,
        evidence=evidence,
        job=shown.job if shown else None,
        findings=[finding._asdict() for finding in findings],
        rule_gap=bool(failure and not failure.may_be_the_machines and by_rules is not None)
        and not breaks_rules,
        build=asdict(builds[-1]) if builds else None,
        nearest=nearest,
        reproduce=command_for(ran, scope, problem, family, bool(errors) and not was_rejected, db)
        if problem
        else None,
        diagnosis=outcomes.diagnosis(shown) if shown else None,
        elsewhere=_elsewhere(current, shown),
        stale=is_stale,
        assessment=[remark._asdict() for remark in remarks],
    )


def _untried(errors: list[Finding], was_judged: bool, lapsed: StoredFailure | None) -> str:
    if lapsed:
        return (
            f"Job {lapsed.job} rejected it ({lapsed.failure.cause}), but the rules or the kernel's "
            "file have changed since, and no job has tried it."
        )
    if errors:
        return f"No job has tried it, and the rule {errors[0].rule} would reject it."
    passes = "It passes the rules, but no" if was_judged else "No"
    return f"{passes} job has tried it: it lay outside their spaces, or their budgets ran out."


def _describe_timing(
    outcomes: Outcomes, measurement: StoredMeasurement
) -> tuple[str, dict[str, object], Neighbour | None, list[Remark]]:
    entries = ranking_down_to(outcomes, measurement)
    ahead, first, entry = len(entries) - 1, entries[0], entries[-1]
    result = entry.result()
    rate = f" ({result.tflops:,.1f} TFLOP/s)" if result.tflops else ""
    method = "" if result.in_context else ", back to back"
    took = f"took {result.time_us:,.2f} µs{rate} in the {result.timed_in}{method}"
    reason = f"It was verified, and {took}. "
    if ahead:
        reason += f"It is number {ahead + 1:,}. {_against_winner(result, first.result())}"
    elif entry.final:
        reason += "No finalist was faster."
    else:
        reason += "No config that was tried is faster."
    evidence = {"rank": ahead + 1} | {name: getattr(result, name) for name in _FIGURES}
    config, scope = measurement.config, measurement.scope
    return (
        reason,
        evidence,
        Neighbour.of(first.measurement, config) if ahead else None,
        assess(result, family_of(outcomes, config.family, scope), config, scope),
    )


def _against_winner(own: Result, winner: Result) -> str:
    """It names only times that can be compared with each other."""
    name = f"The winner, {winner.config_id},"
    if own.in_context != winner.in_context:
        method = "in context" if winner.in_context else "back to back"
        return f"{name} was timed {method}, so the two times cannot be compared."
    if own.timed_in == winner.timed_in == "final":
        return f"{name} took {winner.time_us:,.2f} µs in the same final."
    in_search = f"{name} took {winner.search_us:,.2f} µs in the search"
    if own.timed_in == "final":
        return f"{in_search}, where this config took {own.search_us:,.2f} µs."
    if winner.timed_in == "search":
        return f"{in_search}."
    return (
        f"{in_search}. It then won the final, whose sustained load decides the ranking. "
        "This config was not a finalist."
    )


def _status(stored: Stored) -> str:
    if isinstance(stored, StoredFailure):
        return stored.failure.status.value
    return (Status.OK if isinstance(stored, StoredMeasurement) else Status.COMPILED).value
