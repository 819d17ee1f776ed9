"""Tune it with `tiletune tune --kernel THIS_FILE --shape 1024x1024x1024`."""

import tiletune

kernel = tiletune.Kernel(
    source="triton_gemm_source.py",
    entry="gemm",
    computes=tiletune.Gemm("bf16"),
    # Each replaces what the launcher passes to the kernel.
    knobs={
        "BLOCK_M": [64, 128, 256],
        "BLOCK_N": [64, 128, 256],
        "BLOCK_K": [32, 64, 128],
        "num_warps": [4, 8],
        "num_stages": [3, 4, 5],
    },
    constraints={
        "a thread has at most 128 accumulators": (
            lambda BLOCK_M, BLOCK_N, num_warps: 128 * 32 * num_warps >= BLOCK_M * BLOCK_N
        ),
    },
    tile=lambda BLOCK_M, BLOCK_N: (BLOCK_M, BLOCK_N),
)
