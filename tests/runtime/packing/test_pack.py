"""`pack`, and calls on its result, on the CPU."""

import json
from functools import partial

import numpy as np
import pytest

import tiletune
from tiletune.model.problems.packed_layout import PackedLayout, Unpacked

torch = pytest.importorskip("torch")
four_bit = pytest.importorskip("tests.support.four_bit")
awq, gptq, compressed = four_bit.awq, four_bit.gptq, four_bit.compressed


@pytest.mark.parametrize("name", four_bit.CHECKPOINTS)
def test_the_weights_are_those_of_the_formats_own_dequantiser(name):
    weights = tiletune.pack(*four_bit.CHECKPOINTS[name]())
    assert four_bit.digest(weights.dequantize()) == json.loads(four_bit.DIGESTS.read_text())[name]


def test_a_word_is_a_threads_part_of_wgmmas_a_operand():
    """The PTX manual's figure for m64nNk16: a lane has two rows, and two pairs of each."""
    codes = np.random.default_rng(0).integers(0, 16, (64, 128), np.uint8)
    layout = PackedLayout("int4", 128, False)
    matrix = Unpacked(codes, np.zeros((64, 1, 2), np.uint8), None)
    block = layout.pack(matrix, partial(np.zeros, dtype=np.uint8))[0, 0]
    words = np.stack([block[:2048], block[-2048:]]).view("<u4").reshape(2, 128, 4)
    half, thread, step, register, odd = np.indices((2, 128, 4, 4, 2))
    row = thread // 32 * 16 + thread % 32 // 4 + register % 2 * 8
    k = half * 64 + step * 16 + register // 2 * 8 + thread % 4 * 2 + odd
    assert (words[half, thread, step] >> 16 * odd + 4 * register & 15 == codes[row, k]).all()


@pytest.mark.parametrize(
    "checkpoint",
    [awq(64, 256), gptq(64, 256), gptq(64, 256, -1, sym=False), compressed(64, 256, 32, False)],
)
def test_the_layer_is_the_one_that_shapes_lists(checkpoint, tmp_path):
    model = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 256, "vocab_size": 64}
    model |= {"num_attention_heads": 2, "num_hidden_layers": 1, "torch_dtype": "bfloat16"}
    path = tmp_path / "config.json"
    path.write_text(json.dumps(model | {"quantization_config": checkpoint.config}))
    listed = tiletune.shapes(path, tokens=[1]).entries[0].problem.operation
    assert tiletune.pack(*checkpoint, dtype=torch.bfloat16).operation == listed


def changed(checkpoint, tensors=None, **config):
    return checkpoint.tensors | (tensors or {}), checkpoint.config | config


def with_scheme(**scheme):
    tensors, config = compressed(64, 256)
    own = config["config_groups"]["a"]
    weights = own["weights"] | scheme.pop("weights", {})
    return tensors, config | {"config_groups": {"a": own | scheme | {"weights": weights}}}


