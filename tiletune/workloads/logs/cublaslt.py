"""The log of cuBLASLt under CUBLASLT_LOG_LEVEL=2 or more, and hipBLASLt's, which has its form."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tiletune.workloads.call import Call, LeftOutError, input_type, matmul, output_caveats
from tiletune.workloads.logs.blas_types import FNUZ_CAVEAT, blas_type
from tiletune.workloads.tally import MAX_ENTRIES, Tally

LIBRARIES = {"[cublasLt]": "cuBLASLt", "[HIPBLASLT]": "hipBLASLt"}

_HEAD = re.compile(r"\[\w+\]\[(\w+)\]\[(\w+)\]")
# cuBLAS's own calls are named by their types, as in cublasLtTSTMatmul.
_MATMUL = re.compile(r"cublasLt[A-Z0-9]*Matmul(AlgoGetHeuristic)?|rocblaslt_matmul")
_DESCRIPTOR = re.compile(r" ([ABCD]desc|computeDesc)=\[([^\[\]]*)\]")
_BETA = re.compile(r" beta=([^\s\[]+)\s")
_ZERO = re.compile(r"[-(]*0(\.0*)?(,0\))?")
_ALPHA = re.compile(r" alpha=([^\s\[]+)\s")
_ONE = re.compile(r"1(\.0*)?")
# The epilogue term for each pair of scale modes, of A and B in row-major terms.
_SCALES = {
    ("OUTER_VEC_32F", "OUTER_VEC_32F"): "row_scales",
    ("VEC128_32F", "BLK128x128_32F"): "block_scales",
}
_ONE_SCALE = "SCALAR_32F"
_DAMAGED = "the call is damaged or cut short"


class _Matrix(NamedTuple):
    """A matrix as it enters the product, after any transposition."""

    dtype: str
    rows: int
    columns: int
    row_major: bool
    batch: int


def read_cublaslt(lines: Iterable[tuple[int, str]], tally: Tally, mark: str) -> None:
    """Counts [Trace] lines, which are calls that ran, or [Api] lines for calls that have none."""
    traced: set[Call] = set()
    # For each call, its first line and its number of lines.
    announced: dict[Call | str, list[int]] = {}
    queried: dict[Call | str, list[int]] = {}
    for number, line in lines:
        # Processes that share a file may write into the middle of each other's lines.
        records = line.split(mark)[1:]
        if not records and line.strip():
            tally.leave_out(number, f"not a {LIBRARIES[mark]} line")
        for record in records:
            if not (head := _HEAD.match(record)):
                tally.leave_out(number, _DAMAGED)
            elif head[1] == "Error":
                tally.remark(number, f"{LIBRARIES[mark]} reports an error")
            elif head[1] in ("Trace", "Api") and (function := _MATMUL.fullmatch(head[2])):
                call = _read_call(record, is_query=bool(function[1]))
                if head[1] == "Trace" and not function[1]:
                    _add(tally, number, call, 1)
                    if isinstance(call, Call):
                        traced.add(_without_epilogue(call))
                # An [Api] line may give only the descriptors' addresses.
                elif "desc=[" in record:
                    seen = queried if function[1] else announced
                    if call in seen or len(seen) <= MAX_ENTRIES:
                        seen.setdefault(call, [number, 0])[1] += 1
    if queried and not traced and not announced:
        tally.note("The log has no [Trace] lines, so the counts are those of heuristic queries.")
        announced = queried
    for call, (number, count) in announced.items():
        if isinstance(call, str) or _without_epilogue(call) not in traced:
            _add(tally, number, call, count)


def _add(tally: Tally, line: int, call: Call | str, count: int) -> None:
    if isinstance(call, str):
        tally.leave_out(line, call)
    else:
        tally.add_logged(line, call, count)


@lru_cache(maxsize=2**14)
def _without_epilogue(call: Call) -> Call:
    return call._replace(epilogue=None, scales=None, caveats=())


def _read_call(record: str, is_query: bool) -> Call | str:
    """Returns the call, or the reason that it is left out."""
    beta = _BETA.search(record)
    # beta comes last, so a truncated line may have lost it.
    if not (beta or is_query or record.endswith("\n")):
        return _DAMAGED
    # Only hipBLASLt logs alpha's value. A pointer tells nothing.
    alpha = _ALPHA.search(record)
    has_alpha = bool(alpha and not _ONE.fullmatch(alpha[1]) and "x" not in alpha[1].lower())
    reads_c = bool(beta and not _ZERO.fullmatch(beta[1]))
    return _interpret(tuple(_DESCRIPTOR.findall(record)), has_alpha, reads_c)


@lru_cache(maxsize=2**14)
def _interpret(
    descriptors: tuple[tuple[str, str], ...], has_alpha: bool, reads_c: bool
) -> Call | str:
    fields = {name: dict(re.findall(r"(\w+)=(\S+)", text)) for name, text in descriptors}
    try:
        return _call(fields, has_alpha, reads_c)
    except LeftOutError as reason:
        return str(reason)
    except (KeyError, ValueError):
        return _DAMAGED


def _call(fields: dict[str, dict[str, str]], has_alpha: bool, reads_c: bool) -> Call:
    compute = fields["computeDesc"]
    a = _matrix(fields["Adesc"], compute.get("transa") or compute.get("transA", "OP_N"))
    b = _matrix(fields["Bdesc"], compute.get("transb") or compute.get("transB", "OP_N"))
    d = _matrix(fields.get("Ddesc") or fields["Cdesc"], "OP_N")
    if (a.rows, a.columns, b.columns) != (d.rows, b.rows, d.columns):
        raise LeftOutError("the sizes of its matrices do not agree")
    dtype = input_type(a.dtype, b.dtype)
    if dtype == "f32" and compute.get("computeType", "").endswith(("TF32", "32XF")):
        dtype = "tf32"
    caveats = output_caveats(dtype, d.dtype)
    if "FNUZ" in fields["Adesc"]["type"]:
        caveats += (FNUZ_CAVEAT,)
    fused = set(compute.get("epilogue", "").split("_")) - {"", "EPILOGUE", "DEFAULT"}
    if others := "_".join(sorted(fused - {"BIAS"})):
        caveats += (f"the epilogue's {others:.30} is not part of what is listed",)
    first, second = (compute.get(f"{x}ScaleMode", _ONE_SCALE) for x in "ab")
    modes = (first, second) if d.row_major else (second, first)
    scales = _SCALES.get(modes) if dtype == "e4m3" else None
    if not scales and set(modes) != {_ONE_SCALE}:
        caveats += (f"the scales {first:.30} by {second:.30} are not part of what is listed",)
    used = {"alpha": has_alpha, "beta": reads_c, "bias": "BIAS" in fused}
    terms = [term for term in used if used[term]]
    return matmul(
        d.rows,
        d.columns,
        a.columns,
        a_k_major=a.row_major,
        b_k_major=not b.row_major,
        column_major_output=not d.row_major,
    )._replace(
        batch=d.batch, dtype=dtype, epilogue="+".join(terms) or None, scales=scales, caveats=caveats
    )


def _matrix(fields: dict[str, str], operation: str) -> _Matrix:
    order = fields.get("order", "ORDER_COL")
    if order not in ("ORDER_COL", "ORDER_ROW"):
        raise LeftOutError(f"matrices in {order:.30} cannot be tuned")
    rows, columns, row_major = int(fields["rows"]), int(fields["cols"]), order == "ORDER_ROW"
    if operation != "OP_N":
        rows, columns, row_major = columns, rows, not row_major
    batch = int(fields.get("batchCount") or fields.get("batch_count") or 1)
    return _Matrix(blas_type(fields["type"]), rows, columns, row_major, batch)
