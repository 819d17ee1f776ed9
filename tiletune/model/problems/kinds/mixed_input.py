"""A linear layer with 4-bit weights: D[M,N] = A[M,K] · dequantize(B[N,K])ᵀ + bias[N]."""

from dataclasses import dataclass
from math import inf

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.quantized_weights import WEIGHT_FORMATS, QuantizedWeights
from tiletune.model.problems.operand import Operand
from tiletune.model.problems.operation import Operation, option, parse_dtype
from tiletune.model.problems.sizes import Sizes


@dataclass(frozen=True, kw_only=True)
class MixedInput(QuantizedWeights):
    kind = "mixed_input"
    output = "d"
    is_gemm = True
    workload = "tiletune.evaluator.bench.inputs.mixed_workload:MixedWorkload"
    baseline = "dequantize + cuBLAS"

    dtype: str = option("bf16", "The type of the inputs.", ("bf16", "f16"), parse_dtype)
    epilogue: str = option("none", "Whether a bias is added.", ("none", "bias"))

    def check_sizes(self, sizes: Sizes) -> None:
        """Not in `parse`, since a query with no size may ask for all results of this kind."""
        if self.weights == "none":
            raise InputError(f"the {self.kind} kind needs weights: {', '.join(WEIGHT_FORMATS)}")

    def operands(self, sizes: Sizes) -> dict[str, Operand]:
        m, n, k = sizes.extents
        return {
            "a": Operand(self.dtype, (m, k)),
            "b": self.packed(n, k),
            "d": Operand(self.dtype, (m, n)),
        }

    def flops(self, sizes: Sizes) -> int:
        return 2 * sizes.m * sizes.n * sizes.k

    def distance(self, sizes: Sizes, theirs: Operation, their_sizes: Sizes) -> float:
        if not isinstance(theirs, MixedInput):
            return inf
        differences = [self.weights != theirs.weights, self.group_size != theirs.group_size]
        details = sum(value != theirs.settings[name] for name, value in self.settings.items())
        return sum(differences) / 2 + details / 10

    @property
    def is_layer(self) -> bool:
        return True

    @property
    def dequantized(self) -> Dense:
        """The same product with weights of the inputs' type."""
        return Dense(dtype=self.dtype, out_dtype=self.dtype, epilogue=self.epilogue)

    def __str__(self) -> str:
        return f"{self.dtype}, {self.weights_text}{', bias' if self.has('bias') else ''}"


def as_mixed_input(operation: Operation) -> MixedInput:
    """For code that serves 4-bit weights. A damaged database can send it another kind."""
    if not isinstance(operation, MixedInput):
        raise InputError(f"the kernel is only for 4-bit weights, not the kind {operation.kind!r}")
    return operation
