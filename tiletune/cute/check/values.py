"""Reads one value of a description. Each reader raises InputError, without the field's name."""

import re
import reprlib
from collections.abc import Callable, Sequence
from numbers import Integral

from tiletune.cute.check.builder import AUTO_STAGES, AUTO_STAGES_BESIDE_EPILOGUE
from tiletune.cute.element_types import ELEMENT_BITS, bits_of_cpp_type, known_type, parse_type
from tiletune.cute.hardware.copy_atoms import (
    CACHE_ALWAYS,
    CACHE_GLOBAL,
    PLAIN_COPY,
    parse_smem_copy_atom,
)
from tiletune.cute.hardware.cpp_names import operation_in
from tiletune.cute.layout.algebra import coalesce, right_inverse
from tiletune.cute.layout.layout import Layout
from tiletune.cute.layout.notation import MAX_CHARACTERS, is_layout, parse_integers, parse_layout
from tiletune.cute.layout.smem_notation import named_swizzle
from tiletune.cute.layout.source_text import expression, parse_call
from tiletune.cute.rules.rule import Pair, Triple
from tiletune.model.errors import InputError, one_of

MAX_TILE_EXTENT = 4096
MAX_COPY_THREADS = 4096
MAX_COPY_VALUES = 1024
MAX_ATOMS = 1024
MAX_SWIZZLE_FIELD = 31

MAX_STAGES = 1024
MAX_BYTES = 2**30

_INTEGER = re.compile(r"_?(-?[0-9]+)|(?:Int|C|StageCount)\s*<\s*(-?[0-9]+)\s*>")
_COPY_OPS = (CACHE_ALWAYS, CACHE_GLOBAL, PLAIN_COPY)
# A mode of the MMA tile that is left to the atoms.
_UNSET = ("_", "X", "Underscore", "None")


def quoted(value: object) -> str:
    return reprlib.repr(value)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{quoted(value)} is not text")
    if len(value) > MAX_CHARACTERS:
        raise InputError(f"{len(value):,} characters are past the limit of {MAX_CHARACTERS:,}")
    return value.strip()


def choice(*options: str) -> Callable[[object], str]:
    return lambda value: one_of("value", text(value), options)


def boolean(value: object) -> bool:
    spelling = str(value).strip().lower() if isinstance(value, bool | str) else ""
    if spelling not in ("true", "false"):
        raise InputError(f"{quoted(value)} is neither true nor false")
    return spelling == "true"


def integer(value: object, least: int, most: int) -> int:
    number = value
    if isinstance(value, str) and (
        match := _INTEGER.fullmatch(re.sub(r"\w+::", "", expression(text(value))))
    ):
        number = int(match[1] or match[2])
    elif isinstance(value, float) and value.is_integer():
        number = int(value)
    if isinstance(number, bool) or not isinstance(number, Integral):
        raise InputError(f"{quoted(value)} is not a whole number")
    if not least <= int(number) <= most:
        raise InputError(f"{quoted(value)} is outside the limits, {least:,} to {most:,}")
    return int(number)


def _items(value: object) -> Sequence[object]:
    if isinstance(value, str):
        return parse_integers(re.sub(r"(?<=[0-9])\s*[xX\N{MULTIPLICATION SIGN}]", ",", text(value)))
    return value if isinstance(value, list | tuple) else ()


def integers(value: object, names: str, least: int, most: int) -> tuple[int, ...]:
    """A list, "128x128x64", or a C++ tuple: one integer for each of the names."""
    items = _items(value)
    if len(items) != len(names):
        raise InputError(f"{quoted(value)} is not {len(names)} integers ({', '.join(names)})")
    return tuple(integer(item, least, most) for item in items)


def dtype(value: object) -> str:
    return parse_type(expression(text(value)))


def _layout(value: object, most: int) -> Layout:
    layout = parse_layout(text(value))
    if layout.size > most:
        raise InputError(f"{layout} has {layout.size:,} places, past the limit of {most:,}")
    return layout


def _is_layout(value: object) -> bool:
    return isinstance(value, str) and is_layout(value)


def atom_layout(value: object) -> tuple[int, ...]:
    """Counts along M, N and K, of which the last may be left out if it is 1."""
    if _is_layout(value):
        layout = _layout(value, MAX_ATOMS)
        # The order of the warps changes which warp holds what, but no rule depends on it.
        if right_inverse(layout).size < layout.size:
            raise InputError(f"{layout} does not number its atoms from 0 to {layout.size - 1}")
        value = layout.extents
    items = _items(value)
    return integers([*items, 1] if len(items) == 2 else value, "MNK", 1, MAX_ATOMS)


