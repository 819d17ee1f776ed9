"""Listings of models that Transformers builds, and their agreement with the rules."""

import pytest

from tiletune.workloads.models import sources
from tiletune.workloads.models.architectures import ARCHITECTURES
from tiletune.workloads.models.built.meta_model import build_on_meta
from tiletune.workloads.models.plain_configs import PLAIN, is_plain
from tiletune.workloads.models.rules.decoder import weights_by_rules
from tiletune.workloads.models.settings import Settings

transformers = pytest.importorskip("transformers", minversion="5")
torch = pytest.importorskip("torch")

SIZES = {"hidden_size": 1024, "num_attention_heads": 32, "intermediate_size": 1408}
SIZES |= {"num_hidden_layers": 4, "vocab_size": 1000, "pad_token_id": 0}
NEEDED = {"num_experts": 16, "num_experts_per_tok": 3, "moe_intermediate_size": 192}
NEEDED |= {"shared_expert_intermediate_size": 320, "intermediate_size_mlp": 1664}
NEEDED |= {"linear_num_key_heads": 4, "linear_key_head_dim": 24, "kv_lora_rank": 80}
NEEDED |= {"linear_num_value_heads": 8, "linear_value_head_dim": 40}
NEEDED |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
LATENT = {"qk_nope_head_dim": 48, "qk_rope_head_dim": 16, "v_head_dim": 56}
EXPERTS_KEY = dict.fromkeys(("deepseek_v2", "deepseek_v3", "glm4_moe"), "n_routed_experts")
EXPERTS_KEY |= dict.fromkeys(("mixtral", "gpt_oss", "llama4_text"), "num_local_experts")

OPTIONS = {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 2, "head_dim": 96}
SOME_DENSE = {"decoder_sparse_step": 2, "mlp_only_layers": [3]}
SHARED = {"first_k_dense_replace": 2, "n_shared_experts": 3}
OWN_OPTIONS = {
    "llama4_text": {"interleave_moe_layer_step": 2},
    "qwen2_moe": SOME_DENSE | {"qkv_bias": False},
    "qwen3_moe": SOME_DENSE,
    "qwen3_next": SOME_DENSE | {"full_attention_interval": 2},
    "deepseek_v2": SHARED | {"q_lora_rank": None},
    "deepseek_v3": SHARED | {"q_lora_rank": 72},
    "glm4_moe": SHARED,
    "gemma4_text": {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2}
    | {"moe_intermediate_size": 192, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "global_head_dim": 160},
}


def least_config(model_type):
    needs = ARCHITECTURES[model_type].needs.split()
    config = {"model_type": model_type} | SIZES | {name: NEEDED[name] for name in needs}
    if "num_experts" in config:
        config[EXPERTS_KEY.get(model_type, "num_experts")] = config.pop("num_experts")
    return config | (LATENT if "kv_lora_rank" in needs else {})


def comparable(model):
    """Only the heads of attention matter to a split."""
    return {
        weight.path: weight if "attn" in weight.path else weight._replace(heads=None)
        for weight in model.weights
    }


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_the_rules_give_the_weights_that_transformers_builds(model_type):
    from tiletune.workloads.models.built.modules import read_modules

    least = least_config(model_type)
    varied = least | OPTIONS | OWN_OPTIONS.get(model_type, {})
    for config in least, varied:
        model = build_on_meta(config)
        built = read_modules(model)
        assert not built.unread
        # Transformers saves some settings under other keys than it was given.
        for written in config, model.config.to_dict():
            derived = weights_by_rules(Settings(written))
            assert derived.is_exact
            assert comparable(derived) == comparable(built)


USUAL_KEYS = {"tie_word_embeddings": True, "sliding_window": 64, "torch_dtype": "float16"}
USUAL_KEYS |= {"rope_theta": 1e6, "pretraining_tp": 2, "head_dim": 96, "num_key_value_heads": 2}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "modules_to_not_convert": ["k_proj"]}


