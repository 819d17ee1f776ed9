"""CuTe's operations on layouts. Each docstring states the law that the tests hold it to."""

from collections.abc import Iterable
from itertools import accumulate
from operator import mul
from typing import TypeAlias

from tiletune.cute.layout.layout import (
    Layout,
    LayoutError,
    concatenate,
    make_layout,
    make_ordered_layout,
)

# An integer n stands for n:1. A tuple acts on one mode each, and None leaves its mode alone.
Tiler: TypeAlias = "Layout | int | tuple[Tiler, ...] | None"

_Leaf = tuple[int, int]
_UNIT = Layout(1, 0)


def _from_leaves(leaves: list[_Leaf]) -> Layout:
    if len(leaves) > 1:
        return Layout(*zip(*leaves, strict=True))
    return Layout(*leaves[0]) if leaves else _UNIT


def _merged(leaves: Iterable[_Leaf]) -> list[_Leaf]:
    merged: list[_Leaf] = []
    for extent, stride in leaves:
        if extent == 1:
            continue
        if merged and merged[-1][0] * merged[-1][1] == stride:
            merged[-1] = (merged[-1][0] * extent, merged[-1][1])
        else:
            merged.append((extent, stride))
    return merged


def _as_layout(tiler: Layout | int) -> Layout:
    return tiler if isinstance(tiler, Layout) else Layout(tiler, 1)


def _by_mode(layout: Layout, tiler: tuple[Tiler, ...]) -> Iterable[tuple[Layout, Tiler]]:
    if len(tiler) > layout.rank:
        raise LayoutError(f"a tiler of {len(tiler)} modes cannot act on {layout}")
    return zip(layout.modes, tiler + (None,) * (layout.rank - len(tiler)), strict=True)


def coalesce(layout: Layout) -> Layout:
    """The flat layout with the fewest modes that gives the same offset for every index."""
    return _from_leaves(_merged(layout.leaves))


def composition(outer: Layout, inner: Tiler) -> Layout:
    """R(c) == outer(inner(c)) for each mode of inner, and R takes inner's coordinates."""
    if inner is None:
        return outer
    if isinstance(inner, tuple):
        return concatenate(*(composition(mode, part) for mode, part in _by_mode(outer, inner)))
    # The last mode has no end, so it counts even with an extent of 1.
    *bounded, (_, last_stride) = outer.leaves
    return _compose(_merged([*bounded, (2, last_stride)]), _as_layout(inner), outer)


