"""The element types that a kernel's arrays may have."""

from typing import NamedTuple


class ArrayType(NamedTuple):
    bytes: int
    # What NumPy, with ml_dtypes, and PyTorch both call it.
    name: str
    # The relative error that an output may have. It allows fp32 sums in any order.
    tolerance: float = 0

    @property
    def is_integer(self) -> bool:
        return not self.tolerance


# In the order of `Type` in harness.cu.
ARRAY_TYPES = {
    "bf16": ArrayType(2, "bfloat16", 2.0**-7),
    "f16": ArrayType(2, "float16", 2.0**-10),
    "e4m3": ArrayType(1, "float8_e4m3fn", 2.0**-3),
    "tf32": ArrayType(4, "float32", 2.0**-10),
    "f32": ArrayType(4, "float32", 2.0**-14),
    "e5m2": ArrayType(1, "float8_e5m2", 2.0**-2),
    "bool": ArrayType(1, "bool"),
    "i8": ArrayType(1, "int8"),
    "u8": ArrayType(1, "uint8"),
    "i16": ArrayType(2, "int16"),
    "i32": ArrayType(4, "int32"),
    "u32": ArrayType(4, "uint32"),
    "i64": ArrayType(8, "int64"),
}
