"""One problem's Optuna study, by ask and tell. It lives in memory; the store is the record."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

import optuna
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState

from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.model.problems.problem import Problem
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.guided import GuidedSampler
from tiletune.search.strategies.opening import Opening
from tiletune.search.strategies.samplers import (
    CandidateSampler,
    ExhaustiveSampler,
    NearestValidSampler,
    RandomSampler,
    SamplerContext,
    TpeSampler,
)
from tiletune.search.strategies.strategy import Strategy

SAMPLERS: dict[str, type[CandidateSampler]] = {
    "guided": GuidedSampler,
    "tpe": TpeSampler,
    "random": RandomSampler,
    "exhaustive": ExhaustiveSampler,
}

# A sampler's cost grows with its trials, and the slow tail of a long history teaches it little.
_MOST_RECALLED = 500

# What came of a trial: its time in microseconds, its failure, or None if it was only compiled.
TrialOutcome = float | Failure | None


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def trial_attributes(config: Config, outcome: TrialOutcome) -> dict[str, str]:
    attributes = {"config_id": config.id, "family": config.family}
    if isinstance(outcome, Failure):
        failure = {"status": outcome.status.value, "cause": outcome.cause, "reason": outcome.reason}
        return attributes | failure
    return attributes | {"status": (Status.COMPILED if outcome is None else Status.OK).value}


class _EndlessStudy(optuna.Study):
    def stop(self) -> None:
        """Grid and brute-force samplers call this, and outside `optimize` Optuna's would raise."""


class ConfigStudy:
    """A trial's parameters are its config's knobs. Its value is the time in microseconds."""

    def __init__(
        self,
        candidates: Candidates,
        strategy: Strategy,
        seed: int,
        problem: Problem | None = None,
        arch: str = "",
        warm_starts: Mapping[Config, float] | None = None,
        opening: Opening | None = None,
    ) -> None:
        """`warm_starts` gives each config its weight, up to 1, with the best first."""
        positions = ((candidates.position(c), w) for c, w in (warm_starts or {}).items())
        weights = {position: weight for position, weight in positions if position is not None}
        context = SamplerContext(candidates, seed, problem, arch, weights, opening or Opening())
        if isinstance(strategy, str):
            self._sampler = SAMPLERS[strategy](context)
        else:
            self._sampler = NearestValidSampler(context, strategy)
        self._candidates = candidates
        self._storage = InMemoryStorage()
        self._storage.create_new_study([StudyDirection.MINIMIZE], "tiletune")
        self.study = _EndlessStudy("tiletune", self._storage, self._sampler)
        self._open_trials: dict[str, int] = {}

    def recall(self, done: Mapping[Config, TrialOutcome]) -> None:
        """Rules out what was done before, and teaches the sampler the first of it."""
        for config in done:
            self._candidates.cross_out(config)
        for config, outcome in islice(done.items(), _MOST_RECALLED):
            self.remember(config, outcome)

    def remember(self, config: Config, outcome: TrialOutcome) -> None:
        """Adds a trial that the sampler did not propose."""
        if outcome is None or config not in self._candidates:
            return
        trial = optuna.create_trial(
            params=dict(config.knobs),
            distributions=self._sampler.distributions,
            value=_value_of(outcome),
            user_attrs=trial_attributes(config, outcome),
        )
        self.study.add_trial(trial)

    def ask(self) -> Config:
        """Call it only while candidates are left."""
        trial = self.study.ask()
        knobs = trial.relative_params
        # The knobs are stored at once: to suggest each would check and copy the trial every time.
        frozen = self._storage.get_trial(trial.number)
        frozen.params, frozen.distributions = knobs, dict(self._sampler.distributions)
        config = self._candidates.space.family.config(**knobs)
        self._open_trials[config.id] = trial.number
        return config

    def tell(self, config: Config, outcome: TrialOutcome) -> None:
        frozen = self._storage.get_trial(self._open_trials.pop(config.id))
        frozen.user_attrs = {**frozen.user_attrs, **trial_attributes(config, outcome)}
        state = TrialState.FAIL if outcome is None else TrialState.COMPLETE
        values = None if outcome is None else [_value_of(outcome)]
        # `Study.tell` does this too, but then spends a third of a millisecond on a deep copy.
        self._sampler.after_trial(self.study, frozen, state, values)
        self._storage.set_trial_state_values(frozen.number, state, values)


def _value_of(outcome: float | Failure) -> float:
    """Samplers learn nothing from a trial in the state FAIL, so a failure takes forever."""
    return math.inf if isinstance(outcome, Failure) else outcome
