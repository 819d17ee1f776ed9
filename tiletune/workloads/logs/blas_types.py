"""The names of element types in the logs of BLAS libraries."""

FNUZ_CAVEAT = "AMD's e4m3fnuz is listed as e4m3"

_TYPES = {"R_16BF": "bf16", "R_16F": "f16", "R_8F_E4M3": "e4m3", "R_32F": "f32", "R_64F": "f64"}
_TYPES |= {"R_8F_E5M2": "e5m2", "R_4F_E2M1": "e2m1", "R_8I": "int8", "R_32I": "int32"}
# As hipblaslt-bench takes them.
_TYPES |= {"bf16_r": "bf16", "f16_r": "f16", "f8_r": "e4m3", "f32_r": "f32", "f64_r": "f64"}
_TYPES |= {"bf8_r": "e5m2", "i8_r": "int8", "i32_r": "int32"}


def blas_type(name: str) -> str:
    """Our name of the type, or else the library's own."""
    plain = name.removeprefix("CUDA_").replace("_FNUZ", "").replace("_fnuz", "")
    return _TYPES.get(plain, name)
