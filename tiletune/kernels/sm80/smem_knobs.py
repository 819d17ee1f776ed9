"""The two knobs that lay out shared memory: a swizzle, and the atom that it is composed with."""

import re
from functools import cache

from tiletune.cute.layout.notation import parse_layout, parse_swizzle
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Knob, KnobValue


def _parse_swizzle(text: str) -> str:
    """The canonical form is B.M.S, since --set splits at commas. Swizzle<B,M,S> is accepted."""
    if text.strip().lower() in ("none", "0"):
        return "none"
    numbers = re.fullmatch(r"(\d{1,2})[.x](\d{1,2})[.x](-?\d{1,2})", text.strip())
    if not numbers and "<" not in text:
        raise InputError(f"swizzle takes none or B.M.S, as in 3.3.3, not {text!r}")
    swizzle = parse_swizzle(f"Swizzle<{','.join(numbers.groups())}>" if numbers else text)
    return f"{swizzle.bits}.{swizzle.base}.{swizzle.shift}" if swizzle.bits else "none"


@cache
def swizzle_triple(value: KnobValue) -> tuple[int, int, int]:
    bits, base, shift = (0, 0, 0) if value == "none" else map(int, str(value).split("."))
    return bits, base, shift


def _parse_smem_atom(text: str) -> str:
    """8xW, or 8xW+PADDING, or any layout of (row, k)."""
    if "(" not in text and "<" not in text:
        if not re.fullmatch(r"8x[1-9]\d{0,3}(\+\d{1,4})?", text.strip().lower()):
            raise InputError(f"smem_atom takes 8x64, 8x64+8 (padded) or a layout, not {text!r}")
        text = smem_atom_layout(text.strip().lower())
    layout = parse_layout(text)
    if layout.rank != 2:
        raise InputError(f"smem_atom {layout} needs two modes: rows and K")
    plain = re.fullmatch(r"\(8,(\d+)\):\((\d+),1\)", str(layout))
    if not plain or (padding := int(plain[2]) - int(plain[1])) < 0:
        return str(layout)
    return f"8x{plain[1]}" + (f"+{padding}" if padding else "")


@cache
def smem_atom_layout(value: KnobValue) -> str:
    short = re.fullmatch(r"8x(\d+)(?:\+(\d+))?", str(value))
    return f"(8,{short[1]}):({int(short[1]) + int(short[2] or 0)},1)" if short else str(value)


SWIZZLE = Knob("swizzle", "Swizzle<B,M,S>", "3.3.3", ("none", "2.3.3", "3.3.3"), _parse_swizzle)
SMEM_ATOM = Knob(
    "smem_atom",
    "the layout that the swizzle is composed with",
    "8x64",
    ("8x32", "8x64", "8x32+8", "8x64+8"),
    _parse_smem_atom,
)
