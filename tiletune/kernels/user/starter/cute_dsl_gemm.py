"""Tune it with `tiletune tune --kernel THIS_FILE --shape 1024x1024x1024`."""

import tiletune

kernel = tiletune.Kernel(
    source="cute_dsl_gemm_source.py",
    entry="gemm",
    computes=tiletune.Gemm("bf16"),
    # Each goes to the parameter of that name.
    knobs={
        "TILE": [(128, 128, 64), (128, 256, 64), (256, 128, 64)],
        "ATOM_LAYOUT": [(2, 1), (1, 2), (2, 2)],
        "SWIZZLE": ["K_SW128", "K_SW64", "K_INTER"],
        "STAGES": [2, 3, 4, 6],
    },
    baseline={"STAGES": 3},
    divisible_by=lambda TILE: TILE,
)
