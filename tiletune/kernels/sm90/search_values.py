"""The knob values that are worth searching at a size, where they differ from the usual ones."""

from math import ceil

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.kernels.family import KnobValues
from tiletune.kernels.order_cost import is_streamed
from tiletune.kernels.sm90.limits import obstacle_to_swapping
from tiletune.model.kernels.config import KnobValue
from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.problem import Problem

Values = dict[str, tuple[KnobValue, ...]]

FOR_RAGGED_SIZES: KnobValues = {"edges": ("overlap",)}

_SMS = ARCHITECTURES["sm90"].usual_sm_count
_SHORT_TILES, _TYPICAL_TILE, _WIDEST_TILE = (16, 32, 64), 128, 256
_MOST_ROWS_WITH_COSTLY_EDGES = 1024
# 7 and 15 fill the 120 SMs that clusters of four or more can use.
_SPLITS = (1, 2, 3, 4, 7, 8, 15, 16, 32)
_MOST_SPLIT_TILES = 1.25 * _SMS

# When each operand is read about once, rasterization order hardly matters and L2 need keep nothing.
_FOR_STREAMING: KnobValues = {
    "cta_order": ("row",),
    "cta_group": (8,),
    "l2_policy": ("evict_first", "normal"),
}
# With too few tiles to fill the GPU, what matters is the tile shape, multicast and split-K.
_FOR_FEW_TILES: KnobValues = {
    **_FOR_STREAMING,
    "tile_m": (*_SHORT_TILES, 128),
    "tile_n": (*range(16, 129, 16), 160, 192, 256),
    "atom_layout": ("1x1x1", "2x1x1"),
    "stages": (4, 5, 6, 7, 8, 12),
    "cluster": ("1x1", "2x1", "1x2"),
    "schedule": ("cooperative",),
    "prefetch": (2, 4, 8),
}
# For an M of more than one tile.
_FOR_FEW_TALL_TILES: KnobValues = {
    "tile_m": (64, 128, 192),
    "atom_layout": ("1x1x1", "2x1x1", "3x1x1"),
}
# Where D is about square, small tiles are bound by L2 unless many CTAs share each load.
_LARGE_CLUSTERS = ("2x2", "4x1", "1x4", "4x2", "2x4")
_MOST_ASPECT_FOR_LARGE_CLUSTERS = 8
# A launch narrows a swapped tile by up to a quarter, so these few cover every width.
_FOR_FITTED_TILES: KnobValues = {
    "swap_ab": ("yes",),
    "tile_m": (64, 128, 192, 256),
    "tile_n": (48, 64, 80, 96, 128, 160, 192, 208, 256),
    "atom_layout": ("1x1x1", "2x1x1", "3x1x1"),
    "stages": (4, 5, 6, 7, 8, 12),
    "cluster": ("1x1", "1x2"),
    "schedule": ("cooperative", "pingpong"),
    "split_k": (1,),
    "prefetch": (2,),
    "cta_order": ("row",),
}


def values_for(problem: Problem) -> Values:
    depths = tuple(depth // ELEMENT_BYTES[problem.dtype] for depth in (128, 256))
    values: Values = {"tile_k": depths}
    short_side = min(problem.m, problem.n)
    has_few_tiles = short_side < _TYPICAL_TILE or _typical_tiles(problem) <= _SMS
    if has_few_tiles:
        values |= _for_few_tiles(problem)
    elif is_streamed(problem):
        values |= _FOR_STREAMING
    is_ragged = any(map(_is_ragged, problem.extents[:2]))
    is_tall = problem.m > _TYPICAL_TILE
    # With few tiles, the width that fills the GPU seldom divides N.
    if (has_few_tiles and is_tall) or (is_ragged and short_side <= _MOST_ROWS_WITH_COSTLY_EDGES):
        values |= FOR_RAGGED_SIZES
    if _is_ragged(problem.m) and _can_swap(problem):
        values |= {**FOR_RAGGED_SIZES, "swap_ab": ("no", "yes")}
    return values


def values_for_a_range(problem: Problem) -> Values:
    values = {**values_for(problem), **FOR_RAGGED_SIZES}
    if _can_swap(problem):
        values |= {**_FOR_FITTED_TILES, "tile_k": values["tile_k"][:1]}
    # Past one wave, a tile's weights must stay in L2 for the tiles of later tokens.
    down = ceil(problem.m / _WIDEST_TILE)
    is_read_once = down == 1 or down * ceil(problem.n / _TYPICAL_TILE) <= _SMS
    return values | {"l2_policy": ("evict_first" if is_read_once else "normal",)}


def _for_few_tiles(problem: Problem) -> Values:
    operation, tiles = as_dense(problem.operation), _typical_tiles(problem)
    splits = tuple(s for s in _SPLITS if s == 1 or s * tiles <= _MOST_SPLIT_TILES)
    values: Values = {**_FOR_FEW_TILES, "split_k": splits}
    # A narrower swizzle only serves tiles whose contiguous axis is M or N.
    if (operation.a_major, operation.b_major) == ("k", "k"):
        values["swizzle"] = ("128B",)
    short_side, long_side = sorted((problem.m, problem.n))
    if problem.m > _TYPICAL_TILE and short_side >= _TYPICAL_TILE:
        values |= _FOR_FEW_TALL_TILES
        if long_side < _MOST_ASPECT_FOR_LARGE_CLUSTERS * short_side:
            values["cluster"] += _LARGE_CLUSTERS
    return values


def _typical_tiles(problem: Problem) -> int:
    return problem.batch * ceil(problem.m / _TYPICAL_TILE) * ceil(problem.n / _TYPICAL_TILE)


def _is_ragged(extent: int) -> bool:
    return extent % _TYPICAL_TILE != 0 and extent not in _SHORT_TILES


def _can_swap(problem: Problem) -> bool:
    """Up to one WGMMA's rows of tokens, the GEMM only waits for its weights either way."""
    return problem.m > _SHORT_TILES[-1] and not obstacle_to_swapping(as_dense(problem.operation))
