"""The configs that other sizes recommend to a study."""

from itertools import islice

from tiletune.answers.prediction import Known, likeness, predict
from tiletune.kernels.space import Space
from tiletune.model.problem import Problem

_HINTS_PER_SIZE = 4


def hints_for(space: Space, problem: Problem, arch: str, known: Known) -> list[tuple[int, float]]:
    """Indices in the space with their weights, the best first. `known` has the most alike first."""
    hints = [
        (config, likeness(problem, other))
        for other, timed in known.items()
        for config, _ in timed[:_HINTS_PER_SIZE]
    ]
    if hints and not problem.operation.kernel:
        predicted = islice(predict(problem, arch, known), _HINTS_PER_SIZE)
        hints = [(config, hints[0][1]) for config in predicted] + hints
    indexed = ((space.index(space.adopt(config)), weight) for config, weight in hints)
    return [(index, weight) for index, weight in indexed if index is not None]