@pytest.mark.parametrize("model_type", PLAIN)
def test_a_plain_config_is_listed_as_if_it_were_built(read, monkeypatch, model_type):
    name, _, own_options = PLAIN[model_type]
    least = least_config(model_type)
    varied = {key: (OPTIONS | SOME_DENSE)[key] for key in own_options.split()} | USUAL_KEYS
    questions = [
        (least, {"unfused": True}),
        (least | {"head_dim": None, "num_key_value_heads": 32}, {"fuse_gate": True}),
        (least | varied | {"architectures": [f"{name}ForCausalLM"]}, {"tensor_parallel": 2}),
        (least | {"quantization_config": AWQ}, {}),
    ]

    def listings():
        found = (read(config, tokens=[3], **options) for config, options in questions)
        # Transformers has some routers before their experts, and some after.
        return [(set(each.entries), each.notes, each.coverage) for each in found]

    with monkeypatch.context() as patch:
        patch.delattr(sources, "build_on_meta")
        by_rules = listings()
    monkeypatch.setattr(sources, "is_plain", lambda _: False)
    assert by_rules == listings()


@pytest.mark.parametrize(
    "change",
    [
        {"kv_lora_rank": 8},
        {"hidden_act": "relu2"},
        {"vocab_size": None},
        {"hidden_size": "1024"},
        {"architectures": ["LlamaForSequenceClassification"]},
        {"model_type": "gemma"},
    ],
)
def test_any_other_config_is_left_to_transformers(change):
    assert is_plain(least_config("llama")) and not is_plain(least_config("llama") | change)


@pytest.mark.parametrize("name", [name for name, known in ARCHITECTURES.items() if known.nested])
def test_the_defaults_of_a_nested_config_are_those_of_transformers(name):
    known, config = ARCHITECTURES[name], transformers.AutoConfig.for_model(name)
    stated = {key: value for key, value in {**known.defaults, **known.nested}.items() if value}
    assert {key: getattr(config, key) for key in stated} == stated


@pytest.fixture
def layers(read):
    def layers(config, **options):
        workload = read(config, **{"tokens": [1]} | options)
        listed = {name: str(e.problem)[2:] for e in workload.entries for name in e.names}
        return listed, " ".join(workload.notes)

    return layers


def test_an_architecture_with_no_rules_is_read_from_its_modules(layers):
    config = {"model_type": "lfm2", "layer_types": ["conv", "full_attention"] * 2} | SIZES
    listed, notes = layers(config | {"block_multiple_of": 256}, tensor_parallel=2)
    # LFM2 takes two thirds of the stated width, rounded up.
    assert (listed["gate_up"], listed["in_proj"]) == ("1024x1024 bf16", "1536x1024 bf16")
    assert (listed["out_proj"], notes) == ("1024x512 bf16", "")


def test_a_fused_qkv_and_mamba_groups_are_copied_where_gpus_outnumber_them(layers):
    phi3 = {"model_type": "phi3", "num_key_value_heads": 2} | SIZES
    assert layers(phi3, tensor_parallel=4)[0]["qkv"] == f"{(8 + 2) * 32}x1024 bf16"
    mamba = {"model_type": "mamba2", "num_heads": 32, "head_dim": 64, "state_size": 16} | SIZES
    mamba |= {"n_groups": 1, "time_step_limit": [0.0, {"__float__": "Infinity"}]}
    in_proj = layers(mamba, tensor_parallel=4)[0]["in_proj"]
    assert in_proj == f"{(2 * 2048 + 32) // 4 + 2 * 16}x1024 bf16"


def test_conv1d_weights_are_n_major_only_as_transformers_holds_them(layers):
    config = {"model_type": "gpt2", "n_embd": 96, "n_layer": 1}
    assert layers(config)[0]["qkv"] == "288x96 bf16, bias"
    assert layers(config, unfused=True)[0]["qkv"] == "288x96 bf16, B N-major, bias"


def test_an_encoder_is_named_with_its_share(layers):
    vision = {"model_type": "clip_vision_model", "num_hidden_layers": 1}
    text = {"model_type": "llama"} | SIZES
    listed, notes = layers({"model_type": "llava", "text_config": text, "vision_config": vision})
    assert list(listed) == ["qkv", "out", "gate_up", "down", "lm_head"]
    encoder = 12 * 768**2 + 768 * 3 * 32**2 + 768 * 1024 + 1024**2
    share = encoder / (encoder + 1024 * (4 * (4 * 1024 + 3 * 1408) + 1000))
    assert f"vision_tower, multi_modal_projector, with {share:.1%} of" in notes
    assert layers({"model_type": "novel", "llm_config": text}) == (
        listed,
        "Only the language model is listed, and counted in the shares.",
    )
    assert layers(vision)[0]["up"] == "3072x768 bf16, bias"


