"""CuTe DSL as libraries call it: compiled once from fake tensors, for TVM FFI."""

from functools import cache

import cutlass
import torch
from cutlass import cute
from cutlass.cute.runtime import make_fake_compact_tensor, make_fake_stream


@cute.kernel
def scale_kernel(x: cute.Tensor, out: cute.Tensor, factor: cutlass.Float32):
    at = cute.arch.block_idx()[0] * cute.arch.block_dim()[0] + cute.arch.thread_idx()[0]
    if at < x.shape[0]:
        out[at] = factor * x[at]


@cute.jit
def scale(x, out, factor: cutlass.Float32, threads: cutlass.Constexpr, stream):
    scale_kernel(x, out, factor).launch(
        grid=(cute.ceil_div(x.shape[0], threads), 1, 1), block=(threads, 1, 1), stream=stream
    )


@cache
def compiled(threads):
    vector = make_fake_compact_tensor(cutlass.Float32, (cute.sym_int(),))
    stream = make_fake_stream(use_tvm_ffi_env_stream=True)
    return cute.compile(scale, vector, vector, 1.0, threads, stream, options="--enable-tvm-ffi")


def twice(x, THREADS):
    temporary, out = torch.zeros(x.numel(), device=x.device), torch.empty_like(x)
    compiled(THREADS)(x.view(-1), temporary, 4.0)
    compiled(THREADS)(temporary, out.flatten(), 0.5)
    return out


def partly_in_pytorch(x, THREADS):
    return twice(x.mul(1), THREADS)