def _compose(leaves: list[_Leaf], inner: Layout, outer: Layout) -> Layout:
    if isinstance(inner.shape, tuple):
        return concatenate(*(_compose(leaves, mode, outer) for mode in inner.modes))
    ((count, step),) = inner.leaves
    if step == 0:
        return inner
    taken: list[_Leaf] = []
    for extent, stride in leaves[:-1]:
        if step % extent == 0:
            step //= extent
            continue
        if count == 1:
            return Layout(1, outer(inner(1)))
        fitting = min(count, -(-extent // abs(step)))
        if count % fitting or (fitting < count and extent % step) or fitting == 1:
            raise LayoutError(f"steps of {inner} do not divide the modes of {outer}")
        taken.append((fitting, step * stride))
        count, step = count // fitting, 1 if step > 0 else -1
        if count == 1:
            return _from_leaves(taken)
    return _from_leaves([*taken, (count, step * leaves[-1][1])])


def complement(layout: Layout, cotarget: int | None = None) -> Layout:
    """The rising layout that repeats `layout`, without overlap, until it spans `cotarget`."""
    gaps: list[_Leaf] = []
    span = 1
    for extent, stride in sorted(_merged(layout.leaves), key=lambda leaf: leaf[1]):
        if stride == 0:
            continue
        if stride < span:
            raise LayoutError(f"{layout} has no complement, because its modes overlap")
        gaps.append((stride // span, span))
        span = extent * stride
    repeats = -(-(layout.cosize if cotarget is None else cotarget) // span)
    return _from_leaves(_merged([*gaps, (repeats, span)]))


def _by_stride(layout: Layout) -> list[tuple[int, int, int]]:
    """Each coalesced mode's stride, extent and step in the index, the smallest stride first."""
    leaves = _merged(layout.leaves)
    steps = accumulate((extent for extent, _ in leaves), mul, initial=1)
    modes = [(stride, extent, step) for (extent, stride), step in zip(leaves, steps, strict=False)]
    return sorted(modes, key=lambda mode: mode[0])


def right_inverse(layout: Layout) -> Layout:
    """layout(R(i)) == i for every i below R's size."""
    leaves: list[_Leaf] = []
    span = 1
    for stride, extent, step in _by_stride(layout):
        if stride == span:
            leaves.append((extent, step))
            span *= extent
    return _from_leaves(_merged(leaves))


def logical_divide(layout: Layout, tiler: Tiler) -> Layout:
    """(tile, rest): the first mode is composition(layout, tiler), and the second counts tiles.
    The count is rounded up, so a tiler that does not divide the layout runs past its end."""
    if tiler is None:
        return layout
    if isinstance(tiler, tuple):
        return concatenate(*(logical_divide(mode, part) for mode, part in _by_mode(layout, tiler)))
    tile = _as_layout(tiler)
    return composition(layout, concatenate(tile, complement(tile, layout.size)))


def _unzip(layout: Layout, tiler: Tiler) -> Layout:
    if not isinstance(tiler, tuple):
        return layout
    pairs = [_unzip(mode, part) for mode, part in zip(layout.modes, tiler, strict=False)]
    rest = [*(pair[1] for pair in pairs), *layout.modes[len(tiler) :]]
    return concatenate(concatenate(*(pair[0] for pair in pairs)), concatenate(*rest))


def zipped_divide(layout: Layout, tiler: Tiler) -> Layout:
    """logical_divide, gathered as ((tile M, tile N), (rest M, rest N, ...))."""
    return _unzip(logical_divide(layout, tiler), tiler)


def logical_product(block: Layout, tiler: Tiler) -> Layout:
    """(block, repeats): copies of the block that do not overlap, in the tiler's order."""
    if tiler is None:
        return block
    if isinstance(tiler, tuple):
        return concatenate(*(logical_product(mode, part) for mode, part in _by_mode(block, tiler)))
    order = _as_layout(tiler)
    return concatenate(block, composition(complement(block, block.size * order.cosize), order))


def _with_rank(layout: Layout, rank: int) -> Layout:
    return concatenate(*layout.modes, *[_UNIT] * (rank - layout.rank))


def _product_modes(block: Layout, tiler: Layout) -> Iterable[tuple[Layout, Layout]]:
    rank = max(block.rank, tiler.rank)
    blocks, repeats = logical_product(_with_rank(block, rank), _with_rank(tiler, rank)).modes
    return zip(blocks.modes, repeats.modes, strict=True)


def blocked_product(block: Layout, tiler: Layout) -> Layout:
    """Each mode is (block, repeats): whole blocks lie side by side."""
    return concatenate(*(concatenate(*pair) for pair in _product_modes(block, tiler)))


def raked_product(block: Layout, tiler: Layout) -> Layout:
    """Each mode is (repeats, block): the blocks are interleaved."""
    return concatenate(*(concatenate(*pair[::-1]) for pair in _product_modes(block, tiler)))


def tile_to_shape(
    block: Layout, shape: tuple[int, ...], order: tuple[int, ...] | None = None
) -> Layout:
    """Repeats the block until its modes have the given sizes: along the first mode first, or in
    the given order."""
    extents = _with_rank(block, len(shape)).extents
    if len(extents) > len(shape) or any(map(int.__mod__, shape, extents)):
        raise LayoutError(f"{block} does not divide the shape {'x'.join(map(str, shape))}")
    repeats = tuple(map(int.__floordiv__, shape, extents))
    return blocked_product(
        block, make_ordered_layout(repeats, order) if order else make_layout(repeats)
    )
