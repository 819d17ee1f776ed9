"""The element types that a description may have, and their names in C++, Python and Triton."""

import re

from tiletune.model.errors import one_of
from tiletune.model.problems import operation

# For each type: its bits, its name in CuTe, and its other names.
_TYPES = {
    "bf16": (16, "bfloat16_t", "bfloat16 nv_bfloat16"),
    "f16": (16, "half_t", "fp16 float16 half"),
    "tf32": (32, "tfloat32_t", "tfloat32"),
    "f32": (32, "float", "fp32 float32"),
    "f64": (64, "double", "fp64 float64"),
    "e4m3": (8, "float_e4m3_t", "fp8 float8e4m3fn float8e4m3 float8e4nv fp8e4nv nv_fp8_e4m3"),
    "e5m2": (8, "float_e5m2_t", "float8e5m2 float8e5 fp8e5 nv_fp8_e5m2"),
    "i8": (8, "int8_t", "int8 s8"),
    "u8": (8, "uint8_t", "uint8"),
    "i32": (32, "int32_t", "int32 int s32"),
    # In shared memory, each 6-bit element takes a byte.
    "e2m3": (8, "float_e2m3_t", "float6e2m3fn float_e2m3_unpacksmem_t"),
    "e3m2": (8, "float_e3m2_t", "float6e3m2fn float_e3m2_unpacksmem_t"),
    "e2m1": (4, "float_e2m1_t", "fp4 float4e2m1fn float_e2m1_unpacksmem_t"),
}
ELEMENT_BITS = {name: bits for name, (bits, _, _) in _TYPES.items()}
# In registers, a 4-bit element takes a byte too.
ELEMENT_BYTES = operation.ELEMENT_BYTES | {name: -(-n // 8) for name, n in ELEMENT_BITS.items()}
CPP_TYPES = {name: cpp for name, (_, cpp, _) in _TYPES.items()}
OPERAND_TYPES = tuple(name for name in _TYPES if name != "i32")
NARROW_FLOATS = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")

_BY_SPELLING = {
    spelling.replace("_", ""): name
    for name, (_, cpp, others) in _TYPES.items()
    for spelling in (name, cpp, *others.split())
}
_VECTOR_BITS = {"float2": 64, "float4": 128, "half2": 32, "double2": 128}
_VECTOR_BITS |= {f"{sign}int{count}": 32 * count for sign in ("", "u") for count in (2, 4)}


def known_type(text: str) -> str | None:
    """Our name for a type. None for any other word, such as a user's alias."""
    last = re.split(r"::|\.", text.strip())[-1]
    return _BY_SPELLING.get(last.lower().replace("_", ""))


def parse_type(text: str, known: tuple[str, ...] = OPERAND_TYPES) -> str:
    name = known_type(text)
    return name if name and name in known else one_of("type", text, known)


def bits_of_cpp_type(text: str) -> int | None:
    """The width of a type that a copy moves at once, such as uint_bit_t<64> or float4."""
    name = re.sub(r"\w+::|\s", "", text)
    if match := re.fullmatch(r"u?int([0-9]{1,4})_t|uint_(bit|byte)(?:_t)?<([0-9]{1,4})>", name):
        return int(match[1] or match[3]) * (8 if match[2] == "byte" else 1)
    if array := re.fullmatch(r"(?:Aligned)?Array<(\w+),([0-9]{1,4})(?:,\w+)?>", name):
        return (bits := bits_of_cpp_type(array[1])) and bits * int(array[2])
    return _VECTOR_BITS.get(name) or ELEMENT_BITS.get(known_type(name) or "")
