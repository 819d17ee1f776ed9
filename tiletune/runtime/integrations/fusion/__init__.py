"""Runs the layers of a block that read one input as one GEMM."""
