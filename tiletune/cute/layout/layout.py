"""A layout maps coordinates to offsets: a nested shape, and a stride nested in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from operator import mul
from typing import TypeAlias

from tiletune.model.errors import InputError

IntTuple: TypeAlias = "int | tuple[IntTuple, ...]"


class LayoutError(InputError):
    """The result is not a layout. CuTe fails a static_assert in the same case."""


def flatten(nested: IntTuple) -> tuple[int, ...]:
    if isinstance(nested, tuple):
        return tuple(leaf for item in nested for leaf in flatten(item))
    return (nested,)


def nest_like(profile: IntTuple, leaves: Iterator[int]) -> IntTuple:
    if isinstance(profile, tuple):
        return tuple(nest_like(item, leaves) for item in profile)
    return next(leaves)


def format_nested(nested: IntTuple) -> str:
    if isinstance(nested, tuple):
        return f"({','.join(map(format_nested, nested))})"
    return str(nested)


@dataclass(frozen=True, slots=True)
class Layout:
    """The first mode runs fastest, so an index counts down the columns of a matrix."""

    shape: IntTuple
    stride: IntTuple

    def __call__(self, *coordinate: IntTuple) -> int:
        """Takes an index, or a coordinate of any depth. An index past the end runs on in the
        last mode, as in CuTe: that is how a tiler that does not fit gets out of bounds."""
        whole = coordinate[0] if len(coordinate) == 1 else coordinate
        if isinstance(whole, tuple):
            if len(whole) != self.rank:
                raise LayoutError(f"coordinate {format_nested(whole)} does not match {self}")
            return sum(mode(part) for mode, part in zip(self.modes, whole, strict=True))
        *inner, (_, last_stride) = self.leaves
        offset = 0
        for extent, stride in inner:
            offset += whole % extent * stride
            whole = whole // extent
        return offset + whole * last_stride

    def __getitem__(self, mode: int) -> "Layout":
        return self.modes[mode]

    def __str__(self) -> str:
        return f"{format_nested(self.shape)}:{format_nested(self.stride)}"

    @property
    def modes(self) -> tuple["Layout", ...]:
        if isinstance(self.shape, tuple) and isinstance(self.stride, tuple):
            return tuple(map(Layout, self.shape, self.stride))
        return (self,)

    @property
    def leaves(self) -> list[tuple[int, int]]:
        """The extent and stride of each innermost mode."""
        return list(zip(flatten(self.shape), flatten(self.stride), strict=True))

    @property
    def rank(self) -> int:
        return len(self.shape) if isinstance(self.shape, tuple) else 1

    @property
    def extents(self) -> tuple[int, ...]:
        """The size of each mode."""
        return tuple(mode.size for mode in self.modes)

    @property
    def size(self) -> int:
        return prod(flatten(self.shape))

    @property
    def cosize(self) -> int:
        """The length of the span that the offsets lie in."""
        return 1 + sum((extent - 1) * abs(stride) for extent, stride in self.leaves)

    def offsets(self) -> list[int]:
        """The offset of every index, in order."""
        offsets = [0]
        for extent, stride in self.leaves:
            offsets = [step * stride + offset for step in range(extent) for offset in offsets]
        return offsets


def make_layout(shape: IntTuple, stride: "IntTuple | None" = None) -> Layout:
    """A checked layout. Without a stride it is compact and column-major."""
    extents = flatten(shape)
    if not extents or min(extents) < 1:
        raise LayoutError(f"shape {format_nested(shape)} has an extent below 1")
    if stride is None:
        steps = accumulate(extents, mul, initial=1)
        compact = (step if extent > 1 else 0 for extent, step in zip(extents, steps, strict=False))
        return Layout(shape, nest_like(shape, compact))
    if len(flatten(stride)) != len(extents) or nest_like(shape, iter(flatten(stride))) != stride:
        raise LayoutError(
            f"stride {format_nested(stride)} is not nested like shape {format_nested(shape)}"
        )
    return Layout(shape, stride)


def make_ordered_layout(shape: tuple[int, ...], order: tuple[int, ...]) -> Layout:
    """The compact layout whose fastest mode is the one with the lowest number in `order`."""
    if len(set(order)) != len(shape) or len(order) != len(shape):
        raise LayoutError(f"order {format_nested(order)} does not rank the {len(shape)} modes")
    faster = ([x for x, at in zip(shape, order, strict=True) if at < own] for own in order)
    return make_layout(shape, tuple(map(prod, faster)))


def concatenate(*modes: Layout) -> Layout:
    """The layout whose modes are the given layouts."""
    return Layout(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))
