"""A layer as it is listed: a weight with its role and its storage, perhaps fused with others."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tiletune.workloads.models.quantization.storage import Storage
from tiletune.workloads.models.roles import FUSIONS
from tiletune.workloads.models.weight import Weight


class Projection(NamedTuple):
    role: str
    weight: Weight
    storage: Storage
    # The gated activation that is fused into it.
    gate: str | None = None


def by_block(projections: Iterable[Projection]) -> list[list[Projection]]:
    blocks = defaultdict(list)
    for projection in projections:
        blocks[projection.weight.block].append(projection)
    return list(blocks.values())


def fused(block: list[Projection]) -> list[Projection]:
    """Joins the layers that read the same input, if they are stored in the same way."""
    for roles, name in FUSIONS.items():
        if name == "qk" and any(projection.role == "v" for projection in block):
            continue
        parts = [projection for projection in block if projection.role in roles]
        if len(parts) != len(roles) or len({(p.weight.inputs, p.storage) for p in parts}) > 1:
            continue
        weight = parts[0].weight._replace(
            outputs=sum(part.weight.outputs for part in parts),
            has_bias=any(part.weight.has_bias for part in parts),
        )
        whole = Projection(name, weight, parts[0].storage)
        block = [whole if p is parts[0] else p for p in block if p not in parts[1:]]
    return block
