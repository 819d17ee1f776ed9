"""Reads what a user's kernel computes, which its output is verified against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from tiletune.kernels.user.definition import Gemm, Reference, Tolerance
from tiletune.kernels.user.formula import Formula
from tiletune.kernels.user.places import Place
from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.kernels.user_kernel import (
    ARRAY_OUTPUT,
    BATCH,
    RNG,
    SIZES,
    STREAM,
    ArrayContract,
    ArraySpec,
    Contract,
    GemmContract,
    sizes_of,
)
from tiletune.model.problems.kinds.dense import SCALE_TERMS, Dense, as_dense
from tiletune.model.problems.kinds.opaque import Opaque
from tiletune.model.problems.operation import ELEMENT_BYTES, OUTPUT_DTYPES, Operation, parse_dtype
from tiletune.model.problems.problem import Problem

_PLAIN_TYPES = ("f32", "f16", "bf16")
_LEADING_DIMENSIONS = ("lda", "ldb", "ldd")
_LIBRARIES = ("numpy", "cupy", "torch")
_TYPE_NAMES = {each.name: dtype for dtype, each in ARRAY_TYPES.items()}
# The arguments that each term of a GEMM's epilogue adds.
_TERM_ARGUMENTS = {
    **dict.fromkeys(SCALE_TERMS, ("a_scale", "b_scale")),
    **{"alpha": ("alpha",), "beta": ("beta", "c"), "bias": ("bias",)},
}


@dataclass(frozen=True)
class Computation:
    operation: Operation
    contract: Contract
    # Those of m, n and k that a problem gives.
    sizes: tuple[str, ...]
    # What the bench supplies: arrays, and a GEMM's alpha and beta.
    arrays: tuple[str, ...]
    outputs: tuple[str, ...]
    # A text that changes whenever the expected output may change.
    meaning: str
    reads_batch: bool = False

    @property
    def numbers(self) -> tuple[str, ...]:
        """What an argument may name, beside the arrays."""
        return (*self.sizes, BATCH, *(_LEADING_DIMENSIONS if self.operation.is_gemm else ()))

    def numbers_of(self, problem: Problem) -> dict[str, int]:
        sizes = {name: size for name, size in sizes_of(problem).items() if name not in self.arrays}
        if not isinstance(self.contract, GemmContract):
            return sizes
        dense = as_dense(self.operation)
        majors = dense.a_major, dense.b_major, self.contract.d_major
        return sizes | {ld: sizes[x] for ld, x in zip(_LEADING_DIMENSIONS, majors, strict=True)}

    def layouts(self, problem: Problem) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and stored shape of each array whose shape is declared."""
        contract = self.contract
        if isinstance(contract, ArrayContract):
            specs = {**contract.inputs, **contract.outputs}
            return {n: (specs[n].dtype, shape) for n, shape in contract.shapes(problem).items()}
        batch = (problem.batch,) if problem.batch > 1 else ()
        stored = {name: problem.stored(name) for name in problem.operands}
        if contract.d_major == "m":
            stored["d"] = problem.n, problem.m, stored["d"][2]
        for name, shape in zip(("a_scale", "b_scale"), problem.scale_shapes, strict=False):
            stored[name] = (*shape, "f32")
        layouts = {name: (each[2], (*batch, *each[:2])) for name, each in stored.items()}
        bias = {"bias": (stored["d"][2], (problem.n,))} if "bias" in self.arrays else {}
        return {**layouts, **bias}


def counts(value: Any, most: int = 3, least: int = 1, limit: int = 2**31) -> tuple[int, ...]:
    """Reads one whole number, or a tuple of up to `most`."""
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    in_range = all(isinstance(item, Integral) and least <= int(item) < limit for item in items)
    if not in_range or not 1 <= len(items) <= most:
        kind = f"1 to {most} whole numbers" if most > 1 else "a whole number"
        raise InputError(f"it must be {kind} from {least} to {limit - 1:,}, not {value!r:.80}")
    return tuple(map(int, items))


