"""All of a GEMM that its kernel is compiled for: everything but the sizes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tiletune.model.errors import InputError, one_of

ELEMENT_BYTES = {"bf16": 2, "f16": 2, "e4m3": 1, "tf32": 4, "f32": 4}
OUTPUT_DTYPES = {"bf16": "bf16", "f16": "f16", "e4m3": "bf16", "tf32": "f32"}
_DTYPE_ALIASES = {"bfloat16": "bf16", "fp16": "f16", "float16": "f16", "half": "f16", "fp8": "e4m3"}
_DTYPE_ALIASES |= {"fp32": "f32", "float32": "f32", "float": "f32"}

# Without one of these, e4m3 has one scale for all of A and one for all of B.
SCALE_TERMS = {"row_scales": "row", "block_scales": "block"}
SCALE_BLOCK = 128
# D = alpha * A Bᵀ + beta * C + bias[n]
EPILOGUE_TERMS = (*SCALE_TERMS, "alpha", "beta", "bias")


class Operation(NamedTuple):
    dtype: str = "bf16"
    out_dtype: str = "bf16"
    # The axis that is contiguous in memory.
    a_major: str = "k"
    b_major: str = "k"
    # "none", or terms joined by "+".
    epilogue: str = "none"
    # The name of a user's kernel, whose results stand apart from all others.
    kernel: str = ""

    @classmethod
    def of_no_gemm(cls, kernel: str) -> "Operation":
        return cls("", "", "", "", "", kernel)

    @classmethod
    def parse(
        cls,
        dtype: str = "bf16",
        a_major: str = "k",
        b_major: str = "k",
        epilogue: str | Iterable[str] = "none",
    ) -> "Operation":
        dtype = parse_dtype(dtype)
        majors = one_of("A major", a_major, ("k", "m")), one_of("B major", b_major, ("k", "n"))
        return cls(dtype, OUTPUT_DTYPES[dtype], *majors, _parse_epilogue(epilogue, dtype))

    @property
    def is_gemm(self) -> bool:
        return bool(self.dtype)

    @property
    def scales(self) -> str | None:
        """What each fp32 scale of A and B is for: a tensor, a row or a block."""
        if self.dtype != "e4m3" or self.kernel:
            return None
        return next((kind for term, kind in SCALE_TERMS.items() if self.has(term)), "tensor")

    def has(self, term: str) -> bool:
        return term in self.epilogue.split("+")

    def __str__(self) -> str:
        if self.kernel:
            return ", ".join(filter(None, (self.dtype, self.kernel)))
        majors = {"A": self.a_major, "B": self.b_major}
        unusual = [
            f"{name} {major.upper()}-major" for name, major in majors.items() if major != "k"
        ]
        return ", ".join([self.dtype, *unusual, *[self.epilogue] * (self.epilogue != "none")])


def parse_dtype(name: str, known: Iterable[str] = tuple(OUTPUT_DTYPES)) -> str:
    spelling = str(name).strip().lower().removeprefix("torch.")
    return one_of("type", _DTYPE_ALIASES.get(spelling, name), known)


def _parse_epilogue(given: str | Iterable[str], dtype: str) -> str:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = given if is_list else re.split(r"[+,]", str(given))
    terms = {one_of("epilogue term", name, (*EPILOGUE_TERMS, "none")) for name in names}
    if len(scales := sorted(terms & SCALE_TERMS.keys())) > 1:
        raise InputError(f"a problem has one kind of scale: give {' or '.join(scales)}")
    if scales and dtype != "e4m3":
        raise InputError(f"{scales[0]} are for FP8, not for {dtype}: add --dtype e4m3")
    return "+".join(term for term in EPILOGUE_TERMS if term in terms) or "none"
