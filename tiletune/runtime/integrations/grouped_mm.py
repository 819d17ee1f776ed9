"""The grouped GEMM of an expert layer by itself, with the arguments of `torch._grouped_mm`."""

from collections.abc import Sequence
from typing import Any

import torch

from tiletune.cuda.baselines.torch_experts import grouped_gemm
from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.grouped import Grouped
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.arrays.torch_ops import define_op
from tiletune.runtime.experts.calls import run_call
from tiletune.runtime.experts.planner import LayerDecision, find_chain
from tiletune.runtime.sources import Source


def grouped_mm(
    mat_a: Array, mat_b: Array, offs: Array = None, bias: Array = None, out_dtype: Any = None
) -> Array:
    """Computes `torch._grouped_mm` with the fastest measured kernel, or else calls it.

    The kernels take the form that an expert layer has: rows of A in groups, each multiplied by its
    own K-major B, with no bias and no gradient. Where none was measured for such a call on a GPU,
    it warns once. Rows after the last group are left unwritten, as PyTorch leaves them.

    Args:
        mat_a: The rows, [M, K], in bf16 or f16.
        mat_b: The weights, [groups, K, N], as the transpose of a contiguous [groups, N, K].
        offs: The row at which each group ends, in int32. It is read only on the GPU.
        bias: As for PyTorch.
        out_dtype: As for PyTorch. The kernels give A's type.
    """
    given = {"mat_a": mat_a, "mat_b": mat_b} | ({} if offs is None else {"offs": offs})
    for name, each in given.items():
        if not isinstance(each, torch.Tensor):
            raise InputError(f"{name} must be a tensor, not {type(each).__name__}")
    is_layer = (mat_a.ndim, mat_b.ndim) == (2, 3) and offs is not None and bias is None
    is_differentiated = torch_arrays.wants_gradient(mat_a, mat_b) or torch_arrays.is_transformed()
    if not is_layer or is_differentiated or out_dtype not in (None, mat_a.dtype):
        return torch._grouped_mm(mat_a, mat_b, offs, bias, out_dtype)
    if torch_arrays.is_traced(mat_a, mat_b, None):
        return torch.ops.tiletune.grouped_mm.default(mat_a, mat_b.mT, offs)
    return run_call(_decide, torch_arrays, (mat_a, mat_b.mT, offs))


class _PytorchPlan:
    def run(self, given: Sequence[Array]) -> Array:
        return grouped_gemm(*given)


def _decide(source: Source, arrays: Arrays, given: Sequence[Array]) -> LayerDecision:
    x, w, offs = map(arrays.view, given)
    (m, k), (groups, n, depth) = x.shape, w.shape
    if k != depth or offs.shape != (groups,):
        raise InputError(
            "mat_a must be [M, K], mat_b [groups, K, N] and offs [groups]: they are "
            f"{list(x.shape)}, {[groups, depth, n]} and {list(offs.shape)}"
        )
    if (w.dtype, offs.dtype) != (x.dtype, "int32"):
        raise InputError(
            f"mat_a is {x.dtype}, so mat_b must be {x.dtype} and offs int32, not {w.dtype} and "
            f"{offs.dtype}"
        )
    if not x.device == w.device == offs.device:
        raise InputError("mat_a, mat_b and offs are on different devices")
    problem = Problem(m, n, k, operation=Grouped(dtype=x.dtype, experts=groups))
    obstacle = None if w.is_dense else "mat_b is not the transpose of a contiguous tensor"
    found = find_chain(source, arrays, {"x": x, "w": w, "offs": offs}, problem, obstacle)
    if isinstance(found, LayerDecision):
        return found
    return found.leave_to(_PytorchPlan(), problem, "grouped GEMM")


def _run(x: Array, w: Array, offs: Array) -> Array:
    # PyTorch may pad the rows, and compiled code relies on the strides that `_fake` reports.
    return run_call(_decide, torch_arrays, (x, w, offs)).contiguous()


def _fake(x: Array, w: Array, offs: Array) -> Array:
    return x.new_empty((x.shape[0], w.shape[1]))


define_op("grouped_mm", "(Tensor x, Tensor w, Tensor offs) -> Tensor", _run, _fake)
