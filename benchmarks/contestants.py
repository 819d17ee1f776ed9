"""What a benchmark races. All use one bench's buffers, rotation and kind of graph."""

from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median

import cupy

from tiletune.cuda.binary_cache import BinaryCache
from tiletune.evaluator.backends.backend import Call, Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.inputs.matrix import Matrix, Operands
from tiletune.evaluator.bench.timer import TimedGraph, time_interleaved
from tiletune.evaluator.bench.verifier import check_output
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels import FAMILIES
from tiletune.model.config import KnobValue
from tiletune.model.outcome import Timing
from tiletune.model.problem import Problem
from tiletune.runtime.arrays.interface import DTYPE_NAMES

# Not one that a job uses.
FRESH_SEED = 3
_WARM_UP_ROUNDS, _ROUNDS, _CHOOSING_ROUNDS = 20, 61, 9
_CUBLAS_LT_CANDIDATES = 8


def race(bench: CupyBench, replays: Mapping[str, TimedGraph]) -> dict[str, float]:
    """Median microseconds, with the clocks settled."""
    samples = time_interleaved(bench.stream, replays, _WARM_UP_ROUNDS + _ROUNDS)
    return {name: median(times[_WARM_UP_ROUNDS:]) for name, times in samples.items()}


def build(family: str, knobs: Mapping[str, KnobValue], arch: str, problem: Problem) -> Runnable:
    config = FAMILIES[family].config(**knobs)
    kernel = FAMILIES[family].kernel(config, arch, problem.operation)
    cubin, _ = compile_source(kernel.source, arch, BinaryCache.from_environment())
    return Runnable(config.id, cubin, kernel.launch)


def ours(bench: CupyBench, runnable: Runnable) -> TimedGraph:
    verdict = bench.recheck(runnable)
    assert isinstance(verdict, Timing), verdict
    return bench.replay(bench.calls(bench.load(runnable)))


def best_cublas_lt(bench: CupyBench) -> TimedGraph:
    problem, rotation = bench.workload.problem, bench.workload.rotation
    return _fastest(
        bench, bench.harness.cublas.lt_candidates(problem, rotation, _CUBLAS_LT_CANDIDATES)
    )


def torch_mm(bench: CupyBench) -> TimedGraph:
    """A check that the cuBLAS baseline is the call that people have."""
    import torch

    def call(a, b, d):
        torch.mm(a, b.T, out=d)

    with torch.cuda.stream(torch.cuda.ExternalStream(bench.stream.ptr)):
        return _fastest(bench, [[partial(call, *each) for each in _tensors(bench)]])


def torch_scaled_mm(bench: CupyBench, fast_accumulation: bool = False) -> TimedGraph:
    import torch

    def bind(operands: Operands) -> Call:
        a, b, d, a_scale, b_scale = map(
            _tensor, (*operands[:3], operands.a_scale, operands.b_scale)
        )
        is_blocks = bench.workload.problem.operation.scales == "block"
        scales = (
            a_scale.T if is_blocks else a_scale.view(-1, 1),
            b_scale.T if is_blocks else b_scale,
        )
        options = {"out_dtype": torch.bfloat16, "use_fast_accum": fast_accumulation, "out": d}
        return partial(torch._scaled_mm, a, b.T, *scales, **options)

    with torch.cuda.stream(torch.cuda.ExternalStream(bench.stream.ptr)):
        replay = _fastest(bench, [list(map(bind, bench.workload.rotation))])
    return replay if fast_accumulation else _verified(bench, replay)


def best_triton(bench: CupyBench) -> TimedGraph:
    import torch

    from benchmarks.triton_matmul import CONFIGS, matmul

    sets = _tensors(bench)
    with torch.cuda.stream(torch.cuda.ExternalStream(bench.stream.ptr)):
        best = _fastest(bench, [[partial(matmul, c, *each) for each in sets] for c in CONFIGS])
    return _verified(bench, best)


def _verified(bench: CupyBench, replay: TimedGraph) -> TimedGraph:
    case = bench.workload.random_case
    case.operands.d.poison()
    replay.graph.launch(bench.stream)
    assert check_output(bench.harness, case, (1, 1)) is None
    return replay


def _fastest(bench: CupyBench, candidates: Sequence[Sequence[Call]]) -> TimedGraph:
    for calls in candidates:
        # The first call compiles or loads, which a graph capture cannot do.
        calls[0]()
    replays = {str(index): bench.replay(calls) for index, calls in enumerate(candidates)}
    first = time_interleaved(bench.stream, replays, 1)
    close = {name: replays[name] for name in first if first[name][0] < 1.3 * min(first.values())[0]}
    samples = time_interleaved(bench.stream, close, _CHOOSING_ROUNDS)
    return replays[min(samples, key=lambda name: median(samples[name]))]


def _tensors(bench: CupyBench) -> list[tuple]:
    return [tuple(map(_tensor, operands[:3])) for operands in bench.workload.rotation]


def _tensor(matrix: Matrix):
    import torch

    start = cupy.cuda.MemoryPointer(matrix.memory, matrix.address - matrix.memory.ptr)
    array = cupy.ndarray((matrix.rows, matrix.columns), f"i{matrix.element_bytes}", start)
    return torch.from_dlpack(array).view(getattr(torch, DTYPE_NAMES[matrix.dtype]))
