"""Current outcomes as CSV, for spreadsheets."""

import csv
from collections import Counter
from collections.abc import Iterator
from datetime import UTC
from typing import TextIO

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, Stored
from tiletune.model.outcomes.outcome import Status
from tiletune.model.problems.kinds.dense import Dense
from tiletune.results.export.choice import ResultFilter
from tiletune.results.ranking import RankedTiming
from tiletune.results.selection import Where
from tiletune.results.validity.versions import is_current

COLUMNS = (
    *("shape", "m", "n", "k", "batch", *Dense.options(), "arch", "gpu"),
    *("family", "config_id", "config", "status", "time_us", "spread_us", "tflops"),
    *("final_us", "cublas_us", "measured_at", "cause", "reason", "fix", "job", "match"),
    *("kind", "options", "in_context", "back_to_back_us", "cublas_back_to_back_us"),
    *("energy_j", "cublas_energy_j"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")

_Row = dict[str, object]


def write_csv(stream: TextIO, outcomes: Outcomes, choice: ResultFilter) -> dict[str, int]:
    """Returns the number of rows of each status. Open the stream with newline=""."""
    # All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside.
    writer = csv.DictWriter(stream, COLUMNS, quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(stream).writerow(COLUMNS)
    counts: Counter[str] = Counter()
    for row in _rows(outcomes, choice):
        writer.writerow({name: as_text(value) for name, value in row.items()})
        counts[str(row["status"])] += 1
    return dict(counts)


def _rows(outcomes: Outcomes, choice: ResultFilter) -> Iterator[_Row]:
    """A config is `compiled` only if it went no further."""
    scopes = choice.scopes(outcomes)
    seen: set[tuple[str, Scope]] = set()
    for scope in scopes:
        for place in choice.timed(outcomes, scope):
            if not place.is_stale:
                seen.add((place.measurement.config.id, scope.for_any_problem))
            yield _row(place.measurement, Status.OK) | _times(place)
    for stored in choice.failed(outcomes, scopes, rejections=True):
        failure = stored.failure
        if failure.status is not Status.REJECTED:
            seen.add((stored.config.id, stored.scope.for_any_problem))
        texts = {"cause": failure.cause, "reason": failure.reason, "fix": failure.fix}
        yield _row(stored, failure.status) | texts
    for build in choice.built(outcomes, scopes):
        key = build.config.id, build.scope
        went_further = (build.config.id, build.scope.for_any_problem) in seen
        if not went_further and key not in seen and is_current(outcomes, build):
            seen.add(key)
            yield _row(build, Status.COMPILED)


def _row(stored: Stored, status: Status) -> _Row:
    scope, config, where = stored.scope, stored.config, Where.of(stored.scope)
    extents = scope.problem.extents if scope.problem else ()
    return {
        **{name: value for name, value in vars(where).items() if name != "problem"},
        "options": " ".join(f"{name}={value}" for name, value in where.options.items()),
        **{axis: extent for axis, extent in zip("mnk", extents, strict=False) if extent},
        "arch": scope.arch,
        "family": config.family,
        "config_id": config.id,
        "config": str(config),
        "status": status.value,
        "job": stored.job,
    }


def _times(place: RankedTiming) -> _Row:
    measurement, final = place.measurement, place.final
    timing, problem = measurement.timing, measurement.scope.problem
    cublas = final.cublas if final else None
    return {
        "match": "stale" if place.is_stale else "measured",
        "time_us": timing.median_us,
        "spread_us": timing.spread_us,
        "tflops": problem.tflops(timing.median_us) if problem else None,
        "final_us": place.timing.median_us if final else None,
        "cublas_us": cublas.median_us if cublas else None,
        "in_context": int(timing.in_context),
        "back_to_back_us": place.timing.back_to_back_us,
        "cublas_back_to_back_us": cublas.back_to_back_us if cublas else None,
        "energy_j": place.timing.energy_j,
        "cublas_energy_j": cublas.energy_j if cublas else None,
        "measured_at": measurement.measured_at.replace(tzinfo=UTC).isoformat(timespec="seconds"),
    }


def as_text(value: object) -> object:
    """Prefixes a formula with an apostrophe, which makes a spreadsheet treat it as text."""
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return value
