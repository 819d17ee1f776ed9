"""Small models from Transformers' own classes, with random weights."""

import importlib
import os
from collections import Counter
from pathlib import Path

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
def mxfp4_lm(causal_lm, monkeypatch):
    """Builds a gpt-oss with MXFP4 experts by Transformers' own steps, and its dequantised twin.

    Transformers fetches OpenAI's triton_kernels from its hub. Here vLLM's copy of them is used.
    """
    import torch
    from transformers import Mxfp4Config
    from transformers.integrations import hub_kernels, mxfp4

    from tests.support.four_bit import gpt_oss

    if not (vllm := os.environ.get("TILETUNE_TEST_VLLM")):
        stop = pytest.fail if os.environ.get("TILETUNE_REQUIRE_SERVICES") else pytest.skip
        stop("needs the triton_kernels among vLLM's Python files: see .ci/vllm")
    with monkeypatch.context() as importing:
        importing.syspath_prepend(Path(vllm, "vllm", "third_party"))
        importlib.import_module("triton_kernels.matmul_ogs")
    hub = importlib.import_module("triton_kernels")
    monkeypatch.setattr(hub_kernels, "get_kernel", lambda *_, **__: hub)

    def build(layout="HopperMXValueLayout", device="cpu", **changes):
        # The default depends on the GPU.
        layouts = hub.tensor_details.layout
        chosen = getattr(layouts, layout), {"mx_axis": 1} if "Hopper" in layout else {}
        monkeypatch.setattr(layouts, "make_default_matmul_mxfp4_w_layout", lambda mx_axis: chosen)
        model, twin = (causal_lm("gpt_oss", **changes).to(device) for _ in range(2))
        mxfp4.replace_with_mxfp4_linear(model, Mxfp4Config())
        for layer, plain in zip(model.model.layers, twin.model.layers, strict=True):
            experts = layer.mlp.experts
            # In Transformers 5.17 the plain experts ignore the config's limit.
            plain.mlp.experts.limit = experts.limit
            for name in "gate_up_proj", "down_proj":
                count, k, n = (weights := getattr(plain.mlp.experts, name)).shape
                stored = gpt_oss(count, n, k).tensors
                blocks, scales = stored["blocks"].to(device), stored["scales"].to(device) - 6
                mxfp4.swizzle_mxfp4_convertops(blocks, scales, experts, name, blocks.device, hub)
                weights.data = mxfp4.convert_moe_packed_tensors(blocks, scales)
                bias = getattr(plain.mlp.experts, f"{name}_bias").detach().float()
                setattr(experts, f"{name}_bias", torch.nn.Parameter(bias, requires_grad=False))
        return model, twin

    return build


@pytest.fixture
def asked(monkeypatch):
    """Counts the problems that reach the planner, as text."""
    pytest.importorskip("torch")
    from tiletune.runtime.integrations import pytorch
    from tiletune.runtime.products.operands import Views, problem_of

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
