"""A model's weight matrices, whole and unquantized, as Transformers names them."""

from typing import NamedTuple

from tiletune.model.problems.kinds.experts import GATED_ACTIVATIONS

MAX_LAYERS = 1000


class Heads(NamedTuple):
    """The head sizes of a weight's attention block. Tensor parallelism never cuts a head."""

    size: int = 0
    value_size: int = 0
    # For Mamba-2, the groups of B and C. They are split as KV heads of `size` are.
    groups: int = 0


class Routing(NamedTuple):
    experts: int
    top_k: int
    activation: str


class Weight(NamedTuple):
    """A linear layer. With `routing` it is an expert layer, and `outputs` is one expert's width."""

    # As in "model.layers.0.self_attn.q_proj".
    path: str
    outputs: int
    inputs: int
    has_bias: bool = False
    heads: Heads = Heads()
    routing: Routing | None = None
    # The blocks of a block-diagonal layer, each of outputs x inputs.
    batch: int = 1
    # Whether it is stored as inputs x outputs, as GPT-2's Conv1D is.
    is_transposed: bool = False

    @property
    def block(self) -> str:
        """The path of the module that holds it."""
        return self.path.rpartition(".")[0]

    @property
    def elements(self) -> int:
        return self._matrix_elements * (self.routing.experts if self.routing else self.batch)

    @property
    def active_elements(self) -> int:
        """The elements that one token is multiplied by."""
        return self._matrix_elements * (self.routing.top_k if self.routing else self.batch)

    @property
    def _matrix_elements(self) -> int:
        if not self.routing:
            return self.outputs * self.inputs
        return (
            self.outputs * self.inputs * (3 if self.routing.activation in GATED_ACTIVATIONS else 2)
        )


class ModelWeights(NamedTuple):
    weights: list[Weight]
    notes: list[str]
    # The elements of each matrix that is multiplied in some other way, by its path.
    unread: dict[str, int]
    # False if the weights were guessed, or if some of an unknown size are missing.
    is_exact: bool = True


def short_name(path: str) -> str:
    """The last two names of a path, without the numbers of layers."""
    return ".".join([part for part in path.split(".") if not part.isdigit()][-2:])
