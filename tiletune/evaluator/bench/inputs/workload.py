"""The inputs, references and baseline of one problem, made once and used for every config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.inputs.matrix import LaunchArrays, Matrix
from tiletune.model.problems.problem import Problem


class Expected(NamedTuple):
    """An output's right values. With no tolerance, it must be those rounded once."""

    reference: Matrix
    relative: float = 0
    absolute: float = 0
    # In place of those two: how far each element may be off before it is rounded.
    slack: Matrix | None = None


@dataclass(frozen=True)
class Case:
    """Inputs with a known answer."""

    name: str
    operands: LaunchArrays
    # By the output's name.
    expected: Mapping[str, Expected]
    input_checksums: dict[str, int]
    # The output and the reference are stored transposed.
    column_major: bool = False
    is_gated: bool = False

    def output_tile(self, tile: tuple[int, int]) -> tuple[int, int]:
        """With a gate, two of a tile's columns give one of the output."""
        return (tile[0], max(1, tile[1] // 2)) if self.is_gated else tile


class BenchWorkload:
    """A kind names a subclass, made as `cls(harness, problem, l2_bytes, seed, contract)`.

    `contract` is the family's, and None unless a kernel file says more than its problem does.
    """

    problem: Problem
    # Sets of arrays, as a rule with the same values. Timing rotates through them to keep L2 cold.
    rotation: Sequence[LaunchArrays]
    # A kernel must pass all of them.
    cases: list[Case]
    # The one whose values the rotation holds.
    random_case: Case
    # The size of one set of arrays.
    bytes: int
    # Whether the kernel reads an output, so that a second launch gives another result.
    is_in_place = False
    # A contender's launches are a multiple of this, so that sets that take different times count
    # alike.
    timed_together = 1

    def case_of(self, operands: LaunchArrays) -> Case:
        """What one set of the rotation must give."""
        return replace(self.random_case, operands=operands)

    def baseline_calls(self) -> list[Call]:
        """One for each set of the rotation, or none if no library can do the problem."""
        return []
