"""The type and scales of one layer's weights."""

from typing import NamedTuple

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.quantized_weights import WEIGHT_FORMATS
from tiletune.model.problems.operand import TYPE_BITS


class Storage(NamedTuple):
    # The type of the inputs, and of the weights unless they have 4 bits.
    dtype: str
    bits: int
    # The epilogue term for FP8 scales. None if they are per-tensor.
    scales: str | None = None
    # The rows and columns of the weights that share a scale, which no split may cut.
    block: tuple[int, int] = (1, 1)
    # A key of WEIGHT_FORMATS.
    weights: str | None = None
    group_size: int = 0
    zero_points: bool = False
    # How the listing differs from the checkpoint, as a sentence.
    caveat: str = ""
    # The name of a format that cannot be listed, as in "8-bit gptq".
    unsupported: str = ""


def plain(dtype: str, scales: str | None = None) -> Storage:
    block = SCALE_BLOCK if scales == "block_scales" else 1
    return Storage(dtype, TYPE_BITS[dtype], scales, (block, block))


def four_bit(dtype: str, weights: str, group_size: int = 0, zero_points: bool = False) -> Storage:
    group_size = WEIGHT_FORMATS[weights].group_size or group_size
    return Storage(
        # Kernels unpack 4-bit weights to a 16-bit type, even in a model that was saved as float32.
        dtype=dtype if dtype == "f16" else "bf16",
        bits=4,
        block=(1, group_size or 1),
        weights=weights,
        group_size=group_size,
        zero_points=zero_points,
    )
