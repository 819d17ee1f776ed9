"""`patch` on 4-bit layers. Those of compressed-tensors and GPTQModel need their libraries."""

import copy
from types import SimpleNamespace

import pytest

import tiletune

torch = pytest.importorskip("torch")
four_bit = pytest.importorskip("tests.support.four_bit")


def stand_in_layer(checkpoint):
    """A STAND-IN with the attributes that compressed-tensors gives a Linear."""
    n, k = checkpoint.tensors["weight_shape"].tolist()
    layer = torch.nn.Linear(k, n, dtype=torch.bfloat16)
    del layer.weight
    for name, tensor in checkpoint.tensors.items():
        layer.register_parameter(name, torch.nn.Parameter(tensor, requires_grad=False))
    scheme = checkpoint.config["config_groups"]["a"]
    layer.quantization_scheme = SimpleNamespace(
        input_activations=None, output_activations=None, model_dump=lambda **_: scheme
    )
    return layer


def assert_same_state(model, state):
    now = model.state_dict()
    assert now.keys() == state.keys() and all(torch.equal(now[key], state[key]) for key in state)


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=2**-5, atol=2**-5)


def test_a_layer_keeps_one_copy_and_gives_its_own_tensors_back():
    checkpoint = four_bit.compressed(72, 256, symmetric=False, actorder="group")
    model = torch.nn.Sequential(layer := stand_in_layer(checkpoint))
    state, x = copy.deepcopy(model.state_dict()), torch.ones(3, 256, dtype=torch.bfloat16).cumsum(1)
    (listed,) = tiletune.shapes(model, tokens=[1]).entries
    (taken,) = tiletune.patch(model)
    assert taken.layer == f"Mx72x256 {listed.problem.operation}" and listed.zero_points
    assert not hasattr(layer, "weight_packed")
    weights = tiletune.pack(*checkpoint).dequantize()
    assert_close(model(x / 256), torch.nn.functional.linear(x / 256, weights, layer.bias))
    assert_same_state(model, state)

    state["0.weight_packed"] ^= 0x12345
    before = model(x)
    model.load_state_dict(state)
    assert not torch.equal(model(x), before)
    tiletune.unpatch(model)
    assert type(layer) is torch.nn.Linear and layer.quantization_scheme
    assert_same_state(model, state)


class Attention(torch.nn.Module):
    def __init__(self, widths=(128, 64, 64), **scheme):
        super().__init__()
        layers = [stand_in_layer(four_bit.compressed(n, 256, **scheme)) for n in widths]
        self.q_proj, self.k_proj, self.v_proj = layers
        self.v_proj.weight_packed.bitwise_not_()

    def forward(self, x):
        return torch.cat([self.q_proj(x), 2 * self.k_proj(x), 3 * self.v_proj(x)], -1)


def listed(model, **options):
    return [(each.n, each.names) for each in tiletune.shapes(model, tokens=[1], **options).entries]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("scheme", [{}, {"symmetric": False, "actorder": "group"}])
@torch.no_grad()
def test_q_k_and_v_are_one_gemm_with_one_copy_of_the_weights(scheme, monkeypatch):
    block, x = Attention(**scheme), four_bit.random_bytes("x", 2, 3, 256).bfloat16() / 256
    apart, state = copy.deepcopy(block), copy.deepcopy(block.state_dict())
    one_gemm = [(256, ("q_proj+k_proj+v_proj",))]
    assert listed(block, fuse_gate=True) == one_gemm != listed(block)
    assert_same_state(block, state)
    tiletune.patch(apart)
    (taken,) = tiletune.patch(block, fuse=True)
    assert taken.layer.startswith("Mx256x256 bf16, int4") and listed(block) == one_gemm
    assert len({each.tiletune_data.untyped_storage().data_ptr() for each in block.children()}) == 1
    assert_same_state(block, state)

    state["k_proj.weight_packed"] ^= 0x12345
    for each in block, apart:
        each.load_state_dict(state)
    expected = apart(x)
    monkeypatch.setattr("tiletune.runtime.integrations.four_bit.packed_linear", None)
    assert_close(block(x), expected)
    assert_close(torch.compile(block, backend="eager", fullgraph=True)(x), expected)
    tiletune.unpatch(block)
    assert_same_state(block, state)
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in block.parameters())


def test_layers_that_cannot_be_joined_stay_apart_with_the_reason():
    reordered = Attention(actorder="group")
    reordered.k_proj.weight_g_idx.data = reordered.k_proj.weight_g_idx.flip(0)
    for block, reason in (Attention((128, 32, 32)), "across two"), (reordered, "orders differ"):
        report = tiletune.patch(block, fuse=True)
        assert reason in next(iter(report.not_fused)) and len(report) == 2


