"""An expert layer: out[t] = Σ over token t's experts e of weight · w2[e] · act(w13[e] · x[t]).

m is the number of tokens, k the hidden size, and n one expert's width on this GPU.
"""

from dataclasses import dataclass, replace
from math import inf, log2
from typing import Any, NamedTuple, Self

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import Dense, parse_epilogue
from tiletune.model.problems.kinds.quantized_weights import QuantizedWeights
from tiletune.model.problems.operand import Operand
from tiletune.model.problems.operation import OUTPUT_DTYPES, Operation, option, parse_dtype
from tiletune.model.problems.packed_layout import padded_width
from tiletune.model.problems.routing import chances, expert_loads, parse_routing
from tiletune.model.problems.sizes import Sizes
from tiletune.model.problems.token_counts import TokenCounts

# swiglu_clamped limits the gate and the up projection first. swiglu_oai is gpt-oss's form, which
# also scales the gate inside the sigmoid, and adds 1 to the up projection.
GATED_ACTIVATIONS = ("swiglu", "geglu", "geglu_tanh", "swiglu_clamped", "swiglu_oai")
PLAIN_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu", "relu2")
ACTIVATIONS = GATED_ACTIVATIONS + PLAIN_ACTIVATIONS
ROUTING_HELP = "How tokens are spread over the experts: uniform, skewed, or a count for each."
# The sort has a thread for each.
MOST_EXPERTS = 1024


class Obstacle(NamedTuple):
    """What keeps the built-in kernels from a layer."""

    what: str
    fix: str


@dataclass(frozen=True, kw_only=True)
class Experts(QuantizedWeights):
    kind = "experts"
    workload = "tiletune.evaluator.bench.inputs.experts.workloads:workload_of_layer"
    baseline = "PyTorch"
    # From one token on, each further one brings more experts' weights. An expert's share of the
    # tokens is random, so no count of them just overfills a tile.
    token_counts = TokenCounts((1, 16, 64, 128, 256, 512, 1024, 4096), (), has_steps=False)

    dtype: str = option("bf16", "The type of the inputs.", tuple(OUTPUT_DTYPES), parse_dtype)
    experts: int = option(1, "The experts on this GPU.")
    expert_parallel: int = option(1, "The GPUs that a layer's experts are dealt to.")
    top_k: int = option(1, "The experts that each token is routed to, on all GPUs together.")
    activation: str = option("swiglu", "What stands between the two GEMMs.", ACTIVATIONS)
    epilogue: str = option(
        "none",
        "The terms of both GEMMs: bias, and for e4m3 row_scales or block_scales.",
        parse=parse_epilogue,
    )
    routing: str = option("uniform", ROUTING_HELP, parse=parse_routing)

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
        if (counts := read.routing.count(",") + 1) > routed:
            raise InputError(f"the routing is of {counts:,} experts, but there are {routed:,}")
        return read

    @property
    def is_gated(self) -> bool:
        return self.activation in GATED_ACTIVATIONS

    @property
    def scales(self) -> str | None:
        """The granularity of FP8 scales: "tensor", "row" (per-channel) or "block"."""
        return self._gemm().scales

    @property
    def out_dtype(self) -> str:
        """The type of the output, and of x before FP8 quantises it."""
        return OUTPUT_DTYPES[self.dtype]

    @property
    def obstacle(self) -> Obstacle | None:
        if self.weights != "none" and (what := self.layout.obstacle):
            return Obstacle(what, "use weights that tiletune.pack takes")
        if self.dtype == "tf32":
            return Obstacle("fp32 weights", "use bf16, f16 or FP8 weights")
        if self.scales == "tensor":
            fix = "repeat each scale for its channels, and add row_scales to the epilogue"
            return Obstacle("one FP8 scale for a whole matrix", fix)
        if self.experts > MOST_EXPERTS:
            return Obstacle(f"over {MOST_EXPERTS:,} experts on a GPU", "use expert parallelism")
        return None

    @property
    def is_layer(self) -> bool:
        return True

    @property
    def as_called(self) -> "Experts":
        return replace(self, routing="uniform", expert_parallel=1)

    @property
    def precedence(self) -> int:
        """The more that was said of the real routing, the better the results fit it."""
        return {"uniform": 0, "skewed": 1}.get(self.routing, 2)

    @property
    def loads(self) -> list[float]:
        """The relative load of each expert on all GPUs. This GPU's come first."""
        return expert_loads(self.routing, self.experts, self.expert_parallel)

    @property
    def matrices(self) -> int:
        """The n x k matrices of one expert: up, down and perhaps a gate."""
        return 3 if self.is_gated else 2

    def width_as_run(self, width: int) -> int:
        """The n of a model's layer, whose 4-bit gate and up `pack` may pad."""
        is_padded = self.weights != "none" and self.is_gated and not self.layout.obstacle
        return padded_width(width) if is_padded else width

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

    def active_share(self, tokens: int) -> float:
        """The share of this GPU's experts that get any of so many tokens, on average."""
        picked = chances(self.loads, self.top_k)[: self.experts]
        return float((1 - (1 - picked) ** tokens).mean())

    def touched_bytes(self, sizes: Sizes) -> int:
        """An expert that no token picks is not read."""
        share = dict.fromkeys(("w13", "w2"), self.active_share(sizes.m))
        operands = self.operands(sizes).items()
        return round(sum(each.bytes * share.get(name, 1) for name, each in operands))

    def distance(self, sizes: Sizes, theirs: Operation, their_sizes: Sizes) -> float:
        """What decides the best tile is the tokens that one expert gets."""
        if not isinstance(theirs, Experts) or self._gemm() != theirs._gemm():
            return inf
        if (self.is_gated, self.weights) != (theirs.is_gated, theirs.weights):
            return inf
        own, other = (x.top_k / (x.experts * x.expert_parallel) for x in (self, theirs))
        return abs(log2(own / other)) + (0.25 if self != theirs else 0)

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
            {"uniform": "", "skewed": "skewed routing"}.get(self.routing, "recorded routing"),
        ]
        return ", ".join(filter(None, parts))


def as_experts(operation: Operation) -> Experts:
    assert isinstance(operation, Experts), f"{operation} is no expert layer"
    return operation
