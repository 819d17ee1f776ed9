"""Rules on how MMA atoms cover the CTA tile."""

from tiletune.cute.element_types import NARROW_FLOATS
from tiletune.cute.hardware.mma_atoms import (
    MMA_SYNC_ATOMS,
    WGMMA_MAX_N,
    WGMMA_N_STEP,
    MmaAtom,
    atom_for_type,
    mma_sync_name,
    nearest_wgmma_n,
    parse_mma_atom,
    wgmma_name,
)
from tiletune.cute.hardware.umma import KINDS
from tiletune.cute.rules.blackwell import no_such_umma
from tiletune.cute.rules.rule import Triple, Violation, error, round_up, warning

_WARP_ROWS = 16


def _only_on(atom: MmaAtom) -> tuple[str, ...]:
    """The architectures of an instruction that later ones do not inherit."""
    if atom.umma:
        return KINDS[atom.umma.kind].archs
    if atom.generation >= 100:
        return ("sm100", "sm103") if atom.generation == 100 else ("sm120", "sm121")
    return ("sm90",) if atom.is_wgmma else ()


@error
def atom_not_on_arch(arch: str, mma_atom: str) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    if (archs := _only_on(atom)) and arch not in archs:
        what = "a WGMMA" if atom.is_wgmma else "a UMMA" if atom.umma else "a Blackwell"
        return Violation(
            f"{mma_atom} is {what} instruction. Only {' and '.join(archs)} "
            f"{'have' if archs[1:] else 'has'} those, and the target is {arch}.",
            f'mma_atom = "{mma_sync_name(atom.dtype)}", or arch = {archs[0]}',
        )
    if atom.generation > int(arch.removeprefix("sm")):
        return Violation(
            f"{mma_atom} came with sm{atom.generation}, and the target is {arch}.",
            f"arch = sm{atom.generation} or later, or another atom",
        )
    return None


def _has_mma_sync(atom: MmaAtom) -> bool:
    if atom.generation != 120:
        return atom.name in MMA_SYNC_ATOMS
    return {atom.dtype, atom.b_dtype} <= set(NARROW_FLOATS) and atom.accumulator in ("f16", "f32")


def _no_such_wgmma(atom: MmaAtom, atom_layout: Triple) -> Violation | None:
    m, n, k = atom.shape
    nearest = parse_mma_atom(wgmma_name(nearest_wgmma_n(n, atom.dtype), atom.dtype))
    real_m, real_n, real_k = nearest.shape
    if n != real_n:
        integers = ", and of 16 past 32" if nearest.accumulator == "i32" else ""
        return Violation(
            f"Each warpgroup would take {n} columns, but a WGMMA's N is a multiple of "
            f"{WGMMA_N_STEP} from {WGMMA_N_STEP} to {WGMMA_MAX_N}{integers}.",
            f"atom N = {real_n}, which makes tile N = {real_n * atom_layout[1]}",
        )
    takes_f16 = atom.dtype in ("f16", *NARROW_FLOATS)
    accumulates = atom.accumulator in (nearest.accumulator, takes_f16 and "f16")
    pair = {atom.dtype, atom.b_dtype}
    mixes = len(pair) == 1 or pair in ({"i8", "u8"}, {"e4m3", "e5m2"})
    if (m, k) == (real_m, real_k) and accumulates and mixes:
        return None
    types = "" if mixes else f", takes no {atom.b_dtype}"
    types += "" if takes_f16 and accumulates else f", and accumulates in {nearest.accumulator}"
    return Violation(
        f"There is no {atom.name}: a WGMMA of {atom.dtype} has M = {real_m} and "
        f"K = {real_k}{types}.",
        f'mma_atom = "{nearest.name}"',
    )


@error
def no_such_atom(
    mma_atom: str, atom_layout: Triple = (1, 1, 1), b_major: str = "k"
) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    if atom.umma:
        return no_such_umma(atom.umma, b_major)
    if atom.is_wgmma:
        return _no_such_wgmma(atom, atom_layout)
    if atom.is_simt or _has_mma_sync(atom):
        return None
    return Violation(
        f"No mma.sync instruction has the shape and types of {mma_atom}.",
        f'mma_atom = "{mma_sync_name(atom.dtype)}"',
    )