def read_computation(computes: object, name: str, place: Place) -> Computation:
    if isinstance(computes, Gemm):
        return _gemm(computes, name)
    if isinstance(computes, Reference):
        return _ReferenceReader(computes, place).computation(name)
    raise InputError(f"give a tiletune.Gemm or a tiletune.Reference, not {computes!r:.60}")


def _gemm(gemm: Gemm, name: str) -> Computation:
    dtype = parse_dtype(gemm.dtype, ELEMENT_BYTES)
    scaled = {"dtype": dtype} if dtype in OUTPUT_DTYPES else {}
    operation = replace(
        Dense.parse(a_major=gemm.a_major, b_major=gemm.b_major, epilogue=gemm.epilogue, **scaled),
        dtype=dtype,
        out_dtype=parse_dtype(gemm.out_dtype or OUTPUT_DTYPES.get(dtype, dtype), _PLAIN_TYPES),
        kernel=name,
    )
    if operation.gate:
        raise InputError(f"a tiletune.Gemm has no {operation.gate}: give a tiletune.Reference")
    contract = GemmContract(
        one_of("D major", gemm.d_major, "nm"),
        parse_dtype(gemm.accumulator, ("f32", "f16")),
        _tolerance(gemm.tolerance),
    )
    added = [
        each for term in filter(operation.has, _TERM_ARGUMENTS) for each in _TERM_ARGUMENTS[term]
    ]
    if added and contract.d_major == "m":
        raise InputError('an epilogue needs d_major="n": for any other, give a tiletune.Reference')
    return Computation(operation, contract, SIZES, ("a", "b", "d", *added), ("d",), repr(contract))


class _ReferenceReader:
    def __init__(self, reference: Reference, place: Place) -> None:
        self._reference, self._place = reference, place
        self._formulas: list[Formula[Any]] = []

    def computation(self, name: str) -> Computation:
        reference = self._reference
        if (reference.out_dtype is None) == (reference.outputs is None) or reference.outputs == {}:
            raise InputError("give out_dtype for one output named out, or else name the outputs")
        declared = reference.outputs or {ARRAY_OUTPUT: str(reference.out_dtype)}
        if not isinstance(declared, Mapping):
            raise InputError('give each output a type, as in outputs={"y": "bf16"}')
        reserved = {*SIZES, STREAM, *(() if reference.outputs else [ARRAY_OUTPUT])}
        if taken := reserved.intersection([*reference.inputs, *(reference.outputs or ())]):
            raise InputError(f"an array cannot be named {taken.pop()}")
        inputs: dict[str, ArraySpec] = {}
        for array, spec in reference.inputs.items():
            inputs[array] = self._input(array, spec, list(inputs))
        outputs = {array: self._output(array, spec, inputs) for array, spec in declared.items()}
        read = partial(_outputs_of, list(outputs))
        function = self._formula("the reference", reference.function, list(inputs), read)
        library = one_of("library", reference.library, _LIBRARIES)
        tolerance = _tolerance(reference.tolerance)

        used = {name for each in self._formulas for name in each.reads} - inputs.keys()
        types = [each.dtype for each in inputs.values()]
        output_types = {array: each.dtype for array, each in outputs.items()}
        # One output named `out` is spelled as release 0.1.0 did, so that its results stay current.
        results = output_types if reference.outputs else output_types[ARRAY_OUTPUT]
        return Computation(
            Opaque(kernel=name),
            ArrayContract(inputs, outputs, function, tolerance, library),
            SIZES[: max((SIZES.index(each) for each in used if each in SIZES), default=0) + 1],
            tuple({**inputs, **outputs}),
            tuple(outputs),
            repr([types, results, tolerance, *(each.meaning for each in self._formulas)]),
            BATCH in used,
        )

    def _formula(
        self, field: str, given: Any, arrays: Sequence[str], read: Any, *on_request: str
    ) -> Formula[Any]:
        names = [*arrays, *SIZES]
        self._formulas.append(Formula(field, self._place, given, names, read, [BATCH, *on_request]))
        return self._formulas[-1]

    def _shape(self, array: str, given: Any) -> partial[tuple[int, ...]]:
        formula = self._formula(f"the shape of {array}", given, [], partial(counts, most=8))
        return partial(_shape_for, formula)

    def _input(self, array: str, spec: Any, earlier: Sequence[str]) -> ArraySpec:
        if not isinstance(spec, tuple | list) or len(spec) not in (2, 3):
            raise InputError(f'give {array} a type and a shape, as in ("f32", lambda m, n: (m, n))')
        dtype, shape, *makers = spec
        shaped = self._shape(array, shape)
        made = (
            self._formula(f"the values of {array}", each, earlier, _array, RNG) for each in makers
        )
        return ArraySpec(_array_type(dtype), shaped, *made)

    def _output(self, array: str, spec: Any, inputs: Mapping[str, ArraySpec]) -> ArraySpec:
        dtype, *shapes = spec if isinstance(spec, tuple | list) and len(spec) == 2 else [spec]
        dtype = _array_type(dtype)
        if array in inputs and inputs[array].dtype != dtype:
            raise InputError(f"{array} is updated in place, so its type is {inputs[array].dtype}")
        return ArraySpec(dtype, self._shape(array, *shapes) if shapes else None)


