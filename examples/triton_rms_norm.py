"""A Triton kernel that is no GEMM, with two outputs, an autotune list and a PyTorch reference.

tiletune tune --kernel examples/triton_rms_norm.py --shape 1..4096x4096
tiletune export kernel winners.py --kernel examples/triton_rms_norm.py
"""

import torch
import triton
import triton.language as tl

import tiletune

EPSILON = 1e-6


@triton.autotune(
    [
        triton.Config({"BLOCK": block}, num_warps=warps)
        for block in (1024, 2048, 4096)
        for warps in (4, 8, 16)
    ],
    key=["n"],
)
@triton.jit
def rms_norm_kernel(x, weight, y, rstd, n, epsilon, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * n + at, at < n, other=0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / n + epsilon)
    tl.store(rstd + row, scale)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * n + at, at < n) * scale
        tl.store(y + row * n + at, values * tl.load(weight + at, at < n), at < n)


def rms_norm(x, weight):
    y, rstd = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
    rms_norm_kernel[(len(x),)](x, weight, y, rstd, x.shape[1], EPSILON)
    return y, rstd


def reference(x, weight):
    rstd = (x.square().mean(dim=1) + EPSILON).rsqrt()
    return x * rstd[:, None] * weight, rstd


# With no knobs given, the autotune list is the space.
kernel = tiletune.Kernel(
    entry=rms_norm,
    computes=tiletune.Reference(
        reference,
        inputs={"x": ("bf16", lambda m, n: (m, n)), "weight": ("bf16", lambda n: n)},
        outputs={"y": "bf16", "rstd": "f32"},
        library="torch",
    ),
)
