"""One stage of an operand's pipeline in shared memory."""

from contextlib import suppress
from typing import NamedTuple

from tiletune.cute.layout.algebra import coalesce, tile_to_shape
from tiletune.cute.layout.layout import Layout, LayoutError, concatenate

_ATOM_LINES = 8
# No MMA that reads through a descriptor has a smaller K.
_LEAST_K = 8


class SmemStage(NamedTuple):
    # (row, k) -> offset, before the swizzle.
    layout: Layout
    # Elements from this stage to the next, padding included.
    pitch: int


def make_stage(smem_atom: Layout, extents: tuple[int, int]) -> SmemStage:
    """The first stage of tile_to_shape(smem_atom, (rows, k, stages))."""
    rows, columns, stages = tile_to_shape(smem_atom, (*extents, 2)).modes
    layout = concatenate(coalesce(rows), coalesce(columns))
    return SmemStage(layout, max(stages(1), layout.cosize))


def split_stages(layout: Layout) -> tuple[Layout, Layout | None]:
    """One stage of a whole buffer as (rows, K), and the mode that counts the stages.

    A buffer is (rows, K, stages), or for UMMA ((atom's rows, atom's K), rows, K, stages).
    """
    first, *others = layout.modes
    is_partitioned = first.rank == 2 and (
        layout.rank == 4 or (layout.rank == 3 and others[0].size < _LEAST_K <= first[1].size)
    )
    if is_partitioned:
        rows, k, *stages = others
        first, others = concatenate(first[0], rows), [concatenate(first[1], k), *stages]
    elif layout.rank != 3:
        return layout, None
    stage = concatenate(coalesce(first), coalesce(others[0]))
    return stage, coalesce(others[1]) if others[1:] else None


def smallest_atom(stage: Layout) -> Layout:
    """The atom that tile_to_shape repeats to give this stage. That may be the stage itself."""
    (rows, row_step), (k, k_step) = (mode.leaves[0] for mode in stage.modes)
    lines = min(_ATOM_LINES, rows if k_step == 1 else k)
    for shape in ((lines, k) if k_step == 1 else (rows, lines), (rows, k)):
        atom = Layout(shape, (row_step, k_step))
        with suppress(LayoutError):
            if make_stage(atom, (stage[0].size, stage[1].size)).layout == stage:
                return atom
    return stage
