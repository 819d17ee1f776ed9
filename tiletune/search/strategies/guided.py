"""The guided strategy: Bayesian optimisation, with the family's cost model as its prior."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from tiletune.search.strategies.features import Floats, estimates_us
from tiletune.search.strategies.samplers import CandidateSampler, SamplerContext

if TYPE_CHECKING:
    from tiletune.search.strategies.learner import Learner
    from tiletune.search.strategies.shortlist import Shortlist

# Until this many outcomes are known, the warm starts and seed configs are taken in order.
# To correct a cost model takes fewer than to learn from nothing.
_OUTCOMES_WITH_MODEL = 4
_OUTCOMES_WITHOUT_MODEL = 12
# Until this many trials, the surrogate chooses among them only. Then they get every other trial.
_SEEDS_ONLY = 12
# What a win at a similar size adds to a config's expected speed.
_WARM_START_BONUS = 0.05
# What is expected of the analytic model's best, beside the best guess of the learned one.
_UNGUESSED_SPEED = 0.96
# The surrogate is fitted again once the outcomes have grown by this share, or by this many.
_REFIT_AFTER_SHARE = 0.1
_REFIT_AFTER_MOST = 8
# Late in a long search a few more outcomes change little.
_REFIT_AFTER_LEAST_SHARE = 0.03
_MOST_PENDING = 64


class GuidedSampler(CandidateSampler):
    def __init__(self, context: SamplerContext) -> None:
        super().__init__(context)
        # The study's trials are read once each, since going through all would slow a long search.
        self._trials_read = 0
        # The positions of the running trials, by their number, and the times by position.
        self._running: dict[int, int] = {}
        self._times_us: dict[int, float] = {}
        self._effects: set[Hashable] = set()
        self._shortlist: Shortlist | None = None
        self._refit_at = 0.0
        opening, place = context.opening, self._candidates.position
        self._guesses = [p for p in map(place, opening.configs) if p is not None]
        speeds = ((place(config), speed) for config, speed in opening.speeds.items())
        self._guessed_speeds = {p: speed for p, speed in speeds if p is not None}
        self._keeps_to_guesses = opening.is_all

    def _choose(self, study: Study, trial: FrozenTrial) -> int:
        """Passes over the configs that do the very same as one that was tried, while it can."""
        # The last is the trial that is being proposed.
        self._read(study.get_trials(deepcopy=False)[:-1])
        repeats = self._candidates.repeats
        while True:
            position = self._most_promising()
            if repeats[position] or self._effect_of(position) not in self._effects:
                return position
            repeats[position] = True

    def _read(self, trials: Sequence[FrozenTrial]) -> None:
        for trial in trials[self._trials_read :]:
            self._running[trial.number] = position = self._candidates.position_of(trial.params)
            self._effects.add(self._effect_of(position))
        self._trials_read = len(trials)
        for ended in [trials[n] for n in self._running if trials[n].state.is_finished()]:
            position = self._running.pop(ended.number)
            if ended.state is TrialState.COMPLETE:
                self._times_us[position] = ended.values[0]

    def _effect_of(self, position: int) -> Hashable:
        family = self._candidates.space.family
        if self._problem is None or not family.launch_knobs:
            return position
        return family.effect_at(family.config(**self._candidates.knobs(position)), self._problem)

    def _most_promising(self) -> int:
        untried, complete = self._candidates.worth_trying(), len(self._times_us)
        needed = _OUTCOMES_WITHOUT_MODEL if self._prior is None else _OUTCOMES_WITH_MODEL
        if complete < needed:
            return next((p for p in self._initial_order if untried[p]), int(untried.argmax()))
        pending = list(self._running.values())[-_MOST_PENDING:]
        seeds = [p for p in self._seeds if untried[p]]
        trials = complete + len(self._running)
        allowed = untried
        if self._keeps_to_guesses and (compiled := self._compiled & untried).any():
            allowed, seeds = compiled, np.flatnonzero(compiled).tolist()
        elif seeds and (trials < _SEEDS_ONLY or trials % 2):
            allowed = np.zeros_like(untried)
            allowed[seeds] = True
        if self._shortlist and complete < self._refit_at:
            self._shortlist.assume(pending)
            if (position := self._shortlist.best(allowed)) is not None:
                return position
        self._shortlist = self._learner.shortlist(self._times_us, seeds + pending)
        growth = min(_REFIT_AFTER_MOST, complete * _REFIT_AFTER_SHARE)
        self._refit_at = complete + max(growth, complete * _REFIT_AFTER_LEAST_SHARE)
        self._shortlist.assume(pending)
        position = self._shortlist.best(allowed)
        assert position is not None
        return position

    @cached_property
    def _compiled(self) -> NDArray[np.bool_]:
        sources = self._candidates.sources
        return np.isin(sources, sources[self._guesses])

    @cached_property
    def _prior(self) -> Floats | None:
        """Each candidate's expected speed, where about 1 is the best."""
        if self._problem is None:
            return None
        estimates = estimates_us(self._candidates, self._problem, self._arch)
        if estimates is None:
            return None
        speeds: Floats = estimates.min() / estimates
        if self._guessed_speeds:
            speeds *= _UNGUESSED_SPEED
            speeds[list(self._guessed_speeds)] = list(self._guessed_speeds.values())
            return speeds
        for position, weight in self._warm_starts.items():
            speeds[position] *= 1 + _WARM_START_BONUS * weight
        return speeds

    @cached_property
    def _seeds(self) -> list[int]:
        """The opening's guesses, and then warm starts and seed configs in turn."""
        warm_starts, prior = list(self._warm_starts), self._prior
        if prior is not None:
            warm_starts.sort(key=lambda position: -prior[position])
        turns = chain(self._guesses, *zip_longest(warm_starts, self._seed_configs))
        return list(dict.fromkeys(position for position in turns if position is not None))

    @cached_property
    def _initial_order(self) -> Iterator[int]:
        """The seeds, and then the rest: by the cost model, or without one at random."""
        ranks = self._random.random(len(self._candidates.indices))
        if self._prior is not None:
            ranks = -self._prior * (1 + 0.05 * ranks)
        return chain(self._seeds, map(int, np.lexsort((ranks, self._candidates.warned))))

    @cached_property
    def _learner(self) -> "Learner":
        # scikit-learn takes a second to import, and the first trials need not wait for that.
        from tiletune.search.strategies.learner import Learner

        return Learner(self._candidates, self._prior, self._random)
