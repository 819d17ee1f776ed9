"""The GEMM that one of PyTorch's matmul operators does, from its inputs."""

from collections.abc import Sequence
from typing import NamedTuple

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.workloads.call import Call, LeftOutError, input_type
from tiletune.workloads.cells import known_type
from tiletune.workloads.logs.blas_types import FNUZ_CAVEAT

# The axes of each operator's two matrices.
OPERATORS = {"mm": 2, "addmm": 2, "scaled_mm": 2, "int_mm": 2, "bmm": 3, "baddbmm": 3}
DAMAGED = "its inputs are damaged or cut short"


class LoggedTensor(NamedTuple):
    sizes: Sequence[int]
    # Empty or None where the source does not give them. A stride is None if it is symbolic.
    strides: Sequence[int | None] = ()
    dtype: str | None = None


def aten_call(
    operator: str, inputs: Sequence[LoggedTensor], alpha: float = 1, beta: float = 1
) -> Call:
    """`inputs` are in the operator's order. For scaled_mm: a, b, their scales, perhaps a bias."""
    addend, operands = (inputs[0], inputs[1:]) if "add" in operator and inputs else (None, inputs)
    if len(operands) < 2 or {len(each.sizes) for each in operands[:2]} != {OPERATORS[operator]}:
        raise LeftOutError(DAMAGED)
    a, b, *others = operands
    *batch, m, k = a.sizes
    if list(b.sizes[:-1]) != [*batch, k]:
        raise LeftOutError("the sizes of its matrices do not agree")
    n = b.sizes[-1]
    call = Call(m, n, k, batch[0] if batch else 1, _dtype(operator, a, b))
    if a.strides and b.strides:
        call = call._replace(
            a_major="m" if _is_column_major(a) and m > 1 else "k",
            b_major="k" if _is_column_major(b) or n == 1 else "n",
        )
    if "fnuz" in str(a.dtype):
        call = call._replace(caveats=(FNUZ_CAVEAT,))
    terms = ["alpha"] if alpha != 1 else []
    if addend and beta:
        terms.append("bias" if beta == 1 and _is_bias(addend, n) else "beta")
    if operator == "scaled_mm" and len(others) >= 2:
        call = _with_scales(call, others[0], others[1])
        terms += ["bias" for bias in others[2:3] if bias.sizes]
    return call._replace(epilogue="+".join(terms) or None)


def _dtype(operator: str, a: LoggedTensor, b: LoggedTensor) -> str | None:
    if not a.dtype or not b.dtype:
        return {"int_mm": "int8", "scaled_mm": "e4m3"}.get(operator)
    names = (name.removeprefix("c10::").replace("fnuz", "fn") for name in (a.dtype, b.dtype))
    return input_type(*(known_type(name) or name for name in names))


def _is_column_major(matrix: LoggedTensor) -> bool:
    return len(matrix.strides) > 1 and matrix.strides[-2] == 1 and matrix.strides[-1] != 1


def _is_bias(addend: LoggedTensor, n: int) -> bool:
    """Whether it is one row, perhaps broadcast. Without strides, a linear layer's is likeliest."""
    if list(addend.sizes[-1:]) != [n]:
        return False
    rows = zip(addend.sizes[:-1], addend.strides, strict=False)
    return all(size == 1 or stride == 0 for size, stride in rows)


def _with_scales(call: Call, of_a: LoggedTensor, of_b: LoggedTensor) -> Call:
    a, b = (sorted(size for size in each.sizes if size != 1) for each in (of_a, of_b))

    def has(*expected: Sequence[int]) -> bool:
        return [a, b] == [sorted(size for size in each if size != 1) for each in expected]

    if not a and not b:
        return call
    k_blocks, n_blocks = (-(-extent // SCALE_BLOCK) for extent in (call.k, call.n))
    if call.dtype == "e4m3":
        if has([call.m], [call.n]):
            return call._replace(scales="row_scales")
        # cuBLASLt takes the weights' blocks along K padded to a multiple of 4.
        for along_k in k_blocks, -(-k_blocks // 4) * 4:
            if has([call.m, k_blocks], [along_k, n_blocks]):
                return call._replace(scales="block_scales")
    return call._replace(caveats=(*call.caveats, "its scales are not part of what is listed"))
