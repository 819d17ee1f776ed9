"""The kinds of problem, as the launch form and the API's page describe them."""

from collections.abc import Iterable, Mapping
from inspect import getdoc, getmodule
from typing import NamedTuple

from tiletune.model.problems.kinds import KINDS, all_options
from tiletune.model.problems.operation import Operation, Option


class KindOfProblem(NamedTuple):
    name: str
    # The docstring of its module, which says what the sizes stand for.
    about: str
    shape: str
    baseline: str
    options: Mapping[str, Option]


def kinds_of_problem() -> list[KindOfProblem]:
    """The default kind comes first."""
    return list(map(_described, KINDS.values()))


def _described(kind: type[Operation]) -> KindOfProblem:
    batch = {"batch": all_options()["batch"]} if "batch" in kind.axes else {}
    about = getdoc(getmodule(kind)) or ""
    options = {**kind.options(), **batch}
    return KindOfProblem(kind.kind, about, shape_of(kind.axes), kind.baseline, options)


def shape_of(axes: Iterable[str]) -> str:
    return "x".join(axis.upper() for axis in axes if axis != "batch")
