"""The best measured config of each size, on one GPU model."""

import json
from collections.abc import Sequence

from tiletune.model.problems.problem import Problem
from tiletune.results.export.kernel.rendering import render
from tiletune.results.ranking import Result

_JSON_FIELDS = ("config_id", "family", "config", "time_us", "cublas_us", "timed_in")


def json_table(results: Sequence[Result]) -> str:
    entries = [
        dict(zip("mnk", problem_of(result).extents, strict=True))
        | problem_of(result).variant
        | {name: getattr(result, name) for name in _JSON_FIELDS}
        for result in results
    ]
    return json.dumps({"gpu": results[0].gpu, "entries": entries}, indent=1) + "\n"


def cpp_table(name: str, results: Sequence[Result]) -> str:
    entries = [(problem_of(result), result) for result in results]
    return render("table.hpp", name=name, gpu=results[0].gpu, entries=entries)


def problem_of(result: Result) -> Problem:
    return Problem.parse(result.shape, **result.variant)
