"""Calls the kernels of reference.cu."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.evaluator.bench.inputs.harness import REFERENCE_TILE, SCALES, Harness, elements_of
from tiletune.evaluator.bench.inputs.matrix import Matrix
from tiletune.evaluator.bench.inputs.workload import Expected
from tiletune.evaluator.factors import FACTORS
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.experts import ACTIVATIONS, Experts


class Noise(NamedTuple):
    """How far a row of the down GEMM may be off: a share of its size, or of a least size."""

    share: float
    least_size: float


class ExpertsReference:
    """It rounds where the kernels do: after the activation, and after the down GEMM."""

    def __init__(self, harness: Harness, operation: Experts) -> None:
        self._harness, self._operation = harness, operation

    def expected(self, inputs: Mapping[str, Matrix], noise: Noise) -> Expected:
        x, operation, new = inputs["x"], self._operation, self._harness.matrix
        self._harness.stream.synchronize()
        ids = inputs["topk_ids"].read()
        pairs = np.flatnonzero((ids >= 0) & (ids < operation.experts))
        pairs = pairs[np.argsort(ids[pairs], kind="stable")]
        out, slack = new(x.rows, x.columns, "f32"), new(x.rows, x.columns, "f32")
        if not len(pairs):
            out.clear()
            slack.clear()
            return Expected(out, slack=slack)

        row_of_pair = np.full(len(ids), -1)
        row_of_pair[pairs] = np.arange(len(pairs))
        maps = self._upload(pairs // operation.top_k), self._upload(row_of_pair)
        rows = new(len(pairs), x.columns, "f32")
        self._run("gather_rows", elements_of(x), maps[0], elements_of(rows), x.columns)
        products = self._multiply(rows, inputs, "w13", ids[pairs])
        rows = new(len(pairs), inputs["w2"].columns, "f32")
        how = rows.columns, ACTIVATIONS.index(operation.activation), FACTORS["limit"]
        self._run("activate_rows", products, elements_of(rows), elements_of(x), *how)
        products, errors = self._multiply(rows, inputs, "w2", ids[pairs]), new(rows.rows, 1, "f32")
        self._run("row_errors", products, elements_of(errors), x.columns, *map(float, noise))
        self._run(
            "sum_rows",
            *(products, errors, maps[1], elements_of(inputs["topk_weights"])),
            *(elements_of(out), slack, elements_of(x), operation.top_k, x.columns),
        )
        return Expected(out, slack=slack)

    def grouped(self, x: Matrix, w: Matrix, group_of_row: NDArray[np.integer]) -> Matrix:
        """A grouped GEMM's products."""
        rows, same = self._harness.matrix(x.rows, x.columns, "f32"), self._upload(np.arange(x.rows))
        self._run("gather_rows", elements_of(x), same, elements_of(rows), x.columns)
        return self._multiply(rows, {"w": w}, "w", group_of_row)

    def scale_parts(self, matrix: Matrix, period: int, first: int, *factors: float) -> None:
        """Scales the `first` elements of every `period` by one factor, and the rest by another."""
        extents = np.uint64(period), np.uint64(first)
        self._run("scale_parts", elements_of(matrix), *extents, *map(float, factors))

    def _multiply(
        self, rows: Matrix, inputs: Mapping[str, Matrix], name: str, experts: NDArray[np.integer]
    ) -> Matrix:
        weights, scales = inputs[name], np.zeros(1, SCALES)
        n, k = weights.rows, weights.columns
        if scale := inputs.get(f"{name}_scale"):
            is_block = self._operation.scales == "block"
            self._run("round_to_e4m3", elements_of(rows), SCALE_BLOCK if is_block else k)
            strides = scale.rows * scale.columns, scale.columns, int(is_block)
            scales[0] = scale.address, SCALE_BLOCK if is_block else 1, *strides
        counts = np.bincount(experts, minlength=weights.batch)
        first_rows = self._upload(np.concatenate([[0], np.cumsum(counts)]))
        products = self._harness.matrix(rows.rows, n, "f32")
        grid = ceil(counts.max() / REFERENCE_TILE) * ceil(n / REFERENCE_TILE), weights.batch
        arguments = rows, elements_of(weights), products, first_rows, n, k, scales
        self._run("multiply_by_expert", *arguments, grid=grid)
        if bias := inputs.get(f"{name}_bias"):
            of_rows = self._upload(experts)
            self._run("add_expert_bias", elements_of(products), elements_of(bias), of_rows, n)
        return products

    def _upload(self, indices: NDArray[np.integer]) -> Matrix:
        matrix = self._harness.matrix(len(indices), 1, "i32")
        matrix.write(indices)
        return matrix

    def _run(self, name: str, *arguments: object, grid: tuple[int, ...] = ()) -> None:
        """It waits for the kernel, so that the caller may free its arguments."""
        function = self._harness.experts_module.get_function(name)
        self._harness.run(function, *map(_as_argument, arguments), grid=grid)
        self._harness.stream.synchronize()


def _as_argument(value: object) -> object:
    if isinstance(value, Matrix):
        return np.uint64(value.address)
    if type(value) is float:
        return np.float32(value)
    return np.int32(value) if type(value) is int else value
