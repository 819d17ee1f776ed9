"""`moe` with no GPU, where PyTorch runs it."""

import pytest

import tiletune
from tiletune import InputError
from tiletune.model.problems.kinds.experts import ACTIVATIONS

torch = pytest.importorskip("torch")

from tests.support.experts import ROUTINGS, assert_close, expected, layer, routing  # noqa: E402
from tiletune.cuda.baselines import torch_experts  # noqa: E402


@pytest.mark.parametrize("tokens", [1, 3, 50])
@pytest.mark.parametrize("kind", ROUTINGS)
def test_any_routing_is_right(kind, tokens):
    given = layer(tokens, 12, 20, 7, 3, torch.float32, bias=True)
    given["topk_ids"] = routing(kind, tokens, 3, 7)
    given["topk_weights"][given["topk_ids"] == -1] = torch.nan
    assert_close(tiletune.moe(**given), given, 1e-5)


@pytest.mark.parametrize("kind", ROUTINGS)
def test_the_grouped_gemm_gives_the_same(kind, monkeypatch):
    monkeypatch.setattr(torch_experts, "has_grouped_gemm", lambda given: True)
    given = layer(40, 16, 32, 5, 2, torch.float32, bias=True)
    given["topk_ids"] = routing(kind, 40, 2, 5)
    assert_close(tiletune.moe(**given), given, 1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_is_right(activation):
    given = layer(9, 12, 20, 4, 2, torch.float64, activation=activation) | {"limit": 1.5}
    assert_close(tiletune.moe(**given), given, 1e-12)


@pytest.mark.parametrize("scales", ["block", "row", "tensor"])
def test_fp8_weights_are_scaled(scales):
    given = layer(5, 160, 272, 3, 2, torch.float32, scales=scales)
    assert_close(tiletune.moe(**given), given, 1e-5)


def test_tokens_may_have_any_leading_axes_or_be_none():
    given = layer(6, 8, 16, 4, 2, torch.bfloat16)
    for name in ("x", "topk_ids", "topk_weights"):
        given[name] = given[name].unflatten(0, (2, 3))
    assert_close(tiletune.moe(**given), given, 2**-5)
    assert tiletune.moe(**layer(0, 8, 16, 4, 2, torch.float16)).shape == (0, 16)


def test_it_says_why_pytorch_runs():
    choice = tiletune.which_moe_kernel(**layer(6, 8, 16, 4, 2, torch.bfloat16), limit=3)
    assert (choice.problem, choice.runs) == ("6x8x16 bf16, 4 experts, top 2", "pytorch")
    assert "not on an NVIDIA GPU" in choice.reason


def test_gradients_reach_the_tokens_the_weights_and_the_router():
    given = layer(9, 6, 10, 4, 2, torch.float64)
    given["topk_ids"] = routing("elsewhere", 9, 2, 4)
    leaves = [given[name].requires_grad_() for name in ("x", "w13", "w2", "topk_weights")]
    got = torch.autograd.grad(tiletune.moe(**given).square().sum(), leaves)
    torch.testing.assert_close(got, torch.autograd.grad(expected(given).square().sum(), leaves))


def test_a_padding_token_of_nans_spoils_no_gradient():
    given = layer(9, 6, 10, 4, 2, torch.float64)
    given["topk_ids"][-1], leaves = -1, [given[name].requires_grad_() for name in ("w13", "w2")]
    wanted = torch.autograd.grad(expected(given).sum(), leaves)
    padded = given | {"x": given["x"].index_fill(0, torch.tensor(8), torch.nan)}
    torch.testing.assert_close(torch.autograd.grad(tiletune.moe(**padded).sum(), leaves), wanted)


def test_a_compiler_sees_one_op():
    given, graphs = layer(5, 8, 16, 4, 2, torch.float32), []
    compiled = torch.compile(
        tiletune.moe, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert_close(compiled(**given), given, 1e-5)
    calls = [node.target for node in graphs[0].graph.nodes if node.op.startswith("call")]
    # The first asks whether torch.func is active.
    assert calls[1:] == [torch.ops.tiletune.moe.default]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda g: {"w13": g["w13"][:, :8]}, r"w13 must be \[4, 16, 32\], not \[4, 8, 32\]"),
        (lambda g: {"w2": g["w2"][0]}, r"w2 \[E, H, I\]"),
        (lambda g: {"x": g["x"][:, :16]}, r"x must be \[5, 32\]"),
        (lambda g: {"topk_ids": g["topk_ids"][:3]}, r"topk_ids must be \[5, 2\]"),
        (lambda g: {"topk_ids": g["topk_ids"].float()}, "int32 or int64, not f32"),
        (lambda g: {"topk_weights": g["topk_weights"].half()}, "f32 or of x's type"),
        (lambda g: {"topk_weights": None}, "topk_weights is a NoneType"),
        (lambda g: {"w2": g["w2"].half()}, "must both be bf16 or e4m3"),
        (lambda g: {"w2_bias": g["w2"][..., 0]}, "w13_bias is missing"),
        (lambda g: {"w2_scale": g["topk_weights"]}, "scales are for FP8"),
        (lambda g: {n: g[n].to(torch.float8_e4m3fn) for n in ("w13", "w2")}, "need w13_scale"),
        (lambda g: {"activation": "swiglue"}, "swiglu"),
        (lambda g: {"activation": ["swiglu"]}, "activation"),
        (lambda g: {"limit": 0}, "limit must be a number over 0"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    given = layer(5, 8, 32, 4, 2, torch.bfloat16)
    with pytest.raises(InputError, match=cause):
        tiletune.moe(**given | change(given))


def test_scales_of_another_shape_are_refused_with_the_right_ones():
    given = layer(5, 128, 256, 4, 2, torch.bfloat16, scales="block")
    with pytest.raises(InputError, match=r"\[4, 2, 2\] and \[4, 2, 1\] \(blocks\)"):
        tiletune.moe(**given | {"w2_scale": given["w2_scale"].mT})
