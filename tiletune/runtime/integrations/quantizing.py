"""Quantizes a layer's input to FP8, with the granularity that Transformers' layers use."""

import torch

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.runtime.arrays.interface import Array

_LARGEST = torch.finfo(torch.float8_e4m3fn).max


def per_tensor(x: Array, scale: Array) -> tuple[Array, Array]:
    scale = scale.detach().float().reshape(1)
    return _to_fp8(x.float() / scale), scale


def per_token(x: Array) -> tuple[Array, Array]:
    values = x.float()
    largest = values.abs().amax(-1, keepdim=True)
    scales = torch.where(largest > 0, largest, 1.0) / _LARGEST
    return _to_fp8(values / scales), scales


def per_block(x: Array) -> tuple[Array, Array]:
    k = x.shape[-1]
    rows = x.reshape(-1, k)
    if k % SCALE_BLOCK:
        rows = torch.nn.functional.pad(rows, (0, -k % SCALE_BLOCK))
    values, scales = per_token(rows.unflatten(1, (-1, SCALE_BLOCK)))
    # The kernels read block scales with M contiguous.
    return values.flatten(1)[:, :k].reshape(x.shape), scales.squeeze(2).T.contiguous().T


def _to_fp8(values: Array) -> Array:
    # The conversion makes NaN of what is out of range.
    return values.clamp(-_LARGEST, _LARGEST).to(torch.float8_e4m3fn)
