"""PyTorch's TunableOp files, tuned or untuned: `operator,parameters[,solution,time]`."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tiletune.workloads.call import Call, LeftOutError, input_type, matmul, output_caveats
from tiletune.workloads.cells import known_type
from tiletune.workloads.logs.blas_types import FNUZ_CAVEAT
from tiletune.workloads.tally import Tally

MARK = re.compile(r"TunableOp_\S{1,80}_[NTC]{2}\W|^\W{0,3}Validator\W{1,4}PT_VERSION", re.I)

_ROW = re.compile(r"""[\s"',;|]*(\w+?)TunableOp_([\w:<>]+)_[NTC]{2}[\s"',;|]+(\w+)""", re.I)
_NO_CALL = re.compile(r"""[\s"',;|]*(Validator\b|#|$)""", re.I)
_PARAMETERS = re.compile(
    r"(?P<op_a>[ntc])(?P<op_b>[ntc])_(?P<m>\d{1,18})_(?P<n>\d{1,18})_(?P<k>\d{1,18})"
    r"(_b_(?P<batch>\d{1,18}))?(_ld_\d+_\d+_\d+)?(_rw_(?P<rowwise>[01]))?(_bias_(?P<bias>\w+))?"
)
# Matches parameters that are complete for our purpose, even if the line is truncated.
_WHOLE = re.compile(r"(?!.*scaledgemm).*_ld_|.*_bias_(none|half|bfloat16|float)$", re.I)
_CUT = "the last line has no end, and may be cut short (if it is whole, add a newline)"
_OPERATORS = ("gemm", "gemmandbias", "gemmstridedbatched", "scaledgemm")


def read_tunableop(lines: Iterable[tuple[int, str]], tally: Tally) -> None:
    for number, line in lines:
        if row := _ROW.match(line):
            try:
                call = _call(*map(str.lower, row.groups()))
                if row.end() == len(line) and not _WHOLE.match(line):
                    # PyTorch ends every line with a newline, but a single row may have been pasted.
                    if number > 1:
                        raise LeftOutError(_CUT)
                    tally.remark(number, _CUT)
                tally.add_logged(number, call)
            except LeftOutError as reason:
                tally.leave_out(number, str(reason))
        elif not _NO_CALL.match(line):
            tally.leave_out(number, "not a TunableOp row")


@lru_cache(maxsize=2**14)
def _call(operator: str, types: str, parameters: str) -> Call:
    if operator not in _OPERATORS:
        raise LeftOutError(f"the operator {operator!r:.40} is not known")
    found = _PARAMETERS.fullmatch(parameters)
    if not found or bool(found["batch"]) != (operator == "gemmstridedbatched"):
        raise LeftOutError("its sizes are damaged or cut short")
    # One type, or those of A, B and the output.
    names = re.findall(r"(?:float[48]_)?[^_]+", types.replace("fnuz", "fn")) or [types]
    a, b, output = (known_type(name) or name for name in (names * 3)[:3])
    dtype = input_type(a, b)
    caveats = output_caveats(dtype, output) if len(names) > 1 else ()
    if "fnuz" in types:
        caveats += (FNUZ_CAVEAT,)
    has_bias = operator == "gemmandbias" or found["bias"] not in (None, "none")
    return matmul(
        *map(int, found.group("m", "n", "k")),
        a_k_major=found["op_a"] != "n",
        b_k_major=found["op_b"] == "n",
        column_major_output=True,
    )._replace(
        batch=int(found["batch"] or 1),
        dtype=dtype,
        epilogue="bias" if has_bias else None,
        scales="row_scales" if found["rowwise"] == "1" and dtype == "e4m3" else None,
        caveats=caveats,
    )
