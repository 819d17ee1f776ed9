"""A rule is a small function whose parameters name the description fields that it reads.

A rule with a parameter `operand` is applied to "A" and then to "B". It gets that operand's value of
each field, and may also take `extents` (the operand's rows and K in the tile) and `major`.
"""

import inspect
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from tiletune.model.kernels.description import Description, PerOperand
from tiletune.model.outcomes.finding import Finding, Severity

Pair = tuple[int, int]
Triple = tuple[int, int, int]
T = TypeVar("T")

OPERANDS = ("A", "B")
_FIELDS_BEHIND = {"operand": (), "extents": ("tile",), "major": ("a_major", "b_major")}
MEMO_ENTRIES = 1 << 16


class Violation(NamedTuple):
    message: str
    fix: str


Check = Callable[..., Violation | None]


def of_operand(operand: str, value: T | PerOperand[T] | None) -> T | None:
    return value[OPERANDS.index(operand)] if isinstance(value, PerOperand) else value


def row_axis(operand: str) -> str:
    return "M" if operand == "A" else "N"


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def _fields(parameters: list[str]) -> tuple[str, ...]:
    return tuple(field for name in parameters for field in _FIELDS_BEHIND.get(name, (name,)))


class Rule:
    """A check that applies when its required fields are known.

    Results are cached by field values.
    """

    def __init__(self, check: Check, severity: Severity) -> None:
        parameters = inspect.signature(check).parameters
        self.name = check.__name__.replace("_", "-")
        self.severity = severity
        self.topic = check.__module__.rpartition(".")[2]
        self._parameters = list(parameters)
        self._required = [name for name, p in parameters.items() if p.default is p.empty]
        self.reads = _fields(self._parameters)
        self.needs = _fields(self._required)
        self.key = itemgetter(*map(Description._fields.index, self.reads))
        self._find_once = lru_cache(maxsize=MEMO_ENTRIES)(self._find)
        self._check = check
        # Tiles that differ only in the other operand's rows share an answer.
        self._ask_once = lru_cache(maxsize=MEMO_ENTRIES)(self._ask)

    def __call__(self, description: Description) -> Finding | None:
        return self._find_once(self.key(description))

    def missing(self, description: Description) -> list[str]:
        """The fields without which the rule cannot be applied in full."""
        return [
            field
            for field in self.needs
            if any(of_operand(name, getattr(description, field)) is None for name in OPERANDS)
        ]

    def _find(self, key: Any) -> Finding | None:
        values = key if len(self.reads) > 1 else (key,)
        if "operand" in self._parameters:
            violation = self._ask_about_operands(dict(zip(self.reads, values, strict=True)))
        else:
            violation = self._ask(*values)
        return Finding(self.name, self.severity, *violation) if violation else None

    def _ask(self, *values: object) -> Violation | None:
        known = {name: v for name, v in zip(self._parameters, values, strict=True) if v is not None}
        return self._check(**known) if all(name in known for name in self._required) else None

    def _ask_about_operands(self, fields: dict[str, Any]) -> Violation | None:
        tile = fields.get("tile")
        found = []
        for index, operand in enumerate(OPERANDS):
            fields["operand"] = operand
            fields["extents"] = tile and (tile[index], tile[2])
            fields["major"] = fields.get(_FIELDS_BEHIND["major"][index])
            values = [fields[name] for name in self._parameters]
            own = [value[index] if type(value) is PerOperand else value for value in values]
            if violation := self._ask_once(*own):
                found.append((operand, violation))
        if not found:
            return None
        operand, (message, fix) = found[0]
        for name, value in fields.items():
            if type(value) is PerOperand:
                fix = fix.replace(f"{name} =", f"{name}.{operand.lower()} =")
        return Violation(f"{message} B has this fault too." if found[1:] else message, fix)


def error(check: Check) -> Rule:
    return Rule(check, "error")


def warning(check: Check) -> Rule:
    return Rule(check, "warning")
