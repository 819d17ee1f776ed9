"""Small models from Transformers' own classes, with random weights."""

from collections import Counter

import pytest

SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
}
CONFIGS = {
    "llama": SIZES | {"attention_bias": True, "mlp_bias": True},
    "qwen3": SIZES,
    "gemma": SIZES,
    "phi3": SIZES,
    "gpt2": {"vocab_size": 96, "n_embd": 128, "n_layer": 2, "n_head": 4},
    "qwen3_moe": SIZES | {"num_experts": 32, "moe_intermediate_size": 256},
    "gpt_oss": SIZES | {"num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 0.25},
}


@pytest.fixture
def causal_lm():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    def build(family, **changes):
        torch.manual_seed(0)
        tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        config = transformers.AutoConfig.for_model(family, **CONFIGS[family] | tokens | changes)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter, std=0.1)
        return model.eval()

    return build


@pytest.fixture
def asked(monkeypatch):
    """Counts the problems that reach the planner, as text."""
    pytest.importorskip("torch")
    from tiletune.runtime.integrations import pytorch
    from tiletune.runtime.operands import Views, problem_of

    problems, decide = Counter(), pytorch.decision_for

    def counting(arrays, *given):
        views = Views(*(None if each is None else arrays.view(each) for each in given[:-1]))
        problems[str(problem_of(views, False, given[-1]))] += 1
        return decide(arrays, *given)

    monkeypatch.setattr(pytorch, "decision_for", counting)
    return problems


@pytest.fixture
def fp8_layer():
    """Builds one of Transformers' FP8 layers. Also gives its output, computed in float64."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from transformers.integrations.compressed_tensors import CompressedTensorsFP8Linear
    from transformers.integrations.finegrained_fp8 import FP8Linear

    def build(form, k, n, has_bias=False):
        if form == "channel":
            layer = CompressedTensorsFP8Linear(k, n, has_bias)
        else:
            block = (128, 128) if form == "block" else None
            scheme = "static" if form == "static" else "dynamic"
            layer = FP8Linear(k, n, block, scheme, has_bias=has_bias)
        for name, parameter in layer.named_parameters():
            values = torch.randn(parameter.shape)
            if "scale" in name:
                parameter.data = 0.02 + values.abs() / 50
            else:
                parameter.data = values.to(torch.bfloat16 if name == "bias" else parameter.dtype)
        return layer

    def exact(layer, x):
        n, k = layer.weight.shape
        w_scale = layer.weight_scale if hasattr(layer, "weight_scale") else layer.weight_scale_inv
        if is_block := getattr(layer, "block_size", None):
            w_scale = w_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
        else:
            w_scale = w_scale.reshape(-1, 1)
        static, pieces = getattr(layer, "activation_scale", None), []
        for piece in x.float().split(128 if is_block else k, -1):
            scale = piece.abs().amax(-1, True).clamp(min=1e-20) / 448 if static is None else static
            rounded = (piece / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
            pieces.append(rounded.double() * scale)
        product = torch.cat(pieces, -1) @ (layer.weight.double() * w_scale).T
        return (product if layer.bias is None else product + layer.bias).detach()

    build.exact = exact
    return build
