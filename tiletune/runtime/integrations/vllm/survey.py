"""Sorts a loaded model's layers into groups that run the same product."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm.distributed import get_tensor_model_parallel_world_size
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, ReplicatedLinear
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)

from tiletune.model.problems.layer import Layer
from tiletune.runtime.integrations.vllm.experts import ExpertsProduct
from tiletune.runtime.integrations.vllm.linear import linear_product
from tiletune.runtime.integrations.vllm.product import LeftToVllmError, Product, failure


class GroupKey(NamedTuple):
    layer: Layer
    kernel_name: str
    most_tokens: int


@dataclass
class Survey:
    # Each group's products, by their layers' names.
    groups: defaultdict[GroupKey, dict[str, Product]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # For each reason, the names of the layers that stay vLLM's.
    left: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


def survey(model: Any, config: Any) -> Survey:
    found, scheduler = Survey(), config.scheduler_config
    drafted = config.speculative_config.num_speculative_tokens if config.speculative_config else 0
    for name, module in _layers(model):
        most_tokens = scheduler.max_num_batched_tokens
        if isinstance(module, VocabParallelEmbedding):
            # Logits are computed only for the tokens that are sampled.
            most_tokens = min(most_tokens, scheduler.max_num_seqs * (1 + drafted))
        try:
            product = _product(module)
        except LeftToVllmError as reason:
            found.left[str(reason)].append(name)
        except Exception as error:
            found.left[failure("reading the layer", error)].append(name)
        else:
            key = GroupKey(product.layers[0], product.kernel_name, most_tokens)
            found.groups[key][name] = product
    return found


def _layers(model: Any) -> Iterator[tuple[str, Any]]:
    seen, modules = set(), dict(model.named_modules(remove_duplicate=False))
    # Gemma has no lm_head, and computes its logits with the embedding itself.
    has_head = any(name.endswith("lm_head") for name in modules)
    head = "lm_head" if has_head or not hasattr(model, "compute_logits") else "embed_tokens"
    for name, module in modules.items():
        is_tied_head = isinstance(module, VocabParallelEmbedding) and name.endswith(head)
        is_layer = isinstance(module, LinearBase | ParallelLMHead | RoutedExperts)
        if (is_layer or is_tied_head) and module not in seen:
            seen.add(module)
            yield name, module


def _product(module: Any) -> Product:
    # Each rank times for itself, and may choose otherwise. Ranks whose copies of a router differed
    # in the last bit could send one token to different experts.
    if _shards(module) < get_tensor_model_parallel_world_size():
        raise LeftToVllmError("several ranks must compute the same bits")
    return ExpertsProduct(module) if isinstance(module, RoutedExperts) else linear_product(module)


def _shards(module: Any) -> int:
    if isinstance(module, RoutedExperts):
        return int(module.moe_config.tp_size * module.moe_config.ep_size)
    return 1 if isinstance(module, ReplicatedLinear) else int(module.tp_size)
