"""The dense GEMM: D[M,N] = alpha * A[M,K] · B[N,K]ᵀ + beta * C + bias[N], with D row-major.

With a gate, that result's first N/2 columns are `gate` and the rest are `up`, and
D[M,N/2] = act(gate) * up, computed in fp32 and rounded once.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf
from typing import Any, Self

from tiletune.model.errors import InputError, one_of
from tiletune.model.problems.operand import Operand, Quantisation
from tiletune.model.problems.operation import (
    ELEMENT_BYTES,
    OUTPUT_DTYPES,
    Operation,
    option,
    parse_dtype,
)
from tiletune.model.problems.sizes import Sizes

# Without one of these, e4m3 has one scale for all of A and one for all of B.
SCALE_TERMS = {"row_scales": "row", "block_scales": "block"}
SCALE_BLOCK = 128
# The activation is SiLU, the exact GELU, or GELU's tanh form.
GATE_TERMS = ("swiglu", "geglu", "geglu_tanh")
EPILOGUE_TERMS = (*SCALE_TERMS, "fast_accum", "alpha", "beta", "bias", *GATE_TERMS)

_CACHE_LINE_BYTES = 128
# The quantisation of A and B, for each granularity of scales.
_QUANTISATIONS = {
    None: (None, None),
    "tensor": (Quantisation(), Quantisation()),
    "row": (Quantisation(1, is_transposed=True), Quantisation(1, is_transposed=True)),
    "block": (
        Quantisation(1, SCALE_BLOCK, is_transposed=True),
        Quantisation(SCALE_BLOCK, SCALE_BLOCK),
    ),
}


def parse_epilogue(given: str | Iterable[str]) -> str:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    names = given if is_list else re.split(r"[+,]", str(given))
    terms = {one_of("epilogue term", name, (*EPILOGUE_TERMS, "none")) for name in names}
    if len(scales := sorted(terms & SCALE_TERMS.keys())) > 1:
        raise InputError(f"a problem has one kind of scale: give {' or '.join(scales)}")
    if len(gates := sorted(terms & {*GATE_TERMS})) > 1:
        raise InputError(f"a problem has one gate: give {' or '.join(gates)}")
    if gates and "beta" in terms:
        raise InputError(f"beta cannot be used with {gates[0]}: a gated GEMM has no C")
    if {"fast_accum", "block_scales"} <= terms:
        raise InputError(
            "fast_accum cannot be used with block_scales, which are applied in fp32 every "
            f"{SCALE_BLOCK} of K"
        )
    return "+".join(term for term in EPILOGUE_TERMS if term in terms) or "none"


def _major(operand: str, *axes: str) -> Any:
    parse = partial(one_of, f"{operand} major", known=axes)
    return option("k", f"{operand}'s contiguous axis.", axes, parse)


@dataclass(frozen=True, kw_only=True)
class Dense(Operation):
    kind = "dense"
    axes = ("m", "n", "k", "batch")
    output = "d"
    is_gemm = True
    workload = "tiletune.evaluator.bench.inputs.dense_workload:DenseWorkload"
    baseline = "cuBLAS"

    dtype: str = option("bf16", "The type of the inputs.", tuple(OUTPUT_DTYPES), parse_dtype)
    out_dtype: str = "bf16"
    a_major: str = _major("A", "k", "m")
    b_major: str = _major("B", "k", "n")
    epilogue: str = option(
        "none",
        "The terms of D = alpha AB + beta C + bias to use, as in alpha,bias. "
        "For e4m3, also row_scales (per-token and per-channel) or block_scales, and fast_accum "
        "(no promotion to fp32). For a gate-up projection, swiglu, geglu or geglu_tanh.",
        parse=parse_epilogue,
    )

    @classmethod
    def parse(cls, **given: Any) -> Self:
        read = super().parse(**given)
        if read.dtype != "e4m3" and (scales := next(filter(read.has, SCALE_TERMS), None)):
            raise InputError(f"{scales} are for FP8, not for {read.dtype}: add --dtype e4m3")
        if read.dtype != "e4m3" and read.has("fast_accum"):
            raise InputError(f"fast_accum is for FP8, not for {read.dtype}: add --dtype e4m3")
        if read.dtype == "tf32" and read.gate:
            raise InputError(f"{read.gate} is for bf16, f16 and e4m3, not for tf32")
        return replace(read, out_dtype=OUTPUT_DTYPES[read.dtype])

    @property
    def scales(self) -> str | None:
        """The granularity of FP8 scales: "tensor", "row" (per-token) or "block"."""
        if self.dtype != "e4m3":
            return None
        usual = None if self.kernel else "tensor"
        return next((kind for term, kind in SCALE_TERMS.items() if self.has(term)), usual)

    @cached_property
    def gate(self) -> str | None:
        """The gated activation: "swiglu", "geglu" or "geglu_tanh"."""
        return next(filter(self.has, GATE_TERMS), None)

    @property
    def promotes(self) -> bool:
        """Whether the FP8 MMA's accumulators are promoted to fp32 along K."""
        return self.dtype == "e4m3" and not self.has("fast_accum")

    def without(self, *terms: str) -> Self:
        """The same operation without these epilogue terms."""
        kept = (term for term in self.epilogue.split("+") if term not in terms)
        return replace(self, epilogue="+".join(kept) or "none")

    def check_sizes(self, sizes: Sizes) -> None:
        if self.gate and sizes.n % 2:
            raise InputError(
                f"{self.gate} needs an even N, not {sizes.n}: N counts the gate rows and the up "
                "rows of B together"
            )

    def operands(self, sizes: Sizes) -> dict[str, Operand]:
        """A, B, D and, with beta, C. The bias is too small to count."""
        (m, n, k), batch, (of_a, of_b) = sizes.extents, sizes.batch, _QUANTISATIONS[self.scales]
        d = Operand(self.out_dtype, (batch, m, n // 2 if self.gate else n))
        return {
            "a": Operand(self.dtype, (batch, m, k), self.a_major != "k", of_a),
            "b": Operand(self.dtype, (batch, n, k), self.b_major != "k", of_b),
            **({"c": d} if self.has("beta") else {}),
            "d": d,
        }

    def flops(self, sizes: Sizes) -> int:
        return 2 * sizes.batch * sizes.m * sizes.n * sizes.k

    def distance(self, sizes: Sizes, theirs: Operation, their_sizes: Sizes) -> float:
        size = ELEMENT_BYTES[self.dtype]
        if not isinstance(theirs, Dense) or theirs.kernel != self.kernel:
            return inf
        if ELEMENT_BYTES[theirs.dtype] != size:
            return inf
        is_aligned = [each.k * size % _CACHE_LINE_BYTES == 0 for each in (sizes, their_sizes)]
        differences = [
            (self.a_major, self.b_major) != (theirs.a_major, theirs.b_major),
            self.epilogue != theirs.epilogue,
            is_aligned[0] != is_aligned[1],
        ]
        return sum(differences) / 2 + (self.dtype != theirs.dtype) / 10

    @property
    def is_layer(self) -> bool:
        return not (self.kernel or self.has("alpha") or self.has("beta"))

    @property
    def takes_any_m(self) -> bool:
        """False for an M-major A, where M is a row pitch and must be a multiple of 16 bytes."""
        return self.a_major == "k"

    def __str__(self) -> str:
        if self.kernel:
            return f"{self.dtype}, {self.kernel}"
        majors = {"A": self.a_major, "B": self.b_major}
        unusual = [f"{name} {axis.upper()}-major" for name, axis in majors.items() if axis != "k"]
        terms = [] if self.epilogue == "none" else [self.epilogue]
        return ", ".join([self.dtype, *unusual, *terms])


def as_dense(operation: Operation) -> Dense:
    """For code that serves dense problems. A damaged database can send it another kind."""
    if not isinstance(operation, Dense):
        raise InputError(f"the kernel is only for dense GEMMs, not for the kind {operation.kind!r}")
    return operation
