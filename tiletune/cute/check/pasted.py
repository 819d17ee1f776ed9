"""Finds the other fields inside a pasted value: a TiledMMA's layouts, an atom's majors and type."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tiletune.cute.check.reading import PER_OPERAND_FIELDS
from tiletune.cute.element_types import ELEMENT_BITS, OPERAND_TYPES, known_type
from tiletune.cute.hardware.mma_atoms import element_bits, parse_mma_atom
from tiletune.cute.layout.notation import MAX_CHARACTERS
from tiletune.cute.layout.source_text import parse_call
from tiletune.model.errors import InputError

# For each field: the calls that wrap it, and the fields and keywords of their arguments.
_WHOLES = {
    "mma_atom": (
        ("TiledMMA", "make_tiled_mma"),
        {"mma_atom": "op_or_atom", "atom_layout": "atom_layout_mnk", "mma_tile": "permutation_mnk"},
    ),
    "copy_bits": (
        ("make_tiled_copy", "make_tiled_copy_tv"),
        {"copy_bits": "atom", "copy_threads": "thr_layout", "copy_values": "val_layout"},
    ),
}
_MAJOR = re.compile(
    r"(?:\b([abAB])[_ ]major[_ ]mode\s*=[^,\n]*?)?"
    r"(?:Major::|MajorMode\.)(K|MN)\b|\([\w:]*Major\)\s*([01])"
)
_TYPED_ATOM = re.compile(
    r"(?:Copy_Atom\s*<.*,|_Atom\s*<|_atom\(.*,)\s*([\w:.]+)\s*(?:>|\)|, *num_)"
)


def _texts(field: str, value: object) -> Iterator[tuple[str | None, str]]:
    """Each text of a field, with the operand's key if it is for one only."""
    sides = value if field in PER_OPERAND_FIELDS and isinstance(value, Mapping) else {None: value}
    for side, own in sides.items():
        if isinstance(own, str) and len(own) <= MAX_CHARACTERS:
            yield side, own


def split_wholes(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, tuple[Any, str]]]:
    """Cuts a TiledMMA or TiledCopy down to its atom. Also gives each other part and its field."""
    atoms = dict(given)
    parts: dict[str, tuple[Any, str]] = {}
    for source, (names, arguments) in _WHOLES.items():
        for side, text in _texts(source, given.get(source)):
            call = parse_call(text)
            if call.name not in names:
                continue
            if len(call.arguments) + len(call.keywords) > len(arguments):
                raise InputError(f"{source}: {call.name} takes at most {len(arguments)} arguments")
            for position, (field, keyword) in enumerate(arguments.items()):
                part: Any = call.argument(position, keyword)
                if field == "atom_layout":
                    part = part or [1, 1, 1]
                # Before CuTe 3.4, a TiledMMA's third argument was a ValLayout.
                is_val_layout = field == "mma_tile" and part and parse_call(part).name == "Layout"
                if field == source:
                    atoms[field] = {**atoms[field], side: part or text} if side else part or text
                elif part:
                    earlier = parts[field][0] if field in parts else {}
                    name = "val_layout" if is_val_layout else field
                    parts[name] = {**earlier, side: part} if side else part, source
    return atoms, parts


def majors_in_atom(pasted: str) -> dict[str, str]:
    """The majors of A and B among an atom's arguments: "K" or "MN", by field."""
    found = _MAJOR.findall(pasted)
    named = {f"{side.lower()}_major": major for side, major, _ in found if side}
    unnamed = (major or ("K", "MN")[int(number)] for side, major, number in found if not side)
    return named | dict(
        zip((x for x in ("a_major", "b_major") if x not in named), unnamed, strict=False)
    )


def pasted_dtype(given: Mapping[str, Any], dtype: str | None, mma_atom: str | None) -> str | None:
    """The type that the copy atoms and smem atoms name, where the MMA atom does not say the same.

    Only widths are compared, since kernels often move elements as integers of their width.
    """
    atom = parse_mma_atom(mma_atom) if mma_atom else None
    for field in ("copy_bits", "smem_copy_atom", "smem_atom"):
        for _, text in _texts(field, given.get(field)):
            match = _TYPED_ATOM.search(text)
            named = match and known_type(match[1])
            if not named or named not in OPERAND_TYPES:
                continue
            known = dtype or (atom and atom.dtype)
            if known and ELEMENT_BITS[named] in (
                ELEMENT_BITS[known],
                element_bits(known, mma_atom or ""),
            ):
                continue
            if dtype:
                raise InputError(f"dtype: {dtype} is not as wide as the {named} in {field}")
            dtype = named
    return dtype
