"""The attention of one layer, from its settings."""

from collections.abc import Iterator

from tiletune.model.errors import InputError
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.weight import Heads, Weight

_MULTI_QUERY = ("falcon", "gpt_bigcode")
_LATENT_SIZES = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")


def attention(settings: Settings, layer: str) -> Iterator[Weight]:
    hidden, heads = settings.required("hidden_size"), settings.required("num_attention_heads")
    has_bias = bool(settings.get("qkv_bias"))
    project = _latent if settings.get("kv_lora_rank") else _multi_head
    sizes, inputs = project(settings, hidden, heads, has_bias)
    out_bias = has_bias and settings.get("out_bias") is not False
    for weight in [*inputs, Weight("o_proj", hidden, heads * sizes.value_size, out_bias)]:
        yield weight._replace(path=f"{layer}.self_attn.{weight.path}", heads=sizes)


def _multi_head(
    settings: Settings, hidden: int, heads: int, has_bias: bool
) -> tuple[Heads, list[Weight]]:
    if hidden < heads and not settings.get("head_dim"):
        raise InputError(f"{heads} heads do not divide hidden_size: give head_dim")
    head = settings.number("head_dim", hidden // heads)
    value_head, kv_heads = settings.number("v_head_dim", head), _kv_heads(settings, heads)
    widths = {"q_proj": heads * head * (2 if settings.get("attn_output_gate") else 1)}
    if not settings.get("reuses_kv"):
        widths["k_proj"] = kv_heads * head
        if not settings.get("keys_are_values"):
            widths["v_proj"] = kv_heads * value_head
    if settings.get("fuses_projections"):
        widths = {"qkv_proj": sum(widths.values())}
    weights = [Weight(name, width, hidden, has_bias) for name, width in widths.items()]
    return Heads(head, value_head), weights


def _kv_heads(settings: Settings, heads: int) -> int:
    multi_query = settings.values.get("multi_query", settings.family in _MULTI_QUERY)
    if multi_query and not settings.get("new_decoder_architecture"):
        return 1
    if settings.get("attn_type") == "multiquery_attention":
        return 1
    return settings.number("num_key_value_heads", heads)


def _latent(
    settings: Settings, hidden: int, heads: int, has_bias: bool
) -> tuple[Heads, list[Weight]]:
    rank, plain, rotary, value = map(settings.required, _LATENT_SIZES)
    queries = heads * (plain + rotary)
    if query_rank := settings.number("q_lora_rank"):
        weights = [
            Weight("q_a_proj", query_rank, hidden, has_bias),
            Weight("q_b_proj", queries, query_rank),
        ]
    else:
        weights = [Weight("q_proj", queries, hidden)]
    weights.append(Weight("kv_a_proj_with_mqa", rank + rotary, hidden, has_bias))
    weights.append(Weight("kv_b_proj", heads * (plain + value), rank))
    return Heads(plain + rotary, value), weights


def gated_delta_net(settings: Settings, layer: str) -> Iterator[Weight]:
    """Qwen's linear attention."""
    hidden, heads = settings.required("hidden_size"), settings.required("linear_num_value_heads")
    keys = settings.required("linear_num_key_heads") * settings.required("linear_key_head_dim")
    sizes = Heads(value_size=settings.required("linear_value_head_dim"))
    values = heads * sizes.value_size
    widths = {"qkv": 2 * keys + values, "z": values, "b": heads, "a": heads}
    if settings.get("fuses_linear_attention"):
        widths = {"qkvz": 2 * keys + 2 * values, "ba": 2 * heads}
    for name, width in widths.items():
        yield Weight(f"{layer}.linear_attn.in_proj_{name}", width, hidden, heads=sizes)
    yield Weight(f"{layer}.linear_attn.out_proj", hidden, values, heads=sizes)
