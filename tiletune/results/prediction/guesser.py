"""Ranks a few hundred promising configs by the cost model, corrected by what has been measured."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.evaluator.screening import rejection_of
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.problems.problem import Problem

_BORROWED_PER_SIZE = 6
_SEED_CONFIGS, _SEED_CONFIGS_IF_LEARNED = 64, 160
# The best config of so many tilings is tried with each other value of each other knob.
_REFINED_TILINGS = (10, 3)
# The share of a correction that still applies after one knob is changed.
_KEPT_PER_KNOB = 0.3
# The weight of "no correction", against a similarity of at most 1 for each measurement.
_MODEL_WEIGHT = 0.02


class Measured(NamedTuple):
    problem: Problem
    likeness: float
    # Its best configs with their microseconds, the winner first.
    timed: Sequence[tuple[Config, float]]


class Guesser:
    def __init__(
        self,
        space: Space,
        problem: Problem,
        arch: str,
        measured: Sequence[Measured],
        has_passed: Callable[[Config], bool],
    ) -> None:
        self._space, self._family, self._problem, self._arch = space, space.family, problem, arch
        self._measured, self._has_passed = measured, has_passed
        self._codes: dict[KnobValue, int] = {}
        self._seen: set[Config] = set()
        self._times_us: dict[Config, float] = {}
        # For each measurement: its knobs, its size's likeness, and how far the model was off.
        self._knobs = self._encode([space.adopt(c) for each in measured for c, _ in each.timed])
        self._weights = np.array([each.likeness for each in measured for _ in each.timed])
        self._errors = np.concatenate([[], *map(self._errors_at, measured)])

    def ranked(self) -> dict[Config, float]:
        family, space = self._family, self._space
        is_learned = family.learned_us([], self._problem) is not None
        best = (config for each in self._measured for config, _ in each.timed[:_BORROWED_PER_SIZE])
        seeds = family.seed_configs(self._problem, space.values)
        count = _SEED_CONFIGS_IF_LEARNED if is_learned else _SEED_CONFIGS
        self._rate([*map(space.adopt, best), *(family.config(**k) for k in islice(seeds, count))])
        # Only a learned model can tell the values of the other knobs apart.
        for tilings in _REFINED_TILINGS if is_learned else ():
            leaders = {tiling_of(space, config): config for config in reversed(self._in_order())}
            origins = sorted(leaders.values(), key=self._times_us.__getitem__)[:tilings]
            self._rate([config for origin in origins for config in self._variations(origin)])
        return {config: self._times_us[config] for config in self._in_order()}

    def _in_order(self) -> list[Config]:
        return sorted(self._times_us, key=self._times_us.__getitem__)

    def _variations(self, origin: Config) -> Iterator[Config]:
        for name, values in self._space.values.items():
            if name not in self._family.cutting_knobs:
                yield from (self._family.config(**{**origin.knobs, name: v}) for v in values)

    def _rate(self, configs: Iterable[Config]) -> None:
        new = [config for config in dict.fromkeys(configs) if config not in self._seen]
        self._seen.update(new)
        valid = list(filter(self._is_valid, new))
        changed = (self._encode(valid)[:, None] != self._knobs).sum(axis=2)
        weights = self._weights * _KEPT_PER_KNOB**changed
        corrections = weights @ self._errors / (weights.sum(axis=1) + _MODEL_WEIGHT)
        times_us = self._modelled_us(valid, self._problem) * np.exp(corrections)
        self._times_us.update(zip(valid, times_us.tolist(), strict=True))

    def _is_valid(self, config: Config) -> bool:
        question = self._family, config, self._arch, self._problem.operation, self._problem.extents
        return self._has_passed(config) or not rejection_of(*question)

    def _errors_at(self, measured: Measured) -> NDArray[np.float64]:
        """The log of measured over modelled time, minus its mean at that size."""
        configs, times_us = zip(*measured.timed, strict=True)
        errors: NDArray[np.float64] = np.log(
            times_us / self._modelled_us(configs, measured.problem)
        )
        return errors - float(errors.mean())

    def _modelled_us(self, configs: Sequence[Config], problem: Problem) -> NDArray[np.float64]:
        learned = self._family.learned_us(configs, problem)
        each = (self._family.predict_us(config, problem, self._arch) or 1 for config in configs)
        return np.array(learned or list(each), float)

    def _encode(self, configs: Sequence[Config]) -> NDArray[np.intp]:
        names, codes = self._space.values, self._codes
        rows = [codes.setdefault(c.knobs[name], len(codes)) for c in configs for name in names]
        return np.array(rows, np.intp).reshape(len(configs), len(names))


def tiling_of(space: Space, config: Config) -> tuple[KnobValue, ...]:
    return tuple(config.knobs[name] for name in space.family.cutting_knobs)
