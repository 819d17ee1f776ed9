"""A grouped GEMM: consecutive rows of A form groups, and each is multiplied by its own weights.

m is the rows of all groups together. It is one GEMM of an expert layer whose tokens are sorted.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import Any, Self

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.experts import MOST_EXPERTS, ROUTING_HELP, Experts
from tiletune.model.problems.operand import Operand
from tiletune.model.problems.operation import Operation, option, parse_dtype
from tiletune.model.problems.routing import parse_routing
from tiletune.model.problems.sizes import Sizes


@dataclass(frozen=True, kw_only=True)
class Grouped(Operation):
    kind = "grouped"
    workload = "tiletune.evaluator.bench.inputs.experts.grouped_workload:GroupedWorkload"
    baseline = "PyTorch"

    dtype: str = option("bf16", "The type of the inputs.", ("bf16", "f16"), parse_dtype)
    experts: int = option(1, "The experts on this GPU.")
    routing: str = option("uniform", ROUTING_HELP, parse=parse_routing)

    @classmethod
    def parse(cls, **given: Any) -> Self:
        read = super().parse(**given)
        if read.dtype not in ("bf16", "f16"):
            raise InputError(f"a grouped GEMM is in bf16 or f16, not {read.dtype}")
        if read.experts > MOST_EXPERTS:
            raise InputError(f"a grouped GEMM has at most {MOST_EXPERTS:,} groups")
        Experts.parse(**read.settings)
        return read

    @property
    def as_layer(self) -> Experts:
        """The expert layer whose down GEMM it is, with n and k exchanged."""
        return Experts(**self.settings)

    @property
    def is_layer(self) -> bool:
        return True

    @property
    def as_called(self) -> "Grouped":
        return replace(self, routing="uniform")

    @property
    def precedence(self) -> int:
        return self.as_layer.precedence

    def operands(self, sizes: Sizes) -> dict[str, Operand]:
        """The offsets are too small to count."""
        m, n, k = sizes.extents
        shapes = {"x": (m, k), "w": (self.experts, n, k), "out": (m, n)}
        return {name: Operand(self.dtype, shape) for name, shape in shapes.items()}

    def flops(self, sizes: Sizes) -> int:
        return 2 * sizes.m * sizes.n * sizes.k

    def touched_bytes(self, sizes: Sizes) -> int:
        x, w, out = (each.bytes for each in self.operands(sizes).values())
        return x + round(w * self.as_layer.active_share(sizes.m)) + out

    def distance(self, sizes: Sizes, theirs: Operation, their_sizes: Sizes) -> float:
        if not isinstance(theirs, Grouped):
            return inf
        return self.as_layer.distance(sizes, theirs.as_layer, their_sizes)

    def __str__(self) -> str:
        return str(self.as_layer).replace("experts, top 1", "groups")
