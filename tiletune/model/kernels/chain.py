"""The launch of a problem that takes several kernels, one after another, as an expert layer does.

Sizes in it are formulas: whole numbers, m, n and k, with +, -, *, min, max and ceil_div.
"""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from operator import add, mul, sub
from typing import NamedTuple

from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.kernels.kernel import Argument, Launch
from tiletune.model.problems.problem import Problem
from tiletune.model.problems.sizes import Sizes

_SCRATCH_ALIGNMENT = 1024
_OPERATORS: Mapping[type, Callable[[int, int], int]] = {ast.Add: add, ast.Sub: sub, ast.Mult: mul}
_FUNCTIONS: Mapping[str, Callable[[int, int], int]] = {
    "min": min,
    "max": max,
    "ceil_div": lambda value, divisor: -(-value // divisor),
}


@dataclass(frozen=True)
class Computed:
    """A formula's value, as a 32-bit integer."""

    formula: str


@dataclass(frozen=True)
class ElementBytes:
    """The width of an operand's elements, which the caller chooses, as a 32-bit integer."""

    operand: str


StepArgument = Argument | Computed | ElementBytes


@dataclass(frozen=True)
class Scratch:
    """A row-major matrix in the workspace. Arguments name it as they do an operand."""

    name: str
    rows: str
    columns: str
    dtype: str


class PlacedScratch(NamedTuple):
    offset: int
    rows: int
    columns: int
    dtype: str

    @property
    def end(self) -> int:
        size = self.rows * self.columns * ARRAY_TYPES[self.dtype].bytes
        return self.offset + size + -size % _SCRATCH_ALIGNMENT


@dataclass(frozen=True)
class Step:
    """One kernel. It must wait for the one before it with griddepcontrol.wait."""

    entry: str
    arguments: tuple[StepArgument, ...]
    threads: int
    # A formula. Where it gives 0, the step is left out.
    clusters: str
    cluster_size: int = 1
    shared_bytes: int = 0
    # A persistent kernel gets no more clusters than run at once.
    persistent: bool = False


@dataclass(frozen=True, kw_only=True)
class Chain(Launch):
    """Its fields as a `Launch` describe the step that does most of the work, for reports."""

    steps: tuple[Step, ...]
    scratch: tuple[Scratch, ...]

    @property
    def main_step(self) -> Step:
        return next(step for step in self.steps if step.entry == self.entry)

    def check(self, sizes: Sizes) -> None:
        """Raises ValueError or LookupError if one that was read from a file makes no sense."""
        if not any(step.entry == self.entry for step in self.steps):
            raise ValueError(f"no step is {self.entry}")
        for step in self.steps:
            formulas = (each.formula for each in step.arguments if isinstance(each, Computed))
            for formula in (step.clusters, *formulas):
                evaluate(formula, sizes)
        self.placed_scratch(sizes)

    def placed_scratch(self, sizes: Sizes) -> dict[str, PlacedScratch]:
        placed, offset = {}, 0
        for each in self.scratch:
            extents = evaluate(each.rows, sizes), evaluate(each.columns, sizes)
            placed[each.name] = PlacedScratch(offset, *extents, each.dtype)
            offset = placed[each.name].end
        return placed

    def workspace_bytes(self, problem: Problem) -> int:
        return max((each.end for each in self.placed_scratch(problem).values()), default=0)

    def ctas_to_cover(self, problem: Problem, tile_rows: int | None = None) -> int:
        return evaluate(self.main_step.clusters, problem) * self.main_step.cluster_size


def evaluate(formula: str, sizes: Sizes) -> int:
    """Raises ValueError for anything but a formula, since a bundle may hold any text."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name("m" | "n" | "k" as axis):
                return int(getattr(sizes, axis))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), [first, second], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](value(first), value(second))
        raise ValueError(f"{formula!r:.80} is no formula of m, n and k")

    try:
        return value(_parsed(formula))
    except (SyntaxError, ZeroDivisionError) as error:
        raise ValueError(f"{formula!r:.80} is no formula of m, n and k") from error


@lru_cache(maxsize=1024)
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body
