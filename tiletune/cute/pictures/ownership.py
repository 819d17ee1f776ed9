"""Which thread holds which element, in one step of a TiledMMA or a TiledCopy."""

import re
from math import prod

from tiletune.cuda.architectures import MAX_THREADS, WARP_THREADS
from tiletune.cute.check.reading import read_field
from tiletune.cute.check.values import mma_tile as read_mma_tile
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.layout.algebra import composition, right_inverse
from tiletune.cute.layout.banks import format_lanes
from tiletune.cute.layout.extents import Extents, parse_extents
from tiletune.cute.layout.layout import Layout, concatenate, make_layout
from tiletune.cute.layout.notation import is_layout, parse_layout
from tiletune.cute.layout.partition import MATRIX_AXES, TvTiling, make_tiled_copy
from tiletune.cute.pictures.panel import DEFAULT_WINDOW, Axis, Cell, Panel, make_panel, tint
from tiletune.cute.pictures.picture import Picture
from tiletune.cute.rules.tiling import no_such_atom
from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.description import Description

MAX_THREAD_VALUES = 2**18

Owners = dict[tuple[int, int], list[tuple[int, int]]]

_LEGEND = "TxVy is value y of thread x, at the cell's first element. T0 is marked."


def draw_mma(
    mma_atom: str,
    atom_layout: Extents = (1, 1, 1),
    mma_tile: Extents | None = None,
    *,
    matrix: str | None = None,
    window: Extents = DEFAULT_WINDOW,
) -> Picture:
    """Draws which thread holds which element in `make_tiled_mma(mma_atom, atom_layout, mma_tile)`.

    Args:
        mma_atom: CuTe's name of the atom, such as "SM80_16x8x16_F32F16F16F32_TN".
        atom_layout: The atoms along M, N and K, or a CuTe layout that numbers them.
        mma_tile: The MMA tile's M, N and K, each an extent or a permutation. The default is what
            the atoms cover.
        matrix: "A", "B" or "C". The default is all three.
        window: The most rows and columns of cells to draw in each panel.
    """
    atom = parse_mma_atom(mma_atom)
    if finding := no_such_atom(Description(mma_atom=atom.name)):
        raise InputError(f"mma-atom is no instruction. {finding.message.removesuffix('.')}")
    if atom.umma:
        raise InputError("no thread holds a UMMA's matrices: they are in shared and tensor memory")
    counts, order = _parse_atom_layout(atom_layout)
    step = atom.step(counts)
    permutations = _parse_mma_tile(mma_tile, step)
    tile = permutations[0].size, permutations[1].size, permutations[2].size
    _check_threads("atom-layout", atom.threads * prod(counts))
    if any(extent % covered for extent, covered in zip(tile, step, strict=True)):
        raise InputError(
            f"mma-tile {_spell(tile)} is no multiple of the {_spell(step)} that the atoms cover"
        )
    chosen = "ABC" if matrix is None else one_of("matrix", matrix, MATRIX_AXES)

    panels, notes = [], [_LEGEND]
    for name, axes in MATRIX_AXES.items():
        if name not in chosen:
            continue
        one_atom = atom.tiling(name)
        if atom.is_wgmma and one_atom.values == prod(one_atom.tiler):
            notes.append(f"No thread holds {name}: the instruction reads it from shared memory.")
            continue
        down, across = ("mnk"[axis] for axis in axes)
        tiling = _renumber(atom.tiled(name, counts, tile), order)
        tiling = _permute(tiling, *(permutations[axis] for axis in axes))
        panels.append(_panel(name, (down, across), tiling, window))
        if (copies := prod(counts) // prod(counts[axis] for axis in axes)) > 1:
            notes.append(f"{copies} threads hold each element of {name}; the first is shown.")
    return Picture(
        f"TiledMMA of {atom.name}, AtomLayout {_spell(counts)}, tile {_spell(tile)}", panels, notes
    )


def draw_copy(
    copy_threads: str, copy_values: Extents = (1, 1), *, window: Extents = DEFAULT_WINDOW
) -> Picture:
    """Draws which thread copies which element in one step of `make_tiled_copy`.

    Args:
        copy_threads: The thread layout, such as "(16,8):(8,1)".
        copy_values: Each thread's values, as rows and columns or as a CuTe layout.
        window: The most rows and columns of cells to draw.
    """
    threads = parse_layout(copy_threads)
    if isinstance(copy_values, str) and is_layout(copy_values):
        values = parse_layout(copy_values)
    else:
        values = make_layout(parse_extents("copy-values", copy_values, "ROWSxCOLS"))
    _check_threads("copy-threads", threads.size)
    tiling = make_tiled_copy(threads, values)
    return Picture(
        f"TiledCopy of threads {threads}, {_spell(values.extents)} values each",
        [_panel("One step", ("i", "j"), tiling, window)],
        [_LEGEND],
    )


def _parse_atom_layout(given: Extents) -> tuple[tuple[int, int, int], Layout]:
    """The atoms along each axis, and the layout that numbers them."""
    layout = parse_layout(given) if isinstance(given, str) and is_layout(given) else None
    extents = parse_extents("atom-layout", layout.extents if layout else given, "MxNxK", "MxN")
    if layout and right_inverse(layout).size < layout.size:
        raise InputError(f"atom-layout {layout} does not number its atoms from 0, each once")
    m, n, k = (*extents, 1)[:3]
    return (m, n, k), layout or make_layout(extents)


def _renumber(tiling: TvTiling, order: Layout) -> TvTiling:
    """Assigns atoms to warps in the AtomLayout's order, instead of along M, then N, then K."""
    (lanes, *warps), values = tiling.layout_tv[0].modes, tiling.layout_tv[1]
    ordered = composition(concatenate(*warps), right_inverse(order))
    return TvTiling(concatenate(concatenate(lanes, ordered), values), tiling.tiler)


def _parse_mma_tile(given: Extents | None, step: tuple[int, int, int]) -> list[Layout]:
    """The permutation of each of M, N and K. That of a plain extent is the identity."""
    if given is None:
        return [Layout(extent, 1) for extent in step]
    if not re.search(r"[Ll]ayout|:\s*\(|\b(_|X|Underscore|None)\b", str(given)):
        return [Layout(extent, 1) for extent in parse_extents("mma-tile", given, "MxNxK")]
    modes = read_field("mma-tile", given, read_mma_tile)
    return [mode or Layout(extent, 1) for mode, extent in zip(modes, step, strict=True)]


def _permute(tiling: TvTiling, rows: Layout, columns: Layout) -> TvTiling:
    if rows.rank == columns.rank == 1:
        return tiling
    places = concatenate(rows, composition(Layout(columns.size, rows.size), columns))
    return TvTiling(composition(places, tiling.layout_tv), tiling.tiler)


def _panel(name: str, axis_names: tuple[str, str], tiling: TvTiling, window: Extents) -> Panel:
    if tiling.threads * tiling.values > MAX_THREAD_VALUES:
        raise InputError(
            f"{tiling.threads} threads of {tiling.values:,} values are past the limit of "
            f"{MAX_THREAD_VALUES:,} values in a picture"
        )
    owners = tiling.owners()
    rows, columns = tiling.tiler
    wide = _run(owners, columns, axis=1)
    high = _run(owners, rows, axis=0) if wide == 1 else 1
    warps = -(-tiling.threads // WARP_THREADS)

    def cell_at(row: int, column: int) -> Cell:
        thread, value = min(owners[row, column])
        holders = format_lanes(holder for holder, _ in owners[row, column])
        held = format_lanes(range(value, value + wide * high))
        warp, lane = divmod(thread, WARP_THREADS)
        # The hue shows the warp, or the quad if there is only one warp.
        colour = tint(warp / warps if warps > 1 else lane // 4 / 8)
        tooltip = f"({row},{column}): thread {holders}, value {held}"
        return Cell(f"T{thread}V{value}", colour, tooltip, marked=thread == 0)

    axes = Axis(axis_names[0], range(0, rows, high)), Axis(axis_names[1], range(0, columns, wide))
    merged = f", {high}x{wide} a cell" if high * wide > 1 else ""
    return make_panel(f"{name}: {rows}x{columns}{merged}", axes, cell_at, window)


def _run(owners: Owners, extent: int, axis: int) -> int:
    """The longest run along the axis that always holds consecutive values of one thread."""

    def holds(length: int) -> bool:
        for (row, column), [(thread, value), *_] in owners.items():
            into = (row, column)[axis] % length
            start = (row, column - into) if axis else (row - into, column)
            if owners[start][0] != (thread, value - into):
                return False
        return True

    return next(length for length in range(extent, 0, -1) if extent % length == 0 and holds(length))


def _check_threads(field: str, threads: int) -> None:
    if threads > MAX_THREADS:
        raise InputError(f"{field} makes {threads:,} threads, past a CTA's {MAX_THREADS:,}")


def _spell(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))
