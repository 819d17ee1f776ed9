"""Translates the Python DSL's MMA operations, as written or as printed, into CuTe's C++ names."""

import re

from tiletune.cute.element_types import CPP_TYPES, ELEMENT_BITS, known_type
from tiletune.cute.hardware.umma import KINDS, Umma
from tiletune.model.errors import InputError

_OPERATION = re.compile(r"\bMma(F16BF16|TF32|I8|F8|FP8|F8F6F4|MXF8\w*|MXF4\w*|Universal)Op\b")
_PRINTED = re.compile(r"(\S+) MMA Operation")
_SHAPE = re.compile(r"\(\s*([0-9]{1,4})\s*,\s*([0-9]{1,4})\s*,\s*([0-9]{1,4})\s*,?\s*\)")
_ACCUMULATOR = re.compile(r"(?:\bacc_dtype|Accumulator data type)\s*=\s*(?:<class ')?([\w.]+)")
_SCALE_TYPE = re.compile(r"(?:\bsf_dtype|Scale factor data type)\s*=[^,\n]*")
# The operations whose names say their type, so that it need not be an argument.
_OWN_TYPE = {"TF32": "tf32", "MXF4": "e2m1", "MXF4NVF4": "e2m1"}


def _types(text: str, operation: str) -> tuple[str, str, str] | None:
    """Of A, B and the accumulators."""
    named = _ACCUMULATOR.search(text)
    words = re.findall(r"\w+", _SCALE_TYPE.sub("", _ACCUMULATOR.sub("", text)))
    types = [name for word in words if word[-1].isalnum() and (name := known_type(word))]
    if operation in _OWN_TYPE:
        return _OWN_TYPE[operation], _OWN_TYPE[operation], "f32"
    if not types:
        return None
    accumulator = named and known_type(named[1])
    if not accumulator and len(types) > 1 and types[-1] in ("f16", "f32", "i32"):
        accumulator = types.pop()
    usual = "i32" if types[0] in ("i8", "u8") else "f32"
    return types[0], types[-1], accumulator or usual


def cpp_name(text: str) -> str | None:
    """None if the text is not a dense MMA operation of the DSL."""
    found = _OPERATION.search(text) or _PRINTED.search(text)
    if not found or "sparse" in text.lower():
        return None
    operation = found[1].replace("/", "")
    types, shape = _types(text.replace(found[0], ""), operation), _SHAPE.search(text)
    if types and operation == "Universal":
        return f"UniversalFMA<{CPP_TYPES[types[0]]}>"
    if not types or not shape:
        raise InputError(f"{found[0]} needs its types and its (M, N, K) in place of variables")
    (a, b, accumulator), (m, n, k) = types, map(int, shape.groups())
    if re.search("tcgen05|CtaGroup", text):
        vector = 0 if not operation.startswith("MX") else 16 if "NVF4" in operation else 32
        kind = next((name for name, each in KINDS.items() if a in each.types), "TF32")
        if vector:
            kind = "MXF4" if operation.startswith("MXF4") else "MXF8F6F4"
        if k != KINDS[kind].k:
            raise InputError(f"{found[0]} has K = {KINDS[kind].k}, not {k}")
        ctas = 2 if "CtaGroup.TWO" in text else 1
        return Umma(kind, a, b, accumulator, m, n, ctas, "Source.TMEM" in text, vector).name
    d, left, right = (name.upper().replace("I", "S") for name in (accumulator, a, b))
    if re.search("warpgroup|OperandSource", text):
        form = "RS" if "Source.RMEM" in text else "SS"
        return f"SM90_{m}x{n}x{k}_{d}{left}{right}_{form}{'' if ELEMENT_BITS[a] == 16 else '_TN'}"
    return f"SM{89 if a in ('e4m3', 'e5m2') else 80}_{m}x{n}x{k}_{d}{left}{right}{d}_TN"
