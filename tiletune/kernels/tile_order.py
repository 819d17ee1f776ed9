"""When two rasterization orders give every CTA the same tiles."""

from tiletune.model.kernels.config import KnobValue


def simplest_order(order: KnobValue, group: int, down: int, across: int) -> tuple[KnobValue, int]:
    """One spelling of what `ordered_tile` in tile_order.cuh does on `down` x `across` tiles."""
    lines, other = (down, "column") if order == "row" else (across, "row")
    if min(down, across) == 1:
        return "row", 1
    # One band that holds every row is swept column by column.
    return (other, 1) if group >= lines else (order, group)
