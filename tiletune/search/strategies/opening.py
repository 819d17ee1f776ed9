"""The first guesses of a guided search, where the family's cost model has learned such problems."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tiletune.model.kernels.config import Config
from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.guesser import tiling_of
from tiletune.results.prediction.prediction import Known, guesses
from tiletune.search.strategies.candidates import Candidates

# One wave of compiles on a large host. A search of no more trials keeps to these binaries.
MOST_BINARIES = 16
# The model is off by a few percent, so each further config with one tiling, or with one tile either
# way round, ranks lower by these shares.
_TILING_HANDICAP, _TILE_HANDICAP = 0.01, 0.01


class Opening(NamedTuple):
    # Varied, with a binary each, and the most promising first.
    configs: Sequence[Config] = ()
    # Of these and some hundred others, as a share of the best.
    speeds: Mapping[Config, float] = {}
    # Whether the search may try only the binaries of `configs`, so that it waits for no compile.
    is_all: bool = False


def opening_of(
    candidates: Candidates, problem: Problem, arch: str, known: Known, trials: int
) -> Opening:
    space = candidates.space
    if space.family.learned_us([], problem) is None:
        return Opening()
    times_us, firsts = {}, dict[int, Config]()
    for config, time_us in guesses(space, problem, arch, known, candidates.is_clean).items():
        position = candidates.position(config)
        if position is not None and not candidates.warned[position]:
            times_us[config] = time_us
            firsts.setdefault(int(candidates.sources[position]), config)

    seen: Counter[Hashable] = Counter()
    handicapped = {}
    for config in firsts.values():
        tiling, tile = tiling_of(space, config), space.family.tile(config, arch, problem.operation)
        face = frozenset((tile or ())[:2])
        handicap = 1 + _TILING_HANDICAP * seen[tiling] + _TILE_HANDICAP * seen[face]
        handicapped[config] = times_us[config] * handicap
        seen.update([tiling, face])
    configs = sorted(handicapped, key=handicapped.__getitem__)[: min(trials, MOST_BINARIES)]
    best_us = min(times_us.values(), default=1)
    speeds = {config: best_us / time_us for config, time_us in times_us.items()}
    # An earlier search of this size began with the same binaries, so this one must go further.
    return Opening(configs, speeds, trials <= MOST_BINARIES and problem not in known)
