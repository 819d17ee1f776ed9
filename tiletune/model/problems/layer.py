"""A GEMM whose M, the count of tokens, changes from call to call."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tiletune.model.errors import InputError
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem
from tiletune.model.problems.token_counts import TokenCounts

MAX_TOKENS = 2**20


class Layer(NamedTuple):
    n: int
    k: int
    operation: Operation

    @classmethod
    def of(cls, problem: Problem) -> "Layer | None":
        """The problem's layer, or None for a problem that `matmul` never runs."""
        is_layer = problem.batch == 1 and problem.operation.is_layer
        return cls(problem.n, problem.k, problem.operation) if is_layer else None

    def at(self, m: int) -> Problem:
        return Problem(m, self.n, self.k, operation=self.operation)

    def as_tuned(self, tuned: Iterable["Layer"]) -> "Layer | None":
        """The one of these that serves its calls."""
        same = (each for each in tuned if each._replace(operation=each.operation.as_called) == self)
        return max(same, key=lambda each: (each.operation.precedence, each), default=None)

    def __str__(self) -> str:
        return f"Mx{self.n}x{self.k} {self.operation}"


class KernelRange(NamedTuple):
    """The values of M that one kernel serves.

    Attributes:
        first: The lowest M.
        last: The highest M, inclusive.
        config_id: The config that runs, or None for cuBLAS.
    """

    first: int
    last: int
    config_id: str | None


class TokenRange(NamedTuple):
    """A range of token counts (values of M), such as 1..8192.

    Attributes:
        first: The lowest count.
        last: The highest count, inclusive.
    """

    first: int
    last: int

    @classmethod
    def parse(cls, text: str) -> "TokenRange":
        found = re.fullmatch(r"\s*([0-9]{1,30})\s*\.\.\s*([0-9]{1,30})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_TOKENS:
            raise InputError(
                f"{text!r:.80} is no range of tokens: write FIRST..LAST, as in 1..8192, "
                f"from 1 up to {MAX_TOKENS:,}"
            )
        return cls(int(found[1]), int(found[2]))

    @property
    def searched(self) -> list[int]:
        """The counts at which a job searches for a dense layer's kernels."""
        return TokenCounts().searched_in(*self)

    @property
    def ladder(self) -> list[int]:
        """The counts at which its winners are benchmarked. None is over twice the one before."""
        return TokenCounts().ladder_in(*self)