def test_the_encoder_of_a_speech_model_is_left_out_and_that_of_a_text_model_is_not(read):
    def calls(model_type, name):
        config = {"model_type": model_type, "architectures": [f"{name}ForConditionalGeneration"]}
        workload = read(config | {"encoder_layers": 3, "decoder_layers": 2}, tokens=[1])
        (down,) = (each for each in workload.entries if "down" in each.names)
        return down.count, "not counted in the shares: encoder, with" in " ".join(workload.notes)

    assert calls("whisper", "Whisper") == (2, True)
    assert calls("bart", "Bart") == (5, False)


@pytest.mark.parametrize(
    ("config", "is_noted"),
    [
        ({"model_type": "t5"}, True),
        # Its keys have no bias.
        ({"model_type": "whisper", "architectures": ["WhisperForAudioClassification"]}, True),
        ({"model_type": "qwen2"} | SIZES, False),
    ],
)
def test_a_fusion_that_patch_does_not_make_is_noted(layers, config, is_noted):
    assert ("`patch` may keep apart" in layers(config)[1]) == is_noted
    assert "`patch`" not in layers(config, unfused=True)[1]


def test_t5s_gate_is_the_same_however_its_config_was_saved(layers):
    old = {"model_type": "t5", "feed_forward_proj": "gated-gelu"}
    for config in old, build_on_meta(old).config.to_dict():
        assert layers(config, fuse_gate=True)[0]["gate_up"] == "4096x512 bf16, geglu_tanh"


@pytest.mark.parametrize(
    ("change", "options", "is_noted"),
    [
        ({}, {}, True),
        ({}, {"dtype": "bf16"}, False),
        ({"torch_dtype": "bfloat16"}, {}, False),
        ({"quantization_config": AWQ}, {}, False),
    ],
)
def test_a_checkpoint_that_gives_no_type_is_noted(layers, change, options, is_noted):
    config = least_config("llama") | {"architectures": ["LlamaForCausalLM"]} | change
    assert ("gives no type" in layers(config, **options)[1]) == is_noted


def test_a_weight_normed_convolution_is_named_by_its_module(layers):
    assert "pos_conv_embed.conv" in layers({"model_type": "wav2vec2", "num_hidden_layers": 1})[1]


def test_matrices_of_an_unknown_use_are_named_and_lower_the_share(read):
    workload = read({"model_type": "xlnet", "n_layer": 1, "vocab_size": 1024}, tokens=[1])
    assert "rel_attn.q" in workload.notes[0]
    assert workload.coverage.listed_bytes == pytest.approx(9 / 14)


def test_a_block_diagonal_layer_is_a_batch(layers):
    config = {"model_type": "deepseek_v4", "num_hidden_layers": 1, "o_groups": 8}
    assert layers(config, tensor_parallel=2)[0]["o_a_proj"] == "1024x4096 bf16, batch of 4"
    listed, notes = layers(config, tokens="1..2")
    assert "o_a_proj" not in listed and "o_a_proj: left out" in notes


def test_a_config_that_cannot_be_built_falls_back_and_says_why(layers):
    listed, notes = layers({"model_type": "olmo", "hidden_act": "swish2", "n_embd": 8} | SIZES)
    assert listed["qkv"] == "3072x1024 bf16"
    assert "Transformers cannot build it (KeyError" in notes and "guessed" in notes


def test_no_code_of_the_model_runs_and_the_callers_state_is_kept(tmp_path, layers, monkeypatch):
    from huggingface_hub import constants

    (tmp_path / "own.py").write_text("raise SystemExit('remote code ran')")
    remote = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    remote |= {"attn_implementation": "someone/kernel", "_name_or_path": str(tmp_path)}
    remote |= {"dtype": "bfloat16"}
    offline, post_init = [], transformers.LlamaModel.post_init
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(
        transformers.LlamaModel,
        "post_init",
        lambda self: offline.append(constants.HF_HUB_OFFLINE) or post_init(self),
    )
    random_state = torch.get_rng_state()
    _, notes = layers({"model_type": "llama", "architectures": ["OwnModel"]} | SIZES | remote)
    assert notes == "The config names OwnModel. The layers listed are those of LlamaForCausalLM."
    assert "does not have it" in layers({"model_type": "own"} | SIZES | remote)[1]
    assert (offline, constants.HF_HUB_OFFLINE) == ([True], False)
    assert torch.equal(random_state, torch.get_rng_state())
