"""`patch` on Transformers' own models and layers, with real kernels."""

import copy

import pytest

import tiletune

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:.*fused layers")]

TOKENS = 16
SHORT = {"tile_m": 16, "tile_n": 64, "atom_layout": "1x1x1"}


def error(found, exact):
    return ((found.double() - exact).norm() / exact.double().norm()).item()


def captured(call):
    """The graph, and the output that it writes."""
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = call()
    return graph, output


def test_a_fused_decoder_layer_runs_our_kernels_compiled_and_in_a_graph(causal_lm, crown, asked):
    model = causal_lm("qwen3", num_hidden_layers=1).model.cuda()
    layer, precise = model.layers[0], copy.deepcopy(model.layers[0]).float()
    crown({}, f"{TOKENS}x512x128")
    crown({}, f"{TOKENS}x768x128", epilogue="swiglu")
    tuned = {each.layer for each in tiletune.patch(layer, fuse_gate=True) if each.spans}
    assert tuned == {"Mx512x128 bf16", "Mx768x128 bf16, swiglu"}
    # Small inputs keep the residual from hiding the layers' errors.
    x = torch.randn(2, TOKENS // 2, 128, device="cuda").bfloat16() / 100
    rotary = model.rotary_emb(x, torch.arange(TOKENS // 2, device="cuda")[None])

    def output(module, x):
        return module(x, position_embeddings=tuple(each.to(x.dtype) for each in rotary))

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch.no_grad():
        for module in (layer, compiled):
            graph, found = captured(lambda module=module: output(module, x))
            x.copy_(torch.randn_like(x) / 100)
            graph.replay()
            assert error(found, output(precise, x.float())) < 0.02
    assert len(asked) == 4 and {f"{TOKENS}{each[1:]}" for each in tuned} < set(asked)


def test_conv1d_runs_an_n_major_kernel(causal_lm, crown):
    layer = causal_lm("gpt2").transformer.h[0].mlp.c_fc.cuda()
    config_id = crown({}, f"{TOKENS}x512x128", b_major="n", epilogue="bias")
    assert tiletune.patch(layer)[0].spans == [(TOKENS, TOKENS, config_id)]
    x = torch.randn(TOKENS, 128, device="cuda").bfloat16()
    with torch.no_grad():
        assert error(layer(x), x.double() @ layer.weight.double() + layer.bias) < 0.005


@pytest.mark.parametrize(
    ("form", "epilogue"),
    [("block", "block_scales"), ("channel", "row_scales"), ("tensor", None), ("static", None)],
)
def test_an_fp8_layer_is_right_in_a_graph(fp8_layer, crown, form, epilogue):
    torch.manual_seed(0)
    layer = fp8_layer(form, 512, 256).cuda()
    if epilogue:
        crown(SHORT | {"tile_k": 128}, f"{TOKENS}x256x512", dtype="e4m3", epilogue=epilogue)
    assert bool(tiletune.patch(layer)[0].spans) == bool(epilogue)
    x = torch.randn(2, TOKENS // 2, 512, device="cuda").bfloat16()
    with torch.no_grad():
        graph, found = captured(lambda: layer(x))
        x.normal_()
        graph.replay()
        assert error(found, fp8_layer.exact(layer, x)) < 0.005


@pytest.mark.parametrize("form", ["block", "channel"])
def test_a_fused_fp8_mlp_is_right(causal_lm, fp8_layer, asked, form):
    mlp = causal_lm("qwen3", num_hidden_layers=1).model.layers[0].mlp
    mlp.gate_proj, mlp.up_proj = (fp8_layer(form, 512, 256).cuda() for _ in range(2))
    mlp.down_proj = torch.nn.Identity()
    x = torch.randn(TOKENS, 512, device="cuda").bfloat16()
    gate, up = (fp8_layer.exact(layer, x) for layer in (mlp.gate_proj, mlp.up_proj))
    tiletune.patch(mlp, fuse_gate=True)
    with torch.no_grad():
        assert error(mlp(x), torch.nn.functional.silu(gate) * up) < 0.01
    assert asked.total() == 1
