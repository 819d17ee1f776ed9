"""Calls the kernels of harness.cu."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from tiletune.cuda.baselines.gate import GateKernels, gate_source
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.bench.inputs.cublas import Cublas
from tiletune.evaluator.bench.inputs.matrix import Matrix, Operands
from tiletune.evaluator.bench.inputs.workload import Expected
from tiletune.evaluator.compiler import compile_source
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.problems.kinds.dense import GATE_TERMS, SCALE_BLOCK, as_dense
from tiletune.model.problems.kinds.quantized_weights import QuantizedWeights
from tiletune.model.problems.problem import Problem

_THREADS = 256
_BLOCKS_PER_SM = 8
REFERENCE_TILE = 128
_TALLY_BYTES = 16
_MAX_TALLIES = 2
# A kernel has at most 4,096 pointers among its parameters, and an output takes three checks.
_MOST_CHECKS = 3 * 4096
# Enough for the longest rotation.
_MOST_GRAPHS = 256
_TYPES = tuple(ARRAY_TYPES)
_ELEMENTS = np.dtype([("data", np.uint64), ("count", np.uint64), ("type", np.uint64)])
SCALES = np.dtype([(name, np.uint64) for name in ("data", "rows", "batch", "row", "k")])


class ElementCount(NamedTuple):
    found: int
    first: int


class Harness:
    def __init__(
        self, gpu: Gpu, binaries: BinaryCache, stream: cupy.cuda.Stream | None = None
    ) -> None:
        self.stream = stream or cupy.cuda.Stream(non_blocking=True)
        self._arch, self._binaries = gpu.arch, binaries
        self._module = self._load("harness.cu")
        self._blocks = gpu.model.sm_count * _BLOCKS_PER_SM
        self._tallies = cupy.cuda.Memory(_MOST_CHECKS * _MAX_TALLIES * _TALLY_BYTES)
        self._checks = lru_cache(_MOST_GRAPHS)(self._capture_checks)
        self._unrelated = cupy.cuda.Memory(2 * gpu.l2_bytes)

    @cached_property
    def cublas(self) -> Cublas:
        """One handle and its workspaces serve every workload."""
        return Cublas(self.stream)

    @cached_property
    def gate_kernels(self) -> GateKernels:
        return GateKernels(compile_source(gate_source(), self._arch, self._binaries)[0])

    @cached_property
    def experts_module(self) -> cupy.cuda.Module:
        return self._load("harness.cu", "experts/reference.cu")

    def flush_l2(self) -> None:
        """Flushes L2 by reading.

        An evict-first kernel would otherwise reuse the last one's lines.
        """
        words = np.uint64(self._unrelated.ptr), np.uint64(self._unrelated.size // 8)
        self._launch("checksum", *words, np.uint64(self._tallies.ptr))

    def matrix(self, rows: int, columns: int, dtype: str, batch: int = 1) -> Matrix:
        return Matrix(rows, columns, dtype, self.stream, batch)

    def fill_constant(self, matrix: Matrix, value: float) -> None:
        self._launch("fill_constant", elements_of(matrix), np.float32(value))

    def fill_integers(self, matrix: Matrix, seed: int, limit: int, density: float) -> None:
        options = np.uint64(seed), np.int32(limit), np.float32(density)
        self._launch("fill_integers", elements_of(matrix), *options)

    def fill_normal(self, matrix: Matrix, seed: int) -> None:
        self._launch("fill_normal", elements_of(matrix), np.uint64(seed))

    def fill_packed(
        self,
        blocks: Matrix,
        weights: QuantizedWeights,
        seed: int,
        is_exact: bool,
        parts: int = 1,
        shifts: tuple[int, int] = (0, 0),
    ) -> None:
        """Each row of `blocks` is a block of 4-bit weights.

        Its equal `parts` take turns to have their scales multiplied by two to each of `shifts`.
        """
        scales = weights.layout.scales
        self._launch(
            "fill_packed",
            *(np.uint64(blocks.address), np.uint64(blocks.rows), np.uint32(blocks.columns // 4)),
            *(np.uint32((scales.stop - scales.start) // 4), np.uint64(_TYPES.index(weights.dtype))),
            *(np.bool_(weights.weights == "mxfp4"), np.bool_(is_exact), np.uint64(seed)),
            *(np.uint64(blocks.rows // parts), *map(np.int32, shifts)),
        )

    def multiply(self, problem: Problem, operands: Operands, sum_dtype: str) -> Matrix:
        """The reference product, with the scales if there are any."""
        (m, n, _), operation, (a, b) = problem.extents, as_dense(problem.operation), operands[:2]
        d = self.matrix(m, n, "f32", problem.batch)
        self._launch(
            f"multiply_{sum_dtype}",
            *(
                elements_of(a),
                elements_of(b),
                np.uint64(d.address),
                *map(np.int32, problem.extents),
            ),
            *(np.bool_(operation.a_major == "k"), np.bool_(operation.b_major == "k")),
            *_scales(problem, operands),
            blocks=problem.batch * -(-m // REFERENCE_TILE) * -(-n // REFERENCE_TILE),
        )
        return d

    def apply_epilogue(
        self, d: Matrix, scale: float, beta: float, c: Matrix | None, bias: Matrix | None
    ) -> None:
        factors = np.float32(scale), np.float32(beta)
        self._launch("apply_epilogue", elements_of(d), *factors, elements_of(c), elements_of(bias))

    def apply_gate(self, product: Matrix, gate: str, sum_error: float) -> Expected:
        """What a gate makes of a product whose elements may each be off by `sum_error`."""
        width = product.columns // 2
        d, slack = (self.matrix(product.rows, width, "f32", product.batch) for _ in range(2))
        self._launch(
            "apply_gate",
            *(np.uint64(product.address), elements_of(d), np.uint64(slack.address)),
            *(np.int32(width), np.int32(GATE_TERMS.index(gate)), np.float32(sum_error)),
        )
        # The caller may now free the product.
        self.stream.synchronize()
        return Expected(d, slack=slack)

    def compare(self, d: Matrix, expected: Expected) -> tuple[ElementCount, ElementCount]:
        """The wrong elements, and those of them that were never written."""
        wrong, unwritten = self._count("compare", elements_of(d), *_against(expected))
        return wrong, unwritten

    def count_by_tile(
        self, d: Matrix, expected: Expected, tile: tuple[int, int]
    ) -> tuple[NDArray[np.uint32], int]:
        """The wrong elements in each tile, with a batch's added up, and the NaNs among them."""
        counts = self.matrix(-(-d.rows // tile[0]), -(-d.columns // tile[1]), "f32")
        counts.clear()
        extents = map(np.int32, (d.rows, d.columns, *tile))
        nans, _ = self._count(
            "count_by_tile",
            elements_of(d),
            *_against(expected),
            *extents,
            np.uint64(counts.address),
        )
        return counts.read().view(np.uint32).reshape(counts.rows, counts.columns), nans.found

    def find_strays(self, matrix: Matrix) -> ElementCount:
        """Counts writes to the guard bands. `first` is in elements from the matrix's start."""
        found, firsts, size = 0, [], matrix.element_bytes
        for start, count in _guard_bands(matrix):
            band, _ = self._count("find_strays", _span(start, count, matrix.dtype))
            found += band.found
            if band.found:
                firsts.append((start - matrix.address) // size + band.first)
        return ElementCount(found, min(firsts, default=0))

    def all_pass(
        self, outputs: Sequence[tuple[Matrix, Expected]], inputs: Sequence[tuple[Matrix, int]]
    ) -> bool:
        """Whether `find_strays`, `compare` and `checksum` would all find nothing wrong.

        It takes one graph and one wait, where they take a launch and a wait each.
        """
        spans = tuple((span, d.dtype) for d, _ in outputs for span in _guard_bands(d))
        compared = tuple((d.address, d.count, d.dtype, _against(each)) for d, each in outputs)
        summed = tuple((matrix.memory.ptr, matrix.memory.size) for matrix, _ in inputs)
        graph, tallies = self._checks(spans, compared, summed)
        self._clear_tallies(tallies)
        graph.launch(self.stream)
        found = [each.found for each in self._read_tallies(tallies)[::_MAX_TALLIES]]
        return found == [0] * (len(spans) + len(compared)) + [checksum for _, checksum in inputs]

    def _capture_checks(
        self,
        spans: Sequence[tuple[tuple[int, int], str]],
        compared: Sequence[tuple[int, int, str, tuple[object, ...]]],
        summed: Sequence[tuple[int, int]],
    ) -> tuple[cupy.cuda.Graph, int]:
        """The graph holds only addresses, so it serves whatever arrays lie there."""
        launches = [
            *(("find_strays", _span(*span, dtype)) for span, dtype in spans),
            *(("compare", _span(at, n, dtype), *against) for at, n, dtype, against in compared),
            *(("checksum", np.uint64(start), np.uint64(size // 8)) for start, size in summed),
        ]
        assert len(launches) <= _MOST_CHECKS
        self.stream.begin_capture()
        try:
            for place, (name, *arguments) in enumerate(launches):
                tally = self._tallies.ptr + place * _MAX_TALLIES * _TALLY_BYTES
                self._launch(str(name), *arguments, np.uint64(tally))
        finally:
            graph = self.stream.end_capture()
        return graph, len(launches) * _MAX_TALLIES

    def checksum(self, matrix: Matrix) -> int:
        """A checksum of the matrix and its guard bands."""
        memory = matrix.memory
        return self._count("checksum", np.uint64(memory.ptr), np.uint64(memory.size // 8))[0].found

    def run(self, function: Any, *arguments: object, grid: tuple[int, ...] = ()) -> None:
        """Without a grid, the kernel must loop over its elements."""
        function(grid or (self._blocks,), (_THREADS,), arguments, stream=self.stream)

    def _load(self, *names: str) -> cupy.cuda.Module:
        source = "\n".join(files(__package__).joinpath(name).read_text("utf-8") for name in names)
        module = cupy.cuda.Module()
        module.load(compile_source(source, self._arch, self._binaries)[0])
        return module

    def _launch(self, name: str, *arguments: object, blocks: int | None = None) -> None:
        self.run(self._module.get_function(name), *arguments, grid=(blocks,) if blocks else ())

    def _count(self, name: str, *arguments: object) -> list[ElementCount]:
        self._clear_tallies(_MAX_TALLIES)
        self._launch(name, *arguments, np.uint64(self._tallies.ptr))
        return self._read_tallies(_MAX_TALLIES)

    def _clear_tallies(self, count: int) -> None:
        size = count * _TALLY_BYTES
        cupy.cuda.runtime.memsetAsync(self._tallies.ptr, 0xFF, size, self.stream.ptr)

    def _read_tallies(self, count: int) -> list[ElementCount]:
        self.stream.synchronize()
        host, runtime = np.empty((count, 2), np.uint64), cupy.cuda.runtime
        runtime.memcpy(host.ctypes.data, self._tallies.ptr, host.nbytes, runtime.memcpyDeviceToHost)
        return [ElementCount((count + 1) % 2**64, first) for count, first in host.tolist()]


def _guard_bands(matrix: Matrix) -> list[tuple[int, int]]:
    """The address of each, and its length in elements."""
    memory = matrix.memory
    bands = (memory.ptr, matrix.address), (matrix.end, memory.ptr + memory.size)
    return [(start, (end - start) // matrix.element_bytes) for start, end in bands]


def _against(expected: Expected) -> tuple[object, ...]:
    reference, relative, absolute, slack = expected
    tolerance = np.float32(relative), np.float32(absolute)
    return np.uint64(reference.address), *tolerance, np.uint64(slack.address if slack else 0)


def _scales(problem: Problem, operands: Operands) -> list[object]:
    a, b = operands.a_scale, operands.b_scale
    if not a or not b:
        return [np.zeros(1, SCALES)] * 2
    # The rows that share a scale, then the strides of a batch, of such rows, and of a block of K.
    layouts = {
        "tensor": ((1, 0, 0, 0), (1, 0, 0, 0)),
        "row": ((1, a.columns, 1, 0), (1, b.columns, 1, 0)),
        "block": (
            (1, a.rows * a.columns, 1, a.columns),
            (SCALE_BLOCK, b.rows * b.columns, b.columns, 1),
        ),
    }[str(as_dense(problem.operation).scales)]
    return [
        np.array([(matrix.address, *layout)], SCALES)
        for matrix, layout in zip((a, b), layouts, strict=True)
    ]


def _span(address: int, count: int, dtype: str) -> object:
    return np.array([(address, count, _TYPES.index(dtype))], _ELEMENTS)


def elements_of(matrix: Matrix | None) -> object:
    return _span(matrix.address, matrix.count, matrix.dtype) if matrix else _span(0, 0, "f32")
