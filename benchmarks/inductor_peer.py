"""The matmul that Inductor's max-autotune chooses, as a peer on tiletune's bench.

Usage: python -m benchmarks.inductor_peer MxNxK compiles one size in bf16.

It has its default backends, cuBLAS and Triton, and also its persistent TMA template. The code that
`torch.compile` generates for a size is saved, and the bench runs that code.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from torch._inductor import config
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.utils import run_and_get_code

from benchmarks.scratch import alone_on, printing_failure
from benchmarks.torch_calls import bind_rotation, tensor, verified
from tiletune.cuda.baselines.torch_tensors import on_stream
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.inputs.matrix import Operands
from tiletune.evaluator.bench.timer import TimedGraph
from tiletune.model.problems.problem import Problem

_CACHE = Path(tempfile.gettempdir(), f"tiletune-inductor-{os.getuid()}-{torch.__version__}")
_DEADLINE_S = 300
# What each choice leaves in the generated code. The first that is found names it.
_MARKS = {
    "decompose_k_mm": "decompose-K",
    "tensor_descriptor": "Triton, persistent TMA",
    "triton_tem_": "Triton",
    "extern_kernels.": "cuBLAS",
}

# Each size has a process, so a pool of compilers in each would only crowd the cores.
config.compile_threads = 1


def warm(shapes: Sequence[str]) -> None:
    """Autotunes each size that has no saved code, in a process of its own.

    They take turns at timing, but also fill their inputs, so do not time anything else meanwhile.
    """

    def in_a_process(shape: str) -> None:
        with printing_failure(f"compiling {shape} with Inductor"):
            command = [sys.executable, "-m", __spec__.name, shape]
            done = subprocess.run(command, capture_output=True, text=True, timeout=_DEADLINE_S)
            if done.returncode:
                raise RuntimeError(done.stderr[-1500:])

    started = time.perf_counter()
    missing = [shape for shape in shapes if not _saved(shape).exists()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(in_a_process, missing))
    print(f"Inductor took {time.perf_counter() - started:.0f} s for {len(missing)} new sizes")


def choice(shape: str) -> str | None:
    """Which of its kernels it chose, or None if the size has not been compiled."""
    if not _saved(shape).exists():
        return None
    code = _saved(shape).read_text()
    return next((name for mark, name in _MARKS.items() if mark in code), "unknown")


def replay(bench: CupyBench) -> TimedGraph:
    """The verified graph of a size that `warm` has compiled."""
    generated = PyCodeCache.load(_saved(bench.workload.problem.shape).read_text())
    # The code allocates its own output. Each set of the rotation keeps its latest, so that the
    # outputs rotate beyond L2 as the other candidates' do.
    outputs: dict[int, torch.Tensor] = {}

    def run(key: int, a: torch.Tensor, b_transposed: torch.Tensor) -> None:
        outputs.pop(key, None)
        [outputs[key]] = generated.call([a, b_transposed])

    def bind(operands: Operands) -> Call:
        return partial(run, operands.d.address, tensor(operands.a), tensor(operands.b).T)

    calls, d = bind_rotation(bench, bind), bench.workload.rotation[0].d
    d_tensor = tensor(d)
    # This leaves PyTorch's allocator with all the memory that a capture will ask for.
    for call in calls * 2:
        call()

    def into_d() -> None:
        calls[0]()
        with on_stream(bench.stream.ptr):
            d_tensor.copy_(outputs[d.address])

    verified(bench, [into_d])
    return bench.replay(calls)


def generate_code(shape: str, device: str = "cuda") -> str:
    m, n, k = Problem.parse(shape).extents
    a, b = (torch.randn(rows, k, device=device, dtype=torch.bfloat16) for rows in (m, n))
    config.triton.enable_persistent_tma_matmul = True
    compiled = torch.compile(_mm, mode="max-autotune-no-cudagraphs", dynamic=False)
    # The candidates that are subgraphs generate code too, before the whole graph does.
    return run_and_get_code(compiled, a, b.T)[1][-1]


def _mm(a: torch.Tensor, b_transposed: torch.Tensor) -> torch.Tensor:
    return torch.mm(a, b_transposed)


def _saved(shape: str) -> Path:
    return _CACHE / f"{shape}.py"


def main(shape: str) -> None:
    gpu, time_on_gpu = find_gpus([0])[0], benchmarker.benchmark_gpu

    def in_turn(*arguments: object, **options: object) -> float:
        # A subgraph autotunes its own kernels while it is timed, and the lock is not reentrant.
        with alone_on(gpu), patch.object(benchmarker, "benchmark_gpu", time_on_gpu):
            return time_on_gpu(*arguments, **options)

    # All of Inductor's timings pass through here, and none of its compiling does.
    benchmarker.benchmark_gpu = in_turn
    code = generate_code(shape)
    _CACHE.mkdir(mode=0o700, exist_ok=True)
    _saved(shape).write_text(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
