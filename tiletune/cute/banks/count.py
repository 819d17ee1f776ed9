"""Counts the wavefronts of one instruction, from its addresses or over a layout."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from tiletune.cute.banks import accesses
from tiletune.cute.banks.given_layout import (
    element_of,
    given_tile,
    how_it_was_read,
    parse_given_layout,
    require_whole_vectors,
)
from tiletune.cute.hardware.copy_atoms import parse_smem_copy_atom
from tiletune.cute.hardware.shared_memory import SharedMemory, shared_memory
from tiletune.cute.layout.banks import Addresses, Phase, SharedInstruction, serve, wavefronts
from tiletune.cute.layout.extents import Extents
from tiletune.cute.layout.swizzle import SwizzledLayout
from tiletune.model.errors import InputError

# Shared-memory addresses have 32 bits.
MAX_ADDRESS = 2**32 - 1
IDLE_LANE = "-"


@dataclass(frozen=True)
class Sweep:
    """The instructions that together cover a tile.

    Attributes:
        tile: Rows and columns.
        access: The access pattern, such as "ldmatrix" or "row".
        instructions: How many instructions it takes to move every element once.
        total_wavefronts: The sum of their wavefronts.
    """

    tile: tuple[int, int]
    access: str
    instructions: int
    total_wavefronts: int


@dataclass(frozen=True)
class BankCount:
    """The cost of one shared-memory instruction, or of the worst one over a tile.

    Attributes:
        arch: The architecture whose banks are modelled.
        instruction: The instruction's canonical name.
        addresses: Each lane's byte address, or None for an idle lane.
        phases: The groups of lanes that are served together, with the cost of each.
        sweep: The totals over the tile. None if a single instruction was counted.
        notes: The model's assumptions.
        modelled: True on AMD, where the model comes from documents and was not measured.
    """

    arch: str
    instruction: str
    addresses: list[int | None]
    phases: list[Phase]
    sweep: Sweep | None
    notes: list[str]
    modelled: bool

    @property
    def wavefronts(self) -> int:
        """The wavefronts of all phases, as Nsight Compute counts them."""
        return sum(phase.wavefronts for phase in self.phases)

    @property
    def conflict_ways(self) -> int:
        """The wavefronts of the worst phase. 1 means conflict-free."""
        return max(phase.wavefronts for phase in self.phases)

    def as_json(self) -> dict[str, object]:
        """Returns what `tiletune banks --json` prints."""
        return {
            "wavefronts": self.wavefronts,
            "ideal_wavefronts": len(self.phases),
            "conflict_ways": self.conflict_ways,
            **vars(self),
            "phases": [phase._asdict() for phase in self.phases],
            "sweep": self.sweep and vars(self.sweep),
        }


def banks(
    instruction: str,
    addresses: str | Addresses | None = None,
    *,
    arch: str = "sm90",
    layout: str | None = None,
    tile: Extents | None = None,
    swizzle: str | None = None,
    dtype: str = "bf16",
    access: str | None = None,
) -> BankCount:
    """Counts the bank conflicts of a shared-memory instruction.

    Give either `addresses`, or a `layout`, a `tile` or both.

    Args:
        instruction: A PTX, SASS or AMD name, such as "ld.shared.v4.f32" or "ldmatrix.x4".
        addresses: A byte address for each lane, as a list or as text. None or "-" is an idle lane.
        arch: An NVIDIA or AMD architecture, such as "sm90" or "gfx942".
        layout: A CuTe layout of element offsets. One of a single mode is indexed by lane. One of
            two modes is a tile, or an atom that is repeated over `tile`.
        tile: Rows and columns, such as "128x64". Without a layout it is row-major.
        swizzle: A swizzle to apply to the offsets, such as "Swizzle<3,3,3>" or "128B".
        dtype: The element type.
        access: How lanes cover the tile: "ldmatrix", "row", "column" or an MFMA such as
            "mfma_16x16x16". By default it follows from the instruction.

    Example:
        >>> tiletune.banks("ldmatrix.x4", tile="64x64").conflict_ways
        8
    """
    memory = shared_memory(arch)
    served = memory.instruction(_ptx_name(instruction))
    if addresses is not None:
        if any(option is not None for option in (layout, tile, swizzle, access)):
            raise InputError("addresses take no layout, tile, swizzle or access: give one or other")
        return _count(memory, served, _parse_addresses(addresses, served))
    if layout is None and tile is None:
        raise InputError("nothing to count: give addresses, a layout or a tile")

    _, element_bytes = element_of(layout, dtype)
    given = parse_given_layout(layout, tile, swizzle, element_bytes)
    if given.layout.rank == 1:
        if access is not None:
            raise InputError(f"layout {given.layout} is indexed by lane, so it takes no access")
        return _count(memory, served, _lane_addresses(given, served, element_bytes))

    shape, offset, notes = given_tile(given)
    notes += how_it_was_read(layout, given, element_bytes)
    name = _access_for(memory, served, access)
    swept = accesses.sweep(served, name, shape, element_bytes)
    require_whole_vectors(swept, offset)
    requests = [swept.addresses(request, offset) for request in swept.requests]
    counts = [wavefronts(served, request) for request in requests]
    worst = requests[counts.index(max(counts))]
    sweep = Sweep(shape, name, len(counts), sum(counts))
    return _count(memory, served, worst, sweep, [*notes, *accesses.caveats(memory, name, swept)])


def _ptx_name(instruction: str) -> str:
    """Accepts the name of a CuTe ldmatrix or stmatrix atom in place of the PTX instruction."""
    if store := re.search(r"SM90_U(32|16)X([1248])_STSM_[NT]", instruction.upper()):
        return f"stmatrix.x{int(store[1]) * int(store[2]) // 32}"
    if "_LDSM_" not in instruction.upper() and "LdMatrix8x8x16b" not in instruction:
        return instruction
    return f"ldmatrix.x{parse_smem_copy_atom(instruction).matrices}"


def _count(
    memory: SharedMemory,
    instruction: SharedInstruction,
    addresses: list[int | None],
    sweep: Sweep | None = None,
    notes: Sequence[str] = (),
) -> BankCount:
    phases = serve(instruction, addresses)
    all_notes = list(notes or filter(None, (memory.basis, instruction.assumption)))
    if len(phases[0].lanes) > len(instruction.phases[0]):
        all_notes.insert(0, "Neighbouring lanes share addresses, so phases merge two by two.")
    return BankCount(
        memory.arch, instruction.name, addresses, phases, sweep, all_notes, memory.is_amd
    )


def _access_for(memory: SharedMemory, instruction: SharedInstruction, access: str | None) -> str:
    is_matrix = "matrix" in instruction.name
    if access is None and not is_matrix:
        if instruction.is_store:
            return "row"
        if not memory.is_amd:
            return "column"
    name = accesses.parse_access(memory, access)
    if (name == "ldmatrix") != is_matrix:
        raise InputError(f"access {name} cannot be made with {instruction.name}")
    return name


def _lane_addresses(
    given: SwizzledLayout, instruction: SharedInstruction, element_bytes: int
) -> list[int | None]:
    _check_lane_count(given.layout.size, instruction)
    return _parse_addresses([offset * element_bytes for offset in given.offsets()], instruction)


def _check_lane_count(count: int, instruction: SharedInstruction) -> None:
    if count not in (instruction.lanes, instruction.warp_lanes):
        wanted = " or ".join(map(str, sorted({instruction.lanes, instruction.warp_lanes})))
        raise InputError(
            f"{instruction.name} takes {wanted} addresses, one for each lane, but got {count:,} "
            f"(write {IDLE_LANE} for an idle lane)"
        )


def _parse_addresses(given: str | Addresses, instruction: SharedInstruction) -> list[int | None]:
    entries = given.strip("[] \n").replace(",", " ").split() if isinstance(given, str) else given
    _check_lane_count(len(entries), instruction)
    addresses = [_parse_address(lane, entry) for lane, entry in enumerate(entries)]
    del addresses[instruction.lanes :]
    for lane, address in enumerate(addresses):
        if address is None and "matrix" in instruction.name:
            raise InputError(f"lane {lane} is idle, but {instruction.name} needs its address")
        if address is not None and address % instruction.lane_bytes:
            raise InputError(
                f"lane {lane}'s address {address} is misaligned: "
                f"{instruction.name} needs a multiple of {instruction.lane_bytes} bytes"
            )
    if all(address is None for address in addresses):
        raise InputError("every lane is idle: give at least one address")
    return addresses


def _parse_address(lane: int, entry: object) -> int | None:
    if entry is None or entry == IDLE_LANE:
        return None
    try:
        if isinstance(entry, str):
            entry = int(entry, 16 if entry.lower().startswith("0x") else 10)
    except ValueError:
        pass
    if isinstance(entry, Integral) and 0 <= int(entry) <= MAX_ADDRESS:
        return int(entry)
    raise InputError(
        f"lane {lane}'s address {entry!r:.40} is not an integer from 0 to {MAX_ADDRESS:,}"
    )
