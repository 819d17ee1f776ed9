"""Parses one row of a CSV or JSON list: its field names and their values."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import permutations
from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.problems.problem import parse_shape
from tiletune.workloads.call import Call, input_type, output_caveats
from tiletune.workloads.cells import known_type, read_type, whole_number
from tiletune.workloads.tally import Tally

_ALIASES = {
    "m": "rows tokens numtokens",
    "n": "cols columns outfeatures",
    "k": "inner depth infeatures",
    "mnk": "shape size sizes problem problemsize problemshape dims gemm gemmshape gemmsize",
    "batch": "b l batches batchcount batchsize",
    "dtype": "type datatype precision inputtype indtype inputdtype elementtype",
    "a_major": "amajor majora",
    "b_major": "bmajor majorb",
    "epilogue": "",
    "count": "counts calls callcount numcalls ncalls occurrences repeats frequency freq",
    "names": "name layer layername label op",
    # These are refused, because they could be BLAS's column-major flags or row-major ones.
    "transpose": "transa transb transposea transposeb opa opb",
}
_FIELDS = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}
_FIELDS |= {
    alias: axis
    for axis in "mnk"
    for word in ("size", "dim", "gemm")
    for alias in (axis + word, word + axis)
}
# A field that holds three sizes is named by their order.
_ORDERS = ["".join(order) for order in permutations("mnk")]
_FIELDS |= {alias: order for order in _ORDERS for alias in (order, "x".join(order))}


@lru_cache(maxsize=1024)
def field_of(heading: str) -> str | None:
    """The field that a heading names, as "m" for "M (tokens)"."""
    before, _, remark = heading.lower().replace("\N{MULTIPLICATION SIGN}", "x").partition("(")
    if re.fullmatch(r"\W*[mnk][\s,;|\"]+[mnk]\W+[mnk]\W*", before):
        # Three headings, with a separator that has not been tried yet.
        return None
    named, remarked = (_FIELDS.get(re.sub(r"[\W_]", "", part)) for part in (before, remark))
    return remarked if named in (None, "mnk") and remarked else named


def names_a_shape(headings: Iterable[str]) -> bool:
    fields = set(map(field_of, headings))
    return fields >= set("mnk") or not fields.isdisjoint(_ORDERS)


def name_fields(headings: Iterable[str], tally: Tally) -> list[str | None]:
    """The field of each heading, or None for one that is not read."""
    headings = list(headings)
    # If both a field's name and an alias appear ("M" and "tokens"), the name is used.
    own = {heading.strip().lower() for heading in headings}
    has_axes = set(map(field_of, headings)) >= set("mnk")
    # If there is a column A, then B is an operand's type and not the batch.
    operands = {"a": "a_type", "b": "b_type", "d" if "d" in own else "c": "output_type"}
    fields: list[str | None] = []
    for heading in headings:
        field = field_of(heading)
        if own >= {"a", "b"}:
            field = operands.get(heading.strip().lower(), field)
        outranked = field in own and field != heading.strip().lower()
        if outranked or (has_axes and field in _ORDERS) or (field == "names" and field in fields):
            field = None
        if field == "transpose":
            raise InputError(
                f"{heading!r:.40} may be meant for row-major or for column-major matrices: "
                "give a_major (k or m) and b_major (k or n) instead"
            )
        if field and field in fields:
            raise InputError(f"{field} is given twice, the second time as {heading!r:.40}")
        if not field and heading.strip():
            tally.ignore_field(heading.strip())
        fields.append(field)
    return fields


def add_row(tally: Tally, line: int, row: Mapping[str | None, Any]) -> None:
    given = {field: value for field, value in row.items() if value not in (None, "", [])}
    call = Call(
        *_sizes(given),
        batch=whole_number("batch", given["batch"]) if "batch" in given else None,
        dtype=read_type(given["dtype"]) if "dtype" in given else None,
        a_major=_words(given.get("a_major")),
        b_major=_words(given.get("b_major")),
        epilogue=_words(given.get("epilogue")),
    )
    if types := [read_type(given[name]) for name in ("a_type", "b_type") if name in given]:
        call = call._replace(dtype=input_type(types[0], types[-1]))
        if output := known_type(str(given.get("output_type"))):
            call = call._replace(caveats=output_caveats(types[0], output))
    if count := whole_number("count", given.get("count", 1)):
        tally.add(line, call, count, read_names(given.get("names", [])))
    else:
        tally.leave_out(line, "its count is 0")
    tally.check_size()


def read_names(names: object) -> tuple[str, ...]:
    listed = names if isinstance(names, list) else [names]
    return tuple(f"{name!s:.100}".strip() for name in listed)


def _sizes(given: Mapping[str | None, Any]) -> tuple[int, int, int]:
    order = next((order for order in _ORDERS if order in given), None)
    if order:
        shape = given[order]
        if isinstance(shape, list):
            shape = [whole_number("a size", size) for size in shape[:4]]
        else:
            shape = f"{shape!s:.100}".strip("()[] ").replace("*", "x")
        given = dict(zip(order, parse_shape(shape), strict=True))
    if missing := [axis.upper() for axis in "mnk" if axis not in given]:
        raise InputError(f"it gives no {' or '.join(missing)}")
    m, n, k = (whole_number(axis.upper(), given[axis]) for axis in "mnk")
    return m, n, k


def _words(value: object) -> str | None:
    if isinstance(value, list):
        value = "+".join(map(str, value))
    return None if value is None else f"{value!s:.60}"
