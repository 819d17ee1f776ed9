"""Chooses a tile's rows for one launch, against wave quantization."""

from math import ceil

# The step of WGMMA's N, and the rows of a swizzle atom.
TILE_ROW_STEP = 8
# A tile loads its weights and ends its pipeline however few rows it has. That costs as many rows.
FIXED_COST_ROWS = 32


def fitted_rows(rows: int, least: int, most: int, across: int, at_once: int) -> int:
    """The rows of a tile with which the last wave ends soonest; of equals, the most.

    Args:
        rows: The rows to cover.
        least: The fewest rows that a tile may have.
        most: The most.
        across: The tiles that cover the other axes.
        at_once: The tiles in one wave.
    """

    def cost(tile_rows: int) -> int:
        waves = ceil(ceil(rows / tile_rows) * across / at_once)
        return waves * (tile_rows + FIXED_COST_ROWS)

    return min(range(most, least - 1, -TILE_ROW_STEP), key=cost)
