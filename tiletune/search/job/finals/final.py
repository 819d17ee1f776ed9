"""Ends a size's search: its fastest configs are verified again and timed beside cuBLAS."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count

from tiletune.db.records import Scope
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.gpu_process import Extras, Outcome
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.evaluator.workers.remote import ATTEMPTS
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import is_of_binary
from tiletune.model.outcomes.outcome import Failure, Final, Timing
from tiletune.search.job.finals.heat import candidates_due
from tiletune.search.job.history import History, Leader
from tiletune.search.job.running_job import RunningJob

RunningFinal = Future[Final | str]


def hold_final(
    job: RunningJob, scope: Scope, history: History, meanwhile: Callable[[], None] = lambda: None
) -> None:
    """Runs the final. If the candidates cannot be timed together, a note says why.

    `meanwhile` is called whenever the GPU has been given the candidates to verify.
    """
    assert scope.problem
    job.tracker.stage = "confirming"
    leaders, crashes = history.leaders, 0
    while crashes < ATTEMPTS and (candidates := candidates_due(history, job, scope.problem)):
        binaries = {}
        for config, built in job.compile_all(candidates, scope).items():
            if isinstance(built, Failure):
                note = f"Config {config.id} missed the final for {scope.problem}. {built.reason}"
                job.notes.append(note)
            else:
                binaries[config] = built
        if not binaries:
            return
        entrants = _entrants(job, scope, history, binaries)
        check = partial(job.gpus.submit_to_batch, GpuWorker.recheck_some, scope.problem)
        checks, started = list(map(check, entrants)), None
        # Unless the checks may change which config is the fastest, the GPU goes on to the final
        # by itself. The driver may still be in `meanwhile`.
        if all(_has_timed(leaders[config], binary) for config, binary in binaries.items()):
            started = _once_all_pass(checks, partial(_start_final, job, scope, entrants))
        _await_checks(job, scope, history, binaries, checks, meanwhile)
        if not leaders.keys() >= binaries.keys():
            # A candidate failed, so start over with the next fastest in its place.
            continue
        running = job.result(started) if started else None
        running = running or _start_final(job, scope, _entrants(job, scope, history, binaries))
        final = job.result(running)
        if isinstance(final, Final):
            job.record_final(scope, final, {config: leaders[config].version for config in binaries})
            return
        crashes += 1
    if crashes == ATTEMPTS:
        job.notes.append(
            f"The final for {scope.problem} failed, so its times are the search's: {final}."
        )


def _entrants(
    job: RunningJob, scope: Scope, history: History, binaries: Mapping[Config, Binary]
) -> list[Runnable]:
    # The fastest skips the first round. If it lost there, it would seem never to have been timed.
    fastest = min(binaries, key=lambda config: history.leaders[config].time_us)
    certain = fastest, history.baseline
    return [job.runnable(c, scope, binary, c in certain) for c, binary in binaries.items()]


def _has_timed(leader: Leader, binary: Binary) -> bool:
    return leader.in_context and is_of_binary(leader.version, binary.version)


def _start_final(job: RunningJob, scope: Scope, entrants: Sequence[Runnable]) -> RunningFinal:
    assert scope.problem
    extras = Extras(back_to_back=True, energy=job.wants_energy)
    return job.gpus.submit(GpuWorker.final, scope.problem, entrants, extras)


def _once_all_pass(
    checks: Sequence[Future[Outcome]], start: Callable[[], RunningFinal]
) -> Future[RunningFinal | None]:
    """Calls `start` in the thread that ends the last check. Gives None if any of them failed."""
    started: Future[RunningFinal | None] = Future()
    ended = count(1)

    def on_end(_: object) -> None:
        if next(ended) == len(checks):
            passed = all(not c.exception() and isinstance(c.result(), Timing) for c in checks)
            started.set_result(start() if passed else None)

    for check in checks:
        check.add_done_callback(on_end)
    return started


def _await_checks(
    job: RunningJob,
    scope: Scope,
    history: History,
    binaries: Mapping[Config, Binary],
    checks: Sequence[Future[Outcome]],
    meanwhile: Callable[[], None],
) -> None:
    """Stores what was found even after Ctrl-C, which must not leave a wrong kernel in the lead."""
    try:
        meanwhile()
        for check in checks:
            job.result(check)
    finally:
        for (config, binary), check in zip(binaries.items(), checks, strict=True):
            if check.done() and not check.exception():
                _store_check(job, scope, history, config, binary, check.result())


def _store_check(
    job: RunningJob, scope: Scope, history: History, config: Config, ran: Binary, outcome: Outcome
) -> None:
    leader = history.leaders.get(config)
    # The new timing is stored only if the search timed a different binary, or back to back.
    if leader and (isinstance(outcome, Failure) or not _has_timed(leader, ran)):
        job.record(scope, config, outcome, ran)
        history.add(config, outcome, ran)
        if isinstance(outcome, Failure):
            _fail_repeats(job, scope, history, config, outcome)


def _fail_repeats(
    job: RunningJob, scope: Scope, history: History, failed: Config, failure: Failure
) -> None:
    """The configs that do the very same at this size share a failure, as they share a run."""
    assert scope.problem
    family = job.families[failed.family]
    effect = family.effect_at(failed, scope.problem)
    of_family = (config for config in history.leaders if config.family == failed.family)
    for config in [each for each in of_family if family.effect_at(each, scope.problem) == effect]:
        # It shares the cubin that has just run, so even a job that is stopping can wait for it.
        if isinstance(binary := job.compile(config, scope).result(), Binary):
            job.record(scope, config, failure, binary)
            history.add(config, failure, binary)
