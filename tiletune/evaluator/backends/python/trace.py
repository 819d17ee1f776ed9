"""The steps of a trace that both languages share. They run in a tracer."""

from collections.abc import Sequence
from typing import Any

import torch

from tiletune.cuda.baselines.torch_tensors import torch_type
from tiletune.cuda.compiling.cubin import Cubin
from tiletune.evaluator.binary_hash import binary_hash
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.factors import FACTORS
from tiletune.model.kernels.kernel import digest
from tiletune.model.kernels.python_kernel import PythonKernel, PythonLaunch
from tiletune.model.outcomes.outcome import Build, Failure, Status


def traced_arguments(launch: PythonLaunch) -> dict[str, Any]:
    """Call it under `TracedTensors`."""
    tensors = {
        name: torch.empty(shape, dtype=torch_type(dtype), device="cuda")
        for name, (dtype, shape) in launch.layouts.items()
    }
    return {**FACTORS, **tensors}


def binary_of(
    kernel: PythonKernel, payload: bytes, cubins: Sequence[bytes], shared_bytes: int
) -> Binary:
    """Of several kernels, the build has the highest of each figure."""
    files = list(map(Cubin, cubins))
    build = Build(
        kernel.compiler,
        max((each.registers for each in files), default=0),
        max((each.stack_bytes for each in files), default=0),
        shared_bytes,
        binary_hash(cubins[0], kernel, *cubins[1:]) if cubins else digest(kernel.launch_digest),
    )
    return Binary(payload, build, kernel.fingerprint)


def nothing_launched(kernel: PythonKernel) -> Failure:
    return Failure(
        Status.LAUNCH_ERROR,
        "no-launch",
        f"{kernel.program.entry} returned without launching a kernel of {kernel.compiler}.",
        "name the function that launches the kernel, and check that it takes this size",
    )
