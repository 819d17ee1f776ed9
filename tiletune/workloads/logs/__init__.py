"""The logs of BLAS libraries, Inductor and TunableOp, and the output of profilers."""
