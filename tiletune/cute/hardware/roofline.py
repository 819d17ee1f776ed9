"""The least time that a GPU's peak rates allow."""

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.model.gpu import GpuModel
from tiletune.model.problems.operation import ELEMENT_BYTES
from tiletune.model.problems.problem import Problem


def peak_tflops(dtype: str, arch: str, gpu: GpuModel) -> float:
    """Of the tensor cores, at the highest clock."""
    per_clock = ARCHITECTURES[arch].flops_per_sm_clock * 2 / ELEMENT_BYTES[dtype]
    return per_clock * gpu.sm_count * gpu.clock_mhz / 1e6


def roofline_us(problem: Problem, arch: str, gpu: GpuModel) -> float | None:
    """The longer of the arithmetic at the highest clock, and of moving each operand once."""
    if not problem.flops:
        return None
    arithmetic_us = problem.flops / (1e6 * peak_tflops(problem.dtype, arch, gpu))
    return max(arithmetic_us, problem.bytes / (1000 * gpu.memory_gb_per_s))
