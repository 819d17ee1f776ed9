"""Reads back the expert layers and 4-bit layers that `shapes --json` prints."""

from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds import LISTED_KINDS
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem, parse_shape
from tiletune.workloads.cells import whole_number
from tiletune.workloads.lists.fields import read_names
from tiletune.workloads.tally import Tally

# Every entry has these fields, but only a dense GEMM can change them.
_FIXED = {"batch": 1, "a_major": "k", "b_major": "k"}
_COUNTS = {"experts", "top_k", "expert_parallel", "group_size"}


def listed_kind(item: object) -> type[Operation] | None:
    """None for a dense GEMM. A list may use the field `kind` for labels of its own."""
    if not isinstance(item, dict):
        return None
    return (
        Experts if {"experts", "top_k"} <= item.keys() else LISTED_KINDS.get(str(item.get("kind")))
    )


def add_layer(tally: Tally, line: int, kind: type[Operation], item: dict[str, Any]) -> None:
    given = {name: value for name, value in item.items() if value is not None}
    sizes = parse_shape([whole_number(axis.upper(), given.pop(axis, None)) for axis in "mnk"])
    count, names = whole_number("count", given.pop("count", 1)), read_names(given.pop("names", []))
    for name, value in _FIXED.items():
        if given.pop(name, value) != value:
            raise InputError(f"{name} is always {value} in the {kind.kind} kind")
    options = {name: given.pop(name) for name in kind.options() if name in given}
    options |= {name: whole_number(name, options[name]) for name in options.keys() & _COUNTS}
    operation = kind.parse(**{"dtype": tally.defaults["dtype"]} | options)
    for name in given:
        if name != "kind":
            tally.ignore_field(name)
    operation.check_sizes(problem := Problem(*sizes, operation=operation))
    if count:
        tally.add_problem(problem, count, names)
    else:
        tally.leave_out(line, "its count is 0")
    tally.check_size()
