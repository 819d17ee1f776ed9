"""The workload of any problem whose reference is a function of named arrays."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite, prod
from typing import Any

import numpy as np

from tiletune.evaluator.bench.inputs.array_libraries import (
    mean_magnitude,
    running_on,
    store,
    to_array,
)
from tiletune.evaluator.bench.inputs.footprint import sets_to_outgrow_l2
from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import Matrix, numpy_type
from tiletune.evaluator.bench.inputs.workload import BenchWorkload, Case, Expected
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.kernels.user_kernel import ARRAY_OUTPUT, RNG, ArrayContract, ArraySpec, sizes_of
from tiletune.model.problems.problem import Problem

# Wider integers are seldom data, and are most often indices.
_WIDE_INTEGERS = (0, 7)


@dataclass(frozen=True)
class NamedArrays:
    read: Mapping[str, Matrix]
    written: Mapping[str, Matrix]
    # The first values of each output that the kernel also reads.
    initial: Mapping[str, Matrix]

    def inputs(self) -> Mapping[str, Matrix]:
        return self.read

    def outputs(self) -> Mapping[str, Matrix]:
        return self.written

    def reset(self) -> None:
        for name, matrix in self.written.items():
            if name in self.initial:
                matrix.copy_from(self.initial[name])
            else:
                matrix.poison()

    def by_argument(self) -> Mapping[str, Matrix]:
        return {**self.read, **self.written}

    def clone(self) -> "NamedArrays":
        return replace(
            self,
            read={name: each.clone() for name, each in self.read.items()},
            written={name: each.clone() for name, each in self.written.items()},
        )


class _Converted(dict[str, Any]):
    """Converts an input when a function first asks for it."""

    def __init__(self, convert: Callable[[str], Any]) -> None:
        self._convert = convert

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._convert(name))


class ArrayWorkload(BenchWorkload):
    """Each array is a matrix whose rows lie along its last axis."""

    def __init__(
        self,
        harness: Harness,
        problem: Problem,
        l2_bytes: int,
        seed: int,
        contract: ArrayContract | None = None,
    ) -> None:
        self.problem, self._harness = problem, harness
        self._contract = contract = contract or _contract_of(problem)
        self._shapes = contract.shapes(problem)
        self.is_in_place = not contract.outputs.keys().isdisjoint(contract.inputs)
        with running_on(contract.library, harness.stream):
            # Two sets of values show a kernel that keeps anything from its last call.
            other, _ = self._case("other random", np.random.default_rng([seed, 1]))
            self.random_case, first = self._case("random", np.random.default_rng([seed, 0]))
        self.cases = [other, self.random_case]
        self.bytes = sum(each.count * each.element_bytes for each in first.by_argument().values())
        if contract.touched_bytes:
            self.bytes = contract.touched_bytes(problem)
        # Every set holds the same values, so one reference serves them all.
        copies = range(1, sets_to_outgrow_l2(self.bytes, l2_bytes))
        self.rotation = [first, *(first.clone() for _ in copies)]

    def _case(self, name: str, rng: np.random.Generator) -> tuple[Case, NamedArrays]:
        contract, harness, shapes = self._contract, self._harness, self._shapes
        inputs: dict[str, Matrix] = {}
        arrays = _Converted(
            lambda each: to_array(inputs[each], shapes[each], contract.library, harness.stream)
        )
        values = ChainMap[str, Any]({**sizes_of(self.problem), RNG: rng}, arrays)
        for each, spec in contract.inputs.items():
            inputs[each] = self._matrix(shapes[each], spec.dtype)
            if spec.make:
                store(self._checked(each, spec.make(values)), inputs[each])
            else:
                self._fill(inputs[each], rng)
        answers = contract.function(values)
        expected, written = {}, {}
        for each, spec in contract.outputs.items():
            answer = self._checked(each, answers[each])
            expected[each] = self._expected(each, answer, spec.dtype)
            written[each] = self._matrix(answer.shape, spec.dtype)
        initial = {each: inputs.pop(each) for each in written if each in inputs}
        operands = NamedArrays(inputs, written, initial)
        operands.reset()
        checksums = {each: harness.checksum(matrix) for each, matrix in inputs.items()}
        return Case(name, operands, expected, checksums), operands

    def _matrix(self, shape: tuple[int, ...], dtype: str) -> Matrix:
        return self._harness.matrix(prod(shape[:-1]), prod(shape[-1:]), dtype)

    def _fill(self, matrix: Matrix, rng: np.random.Generator) -> None:
        if not ARRAY_TYPES[matrix.dtype].is_integer:
            self._harness.fill_normal(matrix, int(rng.integers(2**63)))
            return
        dtype = numpy_type(matrix.dtype)
        low, high = _WIDE_INTEGERS
        if matrix.element_bytes == 1:
            low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        matrix.write(rng.integers(low, high, matrix.count, dtype, endpoint=True))

    def _checked(self, name: str, array: Any) -> Any:
        if (shape := tuple(array.shape)) != self._shapes.get(name, shape):
            raise ValueError(
                f"the values for {name} have the shape {shape}, not {self._shapes[name]}"
            )
        return array

    def _expected(self, name: str, answer: Any, dtype: str) -> Expected:
        kind = ARRAY_TYPES[dtype]
        reference = self._matrix(answer.shape, dtype if kind.is_integer else "f32")
        store(answer, reference)
        if not isfinite(usual_size := mean_magnitude(answer)):
            raise ValueError(f"the reference gives NaN or infinity in {name} for random inputs")
        usual = kind.tolerance, kind.tolerance * usual_size
        return Expected(reference, *(self._contract.tolerance or usual))


def _contract_of(problem: Problem) -> ArrayContract:
    """The arrays and the NumPy reference that a kind declares."""
    operation = problem.operation
    inputs = {
        name: ArraySpec(each.dtype, partial(_shape_of, name))
        for name, each in problem.operands.items()
    }
    outputs = {ARRAY_OUTPUT: inputs.pop(ARRAY_OUTPUT)}

    def reference(values: Mapping[str, Any]) -> dict[str, Any]:
        return {ARRAY_OUTPUT: operation.reference(problem, {name: values[name] for name in inputs})}

    return ArrayContract(inputs, outputs, reference, operation.tolerance)


def _shape_of(name: str, problem: Problem) -> tuple[int, ...]:
    return problem.operands[name].shape
