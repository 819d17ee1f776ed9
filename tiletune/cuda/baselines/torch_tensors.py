"""PyTorch's view of memory and streams that it does not own."""

from contextlib import AbstractContextManager
from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import Any

import torch

from tiletune.model.kernels.array_types import ARRAY_TYPES


def torch_type(dtype: str) -> Any:
    return getattr(torch, ARRAY_TYPES[dtype].name)


def tensor_at(address: int, dtype: str, shape: tuple[int, ...]) -> Any:
    """A contiguous tensor. The caller keeps the memory alive."""
    size = prod(shape) * ARRAY_TYPES[dtype].bytes
    return bytes_at(address, size).view(torch_type(dtype)).view(shape)


@lru_cache(maxsize=4096)
def bytes_at(address: int, size: int) -> Any:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def on_stream(handle: int) -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = torch.cuda.stream(_stream_of(handle))
    return context


@lru_cache(maxsize=1)
def _stream_of(handle: int) -> Any:
    return torch.cuda.ExternalStream(handle)
