"""`moe` on packed weights."""

import re

import pytest

import tiletune
from tests.support.store import made_up_job
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.compiler import compile_source
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels import FAMILIES
from tiletune.model.problems.problem import Problem

torch = pytest.importorskip("torch")
four_bit = pytest.importorskip("tests.support.four_bit")

FAMILY = FAMILIES["sm90_experts"]
CONFIG = FAMILY.config(tile_n=8, down_tile_n=8, down_tile_m=64)
GPT_OSS = {"kind": "experts", "experts": 3, "top_k": 2, "weights": "mxfp4", "epilogue": "bias"}
GPT_OSS |= {"activation": "swiglu_oai"}


def gpt_oss_call(device="cpu", hidden=96, width=64):
    """The arguments and the keywords of `moe`, and its result on dequantised weights."""
    (w13, config), (w2, _) = (
        four_bit.gpt_oss(3, *each) for each in ((2 * width, hidden), (hidden, width))
    )
    w13, w2 = tiletune.pack(w13, config, interleaved=True), tiletune.pack(w2, config)
    torch.manual_seed(0)
    x, b13, b2 = (
        torch.randn(each).bfloat16() / 64 for each in ((9, hidden), (3, 2 * width), (3, hidden))
    )
    routing = torch.randint(3, (9, 2)), torch.rand(9, 2)
    keywords = {"activation": "swiglu_oai", "w13_bias": b13, "w2_bias": b2}
    unpadded = w13.dequantize().unflatten(1, (2, -1))[:, :, :width].flatten(1, 2)
    expected = tiletune.moe(x, unpadded, w2.dequantize(), *routing, **keywords)
    keywords |= {"w13_bias": b13.to(device), "w2_bias": b2.to(device)}
    return [each.to(device) for each in (x, w13, w2, *routing)], keywords, expected


def test_interleaved_rows_are_put_gate_first():
    checkpoint = four_bit.gpt_oss(2, 128, 64)
    stored = tiletune.pack(*checkpoint).dequantize()
    gate_first = torch.cat([stored[:, ::2], stored[:, 1::2]], 1)
    assert torch.equal(tiletune.pack(*checkpoint, interleaved=True).dequantize(), gate_first)


def test_a_list_of_lists_is_stacked_by_expert():
    (gate, config), (up, _) = four_bit.awq(64, 128), four_bit.awq(8, 128)
    experts = tiletune.pack([[gate, up], [up, gate]], config)
    assert torch.equal(experts[1].dequantize(), tiletune.pack([up, gate], config).dequantize())
    with pytest.raises(tiletune.InputError, match="expert 1 is Mx8x128"):
        tiletune.pack([[gate], [up]], config)
    ordered = four_bit.gptq(32, 256, desc_act=True)
    with pytest.raises(tiletune.InputError, match="experts with an activation order"):
        tiletune.pack([[ordered.tensors]], ordered.config)


def test_off_the_gpu_pytorch_runs_the_dequantised_layer():
    arguments, keywords, expected = gpt_oss_call()
    compiled = torch.compile(tiletune.moe, backend="eager", fullgraph=True)
    for call in (tiletune.moe, compiled):
        assert torch.equal(call(*arguments, **keywords), expected)
    choice = tiletune.which_moe_kernel(*arguments, **keywords)
    assert choice.problem == str(Problem.parse("9x64x96", **GPT_OSS))
    with pytest.raises(tiletune.InputError, match="must both be packed"):
        tiletune.moe(*arguments[:2], arguments[2].dequantize(), *arguments[3:], **keywords)


def test_a_width_that_is_no_multiple_of_64_runs_padded():
    arguments, keywords, expected = gpt_oss_call(width=96)
    assert [each.shape for each in arguments[1:3]] == [(3, 256, 96), (3, 96, 96)]
    padded = torch.nn.functional.pad(keywords["w13_bias"].view(3, 2, 96), (0, 32)).flatten(1)
    for given in keywords, keywords | {"w13_bias": padded}:
        torch.testing.assert_close(tiletune.moe(*arguments, **given), expected)
        choice = tiletune.which_moe_kernel(*arguments, **given)
        assert choice.problem == str(Problem.parse("9x128x96", **GPT_OSS))


@pytest.mark.parametrize("group_size", [32, 128, -1])
def test_padding_adds_nothing_where_it_shares_an_int4_group(group_size):
    (up, config), (down, _) = (four_bit.gptq(*n_k, group_size) for n_k in ((96, 128), (128, 96)))
    w13, w2 = tiletune.pack([[up, up]], config), tiletune.pack([[down]], config)
    unpadded = tiletune.pack([up, up], config).dequantize()[None]
    x, routing = (
        torch.randn(5, 128).to(unpadded.dtype) / 64,
        (torch.zeros(5, 1).int(), torch.ones(5, 1)),
    )
    expected = tiletune.moe(x, unpadded, w2.dequantize(), *routing)
    assert w13.shape == (1, 256, 128) and expected.any()
    torch.testing.assert_close(tiletune.moe(x, w13, w2, *routing), expected)


def test_the_kernels_compile_and_what_they_cannot_do_is_rejected(binaries):
    operation = Problem.parse(None, **GPT_OSS).operation
    two = FAMILY.config(**CONFIG.knobs | {"tile_m": 256, "atom_layout": "2x1x1"})
    log = compile_source(FAMILY.kernel(two, "sm90", operation).source, "sm90", binaries)[1]
    assert "serialized" not in log and "warning" not in log
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
    for knobs, width, cause in [
        ({}, 96, "packed block of 64 rows"),
        ({"cluster": "1x2"}, 64, "not multicast"),
        ({"down_schedule": "pingpong"}, 64, "no ping-pong"),
    ]:
        found = rejection_of(FAMILY, FAMILY.config(**knobs), "sm90", operation, (9, width, 96))
        assert cause in found.reason


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:tiletune. PyTorch runs")
@pytest.mark.parametrize("runs", ["pytorch", "tiletune"])
@pytest.mark.parametrize("width", [192, 160])
def test_on_a_gpu_the_layer_is_the_dequantised_one(db, runs, width):
    arguments, keywords, expected = gpt_oss_call("cuda", 2880, width)
    if runs == "tiletune":
        with made_up_job(db, "9x192x2880", find_gpus([0])[0], **GPT_OSS) as job:
            job.measured(CONFIG, 10)
            job.final(None, {CONFIG: 10})
        tiletune.use_kernels(db=db)
    assert tiletune.which_moe_kernel(*arguments, **keywords).runs == runs
    tiletune.moe(*arguments, **keywords)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = tiletune.moe(*arguments, **keywords)
    graph.replay()
    assert (out.cpu() - expected).float().norm() < 0.02 * expected.float().norm()
