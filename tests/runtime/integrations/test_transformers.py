"""`patch` on Transformers' own models and layers, on the CPU."""

import copy
from collections import Counter

import pytest

import tiletune

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error:.*(fused layers|tiletune.patch)")

FAMILIES = ("llama", "qwen3", "gemma", "phi3", "gpt2")
IDS = torch.arange(3, 9).view(2, 3)
# The options of `patch`, and those that make `shapes` list the same layers from a config.
MODES = {
    "apart": ({}, {"unfused": True}),
    "fuse": ({"fuse": True}, {}),
    "fuse_gate": ({"fuse_gate": True}, {"fuse_gate": True}),
}


def logits(model, ids=IDS):
    with torch.no_grad():
        return model(ids, use_cache=False).logits


def is_close(found, exact, within=0.01):
    error = (found.double() - exact).norm()
    return found.shape == exact.shape and error <= within * exact.double().norm()


def listed(source, **options):
    entries = tiletune.shapes(source, tokens=[IDS.numel()], **options).entries
    return Counter({str(entry.problem): entry.count for entry in entries})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_asks_for_the_layers_that_are_listed(causal_lm, asked, tmp_path, family, mode):
    model, (options, of_config) = causal_lm(family), MODES[mode]
    before = logits(model)
    model.config.save_pretrained(tmp_path)
    report = tiletune.patch(model, **options)
    assert (report.left_alone, report.not_fused) == ({}, {})
    assert is_close(logits(model), before)
    assert asked == listed(model) == listed(tmp_path, **of_config)
    assert {each.layer.replace("M", "6", 1) for each in report} == set(asked)


def test_a_model_on_meta_lists_what_it_will_ask_for(causal_lm):
    with torch.device("meta"):
        empty = causal_lm("llama")
    for model in (empty, loaded := causal_lm("llama")):
        tiletune.patch(model, fuse_gate=True)
    assert listed(empty) == listed(loaded)
    assert tiletune.shapes(empty, tokens=[1]).entries[0].names == ("q_proj+k_proj+v_proj",)


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2"])
def test_fused_gates_are_listed_without_changing_the_model(causal_lm, family):
    def state():
        layers = [(type(each), list(vars(each))) for each in model.modules()]
        return layers, [(each.data_ptr(), each.stride()) for each in model.parameters()]

    model, previews = causal_lm(family), []
    for options in {}, {"fuse": True}, {"fuse_gate": True}:
        before = state()
        previews.append(listed(model, fuse_gate=True))
        assert state() == before
        tiletune.patch(model, **options)
    assert previews == [listed(model)] * 3 == [listed(model, fuse_gate=True)] * 3


def test_a_listing_says_what_would_not_be_fused(causal_lm):
    model = causal_lm("qwen3").float()
    assert tiletune.shapes(model, tokens=[1], fuse_gate=True).notes[-1] == (
        "Not fused, in model.layers.0.mlp.gate_proj and 3 more: the activation runs apart, "
        "because only bf16, f16 and FP8 kernels have one."
    )
    assert "6x768x128 f16, swiglu" in listed(model, fuse_gate=True, dtype="f16")
    assert {each.dtype for each in model.parameters()} == {torch.float32}


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_fused_model_is_saved_pickled_and_unpatched_as_it_was(causal_lm, tmp_path, family):
    model = causal_lm(family)
    plain, parameters = copy.deepcopy(model), list(model.parameters())
    tiletune.patch(model, fuse_gate=True)
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in parameters}
    assert sum(map(len, storages.values())) == sum(each.nbytes for each in parameters)
    model.save_pretrained(tmp_path)
    torch.save(model, tmp_path / "whole")
    assert torch.equal(logits(torch.load(tmp_path / "whole", weights_only=False)), logits(model))
    for other in (model, type(plain).from_pretrained(tmp_path)):
        torch.testing.assert_close(other.state_dict(), plain.state_dict(), rtol=0, atol=0)

    tiletune.unpatch(model)
    for ours, theirs in zip(model.modules(), plain.modules(), strict=True):
        assert type(ours) is type(theirs) and not [n for n in vars(ours) if "tiletune" in n]
    for kept, ours, theirs in zip(parameters, model.parameters(), plain.parameters(), strict=True):
        assert ours is kept and torch.equal(ours, theirs) and ours.stride() == theirs.stride()
        assert ours.untyped_storage().nbytes() == ours.nbytes


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_fusing_needs_room_for_one_group_only(causal_lm, family):
    from torch.multiprocessing.reductions import StorageWeakRef
    from torch.utils._python_dispatch import TorchDispatchMode

    model, sizes, totals = causal_lm(family), {}, []

    def note(*tensors):
        storages = [each.untyped_storage() for each in tensors if torch.is_tensor(each)]
        sizes.update({StorageWeakRef(each): each.nbytes() for each in storages})
        totals.append(sum(size for storage, size in sizes.items() if not storage.expired()))

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            note(output := op(*args, **kwargs or {}))
            return output

    note(*model.parameters())
    with Noting():
        tiletune.patch(model, fuse_gate=True)
    largest = max(2 * e.n * e.k for e in tiletune.shapes(model, tokens=[1]).entries)
    assert max(totals) == totals[0] + largest


