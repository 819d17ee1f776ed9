"""Searches each of a job's sizes in turn, on one model of GPU."""

from functools import partial
from math import inf
from threading import Thread

from tiletune.db.records import Scope
from tiletune.evaluator.obstacles import obstacle_to
from tiletune.evaluator.workers.gpu_worker import GpuWorker, UnfitSizeError
from tiletune.evaluator.workers.remote import StoppedError
from tiletune.kernels import FAMILIES
from tiletune.model.problems.problem import Problem
from tiletune.results.selection import are_two_files
from tiletune.search.job.budgets.budget import Budget, trial_limit
from tiletune.search.job.budgets.forecast import forecast
from tiletune.search.job.budgets.time_shares import TimeShares, weigh
from tiletune.search.job.compile_ahead import CompileAhead
from tiletune.search.job.finals.final import hold_final
from tiletune.search.job.finals.token_ranges import RangeBenchmarks
from tiletune.search.job.head_start import load_learner
from tiletune.search.job.history import History, forget_stale_trials, name_of, read_history
from tiletune.search.job.progress.interrupt import Interrupt
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.screener import Screener
from tiletune.search.job.search_loop import SearchLoop
from tiletune.search.job.size_report import SearchedSize, report_size, summarise
from tiletune.search.job.size_start import SizeStart, SizeStarts
from tiletune.search.job.spec.resolved_job import ResolvedJob
from tiletune.search.strategies.study import ConfigStudy


def has_nothing_to_run(resolved: ResolvedJob, interrupt: Interrupt) -> bool:
    """Whether no built-in kernel takes any of its sizes. Such a job only records the reasons."""
    is_built_in = all(FAMILIES.get(family.name) is family for family in resolved.families)
    if resolved.ray or resolved.knobs or resolved.ranges or not (is_built_in and resolved.validate):
        return False
    for problem in resolved.sizes:
        if interrupt.requested:
            raise StoppedError
        if not obstacle_to(problem, [resolved.target.arch]):
            return False
    return True


def search_all_sizes(job: RunningJob) -> None:
    """Even an interrupted job gets a report for each size that it began."""
    resolved, target, finished = job.resolved, job.resolved.target, job.heartbeat.finished
    job.require_energy_counter()
    record_family(job)
    weights = weigh(resolved.sizes, target)
    for problem in weights:
        forget_stale_trials(job, job.scope(problem))
    due = {each: weights[each] for each in weights if name_of(job.scope(each)) not in finished}
    shares = TimeShares(due, job.searches_end_at)
    if resolved.strategy == "guided" and job.gpus.size:
        # A job on a Ray that was already running has had no head start.
        Thread(target=load_learner).start()
    screener, ahead = Screener(job, weights), CompileAhead(job, list(due))
    ranges = RangeBenchmarks(job) if resolved.ranges and target.model else None
    searched, starts = dict[Problem, SearchedSize](), SizeStarts(job, screener, due)
    try:
        for position, problem in enumerate(weights):
            job.writer.add_scope(scope := job.scope(problem))
            job.tracker.begin(problem, position)
            if problem in due:
                # GPUs get ready while the rules run.
                for _ in range(job.gpus.size):
                    job.gpus.submit(GpuWorker.prepare, problem)
            start = starts.take(problem)
            candidates = start.candidates
            history = job.read(partial(read_history, job, scope, candidates.space))
            try:
                if problem in due:
                    starts.before_search()
                    _search(job, scope, start, history, shares.take(problem), ahead)
                    shares.search_ended()
                    if scope.gpu and problem not in screener.obstacles:
                        hold_final(job, scope, history, starts.during_final)
                    finished.append(name_of(scope))
            except UnfitSizeError as error:
                job.notes.append(f"Skipped: {error}.")
            finally:
                obstacle = screener.obstacles.get(problem)
                searched[problem] = summarise(scope, candidates, history, obstacle)
        if ranges:
            ranges.run()
    finally:
        in_order = (searched[problem] for problem in resolved.sizes if problem in searched)
        job.reporters.extend(partial(report_size, job, each) for each in in_order)


def _search(
    job: RunningJob,
    scope: Scope,
    start: SizeStart,
    history: History,
    ends_at: float,
    ahead: CompileAhead,
) -> None:
    assert scope.problem
    candidates, starts = start
    resolved, space, tracker = job.resolved, candidates.space, job.tracker
    strategy = resolved.strategy_for_a_study()
    study = ConfigStudy(candidates, strategy, resolved.seed, scope.problem, scope.arch, *starts)
    study.recall(history.done)
    for config, outcome in history.done.items():
        job.shared_memory.learn(config, outcome)
    if history.first_config:
        candidates.cross_out(history.first_config)
    # Where the user's list is the whole space, the strategy orders it better.
    in_use = history.in_use if len(history.in_use) < len(candidates.indices) else []
    candidates.prefer(in_use + history.to_repeat + history.left_compiled)

    left_compiled = sum(config in candidates for config in history.left_compiled)
    limit = trial_limit(resolved, space.family, left_compiled)
    trials = min(candidates.left, max(0, limit - history.earlier_trials))
    # Under a time limit, configs with cached binaries would crowd out the seed configs.
    runs_ahead = resolved.strategy == "exhaustive" and ends_at == inf
    budget = Budget(
        trials=trials,
        ends_at=ends_at,
        in_rounds=resolved.strategy == "guided" and bool(scope.gpu),
        is_slow_to_compile=bool(space.family.usual_trials),
        runs_ahead=runs_ahead and bool(space.family.launch_knobs),
    )
    tracker.stage, tracker.budget, tracker.best_us = "searching", budget, history.best_us
    if resolved.strategy == "exhaustive" and trials:
        tracker.forecast = forecast(candidates, trials, scope, job.cpus.size, job.gpus.size)
        tracker.publish()
    ahead.begin(scope.problem, candidates, tries_all=trials == candidates.left and ends_at == inf)
    SearchLoop(job, scope, candidates, study, history, budget, ahead).run()


def record_family(job: RunningJob) -> None:
    if not (record := job.resolved.family.record):
        return
    scope = job.scope(next(iter(job.resolved.sizes))).for_any_problem
    last = job.read(lambda outcomes: outcomes.kernel(scope))
    job.writer.set_kernel(scope, record)
    if last and last.fingerprint != record.fingerprint and are_two_files(last.path, record.path):
        job.notes.append(
            f"{last.path} has the same name, so its results are hidden until it is tuned again."
        )
