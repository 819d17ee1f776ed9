"""A user's kernel, a few of whose configs give wrong results, crash or hang."""

import tiletune

# The ROWS, COLUMNS, WARPS and UNROLL of each defective config. An exhaustive search meets the
# wrong results early, and the crash and the hang late.
PLANTED = {
    (1, 1, 4, 1): "one_wrong_element",
    (1, 2, 4, 8): "one_wrong_element",
    (2, 4, 2, 1): "write_past_output",
    (8, 2, 4, 1): "illegal_address",
    (8, 4, 4, 1): "endless_loop",
}

kernel = tiletune.Kernel(
    source="defective_gemm.cu",
    entry="gemm",
    computes=tiletune.Gemm("f32", b_major="n"),
    arguments=["a", "b", "d", "m", "n", "k"],
    knobs={
        "ROWS": [1, 2, 4, 8],
        "COLUMNS": [1, 2, 4],
        "WARPS": [2, 4, 8],
        "UNROLL": [1, 8],
        "DEFECT": ["none", *dict.fromkeys(PLANTED.values())],
    },
    baseline={"ROWS": 2, "COLUMNS": 2, "WARPS": 4},
    constraints={
        "this defect is not planted in this config": (
            lambda ROWS, COLUMNS, WARPS, UNROLL, DEFECT: (
                DEFECT in ("none", PLANTED.get((ROWS, COLUMNS, WARPS, UNROLL)))
            )
        ),
    },
    divisible_by=lambda ROWS, COLUMNS, WARPS: (ROWS * WARPS, 32 * COLUMNS, 1),
    grid=lambda m, n, ROWS, COLUMNS, WARPS: (n // (32 * COLUMNS), m // (ROWS * WARPS)),
    block=lambda WARPS: (32, WARPS),
)
