"""The one layout of 4-bit weights, for every M. The kernels' packed_block.cuh reads it.

A matrix is [N/64][K/128] blocks, padded with zero scales. A block is

    | codes of K 0 to 63 | scales | zero points | codes of K 64 to 127 |

A half's codes are [thread][WGMMA] words, each the eight weights that a thread of a warpgroup gives
to one WGMMA as its A operand. Scales are [group][thread / 4][the thread's two rows], and zero
points the same with two to a byte. Experts are such matrices one after another.

The functions take uint8 arrays of NumPy, CuPy or PyTorch, and compute where those are.
"""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, NamedTuple

BLOCK_ROWS, BLOCK_DEPTH = 64, 128
HALF_BYTES = BLOCK_ROWS * BLOCK_DEPTH // 4
GROUP_SIZES = (32, 64, BLOCK_DEPTH)

# Each half of a word has a code for each of four registers. These are the places of their bits,
# from the lowest. unpack.cuh says why.
CODE_BITS = {
    "int4": ((0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 10, 11), (12, 13, 14, 15)),
    "mxfp4": ((6, 7, 8, 15), (3, 4, 5, 12), (0, 1, 2, 14), (9, 10, 11, 13)),
}
# A row is (atom, warp, upper or lower, lane / 4). K is (block, half, WGMMA, first or second eight,
# lane % 4, half of the word). In memory the register, which is the eight and the row, comes last.
_ROW_AXES, _DEPTH_AXES = (4, 2, 8), (2, 4, 2, 4, 2)
_CODE_ORDER = (0, 4, 5, 1, 3, 8, 6, 9, 7, 2)
# From (atom, warp, upper or lower, lane / 4, block, group, byte).
_GROUP_ORDER = (0, 4, 5, 1, 3, 2, 6)

Array = Any
# Gives a uint8 array of zeros with this shape.
Zeros = Callable[[tuple[int, ...]], Array]


def padded_width(width: int) -> int:
    """A gated expert's I as it is packed: the kernels need up to start on a block."""
    return width + -width % BLOCK_ROWS


class Unpacked(NamedTuple):
    """A quantised matrix as uint8 arrays."""

    # [N, K], from 0 to 15.
    codes: Array
    # [N, groups, the bytes of a scale].
    scales: Array
    # [N, groups, 1], or None where every int4's zero point is 8.
    zero_points: Array | None


