"""A config's settings, under one name whatever the model's family calls them."""

from copy import copy
from typing import Any, Self

from tiletune.model.errors import InputError
from tiletune.workloads.cells import whole_number
from tiletune.workloads.models.architectures import ARCHITECTURES

TOP_K_KEYS = ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_top_k", "moe_k")
_NAMES = {
    "hidden_size": "n_embd n_embed d_model dim",
    "num_attention_heads": "n_head n_heads num_heads attention_heads decoder_attention_heads",
    "num_key_value_heads": "num_kv_heads n_head_kv n_kv_heads kv_n_heads multi_query_group_num",
    "head_dim": "d_kv kv_channels attention_head_dim",
    "intermediate_size": "n_inner ffn_dim ffn_hidden_size d_ff hidden_dim decoder_ffn_dim",
    "num_hidden_layers": "n_layer n_layers num_layers encoder_layers",
    "vocab_size": "padded_vocab_size",
    "hidden_act": "hidden_activation activation_function activation feed_forward_proj "
    "mlp_hidden_act activation_type",
    "dtype": "torch_dtype",
    "num_experts": "num_local_experts n_routed_experts moe_num_experts",
    "num_experts_per_tok": " ".join((*TOP_K_KEYS, "experts_per_token", "num_experts_per_token")),
    "moe_intermediate_size": "expert_intermediate_size expert_ffn_hidden_size",
    "qkv_bias": "add_qkv_bias attention_bias",
    "n_shared_experts": "num_shared_experts moe_num_shared_experts num_shared_expert",
    "shared_expert_intermediate_size": "shared_intermediate_size "
    "moe_shared_expert_intermediate_size",
    "first_k_dense_replace": "moe_layer_start_index num_dense_layers",
    "decoder_sparse_step": "moe_layer_freq interleave_moe_layer_step expert_layer_period "
    "moe_layer_interval",
    "num_decoder_layers": "decoder_layers",
}
_TEXT_PARTS = ("text_config", "llm_config", "language_config", "thinker_config", "decoder")


def is_model_config(document: object) -> bool:
    marks = ("model_type", "architectures", "hidden_size", "n_embd", "d_model", "text_config")
    return isinstance(document, dict) and any(mark in document for mark in marks)


class Settings:
    def __init__(self, config: dict[str, Any]) -> None:
        self.values, own = _stated(config), config
        while part := next((p for p in _TEXT_PARTS if isinstance(self.values.get(p), dict)), None):
            own = self.values.pop(part)
            if _stated(own).keys() & {"dtype", "torch_dtype"}:
                self.values.pop("dtype", None)
            self.values |= _stated(own)
        self.language_config, self.is_nested = own, own is not config
        for part in ("attn_config", "ffn_config"):
            if isinstance(self.values.get(part), dict):
                self.values = _stated(self.values[part]) | self.values
        self.family = str(self.values.get("model_type", "")).lower()
        if known := ARCHITECTURES.get(self.family):
            defaults = {**known.defaults, **(known.nested if self.is_nested else {})}
            # A key that is null in the config turns its default off.
            unset = {k: v for k, v in defaults.items() if k not in own and self.get(k) is None}
            self.values |= _stated(unset) | dict(known.fixed)

    def overlaid(self, changes: dict[str, Any]) -> Self:
        """The settings of a layer that differs from the others."""
        layer = copy(self)
        layer.values = self.values | _stated(changes)
        return layer

    def get(self, name: str) -> Any:
        spellings = (name, *_NAMES.get(name, "").split())
        return next((self.values[key] for key in spellings if key in self.values), None)

    def listed(self, name: str) -> list[Any]:
        value = self.get(name)
        return value if isinstance(value, list) else []

    def number(self, name: str, default: int = 0) -> int:
        value = self.get(name)
        if isinstance(value, list) and value:
            if any(item != value[0] for item in value):
                raise InputError(f"{name} differs between layers: list this model's sizes in a CSV")
            value = value[0]
        return whole_number(name, value) if value else default

    def required(self, name: str) -> int:
        if not (value := self.number(name)):
            model = f"this {self.family:.40} config" if self.family else "this config"
            raise InputError(f"{model} gives no {name}: list its sizes in a CSV instead")
        return value


def _stated(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}
