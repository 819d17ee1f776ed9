"""The work of a refresh. The compilers run ahead through all the sizes while the GPU times."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.screening import rejection_of
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import is_of_binary, names_binary
from tiletune.model.outcomes.outcome import Failure
from tiletune.results.energy import has_energy, ranking_for
from tiletune.results.ranking import finalists, ranking_of_any_age
from tiletune.results.validity.wrong_results import has_failed, wrong_result
from tiletune.search.job.all_sizes import record_family
from tiletune.search.job.finals.benchmark import record_benchmark, start_benchmark
from tiletune.search.job.progress.report import ShapeReport
from tiletune.search.job.running_job import RunningJob

LEADERS = 8


def refresh_sizes(job: RunningJob) -> None:
    began_at = time.monotonic()
    job.require_energy_counter()
    record_family(job)
    for scope, binaries in changed_sizes(job, LEADERS):
        keeps_energy = job.read(partial(has_energy, scope=scope)) and job.counts_energy
        # A range of tokens needs every kernel's time, also where it loses.
        record_benchmark(job, start_benchmark(job, scope, binaries, binaries, keeps_energy))
        job.reporters.append(partial(_report, job, scope, len(binaries)))
    seconds, sizes = time.monotonic() - began_at, len(job.reporters)
    job.notes.append(
        f"Sizes timed again: {sizes:,}, in {seconds:,.1f} s after start-up, "
        f"or {seconds / sizes:,.2f} s a size."
        if sizes
        else "No leader's binary has changed."
    )


def changed_sizes(
    job: RunningJob,
    top: int,
    newcomers: Callable[[Scope, list[Config]], Iterable[Config]] = lambda *_: (),
) -> Iterator[tuple[Scope, dict[Config, Binary]]]:
    """Each size at which a leader's binary has changed, with today's binaries of its leaders.

    With a GPU, a size also counts if it was timed back to back, or lacks the energy that is wanted.
    `newcomers` is given a size's leaders, and may add to them. Every build is stored, so that
    later questions know without compiling which results an edit has left current.
    """
    target = job.resolved.target
    scopes = [
        scope
        for scope in job.read(lambda outcomes: outcomes.scopes)
        if scope.gpu and scope.problem in job.resolved.sizes
        if (scope.gpu == target.model if target.model else scope.arch == target.arch)
    ]
    compiling: dict[tuple[Config, Scope], Future[Binary | Failure]] = {}
    planned = []
    for scope in scopes:
        leaders = job.read(partial(_leaders, scope, top))
        configs = list(dict.fromkeys([*leaders, *newcomers(scope, list(leaders))]))
        if not target.model:
            # With no GPU, a compile can only show that a binary is the one that was timed.
            configs = [c for c, version in leaders.items() if _may_be_same(job, version)]
        for config in configs:
            if (key := (config, job.families[config.family].build_scope(scope))) not in compiling:
                compiling[key] = job.compile(config, scope)
        planned.append((scope, leaders, configs))
    untimed = 0
    for position, (scope, leaders, configs) in enumerate(planned):
        assert scope.problem
        job.tracker.begin(scope.problem, position, "racing")
        built = {
            each: job.result(compiling[each, job.families[each.family].build_scope(scope)])
            for each in configs
        }
        with job.writer.batch():
            for config, each in built.items():
                job.record(scope, config, each)
                if isinstance(each, Failure):
                    job.notes.append(f"Config {config.id} no longer compiles: {each.reason}")
        binaries = {config: each for config, each in built.items() if isinstance(each, Binary)}
        is_same = all(
            c in binaries and is_of_binary(v, binaries[c].version) for c, v in leaders.items()
        )
        if is_same and not (target.model and binaries and job.read(partial(_lacks, job, scope))):
            continue
        if target.model:
            yield scope, binaries
        else:
            untimed += 1
    if untimed:
        raise TiletuneError(
            f"the binaries have changed at {untimed:,} of {len(planned):,} sizes, and there is no "
            f"GPU here to time them on: run the same command on {scopes[0].gpu}"
        )


def _lacks(job: RunningJob, scope: Scope, outcomes: Outcomes) -> bool:
    winner = next(ranking_of_any_age(outcomes, scope), None)
    is_back_to_back = winner is not None and not winner.timing.in_context
    return is_back_to_back or (job.wants_energy and not has_energy(outcomes, scope))


def _may_be_same(job: RunningJob, version: str) -> bool:
    return names_binary(version) or job.resolved.family.record is not None


def _leaders(scope: Scope, top: int, outcomes: Outcomes) -> dict[Config, str]:
    """Those that may still work, the best first, each with the version that was timed."""
    assert scope.problem
    # One wrong result may void all of the best few, if they share a cubin.
    ranked = ranking_of_any_age(outcomes, scope)
    sound = (each for each in ranked if not wrong_result(outcomes, each.config, scope.operation))
    entries = chain(islice(sound, top), finalists(outcomes, scope))
    leaders: dict[Config, str] = {}
    for entry in entries:
        if family := outcomes.families.get(entry.config.family):
            config, size = family.completed(entry.config), scope.problem.extents
            is_rejected = rejection_of(family, config, scope.arch, scope.operation, size)
            if not is_rejected and not has_failed(outcomes, config, scope):
                # A user's config gets a new id when their kernel gains or loses a knob.
                version = entry.measurement.version if config == entry.config else ""
                leaders.setdefault(config, version)
    return leaders


def _report(job: RunningJob, scope: Scope, configs: int, outcomes: Outcomes) -> ShapeReport:
    assert scope.problem and scope.gpu
    best = next(
        (entry.result() for entry in ranking_for(outcomes, scope, job.resolved.objective)), None
    )
    return ShapeReport(
        problem=str(scope.problem),
        shape=scope.problem.shape,
        gpu=scope.gpu.name,
        family=best.family if best else scope.operation.kernel,
        configs=configs,
        valid=configs,
        tried=configs,
        best=best,
    )
