"""Parses the numbers and types in a hand-written or spreadsheet list."""

import re

from tiletune.model.errors import InputError
from tiletune.model.problems.operation import parse_dtype

_TYPE_SPELLINGS = {
    "f16": "h half float16 fp16",
    "bf16": "bfloat16 bfp16",
    "e4m3": "f8 fp8 float8 fp8e4m3 f8e4m3 e4m3fn fp8e4m3fn float8e4m3 float8e4m3fn fe4m3",
    "tf32": "tfloat32 tensorfloat32",
    "f32": "float fp32 float32 single",
    "f64": "double fp64 float64",
    "e5m2": "fp8e5m2 f8e5m2 float8e5m2 fe5m2",
    "e2m1": "fp4 nvfp4 mxfp4 fe2m1",
    "int8": "i8 s8",
    "uint8": "u8",
    "int4": "i4 s4",
    "int32": "i32 s32",
    "complex": "complex64 complex128 cf32 cf64",
}
_TYPES = {
    spelling: name
    for name, spellings in _TYPE_SPELLINGS.items()
    for spelling in (name, *spellings.split())
}

NUMBER = re.compile(r"[-+]?[0-9][0-9.,'\s]*([eE][-+]?[0-9]+)?")
_PLAIN = re.compile(r"\+?([0-9]{1,18})(?:[.,](?!000$)0*)?")
_EXPONENT = re.compile(r"([1-9])[.,]?([0-9]{0,30})[eE]\+?(0?[0-9])")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}([,.'\u2019_\s])[0-9]{3}(?:\2[0-9]{3}){0,4})([.,]00?)?")


def known_type(name: str) -> str | None:
    """Our name of an element type, whether or not it can be tuned."""
    return _TYPES.get(re.sub(r"^torch\.|[-_ ]", "", name.strip().lower()))


def read_type(value: object) -> str:
    return known_type(str(value)) or parse_dtype(f"{value!s:.60}")


def whole_number(name: str, value: object) -> int:
    """Reads 4096, 4096.0 and 4,096, in any country's spelling."""
    text = str(value).strip()
    if plain := _PLAIN.fullmatch(text):
        return int(plain[1])
    if re.fullmatch(r"[0-9]{1,3}\.000", text):
        raise InputError(f"{name} is {text!r}: write {text[:-4]} or {text.replace('.', '')}")
    if grouped := _GROUPED.fullmatch(text):
        return int(grouped[1].replace(grouped[2], ""))
    # A rounded number such as a spreadsheet's 4.10E+03 has lost a digit, and is refused.
    if (power := _EXPONENT.fullmatch(text)) and len(digits := power[1] + power[2]) > int(power[3]):
        whole, fraction = digits[: int(power[3]) + 1], digits[int(power[3]) + 1 :]
        if not fraction.strip("0"):
            return int(whole)
    raise InputError(f"{name} is {value!r:.40}, not a positive whole number")
