"""Turns the fields of a file, or of a dict, into a Description, and back."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tiletune.cuda.architectures import ARCHITECTURES, parse_arch
from tiletune.cute.check import values
from tiletune.cute.check.builder import with_builder_picks
from tiletune.cute.check.pasted import majors_in_atom, pasted_dtype, split_wholes
from tiletune.cute.check.reading import (
    Reader,
    add_implied,
    by_known_name,
    each_operand,
    plain,
    read_field,
)
from tiletune.cute.check.smem_fields import read_smem_fields
from tiletune.cute.hardware.copy_atoms import usual_copy_op
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.hardware.schedules import parse_schedule
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.rules.triton import TRITON
from tiletune.model.errors import InputError
from tiletune.model.kernels.description import Description
from tiletune.model.problems.problem import MAX_EXTENT

MAX_COUNT = 4096

_BYTES = partial(values.integer, least=0, most=values.MAX_BYTES)
_COUNT = partial(values.integer, least=1, most=MAX_COUNT)
_READERS: dict[str, Reader] = {
    "arch": lambda value: parse_arch(values.text(value)),
    "dtype": values.dtype,
    "problem": partial(values.integers, names="MNK", least=1, most=MAX_EXTENT),
    "predicated": values.boolean,
    "tile": partial(values.integers, names="MNK", least=1, most=values.MAX_TILE_EXTENT),
    "stages": values.stages,
    "mma_atom": lambda value: parse_mma_atom(values.text(value)).name,
    "atom_layout": values.atom_layout,
    "cluster": values.cluster,
    "producer_threads": partial(values.integer, least=0, most=MAX_COUNT),
    "consumer_teams": _COUNT,
    "split_k": _COUNT,
    "idle_rows": values.boolean,
    "promotes": values.boolean,
    "epilogue_bytes": _BYTES,
    "mma_tile": values.mma_tile,
    "copy_bits": partial(values.copy_atom, most=MAX_COUNT),
    "copy_threads": values.copy_threads,
    "copy_values": values.copy_values,
    "smem_copy_atom": values.smem_copy_atom,
    "k_blocks_from": values.choice("mma", "each"),
    "a_major": values.choice("k", "m"),
    "b_major": values.choice("k", "n"),
    "smem_offset": _BYTES,
    "buffers_sized_by": values.choice("size", "cosize"),
    "reduces_k": values.boolean,
    "uses_cute": values.boolean,
    "sm_count": _COUNT,
    "val_layout": lambda value: "x".join(map(str, values.atom_layout(value))),
    "schedule": lambda value: parse_schedule(values.text(value)),
    "accumulator_stages": _COUNT,
    "language": values.choice("cuda", "cute-dsl", TRITON),
    "num_warps": _COUNT,
    "shared_bytes": _BYTES,
}
# The fields that a user writes. The rest of Description's are parts of these.
FIELDS = tuple(name for name in Description._fields if name in (*_READERS, "swizzle", "smem_atom"))


def _given_fields(fields: object) -> dict[str, Any]:
    if not isinstance(fields, Mapping):
        raise InputError(f"a description is a table of fields, not {values.quoted(fields)}")
    # A recorded case keeps its description under "config", beside what was observed.
    if isinstance(fields.get("config"), Mapping):
        if strays := [name for name in fields if name in FIELDS]:
            raise InputError(f"{strays[0]} is outside config: move it inside")
        fields = fields["config"]
    if "num_stages" in fields and "stages" not in fields:
        fields = {"stages" if name == "num_stages" else name: each for name, each in fields.items()}
    given = by_known_name("field", fields, FIELDS)
    if not given:
        raise InputError("the description has no fields: give tile, mma_atom and so on")
    return given


def _add_majors(pasted: str, read: dict[str, Any]) -> None:
    for field, name in majors_in_atom(pasted).items():
        major = "k" if name == "K" else "m" if field == "a_major" else "n"
        if read.setdefault(field, major) != major:
            raise InputError(f"{field}: {read[field]} is not the Major::{name} in mma_atom")
        if major == "m" and "_RS" in read["mma_atom"]:
            raise InputError("mma_atom: an RS atom has A in registers, so its first major is K")


def _split_mma_tile(read: dict[str, Any]) -> None:
    """Into its extents and its permutations."""
    modes = read["mma_tile"]
    if None in modes and not {"mma_atom", "atom_layout"} <= read.keys():
        raise InputError("mma_tile: a mode that is left open needs mma_atom and atom_layout")
    read["mma_tile"] = tuple(
        mode.size if mode else parse_mma_atom(read["mma_atom"]).step(read["atom_layout"])[axis]
        for axis, mode in enumerate(modes)
    )
    permutations = tuple(str(mode) if mode and mode.rank > 1 else "" for mode in modes)
    read["mma_permutation"] = permutations if any(permutations) else None


def _split_copy_atom(read: dict[str, Any]) -> None:
    atoms = read["copy_bits"]
    read["copy_bits"] = each_operand(lambda atom: atom and atom[0], atoms)
    read["copy_op"] = each_operand(
        lambda atom: atom[1] if atom and atom[1] != usual_copy_op(atom[0]) else None, atoms
    )


def read_description(fields: object) -> Description:
    """Parses the given fields into their canonical forms, and adds no defaults."""
    given, parts = split_wholes(_given_fields(fields))
    read = {
        name: read_field(name, given[name], _READERS[name]) for name in given if name in _READERS
    }
    for name, (part, source) in parts.items():
        add_implied(read, name, read_field(name, part, _READERS[name]), source)
    _add_majors(given.get("mma_atom", ""), read)
    read["dtype"] = pasted_dtype(given, read.get("dtype"), read.get("mma_atom"))
    if isinstance(read.get("stages"), str):
        read["auto_stages"] = read.pop("stages")
    if "mma_tile" in read:
        _split_mma_tile(read)
    if "copy_bits" in read:
        _split_copy_atom(read)
    if "num_warps" in read and read.setdefault("language", TRITON) != TRITON:
        raise InputError("num_warps is Triton's: in CuTe, atom_layout sets the number of warps")
    read_smem_fields(given, read)
    return Description(**read)


def with_defaults(given: Description) -> Description:
    if given.dtype is None and given.mma_atom:
        given = given._replace(dtype=parse_mma_atom(given.mma_atom).dtype)
    if given.sm_count is None and given.arch:
        given = given._replace(sm_count=ARCHITECTURES[given.arch].usual_sm_count)
    # "mma" means the plain CuTe kernel in docs/check.md, which sizes its buffers with size().
    if given.buffers_sized_by is None and given.k_blocks_from == "mma":
        given = given._replace(buffers_sized_by="size")
    return given


def with_implied_fields(given: Description) -> Description:
    """The description that the rules judge."""
    return with_builder_picks(with_defaults(given))


def write_description(description: Description) -> dict[str, Any]:
    """Plain values that `read_description` reads back."""
    fields = description._asdict()
    fields["stages"] = description.stages or description.auto_stages
    fields["copy_bits"] = each_operand(
        lambda bits, name: f"{name}<uint{bits}_t>" if bits and name else bits,
        description.copy_bits,
        description.copy_op,
    )
    if description.mma_tile and description.mma_permutation:
        fields["mma_tile"] = tuple(
            layout if layout and parse_layout(layout).size == extent else extent
            for extent, layout in zip(
                description.mma_tile, description.mma_permutation, strict=True
            )
        )
    return {name: plain(fields[name]) for name in FIELDS if fields[name] is not None}
