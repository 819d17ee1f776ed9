"""The few array operations that packing needs, written once for CuPy and PyTorch."""

from collections.abc import Sequence

from tiletune.runtime.arrays.interface import Array, Arrays


def zeros(arrays: Arrays, like: Array, shape: Sequence[int], dtype: str = "uint8") -> Array:
    array = arrays.empty(like, tuple(shape), arrays.dtype(dtype))
    array[...] = 0
    return array


def converted(arrays: Arrays, array: Array, dtype: str) -> Array:
    """A contiguous copy, rounded to the type."""
    copy = arrays.empty(array, tuple(array.shape), arrays.dtype(dtype))
    copy[...] = array
    return copy


def reinterpreted(arrays: Arrays, array: Array, dtype: str) -> Array:
    """The bytes of each row as another type."""
    flat = converted(arrays, array, arrays.view(array).dtype).reshape(-1)
    return flat.view(arrays.dtype(dtype)).reshape(*array.shape[:-1], -1)


def nibbles(arrays: Arrays, array: Array) -> Array:
    """The nibbles of each row, from the lowest bits of its first element."""
    pairs = reinterpreted(arrays, array, "uint8")
    split = zeros(arrays, array, (*pairs.shape[:-1], 2 * pairs.shape[-1]))
    split[..., ::2], split[..., 1::2] = pairs & 15, pairs >> 4
    return split


def from_nibbles(arrays: Arrays, codes: Array, dtype: str) -> Array:
    """The inverse of `nibbles`."""
    return reinterpreted(arrays, codes[..., ::2] | codes[..., 1::2] << 4, dtype)


def joined(arrays: Arrays, parts: Sequence[Array]) -> Array:
    """Their rows, one after another."""
    if len(parts) == 1:
        return parts[0]
    first, start = parts[0], 0
    whole = arrays.empty(first, (sum(map(len, parts)), *first.shape[1:]), first.dtype)
    for part in parts:
        whole[start : start + len(part)] = part
        start += len(part)
    return whole
