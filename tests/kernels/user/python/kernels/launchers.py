"""Launchers with each kind of contract, and with each way of keeping state."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def norm_kernel(x, y, rstd, argmax, n, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + at, at < n, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / n)
    tl.store(y + row * n + at, values * scale, at < n)
    tl.store(rstd + row, scale)
    tl.store(argmax + row, tl.argmax(tl.where(at < n, values, -1e30), 0))


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        y, rstd = torch.empty_like(x), x.new_empty(x.shape[:-1], dtype=torch.float32)
        argmax = torch.zeros_like(rstd, dtype=torch.int64)
        n = x.shape[-1]
        norm_kernel[(rstd.numel(),)](x, y, rstd, argmax, n, triton.next_power_of_2(n))
        return y, rstd, argmax


@triton.jit
def add_rows(total, table, scale, ids, keep, n, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    found = tl.load(table + tl.load(ids + row) * n + at, at < n).to(tl.float32)
    added = found * tl.load(scale + at, at < n).to(tl.float32) * tl.load(keep + row).to(tl.float32)
    tl.store(total + row * n + at, tl.load(total + row * n + at, at < n) + added, at < n)


@triton.jit
def double_kernel(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < count), at < count)


def double(x, out, BLOCK):
    double_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK)


def converting(x, BLOCK):
    wide = torch.empty_like(x, dtype=torch.float64)
    double(x, wide, BLOCK)
    torch.cuda.synchronize()
    return wide.float()


def reading_on_the_host(x, out, BLOCK):
    assert x.max().item() < 100
    double(x, out, BLOCK)


def through_workspace(x, out, workspace, order, BLOCK):
    double(x, workspace.view(torch.float32), BLOCK)
    torch.index_select(workspace.view(torch.float32), 0, order, out=out.view(-1))


def identity_order(x):
    return {"order": torch.arange(x.numel(), device=x.device)}


@torch.library.custom_op("tiletune_tests::double", mutates_args=["out"])
def as_an_operator(x: torch.Tensor, out: torch.Tensor) -> None:
    double_kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), 16)


def dropping_its_keywords(x, out, **unused):
    as_an_operator(x, out)


kept = {}


def keeping_its_kernel(x, out):
    if not kept:
        kept["kernel"] = double_kernel.warmup(x, out, x.numel(), BLOCK=64, grid=(1,))
    kept["kernel"][triton.cdiv(x.numel(), 64), 1, 1](x, out, x.numel(), 64)


@triton.jit
def double_tiles(x, out, BLOCK: tl.constexpr):
    at = [tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK]
    out.store(at, 2 * x.load(at))


def keeping_its_tensor_maps(x, out, BLOCK):
    if not kept:
        kept["maps"] = [TensorDescriptor.from_tensor(each, [BLOCK, BLOCK]) for each in (x, out)]
    double_tiles[[triton.cdiv(extent, BLOCK) for extent in x.shape]](*kept["maps"], BLOCK)


@triton.jit
def scaled_kernel(a, b, d, a_scale, b_scale, bias, m, n, k, TILE: tl.constexpr):
    batch = tl.program_id(2)
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, 64):
        at = start + tl.arange(0, 64)
        left = tl.load(a + (batch * m + rows) * k + at[None, :])
        total += tl.dot(left, tl.load(b + (batch * n + columns) * k + at[:, None]))
    total *= tl.load(a_scale + batch * m + rows) * tl.load(b_scale + batch * n + columns)
    tl.store(d + (batch * m + rows) * n + columns, total + tl.load(bias + columns))
