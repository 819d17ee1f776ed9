"""What is known of one size. It is read from the store once, and then each trial adds to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from tiletune.db.queries.jobs import requests_without_gpu
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, Stored, StoredMeasurement
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.version import hashes_of, names_binary
from tiletune.model.outcomes.outcome import RUN_FAILURE_STATUSES, Failure, Status, Timing
from tiletune.results.energy import has_energy
from tiletune.results.ranking import ranking
from tiletune.results.validity.versions import is_current
from tiletune.results.validity.wrong_results import (
    may_share_code,
    wrong_result,
    wrong_result_against,
)
from tiletune.search.job.running_job import RunningJob
from tiletune.search.strategies.study import TrialOutcome

Outcome = TypeVar("Outcome", bound=Stored)

MOST_LEADERS = 128
# Among this many of a size's fastest, a back-to-back timing is repeated in context.
_MOST_REPEATED = 32


def name_of(scope: Scope) -> str:
    """The name of a size's search in a job's checkpoint."""
    return f"{scope.problem} on {scope.gpu}"


class Leader(NamedTuple):
    """A timed config, of any space, that could go to the final."""

    # In the search.
    time_us: float
    version: str
    # Whether it was in the last final, and whether it has been timed since that was held.
    was_finalist: bool = False
    is_new: bool = True
    in_context: bool = True


@dataclass
class History:
    # The user's present config, which runs first. `--set` may leave it out of the space.
    first_config: Config | None = None
    # The configs that the user's own autotuner chooses from.
    in_use: list[Config] = field(default_factory=list)
    # What this job need not try, or has tried. Those from the store come fastest first.
    done: dict[Config, TrialOutcome] = field(default_factory=dict)
    # What to try before a sampler's choices: timings to repeat, and what was left compiled.
    to_repeat: list[Config] = field(default_factory=list)
    left_compiled: list[Config] = field(default_factory=list)
    # This job's own, from before it was stopped.
    earlier_trials: int = 0
    best_us: float | None = None
    leaders: dict[Config, Leader] = field(default_factory=dict)
    # Wrong results, by each hash of their version. Release 0.1.0 stored only a config's id.
    wrong: dict[str, Failure] = field(default_factory=dict)
    # Whether the last final measured energy.
    has_energy: bool = False

    def add(self, config: Config, outcome: Binary | Timing | Failure, ran: Binary | None) -> None:
        """`ran` is the binary, if it got as far as a GPU."""
        self.leaders.pop(config, None)
        if ran and isinstance(outcome, Timing):
            outcome = self.wrong_against(config, ran.version) or outcome
        if isinstance(outcome, Timing):
            assert ran
            self.done[config] = outcome.median_us
            self.best_us = min(outcome.median_us, self.best_us or outcome.median_us)
            self.leaders[config] = Leader(outcome.median_us, ran.version)
        elif isinstance(outcome, Failure):
            self.done[config] = outcome
            if ran and outcome.status is Status.WRONG_RESULT:
                self.wrong |= dict.fromkeys(hashes_of(ran.version), outcome)
        else:
            self.done[config] = None

    def wrong_against(self, config: Config, version: str) -> Failure | None:
        return next(filter(None, map(self.wrong.get, (*hashes_of(version), config.id))), None)

    @property
    def baseline(self) -> Config | None:
        """The user's autotuner would choose the fastest of its configs."""
        timed = {c: us for c in self.in_use if isinstance(us := self.done.get(c), float)}
        return min(timed, key=timed.__getitem__, default=self.first_config)


