"""Finds a short condition on the knobs that tells failing configs from working ones."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.user.knobs import python_value
from tiletune.model.kernels.config import KnobValue

Features = Mapping[str, KnobValue]

# The problem's size is a feature too.
SIZE = "size"
MOST_TERMS = 3
# The lowest F1 score that is reported. Below it, a condition would mislead.
_LEAST_SCORE = 0.7
_MOST_VALUES = 64
_RELATIONS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le, "!=": operator.ne}


class Term(NamedTuple):
    knob: str
    relation: str
    value: KnobValue

    def __str__(self) -> str:
        return f"{self.knob} {self.relation} {self.value}"


@dataclass(frozen=True)
class Separation:
    terms: list[Term]
    # Whether each of the configs meets every term.
    failing: list[bool]
    working: list[bool]


def separate(failing: Sequence[Features], working: Sequence[Features]) -> Separation | None:
    """The best condition. Ties go to the shortest, and then to the simplest relation."""
    rows = [_with_components(features) for features in (*failing, *working)]
    found = list(_terms(rows))
    if not working or not found:
        return None
    terms, holds = [term for term, _ in found], np.stack([mask for _, mask in found])
    count = len(failing)

    def scores(left: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The F1 score of each row of `left` combined with each term."""
        a, b = left.astype(np.float64), holds.astype(np.float64)
        return 2 * (a[:, :count] @ b[:, :count].T) / (a @ b.T + count)

    # Every pair is tried, because two knobs can cause a failure that neither predicts alone.
    pairs = scores(holds)
    chosen, score = [int(pairs.diagonal().argmax())], pairs.diagonal().max()
    if pairs.max() > score:
        chosen, score = [*map(int, np.unravel_index(pairs.argmax(), pairs.shape))], pairs.max()
    while 1 < len(chosen) < MOST_TERMS:
        longer = scores(np.logical_and.reduce(holds[chosen], keepdims=True))[0]
        if longer.max() <= score:
            break
        chosen, score = [*chosen, int(longer.argmax())], longer.max()
    if score < _LEAST_SCORE:
        return None
    meets = np.logical_and.reduce(holds[chosen]).tolist()
    return Separation([terms[index] for index in chosen], meets[:count], meets[count:])


def _with_components(features: Features) -> dict[str, KnobValue]:
    """Adds each tuple's items as features. They go first, since they are more specific."""
    items = {
        f"{name}[{index}]": item
        for name, value in features.items()
        if name != SIZE and isinstance(parts := python_value(value), tuple)
        for index, item in enumerate(parts)
    }
    return items | dict(features)


def _terms(rows: Sequence[Features]) -> Iterator[tuple[Term, NDArray[np.bool_]]]:
    names = [name for name in rows[0] if all(name in row for row in rows)]
    columns = {name: np.array([row[name] for row in rows], object) for name in names}
    for relation, compare in _RELATIONS.items():
        for name, column in columns.items():
            values = list(dict.fromkeys(column))
            if relation in ("=", "!=") or all(isinstance(value, int) for value in values):
                for value in values[:_MOST_VALUES]:
                    if not (mask := compare(column, value)).all() and mask.any():
                        yield Term(name, relation, value), mask
