"""Scaled FP8 in PyTorch, where no kernel of ours has been measured."""

import torch

from tiletune.cuda.baselines.cublas_library import CublasError
from tiletune.model.errors import NotFoundError
from tiletune.model.problems.kinds.dense import SCALE_BLOCK, as_dense
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.products.plans import CallPlan


class TorchFp8Plan:
    """Runs the first that works of cuBLASLt, `torch._scaled_mm` and a product in bf16.

    What the first two take depends on the card, the size and their versions, so each is tried
    until it has refused once.
    """

    def __init__(self, cublas_lt: CallPlan, problem: Problem) -> None:
        self._cublas_lt, self._problem = cublas_lt, problem
        self._tries_cublas_lt = True
        # For the other kinds of scale, PyTorch would only ask cuBLASLt again.
        self._tries_scaled_mm = as_dense(problem.operation).scales == "row"

    def run(
        self, x: Array, w: Array, bias: Array, x_scale: Array, w_scale: Array, out: Array
    ) -> Array:
        if self._tries_cublas_lt:
            try:
                return self._cublas_lt.run(x, w, bias, x_scale, w_scale, out)
            except (CublasError, NotFoundError):
                self._tries_cublas_lt = False
        a, b = (each.view(torch.float8_e4m3fn).reshape(-1, self._problem.k) for each in (x, w))
        with torch.autocast(x.device.type, enabled=False):
            d = self._multiply(a, b, bias, x_scale, w_scale).view(*x.shape[:-1], len(b))
        return d if out is None else out.copy_(d)

    def _multiply(self, a: Array, b: Array, bias: Array, a_scale: Array, b_scale: Array) -> Array:
        if as_dense(self._problem.operation).scales == "block":
            a_scale = a_scale.reshape(len(a), -1)
            b_scale = b_scale.repeat_interleave(SCALE_BLOCK, 0)[: len(b)]
            a_scale, b_scale = (
                each.repeat_interleave(SCALE_BLOCK, 1)[:, : self._problem.k]
                for each in (a_scale, b_scale)
            )
        else:
            a_scale = a_scale.reshape(-1, 1).expand(len(a), 1).contiguous()
            b_scale = b_scale.reshape(-1, 1).expand(len(b), 1).contiguous()
        if self._tries_scaled_mm:
            try:
                scales = a_scale, b_scale.view(1, -1)
                options = bias, None, torch.bfloat16, self._problem.operation.has("fast_accum")
                return torch._scaled_mm(a.contiguous(), b.T, *scales, *options)
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, ValueError):
                self._tries_scaled_mm = False
        a, b = a.bfloat16().mul_(a_scale), b.bfloat16().mul_(b_scale)
        return torch.nn.functional.linear(a, b, bias)
