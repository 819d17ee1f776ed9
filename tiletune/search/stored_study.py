"""A stored job as an Optuna study, for Optuna's plots and importances."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime

import optuna
from optuna.trial import TrialState

from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.db.records import Scope, Stored, StoredFailure, StoredMeasurement
from tiletune.model.errors import InputError, NotFoundError
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.outcome import Status
from tiletune.model.problems.problem import Shape, parse_shape
from tiletune.results.jobs import find_job
from tiletune.results.selection import Selection
from tiletune.results.validity.wrong_results import wrong_result_against
from tiletune.search.strategies.samplers import distribution_of
from tiletune.search.strategies.study import quiet_optuna, trial_attributes

_MOST_NAMED = 8


def study(
    job: int, *, db: Location = None, shape: Shape | None = None, gpu: str | None = None
) -> optuna.Study:
    """One size of a stored job as an `optuna.Study`, in memory.

    A trial's parameters are its config's knobs, and its value is its time in the search, in
    microseconds. Its `user_attrs` are `config_id`, `family` and `status`. A config that failed is
    in the state FAIL, and also has `cause` and `reason`. One that was only compiled is PRUNED.

    Args:
        job: The job's number.
        db: The database. By default `TILETUNE_DB`, else `tiletune.db`.
        shape: Which size, if the job has several. Where two problems share a size, give the
            `problem` of the job's report.
        gpu: Part of a GPU model's name, if the job ran on several.

    Example:
        >>> study = tiletune.study(3, shape="4096x4096x4096")
        >>> optuna.importance.get_param_importances(study)
    """
    stored = find_job(job, db)
    with reading_outcomes(db) as outcomes:
        ended = [
            *outcomes.measurements(None, job=stored.id),
            *outcomes.failures(None, job=stored.id),
        ]
        trials = [
            *outcomes.builds(None, job=stored.id),
            *sorted(ended, key=lambda each: _ended_at(each) or datetime.min),
        ]
        # A size that had nothing left to try has no trial to name it.
        scopes = {trial.scope for trial in trials if trial.scope.gpu} | {
            scope
            for scope in outcomes.scopes
            if str(scope.problem) in stored.request["problems"]
            and (scope.gpu.name if scope.gpu else "") in (stored.gpu or "").split("; ")
        }
        scope = _choose(scopes, f"job {stored.id}", shape, gpu)
        # A build or a compile error holds for every size. On a GPU, a build is half of a trial.
        latest = {
            trial.config: trial
            for trial in trials
            if trial.scope in (scope, *scope.of_builds)
            and (trial.status != Status.COMPILED or not scope.gpu)
        }
        for config, trial in latest.items():
            if trial.time_us and (wrong := wrong_result_against(outcomes, trial)):
                latest[config] = replace(wrong, config=config)
    with quiet_optuna():
        found = optuna.create_study(study_name=f"job {stored.id}: {_name_of(scope)}")
    found.add_trials(_as_optuna_trials(latest.values()))
    return found


def _choose(scopes: Collection[Scope], job: str, shape: Shape | None, gpu: str | None) -> Scope:
    matching = [scope for scope in scopes if shape is None or str(scope.problem) == shape]
    if shape is not None and not matching:
        extents = parse_shape(shape, None)
        matching = [s for s in scopes if s.problem and s.problem.extents == extents]
    if gpu is not None:
        models = Selection.parse(None, {}, gpu).models({s.gpu for s in scopes if s.gpu})
        matching = [scope for scope in matching if scope.gpu in models]
    if len(matching) == 1:
        return matching[0]
    names = sorted(map(_name_of, matching or scopes))
    listed = "; ".join(names[:_MOST_NAMED]) + ("; and more" if len(names) > _MOST_NAMED else "")
    if matching:
        raise InputError(f"{job} has {len(names):,} studies, so choose by shape or gpu: {listed}")
    raise NotFoundError(f"{job} has no such study: it has {listed or 'none yet'}")


def _name_of(scope: Scope) -> str:
    return f"{scope.problem} on {scope.gpu.name if scope.gpu else 'no GPU'}"


def _ended_at(trial: Stored) -> datetime | None:
    if isinstance(trial, StoredFailure):
        return trial.failed_at
    return trial.measured_at if isinstance(trial, StoredMeasurement) else None


def _as_optuna_trials(trials: Collection[Stored]) -> list[optuna.trial.FrozenTrial]:
    """Each knob's distribution holds the values that were tried."""
    tried: dict[str, set[KnobValue]] = {}
    for trial in trials:
        for name, value in trial.config.knobs.items():
            tried.setdefault(name, set()).add(value)
    distributions = {
        name: distribution_of(sorted(values, key=lambda value: (isinstance(value, str), value)))
        for name, values in tried.items()
    }
    converted = []
    for trial in trials:
        config, time_us = trial.config, trial.time_us
        outcome = trial.failure if isinstance(trial, StoredFailure) else time_us
        unfinished = TrialState.FAIL if outcome else TrialState.PRUNED
        frozen = optuna.create_trial(
            state=TrialState.COMPLETE if time_us else unfinished,
            value=time_us,
            params=dict(config.knobs),
            distributions={name: distributions[name] for name in config.knobs},
            user_attrs=trial_attributes(config, outcome),
        )
        if recorded_at := _ended_at(trial):
            # Optuna's times are local, with no zone.
            local = recorded_at.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)
            frozen.datetime_start = frozen.datetime_complete = local
        converted.append(frozen)
    return converted
