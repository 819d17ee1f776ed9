"""The backends of kernels that are written in Python: Triton and CuTe DSL."""
