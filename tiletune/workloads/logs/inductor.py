"""What Inductor prints under max-autotune: `AUTOTUNE mm(MxK, KxN)`, then strides and types."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from tiletune.workloads.call import Call, LeftOutError
from tiletune.workloads.logs.aten import DAMAGED, OPERATORS, LoggedTensor, aten_call
from tiletune.workloads.tally import Tally

MARK = re.compile(r"AUTOTUNE ([\w.]+)\(")

_DETAIL = re.compile(r"(?<!\S)(strides|dtypes): (.*)")
_SIZES = re.compile(r"([0-9]{1,18}(x[0-9]{1,18})*)?")


def read_inductor(lines: Iterable[tuple[int, str]], tally: Tally) -> None:
    """Other lines get no note, since this output is always mixed with the program's own."""
    for number, operator, record in _records(lines):
        try:
            tally.add_logged(number, _call(operator, record))
        except LeftOutError as reason:
            tally.leave_out(number, str(reason))
            continue
        if "dtypes" not in record:
            tally.remark(number, "no types are given, so --dtype applies")
        if "strides" not in record:
            tally.remark(number, "no strides are given, so --a-major and --b-major apply")
    # A size is autotuned once, however often it runs.
    tally.count_each_once()


def _records(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str, dict[str, str]]]:
    start, operator, record = 0, "", dict[str, str]()
    for number, line in lines:
        if header := MARK.search(line):
            if start:
                yield start, operator, record
            start, operator, record = number, header[1], {"sizes": line[header.end() :]}
        elif detail := _DETAIL.search(line):
            # Processes that share the output may write between each other's lines.
            if detail[1] in record:
                record["is_mixed"] = "yes"
            record[detail[1]] = detail[2]
    if start:
        yield start, operator, record


def _call(operator: str, record: dict[str, str]) -> Call:
    if operator not in OPERATORS:
        raise LeftOutError(f"the operator {operator!r:.40} is no dense GEMM")
    if "is_mixed" in record:
        raise LeftOutError("its lines are mixed with those of another process")
    inside, end, _ = record["sizes"].partition(")")
    sizes = [each.strip() for each in inside.split(",")]
    strides = _strides(record["strides"]) if "strides" in record else []
    dtypes = record.get("dtypes", "").replace(",", " ").split()
    counts = {len(sizes), *(len(each) for each in (strides, dtypes) if each)}
    if not end or len(counts) > 1 or not all(map(_SIZES.fullmatch, sizes)):
        raise LeftOutError(DAMAGED)
    return aten_call(operator, [_tensor(*each) for each in zip_longest(sizes, strides, dtypes)])


def _strides(text: str) -> list[list[int | None]]:
    """Parses, and never runs, a list such as `[s0, 1], [1, Max(1, s1)]`."""
    try:
        listed: Any = ast.parse(f"[{text}]", mode="eval").body
        return [[getattr(step, "value", None) for step in each.elts] for each in listed.elts]
    except (SyntaxError, ValueError, AttributeError, RecursionError, MemoryError):
        raise LeftOutError(DAMAGED) from None


def _tensor(sizes: str, strides: list[int | None] | None, dtype: str | None) -> LoggedTensor:
    return LoggedTensor([int(size) for size in sizes.split("x") if size], strides or (), dtype)
