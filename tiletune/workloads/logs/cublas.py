"""The log that cuBLAS writes under CUBLAS_LOGINFO_DBG=1: a call, then a line for each argument."""

import re
from collections.abc import Iterable, Iterator

from tiletune.workloads.call import Call, LeftOutError, input_type, matmul, output_caveats
from tiletune.workloads.logs.blas_types import blas_type
from tiletune.workloads.tally import Tally

MARK = "I! cuBLAS (v"

_FUNCTION = re.compile(r"I!\scuBLAS\s\(v[^)]{1,20}\)\sfunction\s[^(]{0,80}?(cublas\w+)\(")
# An argument counts only with the end of its line, since a number may be cut short.
_ARGUMENT = re.compile(r"i!\s+(\w+):\stype=[^;]{1,80};\sval=(-?\w+)[^\n]*\n")
_GEMM = re.compile(r"cublas(?:([SDHCZ])g|G)emm(?:3m)?(?:Strided)?(Batched)?(Ex)?(?:_v2)?(?:_64)?")
_TYPES = {"S": "f32", "D": "f64", "H": "f16", "C": "complex", "Z": "complex"}
_ARGUMENTS = {"transa", "transb", "m", "n", "k", "Atype", "Btype", "Ctype", "computeType"}
_ARGUMENTS |= {"batchCount"}


def read_cublas(lines: Iterable[tuple[int, str]], tally: Tally) -> None:
    for number, function, arguments in _records(lines, tally):
        try:
            if gemm := _GEMM.fullmatch(function):
                tally.add_logged(number, _call(gemm, arguments))
            elif not function and arguments:
                raise LeftOutError("the first line of its call is missing")
            elif "gemm" in function.lower():
                tally.leave_out(number, f"{function:.60} is no dense GEMM")
        except LeftOutError as reason:
            tally.leave_out(number, str(reason))
    tally.note("cuBLAS does not log the values of alpha and beta, so they are taken as 1 and 0.")


def _records(
    lines: Iterable[tuple[int, str]], tally: Tally
) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Each call's first line, its function and its arguments."""
    start, function, arguments = 1, "", dict[str, str]()
    for number, line in lines:
        if called := _FUNCTION.search(line):
            yield start, function, arguments
            start, function, arguments = number, called[1], {}
        elif (argument := _ARGUMENT.search(line)) and argument[1] in _ARGUMENTS:
            if argument[1] in arguments:
                # Another call's first line is lost, or processes wrote between each other's lines.
                arguments["is_mixed"] = "yes"
            arguments[argument[1]] = argument[2]
        elif "MathMode=" in line and "TF32" in line:
            arguments["math_mode"] = "TF32"
        elif "i!" not in line and line.strip():
            tally.leave_out(number, "not a cuBLAS line")
    yield start, function, arguments


def _call(gemm: re.Match[str], arguments: dict[str, str]) -> Call:
    letter, is_batched, has_types = gemm.groups()
    if "is_mixed" in arguments:
        raise LeftOutError("its lines are mixed with those of another call")
    try:
        a = blas_type(arguments["Atype"]) if has_types else _TYPES[letter]
        call = matmul(
            *(int(arguments[axis]) for axis in "mnk"),
            a_k_major=arguments["transa"] != "CUBLAS_OP_N",
            b_k_major=arguments["transb"] == "CUBLAS_OP_N",
            column_major_output=True,
        )
        batch = int(arguments["batchCount"]) if is_batched else 1
    except (KeyError, ValueError):
        raise LeftOutError("the call is damaged or cut short") from None
    dtype = input_type(a, blas_type(arguments.get("Btype", a)))
    if dtype == "f32" and ("math_mode" in arguments or "TF32" in arguments.get("computeType", "")):
        dtype = "tf32"
    output = blas_type(arguments.get("Ctype", a))
    return call._replace(batch=batch, dtype=dtype, caveats=output_caveats(dtype, output))
