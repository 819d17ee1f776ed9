"""All that tiletune needs to search the autotune list of triton_autotuned.py."""

import tiletune

kernel = tiletune.Kernel(
    source="triton_autotuned.py", entry="matmul", computes=tiletune.Gemm("bf16")
)
