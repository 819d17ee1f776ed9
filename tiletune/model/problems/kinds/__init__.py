"""The kinds of problem, by name."""

import json
from collections.abc import Iterable
from dataclasses import fields

from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.grouped import Grouped
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.kinds.opaque import Opaque
from tiletune.model.problems.operation import Operation, Option
from tiletune.model.registry import Plugins, Registry

KINDS = Registry[type[Operation]](
    {each.kind: each for each in (Dense, MixedInput, Experts, Grouped)},
    Plugins("tiletune.kinds", named_by="kind"),
)
# The kinds that a workload lists beside dense GEMMs.
LISTED_KINDS: dict[str, type[Operation]] = {each.kind: each for each in (Experts, MixedInput)}


def why_left_out(operation: Operation) -> str | None:
    """What of a workload's layer no built-in kernel runs, so that a job leaves it out."""
    if isinstance(operation, MixedInput):
        return operation.layout.obstacle
    obstacle = operation.obstacle if isinstance(operation, Experts) else None
    return obstacle and f"expert layers with {obstacle.what}"


def all_options() -> dict[str, Option]:
    """All that names a problem beside its shape. Kinds that share an option share its help."""
    found = {"kind": Option(Dense.kind, "The kind of problem.", tuple(KINDS))}
    found["batch"] = Option(1, "GEMMs in one call.")
    for kind in KINDS.values():
        found |= {name: each for name, each in kind.options().items() if name not in found}
    return found


def baseline_of(kinds: Iterable[str]) -> str:
    """What `cublas_us` is the time of, in results of these kinds."""
    names = {KINDS.get(kind, Operation).baseline for kind in kinds if kind != Opaque.kind}
    return " or ".join(sorted(names)) or Dense.baseline


def read_operation(kind: str, text: str) -> Operation:
    """The inverse of `as_json`. One that no kind here can read stays as it was stored."""
    stored = dict(json.loads(text))
    if known := KINDS.get(kind):
        types = {each.name: type(each.default) for each in fields(known)}
        if all(type(value) is types.get(name) for name, value in stored.items()):
            return known(**stored)
    return Opaque(kind=kind, kernel=str(stored.pop("kernel", "")), others=json.dumps(stored))
