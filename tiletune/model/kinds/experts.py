"""An expert layer: out[t] = Σ over token t's experts e of weight · w2[e] · act(w13[e] · x[t]).

m is the number of tokens, k the hidden size, and n one expert's width on this GPU.
"""

from dataclasses import dataclass
from typing import Any, Self

from tiletune.model.errors import InputError
from tiletune.model.kinds.dense import Dense, parse_epilogue
from tiletune.model.kinds.quantized_weights import QuantizedWeights
from tiletune.model.operand import Operand
from tiletune.model.operation import OUTPUT_DTYPES, option, parse_dtype
from tiletune.model.sizes import Sizes

# swiglu_clamped limits the gate and the up projection first. swiglu_oai is gpt-oss's form, which
# also scales the gate inside the sigmoid, and adds 1 to the up projection.
GATED_ACTIVATIONS = ("swiglu", "geglu", "geglu_tanh", "swiglu_clamped", "swiglu_oai")
PLAIN_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu", "relu2")


@dataclass(frozen=True, kw_only=True)
class Experts(QuantizedWeights):
    kind = "experts"

    dtype: str = option("bf16", "The type of the inputs.", tuple(OUTPUT_DTYPES), parse_dtype)
    experts: int = option(1, "The experts on this GPU.")
    top_k: int = option(1, "The experts that each token is routed to, on all GPUs together.")
    expert_parallel: int = option(1, "The GPUs that a layer's experts are dealt to.")
    activation: str = option(
        "swiglu", "What stands between the two GEMMs.", GATED_ACTIVATIONS + PLAIN_ACTIVATIONS
    )
    epilogue: str = option(
        "none",
        "The terms of both GEMMs: bias, and for e4m3 row_scales or block_scales.",
        parse=parse_epilogue,
    )

    @classmethod
    def parse(cls, **given: Any) -> Self:
        read = super().parse(**given)
        gemm = read._gemm()
        if gemm.has("alpha") or gemm.has("beta"):
            raise InputError("an expert layer has no alpha or beta")
        if gemm.gate:
            raise InputError(f"an expert layer takes {gemm.gate} as its activation, not as a term")
        if gemm.has("fast_accum"):
            raise InputError("an expert layer has no fast_accum")
        if read.top_k > (routed := read.experts * read.expert_parallel):
            raise InputError(f"top_k is {read.top_k:,}, but there are only {routed:,} experts")
        return read

    @property
    def matrices(self) -> int:
        """The n x k matrices of one expert: up, down and perhaps a gate."""
        return 3 if self.activation in GATED_ACTIVATIONS else 2

    def operands(self, sizes: Sizes) -> dict[str, Operand]:
        """The routing and the biases are too small to count."""
        (m, n, k), gemm = sizes.extents, self._gemm()
        scaled = gemm.operands(sizes)

        def weights(outputs: int, inputs: int) -> Operand:
            if self.weights != "none":
                return self.packed(self.experts, outputs, inputs)
            return scaled["b"]._replace(shape=(self.experts, outputs, inputs))

        return {
            "x": scaled["a"]._replace(shape=(m, k)),
            "w13": weights((self.matrices - 1) * n, k),
            "w2": weights(k, n),
            "out": Operand(gemm.out_dtype, (m, k)),
        }

    def flops(self, sizes: Sizes) -> int:
        """With expert parallelism, this GPU's share under even routing."""
        return 2 * sizes.m * self.top_k * self.matrices * sizes.n * sizes.k // self.expert_parallel

    def _gemm(self) -> Dense:
        """Each of the two GEMMs has the types and scales of this dense one."""
        return Dense.parse(dtype=self.dtype, epilogue=self.epilogue)

    def __str__(self) -> str:
        of_all = f" of {self.experts * self.expert_parallel}" if self.expert_parallel > 1 else ""
        parts = [
            self.dtype,
            f"{self.experts}{of_all} experts",
            f"top {self.top_k}",
            "" if self.activation == "swiglu" else self.activation,
            self.weights_text,
            "" if self.epilogue == "none" else self.epilogue,
        ]
        return ", ".join(filter(None, parts))
