"""One problem on one GPU in T4 1.0.0, the results format that autotuners share."""

import json
from collections import Counter
from datetime import UTC
from typing import TextIO

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, StoredFailure, StoredMeasurement
from tiletune.kernels import family_of
from tiletune.kernels.family import Family
from tiletune.model.errors import InputError
from tiletune.model.outcomes.outcome import Status
from tiletune.results.export.choice import ResultFilter, with_wider

_LISTED_CHOICES = 20
_INVALIDITIES = {
    Status.COMPILE_ERROR: "compile",
    Status.LAUNCH_ERROR: "runtime",
    Status.FAULT: "runtime",
    Status.TIMEOUT: "timeout",
    Status.WRONG_RESULT: "correctness",
}


def write_t4(stream: TextIO, outcomes: Outcomes, choice: ResultFilter) -> dict[str, int]:
    """Returns the number of results of each status. Rejected configs are no part of the space."""
    found = _only_space(outcomes, choice)
    if found is None:
        return {}
    scope, family = found
    known = family_of(outcomes, family, scope)
    places = list(choice.timed(outcomes, scope))
    # T4 has no way to mark a time, so back-to-back ones are left out where the winner's is not.
    in_context = places[0].measurement.timing.in_context
    timed = [p.measurement for p in places if p.measurement.timing.in_context == in_context]
    # In the order of the search, whose times these are.
    timed.sort(key=lambda measurement: measurement.measured_at)
    results = {
        m.config.id: (Status.OK, _timed(known, m)) for m in timed if m.config.family == family
    }
    for stored in choice.failed(outcomes, with_wider(scope), rejections=False):
        if stored.config.family == family:
            results.setdefault(stored.config.id, (stored.failure.status, _failed(known, stored)))
    assert scope.problem and scope.gpu
    own = {
        "family": family,
        "shape": scope.problem.shape,
        "arch": scope.arch,
        "gpu": scope.gpu.name,
        "variant": scope.problem.variant,
        "stale": places[0].is_stale,
        "in_context": in_context,
    }
    document = {
        "schema_version": "1.0.0",
        "metadata": {"timeunit": "milliseconds", "tiletune": own},
        "results": [result for _, result in results.values()],
    }
    stream.write(json.dumps(document, separators=(",", ":")) + "\n")
    return dict(Counter(status.value for status, _ in results.values()))


def _only_space(outcomes: Outcomes, choice: ResultFilter) -> tuple[Scope, str] | None:
    def is_timed(scope: Scope) -> bool:
        return next(choice.timed(outcomes, scope), None) is not None

    scopes = list(filter(is_timed, choice.scopes(outcomes)))
    if len(scopes) > 1:
        listed = [f"{scope.problem} on {scope.gpu}" for scope in scopes[:_LISTED_CHOICES]]
        more = f"; and {len(scopes) - len(listed):,} more" if len(scopes) > len(listed) else ""
        raise InputError(
            "a T4 file holds one problem on one GPU, so choose with --shape, --dtype, --gpu and "
            f"the like: {'; '.join(listed)}{more}"
        )
    if not scopes:
        return None
    families = {place.measurement.config.family for place in choice.timed(outcomes, scopes[0])}
    if len(families) > 1:
        listed = sorted(families)
        raise InputError(f"a T4 file holds one family, so give --family: {', '.join(listed)}")
    return scopes[0], families.pop()


def _timed(family: Family, measurement: StoredMeasurement) -> dict[str, object]:
    timing = measurement.timing
    return {
        "timestamp": measurement.measured_at.replace(tzinfo=UTC).isoformat(),
        "configuration": family.completed(measurement.config).knobs,
        "times": {"runtimes": [sample / 1000 for sample in timing.samples_us]},
        "invalidity": "correct",
        "correctness": 1,
        "measurements": [{"name": "time", "value": timing.median_us / 1000, "unit": "ms"}],
        "objectives": ["time"],
    }


def _failed(family: Family, stored: StoredFailure) -> dict[str, object]:
    return {
        "configuration": family.completed(stored.config).knobs,
        "times": {},
        "invalidity": _INVALIDITIES[stored.failure.status],
        "correctness": 0,
        "measurements": [],
        "objectives": ["time"],
    }