@error
def atom_type_differs(dtype: str, mma_atom: str) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    if atom.takes(dtype):
        return None
    return Violation(
        f"The operands are {dtype}, but {mma_atom} reads their bits as {atom.dtype}.",
        f'mma_atom = "{atom_for_type(atom, dtype)}", or dtype = "{atom.dtype}"',
    )


def _against_atoms(
    tile: Triple, mma_atom: str, atom_layout: Triple, idle_rows: bool
) -> Violation | None:
    atom = parse_mma_atom(mma_atom)
    units = "CTA pair" if atom.ctas == 2 else atom.unit
    for axis, extent, atom_extent, count in zip("MNK", tile, atom.shape, atom_layout, strict=True):
        step = atom_extent * count
        is_short = axis == "M" and count == 1 and extent < step and not atom.umma
        fitting = round_up(extent, _WARP_ROWS if idle_rows and is_short else step)
        if extent == fitting:
            continue
        fix = f"tile {axis} = {fitting}"
        if is_short and extent % _WARP_ROWS == 0:
            fix += ", or throw away the atom's other rows: idle_rows = true"
        fewer = [c for c in range(1, count) if extent % (c * atom_extent) == 0]
        if fewer:
            fix += f", or {fewer[-1]} along {axis} in the AtomLayout"
        cover = f"{count} {units}s cover" if count > 1 else f"1 {units} covers"
        return Violation(
            f"Along {axis}, {cover} {step} elements a step ({atom_extent} an atom), "
            f"and tile {axis} = {extent} is no multiple of {step}.",
            fix,
        )
    return None


@error
def tile_not_divisible(
    tile: Triple, mma_atom: str, atom_layout: Triple, idle_rows: bool = False
) -> Violation | None:
    return _against_atoms(tile, mma_atom, atom_layout, idle_rows)


@error
def tile_splits_atom(
    tile: Triple, mma_atom: str, atom_layout: Triple | None = None, idle_rows: bool = False
) -> Violation | None:
    """For a description with no AtomLayout: no AtomLayout could fit this tile."""
    return None if atom_layout else _against_atoms(tile, mma_atom, (1, 1, 1), idle_rows)


@error
def mma_tile_splits_atoms(mma_atom: str, atom_layout: Triple, mma_tile: Triple) -> Violation | None:
    steps = parse_mma_atom(mma_atom).step(atom_layout)
    for axis, extent, step, count in zip("MNK", mma_tile, steps, atom_layout, strict=True):
        if extent % step:
            return Violation(
                f"Along {axis}, the AtomLayout covers {step} elements ({count} x {step // count}), "
                f"and MMA tile {axis} = {extent} is no multiple of that.",
                f"mma_tile = {list(map(round_up, mma_tile, steps))}",
            )
    return None


@error
def mma_tile_exceeds_tile(tile: Triple, mma_tile: Triple) -> Violation | None:
    for axis, extent, step in zip("MNK", tile, mma_tile, strict=True):
        if extent % step:
            covered = round_up(extent, step)
            harm = "are summed into the result" if axis == "K" else "are stored outside the tile"
            return Violation(
                f"Along {axis}, the MMA tile steps by {step}, and tile {axis} = {extent} is no "
                f"multiple of that. Whole steps cover {covered}: the {covered - extent} too many "
                f"are read from other elements or past the buffer, and {harm}.",
                f"tile {axis} = {covered}, or an MMA tile {axis} that divides {extent}",
            )
    return None


@error
def k_not_reduced(atom_layout: Triple, reduces_k: bool = False) -> Violation | None:
    if atom_layout[2] == 1 or reduces_k:
        return None
    return Violation(
        f"The AtomLayout has {atom_layout[2]} atoms along K. Each holds a partial sum of the same "
        "outputs, and CuTe does not add them up: the last one to store wins.",
        f"atom_layout = {[*atom_layout[:2], 1]}, or add them up in the epilogue: reduces_k = true",
    )


@warning
def val_layout_ignored(val_layout: str) -> Violation | None:
    return Violation(
        f"val_layout = {val_layout} does not change the partitioning: the atom, the AtomLayout and "
        "the MMA tile decide which thread holds which element.",
        "leave it out, and widen mma_tile to give a thread more values in each step",
    )
