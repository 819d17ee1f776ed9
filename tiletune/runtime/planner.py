"""Decides what runs a call: a tuned kernel, or cuBLAS."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cuda.baselines.cublas_library import DATA_TYPES
from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import GATE_TERMS, as_dense
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.device import Device, device_at
from tiletune.runtime.packing.plans import Dequantizer, DequantizingPlan
from tiletune.runtime.products.operands import Terms, Views, as_dequantized, problem_of
from tiletune.runtime.products.plans import (
    CallPlan,
    CublasLtPlan,
    EmptyPlan,
    KernelPlan,
    LibraryPlan,
)
from tiletune.runtime.products.unfused import GateKernelPlan, UnfusedPlan
from tiletune.runtime.sources import Source
from tiletune.runtime.workspaces import capture_of

# Up to here an FP8 GEMM waits for its weights, so promotion costs less than a tuned kernel gains.
# Above, cuBLAS with fast accumulation is the likelier to win.
_MOST_MEMORY_BOUND_TOKENS = 128

_FIRST_SEEN_IN_CAPTURE = "this layer was first seen in a graph capture, where nothing is compiled"
_CAN_HANG = (
    "this bundle's split-K kernels can hang on a shared GPU, so cuBLAS runs in their place: run "
    "`tiletune refresh`, then `tiletune export bundle`"
)


@dataclass(frozen=True)
class Choice:
    """What runs for one kind of call.

    Attributes:
        problem: The size, type and epilogue of the GEMM that runs, as text. It names a gate only if
            that is fused.
        runs: "tiletune" or "cublas". Off the GPU, "cublas" means the array library's own product.
            An expert layer has "pytorch" in its place.
        config_id: The tuned config, or None.
        reason: Why, in words.
    """

    problem: str
    runs: Literal["tiletune", "cublas", "pytorch"]
    config_id: str | None
    reason: str


class Decision(NamedTuple):
    choice: Choice
    plan: CallPlan
    # Whether it may be cached. A later call, outside a graph capture, may do better.
    is_final: bool = True


def decide(
    source: Source, arrays: Arrays, terms: Terms, *given: Array, packed: Layer | None = None
) -> Decision:
    """Packed weights are planned for as the matrix that they stand for."""
    for name, array in zip(Views._fields, given, strict=True):
        if not isinstance(array, arrays.TYPE) and (array is not None or name == "w"):
            raise InputError(
                f"x is a {arrays.TYPE.__name__}, and {name} is a {type(array).__name__}"
            )
    views = Views(*(None if each is None else arrays.view(each) for each in given))  # type: ignore[arg-type]
    if packed:
        views = as_dequantized(views, packed)
    problem = problem_of(views, views.x.dtype == "f32" and arrays.allows_tf32(), terms)
    left_to_library = partial(_left_to_library, arrays, views, problem, packed)
    if 0 in problem.extents:
        return left_to_library("there is nothing to multiply")
    if views.x.device is None:
        if as_dense(problem.operation).scales:
            raise InputError("FP8 needs an NVIDIA GPU, and x is not on one")
        return left_to_library("the arrays are not on an NVIDIA GPU")
    if problem.dtype not in DATA_TYPES:
        return left_to_library(f"there are no kernels for {problem.dtype}")
    planner = _Planner(source, arrays, device_at(views.x.device), views, packed)
    return planner.decide(problem)._replace(is_final=planner.is_final)


def _left_to_library(
    arrays: Arrays, views: Views, problem: Problem, packed: Layer | None, reason: str
) -> Decision:
    plain = _without(problem, *GATE_TERMS)
    plan: CallPlan = EmptyPlan(arrays, views, plain) if 0 in plain.extents else LibraryPlan(arrays)
    if packed and 0 not in plain.extents:
        plan = DequantizingPlan(Dequantizer(arrays, packed, views.w), plan)
    if plain != problem:
        plan = UnfusedPlan(arrays, views, problem, plan)
    return Decision(Choice(str(_as_packed(plain, packed)), "cublas", None, reason), plan)


def _as_packed(problem: Problem, packed: Layer | None) -> Problem:
    if not packed:
        return problem
    return problem.doing(replace(packed.operation, epilogue=problem.operation.epilogue))


def _without(problem: Problem, *terms: str) -> Problem:
    return problem.doing(as_dense(problem.operation).without(*terms))


def unfused_choice(product: Choice, why: str) -> Choice:
    reason = f"the gate runs after the product, because {why}. For the product, {product.reason}"
    return replace(product, reason=reason)


class _NoKernel(NamedTuple):
    reason: str
    is_cublas_faster: bool = False


class _Planner:
    """Decides one call on a GPU."""

    def __init__(
        self, source: Source, arrays: Arrays, device: Device, views: Views, packed: Layer | None
    ) -> None:
        self._source, self._arrays, self._device, self._views = source, arrays, device, views
        self._packed = packed
        with device.entered():
            self._may_compile = capture_of(arrays.stream(device.index)) is None
        self.is_final = True

    def decide(self, problem: Problem) -> Decision:
        found = self._find_kernel(problem)
        if isinstance(found, Decision):
            return found
        operation = as_dense(problem.operation)
        may_promote = problem.m <= _MOST_MEMORY_BOUND_TOKENS and not found.is_cublas_faster
        if operation.has("fast_accum") and may_promote:
            promoting = self._find_kernel(_without(problem, "fast_accum"))
            if isinstance(promoting, Decision):
                reason = f"{promoting.choice.reason}, and fast_accum gains little at so few tokens"
                return promoting._replace(choice=replace(promoting.choice, reason=reason))
        if operation.gate:
            return self._unfused(problem, found.reason)
        if self._packed:
            return self._dequantizing(problem, self._packed, found.reason)
        return Decision(Choice(str(problem), "cublas", None, found.reason), self._cublas(problem))

    def _dequantizing(self, problem: Problem, packed: Layer, why: str) -> Decision:
        dequantize = Dequantizer(
            self._arrays, packed, self._views.w, self._device, self._gate_cubin()
        )
        plan = DequantizingPlan(dequantize, self._cublas(problem))
        reason = f"the weights are dequantised at each call, because {why}"
        return Decision(Choice(str(_as_packed(problem, packed)), "cublas", None, reason), plan)

    def _gate_cubin(self) -> bytes | None:
        if (gpu := self._device.gpu).arch not in ARCHITECTURES:
            return None
        cubin = self._source.gate_cubin(gpu, self._may_compile)
        self.is_final &= bool(cubin) or self._may_compile
        return cubin

    def _unfused(self, problem: Problem, why: str) -> Decision:
        choice, product, _ = self.decide(_without(problem, *GATE_TERMS))
        given = self._arrays, self._views, problem, product
        cubin = None if as_dense(problem.operation).out_dtype == "f32" else self._gate_cubin()
        plan = GateKernelPlan(*given, self._device, cubin) if cubin else UnfusedPlan(*given)
        return Decision(unfused_choice(choice, why), plan)

    def _cublas(self, problem: Problem) -> CallPlan:
        arrays = self._arrays
        if arrays.KNOWS_GRAPHS and not as_dense(problem.operation).scales:
            return LibraryPlan(arrays)
        cublas_lt = CublasLtPlan(arrays, self._device, self._views, problem)
        if not arrays.KNOWS_GRAPHS:
            return cublas_lt
        from tiletune.runtime.products.torch_fp8 import TorchFp8Plan

        return TorchFp8Plan(cublas_lt, problem)

    def _find_kernel(self, problem: Problem) -> Decision | _NoKernel:
        device, views, given = self._device, self._views, as_dense(problem.operation)
        if device.gpu.arch not in ARCHITECTURES:
            return _NoKernel(f"{device.gpu.name} is {device.gpu.arch}, which is unsupported")
        if given.gate and given.out_dtype == "f32":
            return _NoKernel("there are no fused kernels for float32")
        if given.gate and self._packed:
            return _NoKernel("there are no fused kernels for 4-bit weights")
        if not (views.w.is_dense or views.w.is_transposed):
            return _NoKernel("w has gaps, and a copy of it would cost more than a kernel gains")
        # First try x as it is laid out. Failing that, a transposed x can be copied to K-major.
        k_major = replace(given, a_major="k")
        for operation in dict.fromkeys((k_major if self._packed else given, k_major)):
            staged = problem.doing(operation)
            chosen = _as_packed(staged, self._packed)
            layer = Layer(problem.n, problem.k, chosen.operation)
            table = self._source.table(layer, device.gpu, self._may_compile)
            if table is None:
                self.is_final = False
                return _NoKernel(_FIRST_SEEN_IN_CAPTURE)
            if span := table.span_at(problem.m):
                is_one = span.last == span.first
                within = "this M" if is_one else f"M from {span.first} to {span.last}"
                if span.config_id is None:
                    return _NoKernel(f"cuBLAS is the faster at {within}", is_cublas_faster=True)
                kernel = table.kernels[span.config_id]
                if kernel.can_hang:
                    warnings.warn(_CAN_HANG, stacklevel=1)
                    return _NoKernel(_CAN_HANG)
                reason, function = f"it is the fastest at {within}", device.function(kernel)
                plan = KernelPlan(self._arrays, device, views, staged, function, chosen)
                return Decision(Choice(str(chosen), "tiletune", span.config_id, reason), plan)
        return _NoKernel(f"nothing that was measured on {device.gpu.name} covers this size")