def test_a_fused_model_compiles_whole_for_any_size(causal_lm, asked):
    model = causal_lm("llama", num_hidden_layers=1)
    tiletune.patch(model, fuse_gate=True)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="eager")
    assert is_close(logits(compiled), logits(model))
    assert asked == listed(model) + listed(model)
    with torch.compiler.set_stance("fail_on_recompile"):
        longer = torch.arange(3, 38).view(5, 7)
        assert is_close(logits(compiled, longer), logits(model, longer))


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2"])
def test_gradients_reach_each_parameter(causal_lm, family):
    model = causal_lm(family)
    plain = copy.deepcopy(model)
    with torch.inference_mode():
        tiletune.patch(model, fuse_gate=True)
    for each in (model, plain):
        each(IDS, labels=IDS).loss.backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert is_close(ours.grad, theirs.grad, 0.05)
    for each in (model, plain):
        torch.optim.SGD(each.parameters(), lr=0.01).step()
    assert is_close(logits(model), logits(plain), 0.02)


def test_cross_attention_is_not_fused():
    from transformers.models.bart.modeling_bart import BartAttention

    attention = BartAttention(16, 2, config=transformers.BartConfig())
    assert tiletune.patch(attention, fuse=True).not_fused == {
        "the block does not always call each of them once": ["q_proj", "k_proj", "v_proj"]
    }


def test_experts_that_no_kernel_runs_are_named_and_warned_of(causal_lm):
    with torch.device("meta"):
        model = causal_lm("qwen3_moe", hidden_act="tanh")
    with pytest.warns(UserWarning, match=r"took only 3\.\d% .* no kernel has its activation"):
        report = tiletune.patch(model, fuse_gate=True)
    assert report.left_alone["Qwen3MoeExperts: no kernel has its activation"] == [
        f"model.layers.{i}.mlp.experts" for i in range(2)
    ]


@pytest.fixture
def as_on_gpu(monkeypatch):
    """With nothing tuned and no cuBLASLt, FP8 is multiplied by PyTorch."""
    from tests.support import stand_in_driver
    from tiletune.model.errors import NotFoundError
    from tiletune.runtime.integrations import layers
    from tiletune.runtime.products import plans

    def refuse(*_):
        raise NotFoundError("there is no cuBLASLt here")

    stand_in_driver.install(monkeypatch)
    monkeypatch.setattr(layers, "_is_on_nvidia", lambda x: True)
    monkeypatch.setattr(plans.CublasLtPlan, "run", refuse)
    torch.manual_seed(0)


@pytest.mark.usefixtures("as_on_gpu")
@pytest.mark.parametrize("form", ["block", "channel", "tensor", "static"])
def test_an_fp8_layer_quantizes_its_input_as_it_did(fp8_layer, asked, form):
    layer = fp8_layer(form, 320, 208, has_bias=True)
    kind, x = type(layer), torch.randn(2, 3, 320).bfloat16()
    x[0, 0], x[1, :, :128] = 0, 50 * x[1, :, :128]
    (patched,) = tiletune.patch(layer)
    layer = copy.deepcopy(layer)
    with torch.no_grad():
        assert is_close(layer(x), fp8_layer.exact(layer, x), 0.005)
        assert asked == listed(layer) == {patched.layer.replace("M", "6", 1): 1}
        layer(x[1, :1])
    assert patched.layer.replace("M", "1", 1) in asked
    tiletune.unpatch(layer)
    assert type(layer) is kind


@pytest.mark.usefixtures("as_on_gpu")
def test_per_token_quantization_is_transformers_own(fp8_layer):
    from transformers.integrations.compressed_tensors import quantize_fp8_per_row

    tiletune.patch(layer := fp8_layer("channel", 64, 16))
    x = torch.randn(5, 64).bfloat16() * torch.arange(5).view(5, 1)
    for ours, theirs in zip(layer.quantized(x), quantize_fp8_per_row(x), strict=True):
        assert torch.equal(ours.float().flatten(), theirs.float().flatten())


@pytest.mark.usefixtures("as_on_gpu")
@pytest.mark.parametrize("form", ["block", "channel", "tensor"])
def test_fp8_layers_are_fused_with_their_scales(causal_lm, fp8_layer, asked, form):
    model = causal_lm("qwen3", num_hidden_layers=1)
    for name, module in list(model.named_modules()):
        if name.endswith("_proj"):
            model.set_submodule(name, fp8_layer(form, module.in_features, module.out_features))
    preview = listed(model, fuse_gate=True)
    tiletune.patch(model)
    apart = logits(model)
    asked.clear()
    report = tiletune.patch(model, fuse_gate=True)
    assert is_close(logits(model), apart, 0.05) and asked == listed(model) == preview
    if form == "tensor":
        assert list(report.not_fused) == ["each has a per-tensor FP8 scale of its own"]
    else:
        assert asked.total() == 5 and not report.not_fused


@pytest.mark.usefixtures("as_on_gpu")
def test_an_fp8_layer_runs_its_own_code_for_other_calls(fp8_layer, monkeypatch):
    layer, x = fp8_layer("block", 128, 128), torch.ones(2, 128, dtype=torch.bfloat16)
    monkeypatch.setattr(type(layer), "forward", lambda self, input: "its own")
    tiletune.patch(layer)
    assert not layer(x).requires_grad
    assert layer(x.half()) == layer(x.clone().requires_grad_()) == "its own"
    assert layer.bfloat16()(x) == "its own"


def test_other_quantized_layers_are_named(fp8_layer):
    other_blocks, packed = fp8_layer("block", 128, 128), torch.nn.Module()
    other_blocks.block_size, packed.in_features = (64, 128), 128
    packed.register_buffer("qweight", torch.zeros(16, 128, dtype=torch.int32))
    with pytest.warns(UserWarning, match="took only 0.0%"):
        report = tiletune.patch(torch.nn.Sequential(other_blocks, packed))
    assert report == [] and report.left_alone == {
        "FP8Linear: no kernel takes this form of FP8": ["0"],
        "Module: its integer weights are in no form that `patch` can pack": ["1"],
    }
