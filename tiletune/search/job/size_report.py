"""A job's report on one size. The winner is read from the database, as in `best`."""

from typing import NamedTuple

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.evaluator.obstacles import explained
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.results.energy import ranking_for
from tiletune.results.ranking import Result, ranking
from tiletune.results.reproduce import command, problem_options
from tiletune.results.validity.wrong_results import wrong_result
from tiletune.search.job.history import History, name_of
from tiletune.search.job.progress.report import Baseline, ShapeReport
from tiletune.search.job.running_job import RunningJob
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.study import TrialOutcome


class SearchedSize(NamedTuple):
    """The little that a job keeps of a size's search."""

    scope: Scope
    space: Space
    valid: int
    tried: int
    compiled: int
    baseline: Config | None
    baseline_outcome: TrialOutcome
    # Why no config is valid.
    obstacle: Failure | None


def summarise(
    scope: Scope, candidates: Candidates, history: History, obstacle: Failure | None
) -> SearchedSize:
    tried = [outcome for config, outcome in history.done.items() if config in candidates]
    return SearchedSize(
        scope=scope,
        space=candidates.space,
        valid=len(candidates.indices),
        tried=len(tried),
        compiled=tried.count(None),
        baseline=history.baseline,
        baseline_outcome=history.done.get(history.baseline) if history.baseline else None,
        obstacle=obstacle,
    )


def report_size(job: RunningJob, searched: SearchedSize, outcomes: Outcomes) -> ShapeReport:
    """If no config works, it also adds a note to the job."""
    scope, space = searched.scope, searched.space
    assert scope.problem
    size = job.resolved.sizes[scope.problem]
    ranked = ranking_for(outcomes, scope, job.resolved.objective)
    best = next((e.result() for e in ranked if space.index(e.config) is not None), None)
    report = ShapeReport(
        problem=str(scope.problem),
        shape=scope.problem.shape,
        gpu=scope.gpu.name if scope.gpu else None,
        count=size.count,
        names=list(size.names),
        family=space.family.name,
        configs=space.size,
        valid=searched.valid,
        tried=searched.tried,
        compiled=None if scope.gpu else searched.compiled,
        best=best,
        baseline=_baseline(searched, best, outcomes),
        macros=space.family.macros(best.config) if best else None,
    )
    if name_of(scope) in job.heartbeat.finished:
        _point_to_failures(job, scope, report, searched.obstacle)
    return report


def _baseline(searched: SearchedSize, best: Result | None, outcomes: Outcomes) -> Baseline | None:
    if not (config := searched.baseline):
        return None
    ranked = ranking(outcomes, searched.scope)
    if placed := next((entry for entry in ranked if entry.config == config), None):
        time_us = placed.timing.median_us
        together = placed.final and best and best.timed_in == "final"
        speedup = time_us / best.time_us if together and best else None
        return Baseline(config.id, config.knobs, Status.OK.value, None, time_us, speedup)
    outcome = searched.baseline_outcome
    if isinstance(outcome, float):
        # It was timed here, and has since been wrong at another size.
        wrong = wrong_result(outcomes, config, searched.scope.operation)
        outcome = wrong.failure if wrong else None
    if outcome:
        return Baseline(config.id, config.knobs, outcome.status.value, outcome.reason)
    return Baseline(config.id, config.knobs)


def _point_to_failures(
    job: RunningJob, scope: Scope, report: ShapeReport, obstacle: Failure | None
) -> None:
    assert scope.problem
    if not report.valid or (report.tried and not (report.best or report.compiled)):
        kernel = ["--kernel", scope.operation.kernel] if scope.operation.kernel else []
        asking = command(job.db, "failures", *problem_options(scope.problem), *kernel)
        job.notes.append(f"None works for {scope.problem}: see `{asking}`.")
    if obstacle:
        job.notes.append(
            f"The rules reject every config for {scope.problem}: {explained(obstacle)}"
        )
