"""The pictures of a kernel description: its shared memory, its TiledCopy and its TiledMMA."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import cast

from tiletune.cute.check.fields import read_description, with_implied_fields, write_description
from tiletune.cute.check.files import read_descriptions
from tiletune.cute.hardware.copy_atoms import parse_smem_copy_atom
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.layout.extents import Extents
from tiletune.cute.pictures.banks import draw_banks
from tiletune.cute.pictures.ownership import draw_copy, draw_mma
from tiletune.cute.pictures.panel import DEFAULT_WINDOW, parse_window
from tiletune.cute.pictures.picture import Picture
from tiletune.cute.rules.rule import OPERANDS, of_operand
from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.description import Description


def draw_kernel(
    description: Mapping[str, object] | str | PathLike[str],
    *,
    operand: str = "A",
    line: int | None = None,
    window: Extents = DEFAULT_WINDOW,
) -> Picture:
    """Draws one operand's TiledCopy, shared-memory banks and TiledMMA.

    The kernel need not be valid: a part that cannot be drawn is replaced by a note.

    Args:
        description: The fields that `check` takes, or the path of a file that `check_file` takes.
        operand: "A" or "B".
        line: Which line of a JSON Lines file to draw.
        window: The most rows and columns of cells to draw in each panel.
    """
    kernel = with_implied_fields(_read(description, line))
    operand, window = one_of("operand", operand, OPERANDS), parse_window(window)
    panels, notes, left_out = [], [], []
    for name, draw in (("TiledCopy", _copy), ("Banks", _banks), ("TiledMMA", _mma)):
        try:
            part = draw(kernel, operand, window)
        except InputError as refusal:
            left_out.append(f"{name} not drawn: {refusal}.")
            continue
        panels += [replace(panel, title=f"{name}, {panel.title}") for panel in part.panels]
        notes += [f"{part.title}.", *part.notes]
    if not notes:
        raise InputError(" ".join(left_out))
    return Picture(
        f"The kernel, drawn for operand {operand}", panels, [*dict.fromkeys(notes), *left_out]
    )


def _read(given: Mapping[str, object] | str | PathLike[str], line: int | None) -> Description:
    found: dict[int | None, Description] = (
        {None: read_description(given)}
        if isinstance(given, Mapping)
        else dict(read_descriptions(Path(given)))
    )
    if line is None and len(found) == 1:
        return next(iter(found.values()))
    if line is None:
        raise InputError(f"{given} has {len(found):,} descriptions: choose one with --line")
    if line not in found:
        raise InputError(f"line {line} is not the number of a description in a JSON Lines file")
    return found[line]


def _copy(kernel: Description, operand: str, window: Extents) -> Picture:
    threads = of_operand(operand, kernel.copy_threads)
    values = cast(Extents | None, of_operand(operand, kernel.copy_values))
    if not threads or not values:
        raise InputError("it needs copy_threads and copy_values")
    return draw_copy(threads, values, window=window)


def _banks(kernel: Description, operand: str, window: Extents) -> Picture:
    atom = of_operand(operand, kernel.smem_atom)
    reader = of_operand(operand, kernel.smem_copy_atom)
    if not (kernel.tile and kernel.dtype and atom and reader):
        raise InputError("it needs tile, dtype, smem_atom and smem_copy_atom")
    if not parse_smem_copy_atom(reader).matrices:
        raise InputError(f"{reader} is no ldmatrix")
    swizzle = of_operand(operand, kernel.swizzle)
    return draw_banks(
        (kernel.tile[OPERANDS.index(operand)], kernel.tile[2]),
        arch=kernel.arch or "sm90",
        dtype=kernel.dtype,
        layout=atom,
        swizzle=swizzle and str(swizzle),
        window=window,
    )


def _mma(kernel: Description, operand: str, window: Extents) -> Picture:
    if not kernel.mma_atom or not kernel.atom_layout:
        raise InputError("it needs mma_atom and atom_layout")
    arguments = kernel.mma_atom, kernel.atom_layout, write_description(kernel).get("mma_tile")
    # A WGMMA may hold neither operand in registers, so its accumulators are drawn too.
    matrix = None if parse_mma_atom(kernel.mma_atom).is_wgmma else operand
    return draw_mma(*arguments, matrix=matrix, window=window)
