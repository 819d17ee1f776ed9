"""Rules for kernels that feed WGMMA or UMMA through TMA: swizzle atoms, boxes and clusters."""

from contextlib import suppress
from math import prod
from typing import NamedTuple

from tiletune.cuda.architectures import ARCHITECTURES, NON_PORTABLE_CLUSTER_SIZE, TMA_MAX_BOX_EXTENT
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.mma_atoms import element_bits, parse_mma_atom
from tiletune.cute.hardware.schedules import SCHEDULES
from tiletune.cute.layout.algebra import composition
from tiletune.cute.layout.layout import Layout, LayoutError
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.layout.smem_notation import (
    SWIZZLE_ATOM_ROWS,
    TMA_SWIZZLE_BYTES,
    WIDE_CHUNK_ATOM_ROWS,
    WIDE_CHUNK_SWIZZLE,
    over_elements,
    tma_mode,
)
from tiletune.cute.rules.layouts import K_AXIS, ROW_AXIS
from tiletune.cute.rules.rule import Pair, Triple, Violation, error, round_up, row_axis

_UNSWIZZLED_ROW_BYTES = TMA_SWIZZLE_BYTES[0]
_MAX_SWIZZLE_BITS = len(TMA_SWIZZLE_BYTES) - 1


class _Mode(NamedTuple):
    """A swizzle that a descriptor can name, and the atom that goes with it."""

    swizzle: Triple
    lines: int
    row_bytes: int
    row_elements: int


def _has_descriptor(operand: str, mma_atom: str) -> bool:
    atom = parse_mma_atom(mma_atom)
    return atom.reads_smem and not (operand == "A" and atom.umma and atom.umma.a_in_tmem)


