"""Rules on the copy from shared memory into the MMA's fragments."""

from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import SMEM_COPY_ATOMS, parse_smem_copy_atom
from tiletune.cute.hardware.mma_atoms import MmaAtom, parse_mma_atom
from tiletune.cute.layout.algebra import coalesce
from tiletune.cute.rules.layouts import (
    K_AXIS,
    Permutation,
    fragments_of,
    ldmatrix_vector,
    permutation_of,
)
from tiletune.cute.rules.rule import OPERANDS, Triple, Violation, error, row_axis, warning


@error
def ldmatrix_cannot_transpose(operand: str, dtype: str, smem_copy_atom: str) -> Violation | None:
    atom = parse_smem_copy_atom(smem_copy_atom)
    if not atom.transposes or ELEMENT_BYTES[dtype] == 2:
        return None
    return Violation(
        f"{atom.name} transposes 16-bit elements, and {operand}'s {dtype} elements have "
        f"{8 * ELEMENT_BYTES[dtype]} bits.",
        'smem_copy_atom = "DefaultCopy"',
    )


def _takes_ldmatrix(atom: MmaAtom) -> bool:
    return not atom.is_simt and not atom.umma and atom.dtype != "f64"


@error
def ldmatrix_misfits_atom(operand: str, mma_atom: str, smem_copy_atom: str) -> Violation | None:
    if not parse_smem_copy_atom(smem_copy_atom).matrices or _takes_ldmatrix(
        parse_mma_atom(mma_atom)
    ):
        return None
    return Violation(
        f"{smem_copy_atom} gives each of four lanes 32 bits of a row, and {mma_atom} does not "
        f"hold {operand} in that way.",
        'smem_copy_atom = "DefaultCopy"',
    )


@error
def permutation_breaks_ldmatrix(
    operand: str, dtype: str, smem_copy_atom: str, mma_tile: Triple, mma_permutation: Permutation
) -> Violation | None:
    load = parse_smem_copy_atom(smem_copy_atom)
    _, axis, width = ldmatrix_vector(dtype, load.transposes)
    permutation = permutation_of(operand, axis, mma_tile, mma_permutation)
    if not load.matrices or not permutation:
        return None
    run, step = coalesce(permutation).leaves[0]
    if step == 1 and run % width == 0:
        return None
    name = "K" if axis == K_AXIS else row_axis(operand)
    places = ", ".join(map(str, permutation.offsets()[:width]))
    return Violation(
        f"A row of ldmatrix is {width} neighbours along {name} of {operand}, but the MMA tile's "
        f"permutation {permutation} takes them from {name} = {places}. "
        'CuTe stops at "failed to vectorize".',
        f'no permutation: mma_tile = {list(mma_tile)}, or smem_copy_atom = "DefaultCopy"',
    )


@error
def ldmatrix_too_wide(
    operand: str,
    mma_atom: str,
    atom_layout: Triple,
    smem_copy_atom: str,
    mma_tile: Triple | None = None,
) -> Violation | None:
    mma, load = parse_mma_atom(mma_atom), parse_smem_copy_atom(smem_copy_atom)
    tile = mma_tile or mma.step(atom_layout)
    fragments = fragments_of(operand, mma_atom, atom_layout, tile)
    element_bytes = ELEMENT_BYTES[mma.dtype]
    delivered = load.values(element_bytes)
    if not fragments or not _takes_ldmatrix(mma) or fragments.values % delivered == 0:
        return None
    narrower = next(
        atom
        for atom in SMEM_COPY_ATOMS.values()
        if atom.transposes == load.transposes or not atom.matrices
        if fragments.values % atom.values(element_bytes) == 0
    )
    axis = OPERANDS.index(operand)
    wider = list(tile)
    wider[axis] *= delivered // narrower.values(element_bytes)
    return Violation(
        f"The {'x'.join(map(str, tile))} MMA tile gives a warp {tile[axis] // atom_layout[axis]} "
        f"along {row_axis(operand)} by {tile[2] // atom_layout[2]} along K of {operand}, which is "
        f"{fragments.values} values a thread. ldmatrix x{load.matrices} delivers {delivered} at a "
        'time, so the copy atom is too wide. CuTe stops at "TiledCopy uses too few vals".',
        f'smem_copy_atom = "{narrower.name}" (x{narrower.matrices}), or mma_tile = {wider}',
    )


def _k_blocks(
    tile: Triple, mma_atom: str, atom_layout: Triple, mma_tile: Triple, k_blocks_from: str
) -> tuple[int, int]:
    """The K blocks that the main loop counts, and those in the ldmatrix view. (1, 1) if moot."""
    atom = parse_mma_atom(mma_atom)
    step = atom.step(atom_layout)[2]
    if k_blocks_from != "mma" or atom.reads_smem or tile[2] % mma_tile[2] or mma_tile[2] % step:
        return 1, 1
    return tile[2] // step, tile[2] // mma_tile[2]


@error
def k_blocks_differ(
    tile: Triple, mma_atom: str, atom_layout: Triple, mma_tile: Triple, k_blocks_from: str
) -> Violation | None:
    counted, in_view = _k_blocks(tile, mma_atom, atom_layout, mma_tile, k_blocks_from)
    # A mode of size 1 has stride 0, so every index reloads the same block, which is harmless.
    if in_view in (counted, 1):
        return None
    step = tile[2] // counted
    return Violation(
        f"The main loop counts {counted} K blocks on the MMA fragment (tile K = {tile[2]} in steps "
        f"of {step}), but the ldmatrix view has {in_view} (steps of MMA tile K = {mma_tile[2]}). "
        f"Blocks {in_view} to {counted - 1} read past the tile and write past the fragment: "
        "a fault or a wrong result, whatever the swizzle.",
        f"an atom whose K equals the MMA tile's {mma_tile[2]}, or count the K "
        'blocks of each view by itself: k_blocks_from = "each"',
    )


@warning
def k_block_reloaded(
    tile: Triple, mma_atom: str, atom_layout: Triple, mma_tile: Triple, k_blocks_from: str
) -> Violation | None:
    counted, in_view = _k_blocks(tile, mma_atom, atom_layout, mma_tile, k_blocks_from)
    if not counted > in_view == 1:
        return None
    return Violation(
        f"The main loop counts {counted} K blocks, and the ldmatrix view has one, so the same "
        f"fragments are loaded {counted} times. A deeper tile would be read out of bounds.",
        f'MMA tile K = {tile[2] // counted}, or k_blocks_from = "each"',
    )
