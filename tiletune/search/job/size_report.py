"""A job's report on one size. The winner is read from the database, as in `best`."""

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.evaluator.obstacles import explained
from tiletune.model.config import Config
from tiletune.model.outcome import Failure, Status
from tiletune.results.energy import ranking_for
from tiletune.results.ranking import RankedTiming, Result, ranking
from tiletune.results.reproduce import command, problem_options
from tiletune.search.job.history import History
from tiletune.search.job.report import Baseline, ShapeReport
from tiletune.search.job.running_job import RunningJob
from tiletune.search.strategies.candidates import Candidates


def report_size(
    job: RunningJob, scope: Scope, candidates: Candidates, history: History, outcomes: Outcomes
) -> ShapeReport:
    assert scope.problem
    space, size = candidates.space, job.resolved.sizes[scope.problem]
    ranked = ranking_for(outcomes, scope, job.resolved.objective)
    best = next((e.result() for e in ranked if space.index(e.config) is not None), None)
    baseline = None
    if config := history.baseline:
        ranked = ranking(outcomes, scope)
        placed = next((entry for entry in ranked if entry.config == config), None)
        baseline = _compare(config, placed, history, best)
    tried = [outcome for config, outcome in history.done.items() if config in candidates]
    return ShapeReport(
        problem=str(scope.problem),
        shape=scope.problem.shape,
        gpu=scope.gpu.name if scope.gpu else None,
        count=size.count,
        names=list(size.names),
        family=space.family.name,
        configs=space.size,
        valid=len(candidates.indices),
        tried=len(tried),
        compiled=None if scope.gpu else tried.count(None),
        best=best,
        baseline=baseline,
        macros=space.family.macros(best.config) if best else None,
    )


def _compare(
    config: Config, placed: RankedTiming | None, history: History, best: Result | None
) -> Baseline:
    if placed:
        time_us = placed.timing.median_us
        together = placed.final and best and best.timed_in == "final"
        speedup = time_us / best.time_us if together and best else None
        return Baseline(config.id, config.knobs, Status.OK.value, None, time_us, speedup)
    if isinstance(failure := history.done.get(config), Failure):
        return Baseline(config.id, config.knobs, failure.status.value, failure.reason)
    return Baseline(config.id, config.knobs)


def point_to_failures(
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
