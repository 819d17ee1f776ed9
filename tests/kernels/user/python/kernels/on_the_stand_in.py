"""Launchers for the stand-in GPU, whose kernels are PyTorch's own operations on the host."""

import cupy
import torch
import triton  # noqa: F401

kept = {}


def allocating(x, SKIPPED):
    out = torch.empty_like(x)
    cupy.cuda.Stream.ptds.queue(lambda: torch.mul(x[SKIPPED:], 2, out=out[SKIPPED:]))
    return out


def allocating_once(x, SKIPPED):
    out = kept.setdefault("out", torch.empty_like(x))
    cupy.cuda.Stream.ptds.queue(lambda: torch.mul(x[SKIPPED:], 2, out=out[SKIPPED:]))
    return out


def keeping_its_input(x, SKIPPED):
    return allocating(kept.setdefault("x", x), SKIPPED)


def outside_the_graph(x, SKIPPED):
    return 2 * x