def read_history(job: RunningJob, scope: Scope, space: Space, outcomes: Outcomes) -> History:
    assert scope.problem
    resolved, family, built_for = job.resolved, space.family, space.family.build_scope(scope)
    in_use = [
        each
        for each in family.configs_in_use(scope.problem, scope.gpu)
        if space.index(each) is not None
    ]
    baseline = next(iter(in_use), family.config() if family.has_baseline else None)

    def current(stored: Iterable[Outcome]) -> dict[Config, Outcome]:
        return {
            family.config(**each.config.knobs): each
            for each in stored
            if each.config == baseline or space.index(each.config) is not None
            if is_current(outcomes, each)
        }

    measured = current(outcomes.measurements([scope]))
    failed = current(
        each
        for each in outcomes.failures([scope, built_for], RUN_FAILURE_STATUSES)
        if each.job == job.writer.job or _is_settled(each.failure, resolved.deadline_s)
    )
    dry_jobs = requests_without_gpu(outcomes.connection).items() if scope.gpu else ()
    dry = {number for number, asked in dry_jobs if str(scope.problem) in asked["problems"]}
    builds = outcomes.builds([built_for]) if dry or not scope.gpu else ()
    built = current(each for each in builds if each.job in dry or not scope.gpu)

    # Without a GPU, a build is as far as a trial gets.
    ended: dict[Config, Stored] = {**(measured if scope.gpu else built), **failed}
    own = {config for config, each in ended.items() if each.job == job.writer.job}
    history = History(baseline, in_use)
    back_to_back = {config for config, each in measured.items() if not each.timing.in_context}
    outdated = back_to_back.intersection(islice(measured, _MOST_REPEATED))
    for config in ended:
        if config in failed:
            outcome: TrialOutcome = failed[config].failure
        elif config not in measured:
            outcome = None
        elif wrong := wrong_result_against(outcomes, measured[config]):
            outcome = wrong.failure
        else:
            outcome = measured[config].timing.median_us
        if config in outdated and isinstance(outcome, float):
            history.to_repeat.append(config)
        elif config in own or not resolved.remeasure:
            history.done[config] = outcome
        elif isinstance(outcome, float):
            history.to_repeat.append(config)
    comparable = (outcome for config, outcome in history.done.items() if config not in back_to_back)
    history.best_us = min((each for each in comparable if isinstance(each, float)), default=None)
    if scope.gpu:
        history.left_compiled = [c for c in built if c in own or c not in history.done]
        compared = [each for config, each in measured.items() if config in (baseline, *in_use)]
        _read_leaders(history, job, scope, outcomes, compared)
    if baseline and (
        rejection := rejection_of(
            family, baseline, scope.arch, scope.operation, scope.problem.extents, resolved.validate
        )
    ):
        history.done[baseline] = rejection
    # The checkpoint lags a killed driver, and a build or a compile error does not name its size.
    here = {c for c in own if len(resolved.sizes) == 1 or ended[c].scope == scope} - {baseline}
    history.earlier_trials = max(len(here), job.heartbeat.trials.get(name_of(scope), 0))
    return history


def _read_leaders(
    history: History,
    job: RunningJob,
    scope: Scope,
    outcomes: Outcomes,
    baselines: list[StoredMeasurement],
) -> None:
    last = outcomes.latest_final(scope)
    history.has_energy = has_energy(outcomes, scope)
    finalists = [measurement for measurement, _ in last.finalists] if last else []
    ranked = (entry.measurement for entry in ranking(outcomes, scope))
    leading = list(islice((m for m in ranked if m.config.family in job.families), MOST_LEADERS))
    for each in [*leading, *baselines]:
        # An import may have brought an older timing that leads all the same.
        is_new = not last or each.measured_at >= last.measured_at or each in leading[:1]
        config = job.families[each.config.family].config(**each.config.knobs)
        was_finalist = each in finalists
        version = each.version if config == each.config else ""
        history.leaders[config] = Leader(
            each.time_us, version, was_finalist, is_new and not was_finalist, each.timing.in_context
        )
    for wrong in outcomes.wrong_results():
        if not may_share_code(wrong.scope.operation, scope.operation):
            continue
        if names_binary(wrong.version):
            history.wrong |= dict.fromkeys(hashes_of(wrong.version), wrong.failure)
        elif wrong_result(outcomes, wrong.config, scope.operation):
            history.wrong[wrong.config.id] = wrong.failure


def forget_stale_trials(job: RunningJob, scope: Scope) -> None:
    """A job that is resumed after an edit goes by its current outcomes, not by its checkpoint."""
    name, heartbeat = name_of(scope), job.heartbeat

    def has_stale_trial(outcomes: Outcomes) -> bool:
        scopes = [scope, job.resolved.family.build_scope(scope)]
        trials = chain(
            outcomes.measurements(scopes) if scope.gpu else outcomes.builds(scopes),
            outcomes.failures(scopes, RUN_FAILURE_STATUSES),
        )
        own = (trial for trial in trials if trial.job == job.writer.job)
        return not all(is_current(outcomes, trial) for trial in own)

    if (name in heartbeat.finished or name in heartbeat.trials) and job.read(has_stale_trial):
        heartbeat.trials.pop(name, None)
        if name in heartbeat.finished:
            heartbeat.finished.remove(name)


def _is_settled(failure: Failure, deadline_s: float | None) -> bool:
    """Whether a failure needs no retry: it does after a host fault, or with a longer deadline."""
    passed_s = failure.evidence.get("deadline_s")
    if deadline_s and failure.cause == "deadline" and isinstance(passed_s, int | float):
        return passed_s >= deadline_s
    return not failure.may_be_the_machines
