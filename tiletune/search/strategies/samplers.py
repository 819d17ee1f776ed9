"""Optuna samplers that draw from the candidates, so that no trial is a repeat or a rejection."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.problem import Problem
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.opening import Opening
from tiletune.search.strategies.strategy import grid_values

Distributions = dict[str, BaseDistribution]

_SEED_CONFIGS = 96
_HASH_ROUNDS = 3
_TPE_STARTUP_TRIALS = 8
# Optuna keeps an integer parameter in a float.
_LARGEST_EXACT = 2**53


def distribution_of(values: Sequence[KnobValue]) -> BaseDistribution:
    """Holds exactly these values: evenly spaced integers as a range, and others as choices."""
    numbers = sorted(v for v in values if isinstance(v, int) and abs(v) < _LARGEST_EXACT)
    steps = set(np.diff(numbers).tolist())
    if len(numbers) == len(values) and len(steps) == 1:
        return IntDistribution(numbers[0], numbers[-1], step=steps.pop())
    return CategoricalDistribution(values)


class SamplerContext(NamedTuple):
    candidates: Candidates
    seed: int
    # None for a recording that does not say what was computed.
    problem: Problem | None
    arch: str
    # The weight of each, by position, with the best first.
    warm_starts: Mapping[int, float]
    opening: Opening = Opening()


class CandidateSampler(BaseSampler):
    """Proposes all the knobs of one candidate at once. Candidates are named by position."""

    def __init__(self, context: SamplerContext) -> None:
        self._candidates, seed, self._problem, self._arch, self._warm_starts, _ = context
        self._random = np.random.default_rng(seed)
        self.distributions: Distributions = {
            name: distribution_of(values) for name, values in self._candidates.space.values.items()
        }

    @abstractmethod
    def _choose(self, study: Study, trial: FrozenTrial) -> int:
        """The position of an untried candidate."""

    @cached_property
    def _seed_configs(self) -> list[int]:
        if self._problem is None:
            return []
        candidates, space = self._candidates, self._candidates.space
        seeds = space.family.seed_configs(self._problem, space.values)
        positions = (candidates.position(space.family.config(**knobs)) for knobs in seeds)
        clean = (p for p in positions if p is not None and not candidates.warned[p])
        return list(islice(clean, _SEED_CONFIGS))

    @cached_property
    def _opening(self) -> Iterator[int]:
        """The warm starts and then the seed configs, while any is untried."""
        untried = self._candidates.untried
        return (p for p in (*self._warm_starts, *self._seed_configs) if untried[p])

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> dict[str, Any]:
        if (position := self._candidates.next_preferred()) is None:
            position = self._choose(study, trial)
        self._candidates.cross_out_at(position)
        return self._candidates.knobs(position)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        raise AssertionError("a candidate is always drawn whole")


class ExhaustiveSampler(CandidateSampler):
    @cached_property
    def _order(self) -> Iterator[int]:
        """Those that drew a warning come last, and those that share a compile come together."""
        return map(int, np.lexsort((self._candidates.sources, self._candidates.warned)))

    def _choose(self, study: Study, trial: FrozenTrial) -> int:
        if (position := next(self._opening, None)) is not None:
            return position
        return next(p for p in self._order if self._candidates.untried[p])


class RandomSampler(CandidateSampler):
    """An unbiased sample: it takes neither warm starts nor seed configs."""

    @cached_property
    def _order(self) -> Iterator[int]:
        """By a hash of each config, so that sizes draw the same ones and share their binaries."""
        keys = self._candidates.indices.astype(np.uint64)
        for multiplier in self._random.integers(2**64, size=_HASH_ROUNDS, dtype=np.uint64):
            keys = (keys + 1) * (multiplier | 1)
            keys ^= keys >> 32
        return map(int, np.argsort(keys))

    def _choose(self, study: Study, trial: FrozenTrial) -> int:
        return next(p for p in self._order if self._candidates.untried[p])


class NearestValidSampler(CandidateSampler):
    """Takes the untried candidate nearest to what another sampler proposes.

    In a space that is mostly invalid, asking that sampler again instead might never end.
    """

    def __init__(self, context: SamplerContext, sampler: BaseSampler) -> None:
        # Ties are always broken alike, so that the other sampler's seed alone fixes the trials.
        super().__init__(context._replace(seed=0))
        self._sampler = sampler
        self._proposed: set[int] = set()
        # A grid refuses to be asked for a knob that it does not list.
        grid = {name: CategoricalDistribution(v) for name, v in grid_values(sampler).items()}
        self._asked: Mapping[str, BaseDistribution] = grid or self.distributions

    def _choose(self, study: Study, trial: FrozenTrial) -> int:
        return self._nearest(self._propose(study, trial), np.flatnonzero(self._candidates.untried))

    def _propose(self, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        """Calls the sampler as `Trial.suggest` would, but on a draft that is never stored."""
        sampler = self._sampler
        self._proposed.add(trial.number)
        sampler.before_trial(study, trial)
        draft = copy(study.get_trials(deepcopy=False)[trial.number])
        draft.params, draft.distributions = {}, {}
        joint_space = sampler.infer_relative_search_space(study, draft)
        joint = sampler.sample_relative(study, draft, joint_space)
        for name, distribution in self._asked.items():
            if name in joint:
                value = joint[name]
            elif isinstance(distribution, CategoricalDistribution) and distribution.single():
                value = distribution.choices[0]
            else:
                value = sampler.sample_independent(study, draft, name, distribution)
            draft.params[name], draft.distributions[name] = value, distribution
        return draft.params

    def _nearest(self, proposal: Mapping[str, Any], positions: NDArray[np.intp]) -> int:
        candidates = self._candidates
        # Of two that are equally near, the one that drew no warning is taken.
        distance = candidates.warned[positions] / 4
        for digits, (name, values) in zip(
            candidates.rows.T, candidates.space.values.items(), strict=True
        ):
            if name in proposal and len(values) > 1:
                distance += _steps_from(proposal[name], values)[digits[positions]]
        return int(self._random.choice(positions[distance == distance.min()]))

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if trial.number in self._proposed:
            self._sampler.after_trial(study, trial, state, values)


def _steps_from(wanted: Any, values: Sequence[KnobValue]) -> NDArray[np.floating]:
    """For each value: its distance in places if all are numbers, and else 1 if it differs."""
    if isinstance(wanted, str) or any(isinstance(value, str) for value in values):
        return np.array([value != wanted for value in values], dtype=float)
    numbers = np.array(values, dtype=float)
    places = numbers.argsort().argsort()
    steps: NDArray[np.floating] = np.abs(places - places[np.abs(numbers - wanted).argmin()])
    return steps


class TpeSampler(NearestValidSampler):
    """Optuna's TPE, after the seed configs. Candidates that drew a warning come last."""

    def __init__(self, context: SamplerContext) -> None:
        tpe = TPESampler(
            seed=context.seed,
            multivariate=True,
            constant_liar=False,
            n_startup_trials=_TPE_STARTUP_TRIALS,
        )
        super().__init__(context, tpe)

    def _choose(self, study: Study, trial: FrozenTrial) -> int:
        if (position := next(self._opening, None)) is not None:
            return position
        return self._nearest(self._propose(study, trial), self._candidates.promising())
