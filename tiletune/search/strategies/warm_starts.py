"""The configs that similar sizes, and the cost model, recommend to a guided search."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from tiletune.model.kernels.config import Config
from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.prediction import Known, likeness, predict
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.opening import Opening, opening_of

_PER_SIZE = 4


class Starts(NamedTuple):
    # Configs with their weights, the best first.
    warm_starts: Mapping[Config, float] = {}
    opening: Opening = Opening()


def starts_of(
    candidates: Candidates, problem: Problem, arch: str, known: Known, trials: int
) -> Starts:
    """`known` has the most alike first."""
    space, opening = candidates.space, opening_of(candidates, problem, arch, known, trials)
    winners = [
        (config, likeness(problem, other))
        for other, timed in known.items()
        for config, _ in timed[:_PER_SIZE]
    ]
    if winners and not opening.configs:
        predicted = islice(predict(problem, arch, known), _PER_SIZE)
        winners = [(config, winners[0][1]) for config in predicted] + winners
    weights: dict[Config, float] = {}
    for config, weight in winners:
        weights.setdefault(space.adopt(config), weight)
    return Starts(weights, opening)
