"""Checks every element of a kernel's output, and the memory around it."""

from collections.abc import Callable
from dataclasses import replace

from tiletune.evaluator.bench.inputs.harness import ElementCount, Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.evaluator.bench.inputs.workload import Case
from tiletune.evaluator.bench.wrong_places import WrongPlaces
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.outcomes.outcome import Failure, Status


def check_output(harness: Harness, case: Case, tile: tuple[int, int]) -> Failure | None:
    """Checks the outputs of a launch. They must have been reset before it."""
    outputs, inputs = case.operands.outputs(), case.operands.inputs()
    if harness.all_pass(
        [(matrix, case.expected[name]) for name, matrix in outputs.items()],
        [(matrix, case.input_checksums[name]) for name, matrix in inputs.items()],
    ):
        return None
    for name, matrix in outputs.items():
        if (strays := harness.find_strays(matrix)).found:
            return _out_of_bounds(case, name, strays)
    for name, matrix in inputs.items():
        if harness.checksum(matrix) != case.input_checksums[name]:
            return Failure(
                Status.WRONG_RESULT,
                "input-changed",
                f"The kernel wrote into {name}, or just beside it.",
                "check the addresses of its stores to global memory",
                {"inputs": case.name, "operand": name},
            )
    for name, matrix in outputs.items():
        wrong, unwritten = harness.compare(matrix, case.expected[name])
        if wrong.found:
            return _wrong_elements(case, name, case.output_tile(tile), wrong, unwritten.found)
    return Failure(
        Status.WRONG_RESULT,
        "wrong-values",
        f"The arrays failed one check with {case.name} inputs, and passed the next. So something "
        "was still writing to them after the launch had ended.",
        "make the launch's stream wait for all the work that it starts on other streams",
        {"inputs": case.name},
    )


def locate(
    harness: Harness,
    case: Case,
    tile: tuple[int, int],
    failure: Failure,
    rerun: Callable[[], object],
) -> Failure:
    """Adds where the wrong elements are, and whether a second run gives the same ones."""
    if "first" not in failure.evidence:
        return failure
    name = str(failure.evidence["output"])
    d = case.operands.outputs()[name]
    tile = (tile[1], tile[0]) if case.column_major else case.output_tile(tile)
    counts, nans = harness.count_by_tile(d, case.expected[name], tile)
    ragged = d.rows % tile[0] > 0, d.columns % tile[1] > 0
    if case.column_major:
        counts, ragged = counts.T, (ragged[1], ragged[0])
    first_output = harness.checksum(d)
    rerun()
    places = WrongPlaces(counts, ragged, nans, varies=harness.checksum(d) != first_output)
    return replace(
        failure,
        reason=f"{failure.reason} {places.sentences()}",
        fix=places.fix() or failure.fix,
        evidence={**failure.evidence, **places.evidence()},
    )


def check_workspace(harness: Harness, workspace: Matrix | None) -> Failure | None:
    if workspace is None or not (found := harness.find_strays(workspace).found):
        return None
    return Failure(
        Status.WRONG_RESULT,
        "out-of-bounds",
        f"The kernel wrote {_elements(found)} outside its workspace.",
        "check the workspace's size against the kernel's indexing",
        {"count": found},
    )


def _out_of_bounds(case: Case, name: str, strays: ElementCount) -> Failure:
    d = case.operands.outputs()[name]
    where = (
        f"{_elements(-strays.first)} before its start"
        if strays.first < 0
        else f"{_elements(strays.first - d.count + 1)} past its end"
    )
    return Failure(
        Status.WRONG_RESULT,
        "out-of-bounds",
        f"The kernel wrote {_elements(strays.found)} outside {name}, the first of them {where}.",
        "guard the stores of edge tiles against M and N",
        {"inputs": case.name, "count": strays.found, "first_offset": strays.first},
    )


def _wrong_elements(
    case: Case, name: str, tile: tuple[int, int], wrong: ElementCount, unwritten: int
) -> Failure:
    d = case.operands.outputs()[name]
    batch, in_batch = divmod(wrong.first, d.rows * d.columns)
    row, column = divmod(in_batch, d.columns)
    if case.column_major:
        row, column = column, row
    of_batch = f" of batch {batch}" if d.batch > 1 else ""
    tile_at = [row // tile[0], column // tile[1]]
    got, expected = (_element(each, wrong.first) for each in (d, case.expected[name].reference))
    never_written = f", {unwritten:,} of them never written" if unwritten else ""
    only_unwritten = unwritten == wrong.found
    return Failure(
        Status.WRONG_RESULT,
        "unwritten" if only_unwritten else "wrong-values",
        f"{_elements(wrong.found)} of {d.count:,} wrong with {case.name} inputs{never_written}. "
        f"The first is {name}[{row}, {column}]{of_batch}, in tile "
        f"({tile_at[0]}, {tile_at[1]}): {got} where {expected} is right.",
        f"check that the grid and the stores cover all of {name}"
        if only_unwritten
        else "check the indexing of that tile",
        {
            "inputs": case.name,
            "output": name,
            "count": wrong.found,
            "unwritten": unwritten,
            "first": [row, column],
            "batch": batch,
            "tile": tile_at,
            "got": got,
            "expected": expected,
        },
    )


def _element(matrix: Matrix, index: int) -> str:
    [value] = matrix.read(index, 1)
    return str(int(value)) if ARRAY_TYPES[matrix.dtype].is_integer else f"{float(value):g}"


def _elements(count: int) -> str:
    return "1 element" if count == 1 else f"{count:,} elements"