AWQ, GPTQ, MXFP4 = awq(64, 256), gptq(64, 256), four_bit.gpt_oss(64, 64)
REFUSED = {
    "the quant_method bitsandbytes": changed(AWQ, quant_method="bitsandbytes"),
    "gemv layout": changed(AWQ, version="GEMV"),
    "8-bit GPTQ": changed(GPTQ, bits=8),
    "marlin layout": changed(GPTQ, checkpoint_format="marlin"),
    "both gptq and gptq_v2": changed(GPTQ, format="gptq_v2"),
    "packed into int16": changed(GPTQ, pack_dtype="int16"),
    "zero point of 0 or 16": changed(GPTQ, {"qzeros": GPTQ.tensors["qzeros"] | 15}),
    "needs its g_idx": changed(GPTQ, {"g_idx": None}, desc_act=True),
    "groups differ in size": changed(GPTQ, {"g_idx": (torch.arange(256) % 3 == 0).int()}),
    "groups of 16": awq(64, 256, 16),
    r"scales must be \[4, 64\]": changed(AWQ, group_size=64),
    "group_size is None": changed(AWQ, group_size=None),
    "has qzeros": changed(AWQ, {"qzeros": None}),
    r"scales must be \[1, 512\]": (GPTQ.tensors, AWQ.config),
    "NaN or over": changed(AWQ, {"scales": AWQ.tensors["scales"] / 0}),
    "MXFP4 scale of NaN": changed(MXFP4, {"scales": MXFP4.tensors["scales"] | 255}),
    "nvfp4-pack-quantized": with_scheme(format="nvfp4-pack-quantized"),
    "W4A8": with_scheme(input_activations={"num_bits": 8}),
    "block strategy": with_scheme(weights={"strategy": "block"}),
    "has weight_zero_point": with_scheme(weights={"symmetric": False}),
    "transform_config": changed(compressed(64, 256), transform_config={"config_groups": {}}),
    "same K and format": ([AWQ.tensors, awq(64, 128).tensors], AWQ.config),
    "a CuPy array or a PyTorch tensor": changed(AWQ, {"scales": np.ones((2, 64))}),
    "must be a quantization_config": (AWQ.tensors, "awq"),
    "has no quant_method": (AWQ.tensors, {"quantization_config": AWQ.config}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_could_be_misread_is_refused_by_name(cause):
    with pytest.raises(tiletune.InputError, match=cause):
        tiletune.pack(*REFUSED[cause])


def test_transformers_config_objects_are_read_as_their_json_is():
    transformers = pytest.importorskip("transformers")
    for checkpoint, config in [
        (AWQ, transformers.AwqConfig()),
        (GPTQ, transformers.GPTQConfig(4)),
        (gptq(64, 256, layout="gptq_v2"), transformers.GPTQConfig(4, format="gptq_v2")),
        (MXFP4, transformers.Mxfp4Config()),
    ]:
        by_object, by_json = tiletune.pack(checkpoint.tensors, config), tiletune.pack(*checkpoint)
        assert by_object.operation == by_json.operation
        assert torch.equal(by_object.data, by_json.data)
    with pytest.raises(tiletune.InputError, match="AWQ's gemv layout"):
        tiletune.pack(AWQ.tensors, transformers.AwqConfig(version="GEMV"))


def test_zero_points_that_the_config_denies_are_kept():
    honest = gptq(64, 256, sym=False)
    weights = tiletune.pack(*changed(honest, sym=True))
    assert torch.equal(weights.dequantize(), tiletune.pack(*honest).dequantize())


def test_layers_are_joined_along_n():
    parts = [awq(n, 256) for n in (72, 8, 40)]
    joined = tiletune.pack([part.tensors for part in parts], AWQ.config)
    alone = [tiletune.pack(*part).dequantize() for part in parts]
    assert joined.shape == (120, 256) and torch.equal(joined.dequantize(), torch.cat(alone))


@pytest.fixture
def call():
    w = tiletune.pack(*gptq(96, 256, desc_act=True), dtype="bf16")
    x, bias = (four_bit.random_bytes("x", *shape).bfloat16() / 64 for shape in ((2, 3, 256), (96,)))
    return x, w, bias


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=2**-6, atol=2**-6)


def test_off_the_gpu_the_library_multiplies_the_dequantised_weights(call):
    x, w, bias = call
    expected, out = torch.nn.functional.linear(x, w.dequantize(), bias), x.new_empty(2, 3, 96)
    assert tiletune.matmul(*call, out=out) is out
    assert_close(out, expected)
    gates, ups = tiletune.linear(*call).chunk(2, -1)
    assert_close(tiletune.linear(*call, activation="swiglu"), torch.nn.functional.silu(gates) * ups)
    assert tiletune.matmul(x[:0], w).shape == (0, 3, 96)
    assert (
        tiletune.which_kernel(*call).problem == "6x96x256 bf16, int4 weights in groups of 128, bias"
    )


def test_the_op_compiles_whole_and_has_the_inputs_gradients(call):
    x, w, bias = call
    compiled = torch.compile(lambda x: tiletune.linear(x, w, bias), backend="eager", fullgraph=True)
    assert torch.equal(compiled(x), tiletune.matmul(*call))
    wanted = x.requires_grad_(), bias.requires_grad_()
    ours, theirs = tiletune.linear(*call), torch.nn.functional.linear(x, w.dequantize(), bias)
    assert_close(*(torch.autograd.grad(each.sum(), wanted) for each in (ours, theirs)))


def test_a_call_that_does_not_fit_is_refused(call):
    x, w, _ = call
    experts = tiletune.pack(*four_bit.gpt_oss(2, 64, 256))
    for cause, arguments, keywords in [
        ("packed for bfloat16", (x.half(), w), {}),
        (r"x must be \[..., K\]", (x[..., :128], w), {}),
        ("hold their own scales", (x, w), {"w_scale": torch.ones(1)}),
        (r"2 experts: give one, as in w\[0\]", (x, experts), {}),
    ]:
        with pytest.raises(tiletune.InputError, match=cause):
            tiletune.matmul(*arguments, **keywords)
    assert_close(tiletune.matmul(x, experts[1]), x @ experts.dequantize()[1].T)
