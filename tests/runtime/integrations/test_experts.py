"""`patch` on Transformers' own expert layers, on the CPU."""

import copy

import pytest

import tiletune

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IDS = torch.arange(3, 9).view(2, 3)
SMALL = {"qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 32}, "gpt_oss": {}}
LAYERS = {
    "qwen3_moe": "Mx32x128 tf32, 8 experts, top 8",
    "gpt_oss": "Mx384x128 tf32, 4 experts, top 2, swiglu_oai, bias",
}


@pytest.fixture
def calls(monkeypatch):
    """The activation of each call that reaches `moe`."""
    from tiletune.runtime.integrations import experts

    seen, moe = [], experts.moe

    def counting(*arrays, **options):
        seen.append(options["activation"])
        assert arrays[1].is_contiguous() and arrays[2].is_contiguous()
        return moe(*arrays, **options)

    monkeypatch.setattr(experts, "moe", counting)
    return seen


def logits(model):
    with torch.no_grad():
        return model(IDS, use_cache=False).logits


def assert_same_state(model, state):
    torch.testing.assert_close(dict(model.state_dict()), dict(state), rtol=0, atol=0)


@pytest.mark.parametrize("family", SMALL)
def test_experts_run_moe_and_come_back_as_they_were(causal_lm, calls, family):
    model = causal_lm(family, **SMALL[family], initializer_range=0.1).float()
    before, state = logits(model), copy.deepcopy(model.state_dict())
    implementation = model.config._experts_implementation
    listed = [each for each in tiletune.shapes(model, tokens=[6]).entries if each.experts]

    taken = tiletune.patch(model)[-1]
    assert taken.layer == LAYERS[family] == str(listed[0].problem).replace("6", "M", 1)
    assert taken.names == [f"model.layers.{i}.mlp.experts" for i in range(listed[0].count)]
    torch.testing.assert_close(logits(model), before, rtol=1e-4, atol=1e-4)
    assert len(calls) == 2 and model.config._experts_implementation == implementation

    tiletune.patch(model)
    assert_same_state(model, state)
    model.load_state_dict(state)
    model.load_state_dict(copy.deepcopy(state), assign=True)
    torch.testing.assert_close(logits(copy.deepcopy(model)), before, rtol=1e-4, atol=1e-4)

    tiletune.unpatch(model)
    calls.clear()
    assert_same_state(model, state)
    assert torch.equal(logits(model), before) and not calls


def test_interleaved_experts_are_never_run_on_weights_that_offloading_brings_back(causal_lm, calls):
    model = causal_lm("gpt_oss")
    before, (first, second) = logits(model), (layer.mlp.experts for layer in model.model.layers)
    stored = [copy.deepcopy(each.state_dict()) for each in (first, second)]

    def bring_back(experts, state):
        """As Accelerate does, past `load_state_dict`."""
        for name, values in state.items():
            setattr(experts, name, torch.nn.Parameter(values))

    first.to("meta")
    left_alone = tiletune.patch(model).left_alone
    assert [names for why, names in left_alone.items() if "interleaved" in why] == [
        ["model.layers.0.mlp.experts"]
    ]
    bring_back(first, stored[0])
    torch.testing.assert_close(logits(model), before, rtol=0.02, atol=0.02)
    assert len(calls) == 1
    bring_back(second, stored[1])
    with pytest.raises(tiletune.InputError, match="were replaced, as by offloading"):
        logits(model)


def test_the_models_own_implementation_runs_where_no_kernel_would(causal_lm, calls):
    model = causal_lm("qwen3_moe", **SMALL["qwen3_moe"])
    before = logits(model)
    tiletune.patch(model)
    for layer in model.model.layers:
        layer.mlp.experts.tiletune_tokens = ((1, 5),)
    assert torch.equal(logits(model), before)
    model(IDS[:1]).logits.sum().backward()
    assert not calls and model.model.layers[0].mlp.experts.down_proj.grad.any()


def test_fp8_experts_pass_their_block_scales(calls):
    from transformers.integrations import finegrained_fp8 as fp8
    from transformers.integrations.moe import use_experts_implementation

    from tests.support.experts import assert_close, layer

    # The decorator changes the class that it is given.
    kind = use_experts_implementation(
        type("FP8Experts", (fp8.FP8Experts,), {}), experts_interface=fp8.ALL_FP8_EXPERTS_FUNCTIONS
    )
    sizes = {"hidden_size": 256, "moe_intermediate_size": 128}
    config = transformers.Qwen3MoeConfig(**sizes, num_experts=4, num_experts_per_tok=2)
    block = torch.nn.ModuleDict({"experts": kind(config, block_size=(128, 128))})
    given = layer(5, 128, 256, 4, 2, torch.bfloat16, scales="block")
    for ours, theirs in (("w13", "gate_up_proj"), ("w2", "down_proj")):
        getattr(block.experts, theirs).data = given[ours]
        getattr(block.experts, f"{theirs}_scale_inv").data = given[f"{ours}_scale"]
    [taken] = tiletune.patch(block)
    assert taken.layer == "Mx128x256 e4m3, 4 experts, top 2, block_scales"
    assert_close(block.experts(given["x"], given["topk_ids"], given["topk_weights"]), given, 2**-4)
    assert calls == ["swiglu"]


@pytest.mark.filterwarnings("ignore:tiletune.patch took only")
def test_fp4_experts_that_quantise_their_inputs_are_named():
    from transformers.integrations import finegrained_fp8 as fp8

    config = transformers.Qwen3MoeConfig(hidden_size=64, moe_intermediate_size=32, num_experts=2)
    experts = fp8.FP8Experts(config)
    experts.down_proj = torch.nn.Parameter(torch.zeros(2, 64, 16, dtype=torch.int8), False)
    [(why, names)] = tiletune.patch(torch.nn.ModuleDict({"experts": experts})).left_alone.items()
    assert "its FP4 weights take FP8 inputs" in why and names == ["experts"]


def test_the_grouped_gemm_is_pytorchs_off_the_gpu():
    a, b = torch.randn(9, 16), torch.randn(3, 8, 16).mT
    offs = torch.tensor([2, 2, 9], dtype=torch.int32)
    wanted = torch.cat([a[:2] @ b[0], a[2:] @ b[2]])
    torch.testing.assert_close(tiletune.grouped_mm(a, b, offs), wanted)
    batched = a.view(3, 3, 16)
    torch.testing.assert_close(tiletune.grouped_mm(batched, b), batched @ b)
    with pytest.raises(tiletune.InputError, match=r"offs \[groups\]: they are .* and \[2\]"):
        tiletune.grouped_mm(a, b, offs[:2])
    with pytest.raises(tiletune.InputError, match="offs int32, not f32 and int64"):
        tiletune.grouped_mm(a, b, offs.long())
