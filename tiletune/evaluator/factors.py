"""The scalars that a GEMM is verified and timed with."""

# Powers of two keep the integer passes exact. No product of them is 1, so omitting one shows.
# Random gates pass the limit often enough to show a missing clamp.
FACTORS = {"alpha": -0.5, "beta": 2.0, "limit": 3.0}
SCALES = (0.125, 2.0)