def _array_type(given: object) -> str:
    spelling = str(given).strip().lower().removeprefix("torch.")
    return parse_dtype(_TYPE_NAMES.get(spelling, str(given)), ARRAY_TYPES)


def _shape_for(shape: Formula[tuple[int, ...]], problem: Problem) -> tuple[int, ...]:
    return shape(sizes_of(problem))


def _outputs_of(names: Sequence[str], value: Any) -> dict[str, Any]:
    if len(names) == 1 and not isinstance(value, Mapping):
        value = [value]
    if isinstance(value, tuple | list) and len(value) == len(names):
        value = dict(zip(names, value, strict=True))
    if not isinstance(value, Mapping) or not value.keys() >= set(names):
        raise InputError(f"it must return {', '.join(names)}, as a tuple or a dict")
    return {name: _array(value[name]) for name in names}


def _array(value: Any) -> Any:
    # CuPy's arrays and PyTorch's tensors are taken as they are.
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "fiubV" or not array.size:
        raise InputError(f"it must return an array of numbers, not {value!r:.60}")
    return array


def try_reference(contract: ArrayContract, problems: Sequence[Problem]) -> None:
    """Calls a NumPy reference once, so that an error in it shows before any worker starts."""
    problem = min(problems, key=lambda each: sum(map(prod, contract.shapes(each).values())))
    if contract.library != "numpy":
        return
    shapes = contract.shapes(problem)
    values: dict[str, Any] = {**sizes_of(problem), RNG: np.random.default_rng(0)}
    with np.errstate(all="ignore"):
        for name, spec in contract.inputs.items():
            filler = 0 if ARRAY_TYPES[spec.dtype].is_integer else 1.0
            values[name] = spec.make(values) if spec.make else np.broadcast_to(filler, shapes[name])
        arrays = {**values, **contract.function(values)}
    for name, shape in shapes.items():
        if (found := tuple(arrays[name].shape)) != shape:
            raise InputError(f"{name} is declared as {shape} at {problem.shape}, but is {found}")


def _tolerance(given: Tolerance) -> tuple[float, float] | None:
    if given is None:
        return None
    pair = tuple(given) if isinstance(given, tuple | list) else (given, given)
    if len(pair) != 2 or not all(isinstance(x, Real) and 0 <= float(x) < inf for x in pair):
        raise InputError(f"tolerance is a number from 0 up, or (relative, absolute), not {given!r}")
    return float(pair[0]), float(pair[1])