def mma_tile(value: object) -> list[Layout | None]:
    """Each of M, N and K as a permutation, or None where it is left to the atoms."""
    modes: Sequence[object] = value if isinstance(value, list | tuple) else ()
    if isinstance(value, str):
        modes = parse_call(text(value)).arguments or _items(value)
    if len(modes) != 3:
        raise InputError(f"{quoted(value)} is not 3 integers or layouts (M, N, K)")
    return [None if mode is None or mode in _UNSET else _permutation(mode) for mode in modes]


def _permutation(mode: object) -> Layout:
    if not _is_layout(mode):
        return Layout(integer(mode, 1, MAX_TILE_EXTENT), 1)
    layout = _layout(mode, MAX_TILE_EXTENT)
    if right_inverse(layout).size < layout.size:
        raise InputError(f"{layout} is no permutation of 0 to {layout.size - 1}")
    return coalesce(layout) if layout.size > 1 else Layout(1, 1)


def stages(value: object) -> int | str:
    """A count, or the canonical name of a builder's automatic one."""
    call = parse_call(text(value) if isinstance(value, str) else "")
    if call.name.lower() in ("auto", AUTO_STAGES.lower()):
        return AUTO_STAGES
    if call.name != "StageCountAutoCarveout" or len(call.arguments) != 1:
        return integer(value, 1, MAX_STAGES)
    if re.fullmatch(r"[\w\s<>()]*?sizeof\s*\([\w\s:]*Epi[\w:]*\s*\)[\s)]*", call.arguments[0]):
        return AUTO_STAGES_BESIDE_EPILOGUE
    return f"{call.name}<{integer(call.arguments[0], 0, MAX_BYTES)}>"


def cluster(value: object) -> tuple[int, ...]:
    """CuTe's cluster shapes have a third extent, which is 1."""
    items = _items(value)
    return integers(items[:2] if list(items[2:]) == [1] else value, "MN", 1, MAX_ATOMS)


def copy_threads(value: object) -> str:
    return str(_layout(value, MAX_COPY_THREADS))


def copy_values(value: object) -> Pair | str:
    if not _is_layout(value):
        value = str(integers(value, "MK", 1, MAX_COPY_VALUES))
    layout = _layout(value, MAX_COPY_VALUES)
    if layout.rank == 2 and coalesce(layout) in (Layout(layout.size, 1), Layout(1, 0)):
        return layout[0].size, layout[1].size
    return str(layout)


def _dsl_copy(pasted: str) -> tuple[object, str]:
    bits = re.search(r"num_bits_per_copy\s*=\s*([0-9]+)\s*[,)]", pasted)
    if not bits:
        raise InputError("the copy atom needs num_bits_per_copy, as a number")
    if "CopyUniversalOp" in pasted:
        return bits[1], PLAIN_COPY
    mode = re.search(r"CopyG2SOp\((?:\)|[^)]*\.(GLOBAL|ALWAYS)\b)", pasted)
    if not mode:
        raise InputError("CopyG2SOp needs LoadCacheMode.ALWAYS or LoadCacheMode.GLOBAL")
    return bits[1], CACHE_GLOBAL if mode[1] == "GLOBAL" else CACHE_ALWAYS


def copy_atom(value: object, most: int) -> tuple[int, str | None]:
    """A number of bits, or a copy atom: its width, and its instruction."""
    pasted = text(value) if isinstance(value, str) else ""
    if re.search("CopyG2SOp|CopyUniversalOp", pasted):
        given, instruction = _dsl_copy(pasted)
        return integer(given, 1, most), instruction
    call = operation_in(pasted)
    if (name := call.name.removesuffix("_ZFILL")) not in _COPY_OPS:
        return integer(value, 1, most), None
    widths = set(map(bits_of_cpp_type, call.arguments))
    if len(widths) != 1 or None in widths:
        raise InputError(
            f"{name} needs one type of a known width, such as uint128_t or uint_bit_t<64>, "
            f"not {quoted(', '.join(call.arguments))}"
        )
    return integer(widths.pop(), 1, most), name


def smem_copy_atom(value: object) -> str:
    """A UniversalCopy of single elements fits any layout, as DefaultCopy does."""
    call = operation_in(text(value))
    is_scalar = call.name == PLAIN_COPY and known_type(call.argument(0) or "") in ELEMENT_BITS
    return parse_smem_copy_atom("DefaultCopy" if is_scalar else text(value)).name


def swizzle(value: object, element_bits: int | None) -> Triple:
    """Parses B, M and S. The rules check whether CuTe accepts them."""
    named = isinstance(value, str) and named_swizzle(text(value), element_bits)
    bits, base, shift = integers(named or value, "BMS", -MAX_SWIZZLE_FIELD, MAX_SWIZZLE_FIELD)
    if bits < 0 or base < 0:
        raise InputError(f"{quoted(value)} has a negative B or M")
    return bits, base, shift
