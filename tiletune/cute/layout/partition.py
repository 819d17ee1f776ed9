"""TiledCopy and TiledMMA: which thread holds which element of a tile."""

from dataclasses import dataclass
from typing import Literal

from tiletune.cute.layout.algebra import (
    coalesce,
    composition,
    logical_divide,
    raked_product,
    right_inverse,
    zipped_divide,
)
from tiletune.cute.layout.layout import Layout, LayoutError, concatenate, make_layout

Matrix = Literal["A", "B", "C"]
# Which of M, N and K are the rows and the columns.
MATRIX_AXES: dict[Matrix, tuple[int, int]] = {"A": (0, 2), "B": (1, 2), "C": (0, 1)}


@dataclass(frozen=True, slots=True)
class TvTiling:
    """One step of a TiledCopy, or of a TiledMMA in one of its matrices."""

    # (thread, value) -> row + rows * column
    layout_tv: Layout
    # Rows and columns.
    tiler: tuple[int, int]

    @property
    def threads(self) -> int:
        return self.layout_tv[0].size

    @property
    def values(self) -> int:
        return self.layout_tv[1].size

    def coordinate(self, thread: int, value: int) -> tuple[int, int]:
        column, row = divmod(self.layout_tv(thread, value), self.tiler[0])
        return row, column

    def owners(self) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """The (thread, value) pairs at each (row, column). MMA operands have several."""
        owners: dict[tuple[int, int], list[tuple[int, int]]] = {}
        threads = self.threads
        for index, offset in enumerate(self.layout_tv.offsets()):
            column, row = divmod(offset, self.tiler[0])
            owners.setdefault((row, column), []).append((index % threads, index // threads))
        return owners


def make_tiled_copy(threads: Layout, values: Layout) -> TvTiling:
    """Each thread takes one block of values, and the blocks lie as the threads do."""
    for name, layout in (("threads", threads), ("values", values)):
        if layout.rank > 2:
            raise LayoutError(f"{name} {layout} has more modes than rows and columns")
        if right_inverse(layout).size != layout.size:
            raise LayoutError(f"{layout} does not number the {name} from 0 to {layout.size - 1}")
    index_at = raked_product(threads, values)
    rows, columns = (*index_at.extents, 1)[:2]
    thread_value = make_layout((threads.size, values.size))
    return TvTiling(composition(right_inverse(index_at), thread_value), (rows, columns))


def make_tiled_mma(
    matrix: Matrix,
    atom: TvTiling,
    atom_layout: tuple[int, int, int],
    mma_tile: tuple[int, int, int],
) -> TvTiling:
    """Atoms go to warps along M, then N, then K; further atoms in the tile are further values."""
    axes = MATRIX_AXES[matrix]
    tiler = mma_tile[axes[0]], mma_tile[axes[1]]
    one_atom, atoms = zipped_divide(make_layout(tiler), atom.tiler).modes
    lanes, fragment = composition(one_atom, atom.layout_tv).modes
    # Warps along the axis that the matrix lacks hold the same elements, so their stride is 0.
    warps = [Layout(count, 0) for count in atom_layout]
    repeats = []
    for axis, along in zip(axes, atoms.modes, strict=True):
        if along.size % atom_layout[axis] or mma_tile[axis] % atom.tiler[axes.index(axis)]:
            raise LayoutError(f"the atoms do not divide the MMA tile along {'MNK'[axis]}")
        warps[axis], repeat = logical_divide(along, atom_layout[axis]).modes
        repeats.append(repeat)
    return TvTiling(concatenate(concatenate(lanes, *warps), concatenate(fragment, *repeats)), tiler)


def copy_source(destination: TvTiling, source_tv: Layout, destination_tv: Layout) -> TvTiling:
    """What each thread addresses, when an instruction moves values between threads.

    The two layouts are the instruction's: (lane, value) -> element of what it moves.
    """
    lanes, values = destination_tv.extents
    if destination.threads % lanes or destination.values % values:
        raise LayoutError(
            f"{destination.threads} threads of {destination.values} values are no multiple of "
            f"an instruction's {lanes} of {values}"
        )
    one, repeats = zipped_divide(destination.layout_tv, (lanes, values)).modes
    read = composition(one, composition(right_inverse(destination_tv), source_tv))
    threads = coalesce(concatenate(read[0], repeats[0]))
    values_tv = concatenate(coalesce(read[1]), coalesce(repeats[1]))
    return TvTiling(concatenate(threads, values_tv), destination.tiler)


def partition(tiling: TvTiling, tensor: Layout) -> Layout:
    """(thread, value, steps down the rows, steps along the columns, ...) -> the tensor's offset.

    As in CuTe, a tiler that does not divide the tensor runs past its end.
    """
    step, steps = zipped_divide(tensor, tiling.tiler).modes
    return concatenate(*composition(step, tiling.layout_tv).modes, *steps.modes)
