"""Rules on a CTA's share of an SM: threads, shared memory and registers."""

from math import prod

from tiletune.cuda.architectures import ARCHITECTURES, MAX_THREADS
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import REGISTER_BYTES
from tiletune.cute.hardware.mma_atoms import WGMMA_N_STEP, MmaAtom, parse_mma_atom
from tiletune.cute.hardware.pipeline import stage_bytes
from tiletune.cute.hardware.registers import (
    WGMMA_OVERHEAD_REGISTERS,
    registers_at_launch,
    split_registers,
)
from tiletune.cute.rules.layouts import stage_of
from tiletune.cute.rules.rule import OPERANDS, Triple, Violation, error, of_operand, warning
from tiletune.cute.rules.triton import DEFAULT_WARPS, TRITON, triton_overflow
from tiletune.model.kernels.description import PerOperand


def _mma_threads(mma_atom: str, atom_layout: Triple, consumer_groups: int) -> int:
    return parse_mma_atom(mma_atom).threads * prod(atom_layout) * consumer_groups


def _accumulator_registers(atom: MmaAtom, elements: int, threads: int) -> int:
    return elements * ELEMENT_BYTES[atom.accumulator] // (threads * REGISTER_BYTES)


def _with_padding(plain: int, operand: str, tile: Triple, smem_atom: str | PerOperand[str]) -> int:
    extents = tile[OPERANDS.index(operand)], tile[2]
    atom = of_operand(operand, smem_atom)
    stage = stage_of(atom, extents) if atom else None
    return plain * stage.pitch // prod(extents) if stage else plain


@error
def too_many_threads(
    mma_atom: str, atom_layout: Triple, producer_threads: int = 0, consumer_teams: int = 1
) -> Violation | None:
    per_atom = parse_mma_atom(mma_atom).threads
    threads = _mma_threads(mma_atom, atom_layout, consumer_teams) + producer_threads
    if threads <= MAX_THREADS:
        return None
    producers = f" + {producer_threads} producers" if producer_threads else ""
    atoms, most = prod(atom_layout) * consumer_teams, (MAX_THREADS - producer_threads) // per_atom
    return Violation(
        f"A CTA needs {threads:,} threads ({atoms} atoms x {per_atom}{producers}), "
        f"and the limit is {MAX_THREADS:,}.",
        f"an AtomLayout of at most {most // consumer_teams} atoms"
        if most >= consumer_teams
        else f"fewer {'consumer_teams' if most > 0 else 'producer_threads'}",
    )


@error
def shared_memory(
    arch: str,
    dtype: str,
    tile: Triple,
    stages: int,
    mma_atom: str = "",
    epilogue_bytes: int = 0,
    smem_atom: str | PerOperand[str] = "",
    smem_offset: int = 0,
    auto_stages: str = "",
    shared_bytes: int | None = None,
    language: str = "",
    num_warps: int = DEFAULT_WARPS,
    a_major: str = "k",
    b_major: str = "k",
    packed_a_bytes: int = 0,
) -> Violation | None:
    if shared_bytes is not None:
        return None
    if language == TRITON:
        return triton_overflow(arch, dtype, tile, stages, num_warps, a_major + b_major)
    plain = stage_bytes(dtype, tile, mma_atom)
    stage = plain._replace(
        a=packed_a_bytes or _with_padding(plain.a, "A", tile, smem_atom),
        b=_with_padding(plain.b, "B", tile, smem_atom),
    )
    fixed_bytes = epilogue_bytes + smem_offset
    needed = stages * sum(stage) + fixed_bytes
    limit = ARCHITECTURES[arch].shared_bytes_per_block
    if needed <= limit:
        return None
    items = f"{stages} stages x ({stage})"
    items += f" + epilogue {epilogue_bytes:,}" if epilogue_bytes else ""
    items += f" + offset {smem_offset:,}" if smem_offset else ""
    picked = f" {auto_stages} leaves too little room beside its stages." if auto_stages else ""
    fitting = (limit - fixed_bytes) // max(1, sum(stage))
    return Violation(
        f"A CTA needs {needed:,} B of shared memory: {items}. The limit on {arch} is {limit:,} B."
        f"{picked}",
        f"stages = {fitting}, or a smaller tile"
        if fitting > 0
        else f"a smaller tile: even one stage takes {sum(stage) + fixed_bytes:,} B",
    )


@error
def shared_bytes_exceed_limit(arch: str, shared_bytes: int) -> Violation | None:
    limit = ARCHITECTURES[arch].shared_bytes_per_block
    if shared_bytes <= limit:
        return None
    return Violation(
        f"The compiler asked for {shared_bytes:,} B of shared memory, and the limit on {arch} is "
        f"{limit:,} B.",
        f"compile with fewer stages or a smaller tile, to reach shared_bytes = {limit}",
    )


@error
def atom_exceeds_registers(
    mma_atom: str, atom_layout: Triple, producer_threads: int = 0, consumer_teams: int = 1
) -> Violation | None:
    """A WGMMA's accumulators cannot spill, and ptxas checks them against the launch registers."""
    atom = parse_mma_atom(mma_atom)
    threads = _mma_threads(mma_atom, atom_layout, consumer_teams) + producer_threads
    if not atom.is_wgmma or threads > MAX_THREADS:
        return None
    accumulators = _accumulator_registers(atom, atom.shape[0] * atom.shape[1], atom.threads)
    available = registers_at_launch(threads)
    if accumulators + WGMMA_OVERHEAD_REGISTERS <= available:
        return None
    widest = 2 * (available - WGMMA_OVERHEAD_REGISTERS) // WGMMA_N_STEP * WGMMA_N_STEP
    return Violation(
        f"One {mma_atom} takes {accumulators} accumulators and {WGMMA_OVERHEAD_REGISTERS} other "
        f"registers a thread, but each of {threads} threads starts with at most {available}.",
        f"atom N = {widest} or less, or fewer warpgroups in the AtomLayout",
    )


@warning
def register_spill(
    tile: Triple,
    mma_atom: str,
    atom_layout: Triple,
    producer_threads: int = 0,
    consumer_teams: int = 1,
    promotes: bool = False,
) -> Violation | None:
    threads = _mma_threads(mma_atom, atom_layout, consumer_teams)
    atom = parse_mma_atom(mma_atom)
    if atom.umma or threads + producer_threads > MAX_THREADS:
        return None
    accumulator_elements = max(tile[0], atom.shape[0]) * tile[1] * atom_layout[2] * consumer_teams
    accumulators = _accumulator_registers(atom, accumulator_elements, threads)
    if promotes:
        accumulators += _accumulator_registers(atom, prod(atom.shape[:2]), atom.threads)
    # A warp-level MMA also keeps one K block of A and B in registers.
    rows = 0 if atom.is_wgmma else tile[0] // atom_layout[0] + tile[1] // atom_layout[1]
    fragments = rows * atom.shape[2] * ELEMENT_BYTES[atom.dtype] // (atom.threads * REGISTER_BYTES)
    available = split_registers(threads, producer_threads).consumer
    if accumulators + fragments + WGMMA_OVERHEAD_REGISTERS <= available:
        return None
    others = f"{fragments} registers of A and B and its addresses" if fragments else "its addresses"
    return Violation(
        f"Each of {threads} threads holds {accumulators} accumulators of the {tile[0]}x{tile[1]} "
        f"tile, beside {others}, in at most {available} registers. They will spill to local "
        "memory, which can make the kernel ten times slower.",
        "a smaller tile, or more atoms in the AtomLayout",
    )
