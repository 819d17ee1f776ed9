"""Ends a size's search: its fastest configs are verified again and timed beside cuBLAS.

A search times in bursts, and a final under sustained load, where the power cap limits the clock. A
winner should be good at both, so the candidates are near the best in the search and have varied
tilings.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count

from tiletune.db.records import Scope
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.workers.gpu_process import Extras, Outcome
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.evaluator.workers.remote import ATTEMPTS
from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import is_of_binary
from tiletune.model.outcomes.outcome import Failure, Final, Timing
from tiletune.model.problems.problem import Problem
from tiletune.results.ranking import ENTRY_MARGIN
from tiletune.search.job.history import MOST_LEADERS, History, Leader
from tiletune.search.job.running_job import RunningJob

RunningFinal = Future[Final | str]

MOST_CANDIDATES = 32
# Beside the last finalists, the faster half of the timed configs may enter, or else this many.
_FEWEST_PLACES = 8
# The cut-off also uses the fourth fastest, since the fastest may have had a higher clock.
_REFERENCE_PLACE, _REFERENCE_MARGIN = 4, 1.05
_PER_TILING = 2
_MOST_LOOKED_AT = 8 * MOST_LEADERS


def hold_final(
    job: RunningJob, scope: Scope, history: History, meanwhile: Callable[[], None] = lambda: None
) -> None:
    """Runs the final. If the candidates cannot be timed together, a note says why.

    `meanwhile` is called whenever the GPU has been given the candidates to verify.
    """
    assert scope.problem
    job.tracker.stage = "confirming"
    leaders, crashes = history.leaders, 0
    while crashes < ATTEMPTS and (candidates := _candidates_due(history, job, scope.problem)):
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


def _candidates_due(history: History, job: RunningJob, problem: Problem) -> list[Config]:
    """The final's candidates. Empty if the last final already covered them."""
    leaders = {
        config: leader
        for config, leader in history.leaders.items()
        if not history.wrong_against(config, leader.version)
    }
    distinct = _without_repeats(leaders, job.families, problem)
    chosen = choose_candidates(distinct, job.families) if leaders else []
    is_due = any(leaders[c].is_new or not leaders[c].in_context for c in chosen)
    is_due |= job.wants_energy and not history.has_energy
    is_due |= not any(leaders[c].was_finalist for c in chosen)
    if history.baseline in leaders and (baseline := history.baseline):
        chosen.append(baseline)
        is_due |= not leaders[baseline].was_finalist
    return list(dict.fromkeys(chosen)) if is_due else []


def _without_repeats(
    leaders: Mapping[Config, Leader], families: Mapping[str, Family], problem: Problem
) -> dict[Config, Leader]:
    """Of the close configs that do the very same at this size, only the first stays."""
    ranked = sorted(leaders, key=lambda config: _place(leaders[config]))
    firsts: dict[Hashable, Config] = {}
    for config in ranked[:_MOST_LOOKED_AT]:
        firsts.setdefault(families[config.family].effect_at(config, problem), config)
    return {config: leaders[config] for config in firsts.values()}


def _place(leader: Leader) -> tuple[bool, bool, float]:
    return not leader.was_finalist, not leader.in_context, leader.time_us


def choose_candidates(
    leaders: Mapping[Config, Leader], families: Mapping[str, Family]
) -> list[Config]:
    """The last finalists and the fastest are always chosen, then a few of each tiling in turn."""
    ranked = sorted(leaders, key=lambda config: _place(leaders[config]))
    # A back-to-back time is too good to set the cut-off for times in context.
    comparable = [leader for leader in leaders.values() if leader.in_context] or leaders.values()
    times_us = sorted(leader.time_us for leader in comparable)
    cutoff_us = min(ENTRY_MARGIN * times_us[0], _REFERENCE_MARGIN * times_us[:_REFERENCE_PLACE][-1])
    seen: Counter[object] = Counter()
    turns = {}
    for config in ranked[:MOST_LEADERS]:
        leader = leaders[config]
        if leader.was_finalist or leader.time_us <= cutoff_us:
            cut = (config.knobs[name] for name in families[config.family].cutting_knobs)
            kind = config.family, *cut
            always = leader.was_finalist or leader.time_us == times_us[0]
            turns[config] = 0 if always else seen[kind] // _PER_TILING
            seen[kind] += 1
    returning = sum(leader.was_finalist for leader in leaders.values())
    places = min(MOST_CANDIDATES, returning + max(_FEWEST_PLACES, len(leaders) // 2))
    return sorted(turns, key=turns.__getitem__)[:places]
