"""A linear layer with 4-bit weights: D[M,N] = A[M,K] · dequantize(B[N,K])ᵀ + bias[N]."""

from dataclasses import dataclass
from typing import Any, Self

from tiletune.model.errors import InputError
from tiletune.model.kinds.quantized_weights import WEIGHT_FORMATS, QuantizedWeights
from tiletune.model.operand import Operand
from tiletune.model.operation import option, parse_dtype
from tiletune.model.sizes import Sizes


@dataclass(frozen=True, kw_only=True)
class MixedInput(QuantizedWeights):
    kind = "mixed_input"
    output = "d"
    is_gemm = True

    dtype: str = option("bf16", "The type of the inputs.", ("bf16", "f16"), parse_dtype)
    epilogue: str = option("none", "Whether a bias is added.", ("none", "bias"))

    @classmethod
    def parse(cls, **given: Any) -> Self:
        read = super().parse(**given)
        if read.weights == "none":
            raise InputError(f"the {cls.kind} kind needs weights: {', '.join(WEIGHT_FORMATS)}")
        return read

    def operands(self, sizes: Sizes) -> dict[str, Operand]:
        m, n, k = sizes.extents
        return {
            "a": Operand(self.dtype, (m, k)),
            "b": self.packed(n, k),
            "d": Operand(self.dtype, (m, n)),
        }

    def flops(self, sizes: Sizes) -> int:
        return 2 * sizes.m * sizes.n * sizes.k

    def __str__(self) -> str:
        return f"{self.dtype}, {self.weights_text}{', bias' if self.has('bias') else ''}"
