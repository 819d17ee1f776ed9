"""The hipblaslt-bench command lines that hipBLASLt writes under HIPBLASLT_LOG_MASK=32."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tiletune.workloads.call import Call, LeftOutError, input_type, matmul, output_caveats
from tiletune.workloads.logs.blas_types import FNUZ_CAVEAT, blas_type
from tiletune.workloads.tally import Tally

MARK = re.compile(r"hipblaslt-bench\s+-")

# `sort | uniq -c` puts a count before each line.
_COUNT = re.compile(r"\s*([1-9][0-9]{0,17})\s+\S*$")
_OPTION = re.compile(r"(?<!\S)--?([a-zA-Z]\w*)(?:[ =]+(?!-+[a-zA-Z])(\S+))?")
# The values of --scaleA and --scaleB for no scale and for one scale.
_PER_TENSOR = {"0", "1", ""}


def read_bench_lines(lines: Iterable[tuple[int, str]], tally: Tally) -> None:
    for number, line in lines:
        try:
            if found := MARK.search(line):
                if not line.endswith("\n") and "--compute_type" not in line:
                    raise LeftOutError("the last line has no end, and may be cut short")
                count = _COUNT.match(line, 0, found.start())
                call = _call(line[found.end() - 1 :])
                tally.add_logged(number, call, int(count[1]) if count else 1)
            elif line.strip():
                raise LeftOutError("not a hipblaslt-bench line")
        except LeftOutError as reason:
            tally.leave_out(number, str(reason))


@lru_cache(maxsize=2**14)
def _call(command: str) -> Call:
    options = dict(_OPTION.findall(command))
    if "grouped_gemm" in options:
        raise LeftOutError("a grouped GEMM is no dense GEMM")
    try:
        call = matmul(
            *(int(options.get(axis) or options[f"size{axis}"]) for axis in "mnk"),
            a_k_major=options.get("transA", "N") != "N",
            b_k_major=options.get("transB", "N") == "N",
            column_major_output=True,
        )
        batch = int(options.get("batch_count", 1))
        used = {
            "alpha": float(options.get("alpha", 1)) != 1,
            "beta": float(options.get("beta", 0)) != 0,
            "bias": "bias_vector" in options,
        }
    except (KeyError, ValueError):
        raise LeftOutError("the call is damaged or cut short") from None
    precision = options.get("precision") or options.get("r", "f16_r")
    a, b, d = (options.get(f"{operand}_type", precision) for operand in "abd")
    dtype = input_type(blas_type(a), blas_type(b))
    if dtype == "f32" and options.get("compute_type") == "xf32_r":
        dtype = "tf32"
    caveats = output_caveats(dtype, blas_type(d)) + ((FNUZ_CAVEAT,) if "fnuz" in a else ())
    if (activation := options.get("activation_type", "none")) != "none":
        caveats += (f"the epilogue's {activation:.30} is not part of what is listed",)
    modes = {options.get("scaleA", "0"), options.get("scaleB", "0")}
    scales = "row_scales" if dtype == "e4m3" and modes == {"2"} else None
    if not scales and not modes <= _PER_TENSOR:
        caveats += ("its scales are not part of what is listed",)
    epilogue = "+".join(term for term in used if used[term]) or None
    return call._replace(
        batch=batch, dtype=dtype, epilogue=epilogue, scales=scales, caveats=caveats
    )