def _nearest_mode(mma_atom: str, dtype: str, swizzle: Triple, major: str) -> _Mode:
    bits = element_bits(dtype, mma_atom)
    if parse_mma_atom(mma_atom).umma and bits == 32 and major != "k":
        return _Mode(over_elements(WIDE_CHUNK_SWIZZLE, bits), WIDE_CHUNK_ATOM_ROWS, 128, 32)
    row_bytes = TMA_SWIZZLE_BYTES[min(swizzle[0], _MAX_SWIZZLE_BITS)]
    return _Mode(tma_mode(row_bytes, bits), SWIZZLE_ATOM_ROWS, row_bytes, 8 * row_bytes // bits)


def _mode(operand: str, mma_atom: str, dtype: str, swizzle: Triple, major: str) -> _Mode | None:
    """None if no descriptor reads the operand, or if none can name its swizzle."""
    if not _has_descriptor(operand, mma_atom):
        return None
    mode = _nearest_mode(mma_atom, dtype, swizzle, major)
    return mode if swizzle == mode.swizzle or swizzle[0] == mode.swizzle[0] == 0 else None


def _own_extents(mma_atom: str, extents: Pair) -> Pair:
    """Each CTA of a pair holds half of an operand's rows."""
    return -(-extents[ROW_AXIS] // parse_mma_atom(mma_atom).ctas), extents[K_AXIS]


class _Lines(NamedTuple):
    """The contiguous lines of one CTA's part of an operand."""

    axis: str
    number: int
    # The CTAs that each load a share, and multicast it.
    sharers: int
    # The tile's extent along the axis, for each line in a CTA.
    scale: int


def _lines(operand: str, mma_atom: str, extents: Pair, major: str, cluster: Pair) -> _Lines:
    ctas = parse_mma_atom(mma_atom).ctas
    sharers = cluster[1] if operand == "A" else max(1, cluster[0] // ctas)
    if major != "k":
        return _Lines("K", extents[K_AXIS], sharers, 1)
    return _Lines(row_axis(operand), _own_extents(mma_atom, extents)[ROW_AXIS], sharers, ctas)


@error
def wgmma_needs_k_major(
    operand: str, mma_atom: str, major: str = "k", schedule: str = ""
) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    if not atom.is_wgmma or major == "k" or ELEMENT_BYTES[atom.dtype] == 2:
        return None
    if schedule and SCHEDULES[schedule].transposes_in_registers:
        return None
    return Violation(
        f"{operand} is {major.upper()}-major {atom.dtype}. TMA does not transpose, and WGMMA does "
        "so only for 16-bit types.",
        f'transpose {operand} first: {operand.lower()}_major = "k"',
    )


@error
def no_such_tma_swizzle(
    operand: str, mma_atom: str, dtype: str, swizzle: Triple, major: str = "k"
) -> Violation | None:
    if not _has_descriptor(operand, mma_atom) or _mode(operand, mma_atom, dtype, swizzle, major):
        return None
    nearest = _nearest_mode(mma_atom, dtype, swizzle, major)
    bits, base, shift = swizzle
    in_bytes = " CuTe writes these with M = 4, over bytes." if (base, shift) == (4, 3) else ""
    known = (
        f"UMMA reads {major.upper()}-major {dtype} only as Layout_MN_SW128_32B_Atom. Over "
        f"elements its swizzle is Swizzle<{','.join(map(str, nearest.swizzle))}>"
        if nearest.lines == WIDE_CHUNK_ATOM_ROWS
        else f"TMA and {_instruction(mma_atom)} know the 32, 64 and 128 B swizzles only. Over "
        f"{dtype} elements those are Swizzle<B,{nearest.swizzle[1]},3> with B from 1 to "
        f"{_MAX_SWIZZLE_BITS}"
    )
    return Violation(
        f"{known}, and {operand} has Swizzle<{bits},{base},{shift}>.{in_bytes}",
        f"swizzle = {list(nearest.swizzle)}",
    )


def _instruction(mma_atom: str) -> str:
    return "UMMA" if parse_mma_atom(mma_atom).umma else "WGMMA"


@error
def smem_atom_not_wgmma(
    operand: str, mma_atom: str, dtype: str, swizzle: Triple, smem_atom: str, major: str = "k"
) -> Violation | None:
    if not (mode := _mode(operand, mma_atom, dtype, swizzle, major)):
        return None
    given, width = parse_layout(smem_atom), mode.row_elements
    wanted = (
        Layout((mode.lines, width), (width, 1))
        if major == "k"
        else Layout((width, mode.lines), (1, width))
    )
    with suppress(LayoutError):
        if composition(given, wanted.extents).offsets() == wanted.offsets():
            return None
    return Violation(
        f"With this swizzle, a {_instruction(mma_atom)} descriptor reads {operand} in blocks of "
        f"{mode.lines} lines of {mode.row_bytes} B, which is {wanted}. The smem atom is {given}.",
        f'smem_atom = "{wanted}"',
    )


@error
def swizzle_exceeds_tile(
    operand: str, mma_atom: str, dtype: str, extents: Pair, swizzle: Triple, major: str = "k"
) -> Violation | None:
    if not (mode := _mode(operand, mma_atom, dtype, swizzle, major)):
        return None
    axis, index = ("K", K_AXIS) if major == "k" else (row_axis(operand), ROW_AXIS)
    extent, own = extents[index], _own_extents(mma_atom, extents)[index]
    if own % mode.row_elements == 0:
        return None
    row_bytes = own * mode.row_bytes // mode.row_elements
    fix = f"tile {axis} = {round_up(extent, mode.row_elements * -(-extent // own))}"
    narrower = [width for width in (64, 32) if row_bytes % width == 0]
    return Violation(
        f"A row of the swizzle atom is {mode.row_bytes} B ({mode.row_elements} elements), and a "
        f"row of the {operand} tile{'' if own == extent else ' in each CTA of the pair'}, "
        f"{row_bytes} B at tile {axis} = {extent}, is no multiple of that.",
        f"swizzle = {narrower[0]}B, or {fix}" if narrower else fix,
    )


@error
def cluster_too_large(
    arch: str, cluster: Pair, mma_atom: str = "", schedule: str = ""
) -> Violation | None:
    limit = ARCHITECTURES[arch].max_cluster_size
    # CUTLASS's launchers, which these kernels are written for, opt in to the non-portable size.
    if limit > 1 and (schedule or (mma_atom and parse_mma_atom(mma_atom).umma)):
        limit = NON_PORTABLE_CLUSTER_SIZE
    if prod(cluster) <= limit:
        return None
    return Violation(
        f"A {cluster[0]}x{cluster[1]} cluster has {prod(cluster)} CTAs, and {arch} allows {limit}.",
        f"a cluster of at most {limit} CTAs" if limit > 1 else "cluster = 1x1",
    )


@error
def atom_splits_swizzle(
    operand: str, mma_atom: str, atom_layout: Triple, swizzle: Triple, major: str = "k"
) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    if not atom.is_wgmma or major != "n" or atom_layout[1] == 1:
        return None
    width = _nearest_mode(mma_atom, atom.dtype, swizzle, major).row_elements
    if atom.shape[1] % width == 0:
        return None
    row_bytes = atom.shape[1] * ELEMENT_BYTES[atom.dtype]
    narrower = next((f"{each}B" for each in (64, 32) if row_bytes % each == 0), "none")
    whole = round_up(atom.shape[1], width)
    return Violation(
        f"{operand} is N-major in swizzle atoms of {width} columns, and the second warpgroup along "
        f"N would start inside one, at column {atom.shape[1]}.",
        f"swizzle = {narrower}, or atom N = {whole}, which makes tile N = {whole * atom_layout[1]}",
    )


@error
def multicast_splits_atom(
    operand: str,
    mma_atom: str,
    extents: Pair,
    cluster: Pair,
    major: str = "k",
    schedule: str = "",
    swizzle: Triple = (0, 0, 0),
    uses_cute: bool = True,
) -> Violation | None:
    """A builder's kernel is exempt, since CuTe cuts its boxes for it."""
    axis, lines, sharers, scale = _lines(operand, mma_atom, extents, major, cluster)
    # TMA swizzles by address, so the hardware only needs a share to start on 128 bytes.
    rows = SWIZZLE_ATOM_ROWS if uses_cute else max(1, SWIZZLE_ATOM_ROWS >> swizzle[0])
    step = sharers * rows
    if schedule or not _has_descriptor(operand, mma_atom) or sharers == 1 or lines % step == 0:
        return None
    alone = parse_mma_atom(mma_atom).ctas
    unit = f"swizzle atoms of {rows} rows" if uses_cute else "rows, and a multiple of 128 B"
    return Violation(
        f"{sharers} CTAs of the cluster each load {lines / sharers:g} of {operand}'s {lines} "
        f"rows, but a share must be whole {unit}.",
        f"tile {axis} = {round_up(lines, step) * scale}, or cluster = {alone}x1",
    )


@error
def tma_box_too_large(
    operand: str,
    mma_atom: str,
    extents: Pair,
    cluster: Pair = (1, 1),
    major: str = "k",
    schedule: str = "",
) -> Violation | None:
    """Builders and UMMA kernels are exempt, since CuTe splits a box that is too large."""
    axis, lines, sharers, _ = _lines(operand, mma_atom, extents, major, cluster)
    if schedule or not parse_mma_atom(mma_atom).is_wgmma or lines <= TMA_MAX_BOX_EXTENT * sharers:
        return None
    return Violation(
        f"A CTA loads {lines // sharers} rows of {operand} in one TMA box, "
        f"and a box has at most {TMA_MAX_BOX_EXTENT}.",
        f"tile {axis} = {TMA_MAX_BOX_EXTENT * sharers} or less",
    )


@error
def smem_misaligned(
    operand: str, smem_offset: int, mma_atom: str, swizzle: Triple = (0, 0, 0)
) -> Violation | None:
    bits = min(swizzle[0], _MAX_SWIZZLE_BITS)
    atom = parse_mma_atom(mma_atom)
    if atom.is_simt:
        alignment, reason = ELEMENT_BYTES[atom.dtype], "a load faults off it"
    elif not atom.reads_smem:
        alignment, reason = _UNSWIZZLED_ROW_BYTES, "ldmatrix and vector copies fault off it"
    else:
        alignment = SWIZZLE_ATOM_ROWS * _UNSWIZZLED_ROW_BYTES << bits
        reason = (
            f"TMA applies the {_UNSWIZZLED_ROW_BYTES << bits} B swizzle to the address itself, "
            "so elsewhere the pattern starts in its middle and the MMA reads the wrong elements"
            if bits
            else "TMA faults off it"
        )
    if smem_offset % alignment == 0:
        return None
    return Violation(
        f"The buffers start at byte {smem_offset:,}, and {operand}'s must be aligned to "
        f"{alignment:,} B: {reason}.",
        f"smem_offset = {round_up(smem_offset, alignment)}",
    )
