"""The driver's names for the fields of a TMA descriptor."""

# By the bytes in a swizzle atom's row.
TMA_SWIZZLES = {16: "NONE", 32: "32B", 64: "64B", 128: "128B"}
# With TFLOAT32, TMA rounds fp32 to the nearest tf32, where the MMA would truncate it.
TMA_TYPES = {
    "bf16": "UINT16",
    "f16": "UINT16",
    "e4m3": "UINT8",
    "tf32": "TFLOAT32",
    "f32": "UINT32",
}
