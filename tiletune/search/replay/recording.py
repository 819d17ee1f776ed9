"""A recorded search space: its configs and their times."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tiletune.model.errors import InputError
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.problem import Problem

MAX_KNOBS = 60

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class RecordedTrial(NamedTuple):
    # Where it is in the file, for messages.
    place: str
    knobs: Mapping[str, Any]
    # Infinite for a failure.
    time_us: float


class Origin(NamedTuple):
    """The problem that a recording is of, which tiletune writes into its own T4 files."""

    family: str
    problem: Problem
    arch: str


@dataclass(frozen=True)
class Recording:
    knobs: tuple[str, ...]
    # By the knobs' values. Infinite for a failure.
    times_us: Mapping[tuple[KnobValue, ...], float]
    origin: Origin | None = None

    @classmethod
    def of(cls, entries: Iterable[RecordedTrial], origin: Origin | None = None) -> "Recording":
        """A config that is listed again keeps its best time."""
        names: tuple[str, ...] = ()
        times_us: dict[tuple[KnobValue, ...], float] = {}
        for place, knobs, time_us in entries:
            names = names or tuple(knobs)
            if not 1 <= len(knobs) <= MAX_KNOBS:
                raise InputError(f"{place} has {len(knobs):,} knobs, not 1 to {MAX_KNOBS}")
            if odd := knobs.keys() ^ names:
                raise InputError(f"{place} and the first differ in having {min(odd)!r:.60}")
            values = tuple(_knob_value(knobs[name]) for name in names)
            times_us[values] = min(time_us, times_us.get(values, math.inf))
        if min(times_us.values(), default=math.inf) == math.inf:
            raise InputError("it holds no config with a time")
        return cls(names, times_us, origin)


def _knob_value(value: Any) -> KnobValue:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, str):
        return int(value) if _INTEGER.fullmatch(value) else value
    return json.dumps(value)


def read_time(place: str, value: Any, unit_us: float) -> float:
    try:
        time_us = math.nan if isinstance(value, bool) else float(value) * unit_us
    except (TypeError, ValueError, OverflowError):
        time_us = math.nan
    if not time_us > 0:
        raise InputError(f"{place} is not marked as failed, and its time is {value!r:.60}")
    return time_us


def table(place: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{place} must be a JSON object, not {value!r:.60}")
    return value
