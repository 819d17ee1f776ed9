"""Runs PyTorch's functions, and those of libraries built on it, on a bench's buffers and stream."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from tiletune.cuda.baselines.torch_tensors import on_stream, tensor_at
from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.inputs.matrix import Matrix, Operands
from tiletune.evaluator.bench.timer import TimedGraph
from tiletune.evaluator.bench.verifier import check_output
from tiletune.model.problems.kinds.dense import as_dense


def tensor(matrix: Matrix) -> torch.Tensor:
    """A view of the matrix as it is stored."""
    return tensor_at(matrix.address, matrix.dtype, (matrix.rows, matrix.columns))


def bind_rotation(bench: CupyBench, bind: Callable[[Operands], Call]) -> list[Call]:
    """One call for each set of the rotation, which runs on the bench's stream."""

    def run(call: Call) -> None:
        with on_stream(bench.stream.ptr):
            call()

    calls = [partial(run, bind(operands)) for operands in bench.workload.rotation]
    # The first call compiles or loads, which a graph capture cannot do.
    calls[0]()
    return calls


def verified(bench: CupyBench, calls: Sequence[Call]) -> Sequence[Call]:
    """Checks the first call against the bench's reference, from a graph, as it will be timed."""
    case, timed = bench.workload.random_case, bench.replay(calls[:1], 1)
    case.operands.reset()
    timed.graph.launch(bench.stream)
    if failure := check_output(bench.harness, case, (1, 1)):
        raise RuntimeError(failure.reason)
    return calls


def mm(bench: CupyBench) -> TimedGraph:
    """A check that the cuBLAS baseline is the call that people have."""

    def bind(operands: Operands) -> Call:
        a, b, d = map(tensor, (operands.a, operands.b, operands.d))
        return partial(torch.mm, a, b.T, out=d)

    return bench.replay(bind_rotation(bench, bind))


def scaled_mm(bench: CupyBench, fast_accum: bool = False) -> TimedGraph:
    is_blocks = as_dense(bench.workload.problem.operation).scales == "block"

    def bind(operands: Operands) -> Call:
        a, b, d = map(tensor, (operands.a, operands.b, operands.d))
        a_scale, b_scale = tensor(operands.a_scale), tensor(operands.b_scale)
        scales = (a_scale.T, b_scale.T) if is_blocks else (a_scale.view(-1, 1), b_scale)
        options = {"out_dtype": torch.bfloat16, "use_fast_accum": fast_accum, "out": d}
        return partial(torch._scaled_mm, a, b.T, *scales, **options)

    calls = bind_rotation(bench, bind)
    # PyTorch promises no bound on the error of fast accumulation.
    return bench.replay(calls if fast_accum else verified(bench, calls))