def test_a_model_on_meta_is_patched_for_its_sizes():
    block = Attention().to("meta")
    tiletune.patch(block, fuse=True)
    assert listed(block) == [(256, ("q_proj+k_proj+v_proj",))]


def test_a_layer_on_a_gpu_with_no_kernel_is_named_in_a_warning(monkeypatch):
    from tests.support import stand_in_driver

    block = Attention()
    tiletune.patch(block)
    stand_in_driver.install(monkeypatch)
    with pytest.warns(UserWarning, match="each call dequantises.*: Mx256x256 bf16, int4"):
        tiletune.patch(block, fuse=True)


@pytest.mark.gpu
@torch.no_grad()
def test_on_a_gpu_fused_layers_run_the_fallback_and_then_our_kernel_in_a_graph(db):
    from tests.runtime.packing.test_pack_on_gpu import CONFIG, crown

    block, x = Attention(actorder="group"), four_bit.random_bytes("x", 5, 256).bfloat16() / 256
    tiletune.patch(block)
    expected, x = block(x), x.cuda()
    with pytest.warns(UserWarning, match="no kernel for these 4-bit layers"):
        tiletune.patch(block.cuda(), fuse=True)
    assert_close(block(x).cpu(), expected)
    crown(db, tiletune.pack(*four_bit.compressed(256, 256)), len(x), epilogue="bias")
    assert tiletune.patch(block, fuse=True)[0].spans == [(len(x), len(x), CONFIG.id)]
    block(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = block(x)
    graph.replay()
    assert_close(out.cpu(), expected)


def test_a_layer_that_pack_refuses_is_left_alone_with_the_reason():
    checkpoint = four_bit.compressed(72, 256)
    checkpoint.tensors["weight_scale"][0, 0] = torch.inf
    with pytest.warns(UserWarning, match="took only 0.0%"):
        report = tiletune.patch(torch.nn.Sequential(layer := stand_in_layer(checkpoint)))
    assert not report and "a scale that is NaN" in next(iter(report.left_alone))
    assert hasattr(layer, "weight_packed")


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_gptqmodels_torch_layers(method):
    pytest.importorskip("gptqmodel")
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear

    if method == "gptq":
        layer = TorchLinear(4, 64, True, True, 256, 96)
        layer.load_state_dict(four_bit.gptq(96, 256, 64, False, True, "gptq_v2").tensors)
        layer.qzero_format(2)
    else:
        layer = AwqTorchLinear(4, 128, False, False, 256, 96, register_buffers=True)
        layer.load_state_dict(four_bit.awq(96, 256).tensors)
    x = four_bit.random_bytes("x", 5, 256).half() / 256
    expected, state = layer(x), copy.deepcopy(layer.state_dict())
    assert tiletune.shapes(layer, tokens=[1]).entries[0].zero_points
    assert len(tiletune.patch(layer)) == 1 and not hasattr(layer, "qweight")
    assert_close(layer(x), expected)
    assert_same_state(layer, state)
    tiletune.unpatch(layer)
    assert torch.equal(layer(x), expected)


def test_a_compressed_tensors_model_of_transformers(tmp_path):
    compressed_tensors = pytest.importorskip("compressed_tensors")
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 64}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    plain = transformers.LlamaForCausalLM(config).bfloat16()
    stored = four_bit.compressed_config(strategy="group", group_size=64) | {"ignore": ["lm_head"]}
    quantization = compressed_tensors.quantization
    quantization.apply_quantization_config(plain, quantization.QuantizationConfig(**stored))
    for name, parameter in plain.named_parameters():
        if name.endswith("weight_scale"):
            parameter.data.fill_(0.01)
    compressor = compressed_tensors.ModelCompressor.from_pretrained_model(plain)
    compressor.compress_model(plain)
    plain.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)

    tokens = torch.arange(8)[None]
    theirs, model = (transformers.LlamaForCausalLM.from_pretrained(tmp_path) for _ in range(2))
    expected, state = theirs(tokens).logits, copy.deepcopy(model.state_dict())
    report = tiletune.patch(model, fuse=True)
    assert sum(len(each.names) for each in report if "int4" in each.layer) == 7
    by_config = tiletune.shapes(tmp_path, tokens=[1]).entries
    assert {each.problem for each in tiletune.shapes(model, tokens=[1]).entries} == {
        each.problem for each in by_config
    }
    with torch.no_grad():
        for call in model, torch.compile(model, backend="eager", fullgraph=True):
            assert_close(call(tokens).logits, expected)
    assert_same_state(model, state)
    tiletune.unpatch(model)
    assert torch.equal(model(tokens).logits, expected)
