"""Reads T4 results, including the deviations from the schema that published files have."""

import math
from collections.abc import Iterator
from statistics import median
from typing import Any

from tiletune.model.errors import InputError, one_of
from tiletune.model.problems.problem import Problem
from tiletune.search.replay.recording import Origin, RecordedTrial, Recording, read_time, table

_UNITS_US = {
    **dict.fromkeys(("s", "seconds"), 1e6),
    # The published search spaces have the misspelling "miliseconds".
    **dict.fromkeys(("ms", "miliseconds", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "\N{MICRO SIGN}s", "microseconds"), 1.0),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-3),
}
_INVALIDITIES = ("correct", "timeout", "compile", "runtime", "correctness", "constraints")


def read_results(document: dict[str, Any], families: tuple[str, ...]) -> Recording:
    metadata = table("metadata", document.get("metadata") or {})
    entries = _entries(document["results"], metadata.get("timeunit") or "ms")
    return Recording.of(entries, _origin(metadata, families))


def _origin(metadata: dict[str, Any], families: tuple[str, ...]) -> Origin | None:
    own = table("metadata.tiletune", metadata.get("tiletune") or {})
    if own.get("family") not in families:
        return None
    variant = table("metadata.tiletune.variant", own.get("variant") or {})
    try:
        problem = Problem.parse(own.get("shape", ""), **variant)
    except (InputError, TypeError) as error:
        raise InputError(f"metadata.tiletune: {error}") from None
    return Origin(own["family"], problem, str(own.get("arch")))


def _entries(results: Any, unit: str) -> Iterator[RecordedTrial]:
    if not isinstance(results, list):
        raise InputError(f"results must be a list, not {results!r:.60}")
    for number, result in enumerate(results, 1):
        place = f"result {number}"
        knobs = table(f"the configuration of {place}", table(place, result).get("configuration"))
        label = result.get("invalidity", "correct")
        invalidity = one_of(f"invalidity of {place}", label, _INVALIDITIES)
        worked = invalidity == "correct" and result.get("correctness") not in (0, "0")
        yield RecordedTrial(place, knobs, _time_us(place, result, unit) if worked else math.inf)


def _time_us(place: str, result: dict[str, Any], unit: str) -> float:
    """The measurement named time, or else the median of the run times."""
    listed = result.get("measurements")
    measurements = (table(f"a measurement of {place}", m) for m in _as_list(listed or []))
    timed = next((m for m in measurements if str(m.get("name")).strip().lower() == "time"), None)
    if timed is None:
        timed = {"value": table(f"times of {place}", result.get("times") or {}).get("runtimes")}
    unit_us = _UNITS_US[one_of(f"time unit of {place}", timed.get("unit") or unit, _UNITS_US)]
    return median(
        read_time(place, each, unit_us) for each in _as_list(timed.get("value")) or [None]
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
