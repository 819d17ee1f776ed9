"""The part of each layer that one GPU holds, under tensor and expert parallelism."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tiletune.model.errors import InputError
from tiletune.workloads.models.projection import Projection
from tiletune.workloads.models.weight import Routing, Weight

_MLP = {"gate", "up", "gate_up", "down"}
_COLUMN_PARALLEL = {"q", "k", "v", "qkv", "attn_gate", "q_b", "kv_b", "gate", "up", "gate_up"}
# Those of Mamba and of linear attention.
_COLUMN_PARALLEL |= {"in_proj", "dt_proj", "a_proj", "b_proj", "f_proj", "f_b_proj", "g_b_proj"}
_COLUMN_PARALLEL |= {f"in_proj_{part}" for part in ("qkv", "z", "qkvz", "b", "a", "ba")}
_ROW_PARALLEL = {"out", "down", "out_proj", "x_proj", "o_b_proj"}
_REPLICATED = {"q_a", "kv_a", "router", "expert_gate", "project_in", "project_out"}
_REPLICATED |= {"kv", "f_a_proj", "g_a_proj"}
# vLLM keeps the indexer and the compressor of sparse attention whole on each GPU.
_REPLICATED_BLOCKS = (".indexer", ".compressor", ".scorer")


@dataclass
class Sharding:
    gpus: int
    expert_gpus: int
    note: Callable[[str], None]
    # The roles that were left whole because no split is known for them.
    unknown: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.gpus % self.expert_gpus and self.expert_gpus % self.gpus:
            raise InputError(
                f"one of --tensor-parallel {self.gpus} and --expert-parallel {self.expert_gpus} "
                "must divide the other"
            )

    def split(self, block: list[Projection]) -> list[Projection]:
        # The output projection's inputs give the heads, even where q also holds a gate.
        out = next((p.weight for p in block if _plain_role(p) in ("out", "out_proj")), None)
        if out and out.heads.value_size and not out.inputs % out.heads.value_size:
            self._share("the number of attention heads", out.inputs // out.heads.value_size)
        return [p._replace(weight=self._weight(p, out)) for p in block]

    def _weight(self, projection: Projection, out: Weight | None) -> Weight:
        weight, role = projection.weight, _plain_role(projection)
        if weight.routing:
            return self._experts(projection, weight.routing)
        if self.gpus == 1 or role in _REPLICATED or weight.block.endswith(_REPLICATED_BLOCKS):
            return weight
        if weight.batch > 1:
            self._share(f"the groups of {projection.role}", weight.batch)
            return weight._replace(batch=weight.batch // self.gpus)
        rows, columns = projection.storage.block
        what = "the MLP's width" if role in _MLP else f"the width of {projection.role}"
        if role == "lm_head":
            share = -(-weight.outputs // self.gpus)
            if weight.outputs % self.gpus:
                self.note(
                    f"The vocabulary of {weight.outputs:,} is padded to {share:,} on each GPU."
                )
            return weight._replace(outputs=share)
        if role in _ROW_PARALLEL:
            self._share(what, weight.inputs)
            return weight._replace(inputs=self._cut(projection, weight.inputs, self.gpus, columns))
        if role not in _COLUMN_PARALLEL:
            self.unknown[projection.role] = None
            return weight
        outputs = 0
        for size, kv_heads in _pieces(role, weight, out):
            # With fewer KV heads than GPUs, each GPU holds a copy of one.
            ways = kv_heads if kv_heads and not self.gpus % kv_heads else self.gpus
            if ways == self.gpus:
                self._share("the number of KV heads" if kv_heads else what, kv_heads or size)
            outputs += self._cut(projection, size, ways, rows)
        return weight._replace(outputs=outputs)

    def _experts(self, projection: Projection, routing: Routing) -> Weight:
        """GPUs of a tensor-parallel group that hold the same experts divide their width."""
        weight = projection.weight
        dealt = self.expert_gpus if projection.role == "experts" else 1
        if routing.experts % dealt:
            raise InputError(
                f"--expert-parallel {dealt} does not divide the number of experts, "
                f"{routing.experts:,}"
            )
        ways = max(self.gpus // dealt, 1)
        if weight.outputs % ways:
            raise InputError(
                f"--tensor-parallel {self.gpus} does not divide an expert's width, "
                f"{weight.outputs:,}"
            )
        # The width is the rows of the gate and up projections, and the columns of the down one.
        rows, columns = projection.storage.block
        self._cut(projection, weight.outputs, ways, rows)
        return weight._replace(
            outputs=self._cut(projection, weight.outputs, ways, columns),
            routing=routing._replace(experts=routing.experts // dealt),
        )

    def _share(self, what: str, size: int) -> None:
        if size % self.gpus:
            raise InputError(f"--tensor-parallel {self.gpus} does not divide {what}, {size:,}")

    def _cut(self, projection: Projection, size: int, ways: int, block: int) -> int:
        if ways > 1 and size // ways % block:
            hint = ". --expert-parallel keeps experts whole" if projection.weight.routing else ""
            raise InputError(
                f"--tensor-parallel {self.gpus} cuts the {block}-wide scale blocks of "
                f"{projection.role}: {size:,} / {ways} = {size // ways:,} is no multiple of "
                f"{block}{hint}"
            )
        return size // ways


def _plain_role(projection: Projection) -> str:
    return projection.role.removeprefix("shared_").removeprefix("cross_")


def _pieces(role: str, weight: Weight, out: Weight | None) -> list[tuple[int, int]]:
    """The runs of outputs that are split separately, each with its KV heads or else 0."""
    outputs, (head, value_head, groups) = weight.outputs, weight.heads
    if role == "gate_up":
        return [(outputs // 2, 0)] * 2
    if role in ("k", "v") and (size := head if role == "k" else value_head):
        return [(outputs, outputs // size)]
    if role == "qkv" and out and head and value_head:
        queries = out.inputs // value_head * head
        kv_heads, rest = divmod(outputs - queries, head + value_head)
        if kv_heads > 0 and not rest:
            return [(queries, 0), (kv_heads * head, kv_heads), (kv_heads * value_head, kv_heads)]
    if role == "in_proj" and groups and head:
        return [(outputs - 2 * groups * head, 0), *[(groups * head, groups)] * 2]
    return [(outputs, 0)]