class PackedLayout(NamedTuple):
    weights: str
    # 0 for a whole row.
    group_size: int
    has_zero_points: bool

    @property
    def obstacle(self) -> str | None:
        """What of it cannot be packed."""
        if self.weights not in CODE_BITS:
            return f"{self.weights} weights"
        if self.group_size % BLOCK_DEPTH and self.group_size not in GROUP_SIZES:
            return f"groups of {self.group_size}"
        return None

    @property
    def stored_group_size(self) -> int:
        """A group that is longer than a block repeats its scale in each."""
        return min(self.group_size or BLOCK_DEPTH, BLOCK_DEPTH)

    @property
    def scale_bytes(self) -> int:
        return 1 if self.weights == "mxfp4" else 2

    @property
    def block_bytes(self) -> int:
        return int(self._zero_points.stop) + HALF_BYTES

    def shape(self, n: int, k: int) -> tuple[int, int, int]:
        """That of the packed bytes."""
        return ceil(n / BLOCK_ROWS), ceil(k / BLOCK_DEPTH), self.block_bytes

    def pack(self, matrix: Unpacked, zeros: Zeros) -> Array:
        n, k = matrix.codes.shape
        atoms, blocks, _ = self.shape(n, k)
        packed = zeros(self.shape(n, k))
        padded = zeros((atoms * BLOCK_ROWS, blocks * BLOCK_DEPTH))
        padded[:n, :k] = matrix.codes
        split = padded.reshape(atoms, *_ROW_AXES, blocks, *_DEPTH_AXES)
        registers = _permuted(split, _CODE_ORDER).reshape(-1, 4)
        halves = zeros((len(registers), 2))
        for register, places in enumerate(CODE_BITS[self.weights]):
            for bit, place in enumerate(places):
                halves[:, place // 8] |= (registers[:, register] >> bit & 1) << place % 8
        halves = halves.reshape(atoms, blocks, 2, HALF_BYTES)
        packed[..., :HALF_BYTES], packed[..., -HALF_BYTES:] = halves[:, :, 0], halves[:, :, 1]
        packed[..., self.scales] = self._by_thread(matrix.scales, k, zeros)
        if matrix.zero_points is not None:
            pairs = self._by_thread(matrix.zero_points, k, zeros)
            packed[..., self._zero_points] = pairs[..., ::2] | pairs[..., 1::2] << 4
        return packed

    def unpack(self, packed: Array, n: int, k: int, zeros: Zeros) -> Unpacked:
        """The inverse of `pack`."""
        atoms, blocks, _ = self.shape(n, k)
        halves = zeros((atoms, blocks, 2, HALF_BYTES))
        halves[:, :, 0], halves[:, :, 1] = packed[..., :HALF_BYTES], packed[..., -HALF_BYTES:]
        halves = halves.reshape(-1, 2)
        registers = zeros((len(halves), 4))
        for register, places in enumerate(CODE_BITS[self.weights]):
            for bit, place in enumerate(places):
                registers[:, register] |= (halves[:, place // 8] >> place % 8 & 1) << bit
        codes = _restored(registers, (atoms, *_ROW_AXES, blocks, *_DEPTH_AXES), _CODE_ORDER)
        zero_points = None
        if self.has_zero_points:
            both = packed[..., self._zero_points]
            pairs = zeros((atoms, blocks, 2 * both.shape[-1]))
            pairs[..., ::2], pairs[..., 1::2] = both & 15, both >> 4
            zero_points = self._by_row(pairs, n, k, 1)
        scales = self._by_row(packed[..., self.scales], n, k, self.scale_bytes)
        return Unpacked(codes.reshape(atoms * BLOCK_ROWS, -1)[:n, :k], scales, zero_points)

    @property
    def _block_groups(self) -> int:
        return BLOCK_DEPTH // self.stored_group_size

    @property
    def scales(self) -> slice:
        """Where they lie in a block."""
        return slice(HALF_BYTES, HALF_BYTES + self._block_groups * BLOCK_ROWS * self.scale_bytes)

    @property
    def _zero_points(self) -> slice:
        size = self._block_groups * BLOCK_ROWS // 2 if self.has_zero_points else 0
        return slice(self.scales.stop, self.scales.stop + size)

    def _repeats(self, k: int) -> int:
        return ceil((self.group_size or k) / self.stored_group_size)

    def _by_thread(self, values: Array, k: int, zeros: Zeros) -> Array:
        n, _, size = values.shape
        atoms, blocks, _ = self.shape(n, k)
        padded = zeros((atoms * BLOCK_ROWS, blocks * self._block_groups, size))
        stored, repeats = ceil(k / self.stored_group_size), self._repeats(k)
        padded[:n, :stored] = values[:, [group // repeats for group in range(stored)]]
        split = padded.reshape(atoms, *_ROW_AXES, blocks, self._block_groups, size)
        return _permuted(split, _GROUP_ORDER).reshape(atoms, blocks, -1)

    def _by_row(self, values: Array, n: int, k: int, size: int) -> Array:
        atoms, blocks, _ = self.shape(n, k)
        rows = _restored(
            values, (atoms, *_ROW_AXES, blocks, self._block_groups, size), _GROUP_ORDER
        )
        stored = ceil(k / self.stored_group_size)
        return rows.reshape(atoms * BLOCK_ROWS, -1, size)[:n, : stored : self._repeats(k)]


def _permuted(array: Array, order: Sequence[int]) -> Array:
    return array.permute(*order) if hasattr(array, "permute") else array.transpose(*order)


def _restored(array: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    """Undoes `_permuted` of an array that had this shape."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return _permuted(array.reshape(*(shape[axis] for axis in order)), inverse)
