"""An array that a kernel reads or writes: its type, its shape and its quantisation."""

from math import prod
from typing import NamedTuple

TYPE_BITS = {"bf16": 16, "f16": 16, "e4m3": 8, "tf32": 32, "f32": 32, "int4": 4, "e2m1": 4}


class Quantisation(NamedTuple):
    """How an operand's elements share scales.

    Attributes:
        rows: The rows that share one scale: 1 for per-token or per-channel, or None for all.
        columns: The columns that share one scale, or None for all.
        is_transposed: Whether the matrix of scales is column-major.
        scale_bits: The width of a scale.
        zero_point_bits: The width of a zero point. 0 for symmetric quantisation.
    """

    rows: int | None = None
    columns: int | None = None
    is_transposed: bool = False
    scale_bits: int = 32
    zero_point_bits: int = 0


class Operand(NamedTuple):
    """An array that a kernel reads or writes.

    Attributes:
        dtype: The element type.
        shape: Its extents, with any batch first.
        is_transposed: Whether its last two axes are swapped in memory. Otherwise it is row-major.
        quantisation: How it is scaled, or None.
    """

    dtype: str
    shape: tuple[int, ...]
    is_transposed: bool = False
    quantisation: Quantisation | None = None

    @property
    def bits(self) -> int:
        """The width of one element."""
        return TYPE_BITS[self.dtype]

    @property
    def bytes(self) -> int:
        """Its size, without its scales."""
        return -(-prod(self.shape) * self.bits // 8)

    @property
    def scale_shape(self) -> tuple[int, int]:
        """The rows and columns of one matrix's scales, as they are stored."""
        if not (shared := self.quantisation):
            return 0, 0
        steps = zip((1, *self.shape)[-2:], (shared.rows, shared.columns), strict=True)
        rows, columns = (-(-extent // step) if step else 1 for extent, step in steps)
        return (columns, rows) if shared.is_transposed else (rows, columns)

    @property
    def scale_bytes(self) -> int:
        """The size of its scales and zero points."""
        shared = self.quantisation
        bits = shared.scale_bits + shared.zero_point_bits if shared else 0
        return -(-prod((*self.shape[:-2], *self.scale_shape)) * bits // 8)
