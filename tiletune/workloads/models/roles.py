"""What each layer does, whatever its architecture calls it. Splits and fusions follow the role."""

import re
from collections.abc import Sequence

from tiletune.workloads.models.weight import Weight, short_name


def _by_name(roles: dict[str, str]) -> dict[str, str]:
    return {name: role for role, names in roles.items() for name in names.split()}


_IN_ATTENTION = _by_name(
    {
        "q": "q_proj q query query_proj q_lin Wq project_q q_attn q_gate_proj",
        "k": "k_proj k key key_proj k_lin Wk project_k",
        "v": "v_proj v value value_proj v_lin Wv project_v",
        "qkv": "qkv_proj qkv query_key_value Wqkv c_attn",
        "out": "o_proj o out_proj dense c_proj out_lin Wo attention_out",
        "attn_gate": "gate_proj g_proj output_gate",
        "q_a": "q_a_proj",
        "q_b": "q_b_proj",
        "kv_a": "kv_a_proj_with_mqa",
        "kv_b": "kv_b_proj",
        "kv": "kv_proj",
    }
)
_IN_MLP = _by_name(
    {
        "gate": "gate_proj w1 wi_0 w_0 proj_up_gate",
        "up": "up_proj w3 wi wi_1 w_1 fc1 c_fc fc_in lin1 dense_h_to_4h proj_up",
        "gate_up": "gate_up_proj input_linear Wi",
        "down": "down_proj w2 wo w_out fc2 c_proj fc_out lin2 dense_4h_to_h proj_down "
        "output_linear Wo",
    }
)
# Roles that need more of the path than its last name. The first match holds.
_BY_PATH = {
    r"(^|\.)(lm_head|embed_out|output_projection)$|(lm_head|predictions)\.decoder$": "lm_head",
    r"^(proj_out|decoder|head|generator_lm_head|vocab_projector)$": "lm_head",
    r"\d\.intermediate\.dense$": "up",
    r"\d\.output\.dense$": "down",
    r"\.(mamba|mixer|conv|linear_attn)\.out_proj$": "out_proj",
    r"\.mixer\.(q|k|v)_proj$": r"\1",
    r"\.mixer\.o_proj$": "out",
}
_ATTENTION = re.compile(r"(?i)(attn|attentions?)(\.(self|output|\d+))?$")
_CROSS_ATTENTION = re.compile(r"encoder_attn|cross_?att|EncDecAttention")
_MLP = re.compile(
    r"(^|\.)(\d+|mixer|[^.]*(mlp|ffn|feed_forward|expert|Dense)[^.]*(\.\d+|\.w_in)?)$"
)

GATE_UP_ROLES = ("gate_up", "shared_gate_up")
# The layers of one block that vLLM and SGLang run as one GEMM.
FUSIONS = {
    ("q", "k", "v"): "qkv",
    ("q", "k"): "qk",
    ("gate", "up"): "gate_up",
    ("q_a", "kv_a"): "qkv_a",
    ("q_a", "kv"): "qkv_a",
    ("in_proj_qkv", "in_proj_z"): "in_proj_qkvz",
    ("in_proj_b", "in_proj_a"): "in_proj_ba",
    ("shared_gate", "shared_up"): "shared_gate_up",
    ("cross_k", "cross_v"): "cross_kv",
}


def roles_of(weights: Sequence[Weight]) -> list[str]:
    """A layer with no known role keeps its own name."""
    sparse_blocks = {weight.block for weight in weights if weight.routing}
    return [_role(weight, sparse_blocks) for weight in weights]


def _role(weight: Weight, sparse_blocks: set[str]) -> str:
    path, block = weight.path, weight.block
    name = path.rpartition(".")[2]
    if weight.routing:
        return "shared_experts" if name == "shared_experts" else "experts"
    router = re.fullmatch(r"(.*?)\.(gate|router)(\.[^.]+)?", path)
    if router and router[1] in sparse_blocks:
        return "router"
    for pattern, role in _BY_PATH.items():
        if found := re.search(pattern, path):
            return found.expand(role)
    if name in _IN_ATTENTION and _ATTENTION.search(block):
        return ("cross_" if _CROSS_ATTENTION.search(block) else "") + _IN_ATTENTION[name]
    if name in _IN_MLP and _MLP.search(block) and "norm" not in block:
        return ("shared_" if re.search(r"shared_experts?$", block) else "") + _IN_MLP[name]
    # These names would be mistaken for roles, or say nothing alone.
    if name.isdigit() or name in {*_IN_ATTENTION, *_IN_MLP, "gate", "up", "down", "out", "linear"}:
        return short_name(path)
    return name
