"""Listings by rules, which answer where Transformers does not."""

import pytest

from tiletune import InputError

pytestmark = pytest.mark.usefixtures("without_transformers")

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


@pytest.fixture
def project(read):
    """N x K of each projection, its number of layers, and the notes."""

    def project(config, **options):
        workload = read(config, tokens=[16], **options)
        sizes = {name: f"{e.n}x{e.k}" for e in workload.entries for name in e.names}
        counts = {name: e.count for e in workload.entries for name in e.names}
        return sizes, counts, " ".join(workload.notes)

    return project


def test_each_projection_at_each_token_count(read):
    workload = read(LLAMA | {"dtype": "float16"}, tokens=[1, 16, 1])
    assert [(e.m, e.count) for e in workload.entries] == [
        (tokens, layers) for tokens in (1, 16) for layers in (32, 32, 32, 32, 1)
    ]
    assert {entry.dtype for entry in workload.entries} == {"f16"}
    assert not workload.notes


@pytest.mark.parametrize(
    ("config", "sizes"),
    [
        (
            {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None},
            "qkv 2304x768 out 768x768 up 3072x768 down 768x3072",
        ),
        (
            {"model_type": "gpt_bigcode", "n_embd": 2048, "n_head": 16, "multi_query": True},
            "qkv 2304x2048 out 2048x2048 up 8192x2048 down 2048x8192",
        ),
        (
            LLAMA | {"model_type": "gpt_neox", "num_key_value_heads": None, "vocab_size": None},
            "qkv 12288x4096 out 4096x4096 up 14336x4096 down 4096x14336",
        ),
        (
            {"model_type": "falcon", "hidden_size": 4544, "num_attention_heads": 71},
            "qkv 4672x4544 out 4544x4544 up 18176x4544 down 4544x18176",
        ),
        (
            {"model_type": "falcon", "hidden_size": 8192, "num_attention_heads": 128}
            | {"num_kv_heads": 8, "multi_query": True, "new_decoder_architecture": True},
            "qkv 9216x8192 out 8192x8192 up 32768x8192 down 8192x32768",
        ),
        (
            {"model_type": "opt", "hidden_size": 1024, "num_attention_heads": 16, "ffn_dim": 4096}
            | {"word_embed_proj_dim": 512, "vocab_size": 50272},
            "qkv 3072x1024 out 1024x1024 up 4096x1024 down 1024x4096 "
            "project_in 1024x512 project_out 512x1024 lm_head 50272x512",
        ),
        (
            {"model_type": "distilbert", "dim": 768, "n_heads": 12, "hidden_dim": 3072}
            | {"vocab_size": 30522, "architectures": ["DistilBertForSequenceClassification"]},
            "qkv 2304x768 out 768x768 up 3072x768 down 768x3072",
        ),
        (
            {"model_type": "t5", "d_model": 512, "num_heads": 6, "d_kv": 64, "d_ff": 1024}
            | {"feed_forward_proj": "gated-gelu"},
            "qkv 1152x512 out 512x384 gate_up 2048x512 down 512x1024",
        ),
        (
            {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text"}}
            | {"hidden_activation": "gelu_pytorch_tanh"},
            "qkv 4096x2304 out 2304x2048 gate_up 18432x2304 down 2304x9216 lm_head 262208x2304",
        ),
    ],
)
def test_families(project, config, sizes):
    words = sizes.split()
    assert project(config)[0] == dict(zip(words[::2], words[1::2], strict=True))


def test_unfused_projections_are_merged_by_size(read, project):
    entries = read(LLAMA, tokens=[1], unfused=True).entries
    assert [(e.names, e.n, e.k, e.count) for e in entries] == [
        (("q", "out"), 4096, 4096, 64),
        (("k", "v"), 1024, 4096, 64),
        (("gate", "up"), 14336, 4096, 64),
        (("down",), 4096, 14336, 32),
        (("lm_head",), 128256, 4096, 1),
    ]
    ungated = LLAMA | {"model_type": "opt", "v_head_dim": 64}
    sizes = project(ungated, unfused=True, tensor_parallel=2)[0]
    assert [sizes.get(name) for name in ("q", "k", "v", "gate", "up")] == [
        "2048x4096",
        "512x4096",
        "256x4096",
        None,
        "7168x4096",
    ]
    with pytest.raises(InputError, match="--unfused is for a model's config"):
        read("1x2x3", unfused=True)


def test_tensor_parallel(project):
    sizes = project(LLAMA, tensor_parallel=4)[0]
    assert " ".join(sizes.values()) == "1536x4096 4096x1024 7168x4096 4096x3584 32064x4096"
    # Two query heads, and a copy of one KV head.
    sizes, _, notes = project(LLAMA | {"vocab_size": 32001}, tensor_parallel=16)
    assert (sizes["qkv"], sizes["lm_head"]) == ("512x4096", "2001x4096")
    assert "padded to 2,001" in notes


@pytest.mark.parametrize(
    ("changed", "options", "cause"),
    [
        ({}, {"tensor_parallel": 3}, "does not divide the number of attention heads, 32"),
        ({"num_key_value_heads": 6}, {"tensor_parallel": 4}, "KV heads, 6"),
        ({"intermediate_size": 14338}, {"tensor_parallel": 4}, "width, 14,338"),
        ({}, {"tensor_parallel": 0}, "tensor_parallel must be"),
        ({}, {"tokens": None}, "add --tokens"),
        ({}, {"tokens": [0]}, "token count"),
        ({"hidden_size": "wide"}, {}, "hidden_size is 'wide'"),
        ({"intermediate_size": None}, {}, "gives no intermediate_size"),
        ({"num_hidden_layers": 10**9}, {}, "limit of 1,000 layers"),
        ({}, {"expert_parallel": 2}, "is for a mixture of experts"),
        ({"model_type": "mixtral"}, {}, "gives no num_experts"),
        (MIXTRAL, {"expert_parallel": 3}, "does not divide the number of experts, 8"),
        (MIXTRAL, {"expert_parallel": 4, "tensor_parallel": 6}, "must divide the other"),
        (MIXTRAL | {"intermediate_size": 1002}, {"tensor_parallel": 4}, "expert's width, 1,002"),
        ({"intermediate_size": [8, 16]}, {}, "differs between layers"),
    ],
)
def test_refusals(read, changed, options, cause):
    with pytest.raises(InputError, match=cause):
        read(LLAMA | changed, **{"tokens": [1]} | options)


@pytest.mark.parametrize(
    ("options", "layer"),
    [
        ({}, "16x14336x4096 bf16, 8 experts, top 2"),
        ({"tensor_parallel": 2}, "16x7168x4096 bf16, 8 experts, top 2"),
        ({"expert_parallel": 4}, "16x14336x4096 bf16, 2 of 8 experts, top 2"),
        ({"tensor_parallel": 4, "expert_parallel": 4}, "16x14336x4096 bf16, 2 of 8 experts, top 2"),
        ({"tensor_parallel": 8, "expert_parallel": 2}, "16x3584x4096 bf16, 4 of 8 experts, top 2"),
    ],
)
def test_an_expert_layer_on_one_gpu(read, counted, options, layer):
    listed = counted(read(MIXTRAL, tokens=[16], **options))
    assert (listed[layer], listed["16x8x4096 bf16"]) == (32, 32)


def test_the_shares_that_are_listed_and_tunable(read):
    assert {*vars(read(MIXTRAL, tokens=[1]).coverage).values()} == {1}
    # No kernel takes so many experts.
    workload = read(MIXTRAL | {"num_local_experts": 1025, "intermediate_size": 128}, tokens=[1])
    dense, expert = 4096 * (32 * (6144 + 4096 + 1025) + 128256), 32 * 3 * 4096 * 128
    shares = (1, 1, dense / (dense + 1025 * expert), dense / (dense + 2 * expert))
    assert tuple(vars(workload.coverage).values()) == pytest.approx(shares)
    assert "Tunable: 3.7% of the bytes and 95.2% of the FLOPs." in workload.notes[0]


def test_a_routing_is_that_of_the_expert_layers(read, counted):
    listed = counted(read(MIXTRAL, tokens=[16], routing="skewed"))
    assert listed["16x14336x4096 bf16, 8 experts, top 2, skewed routing"] == 32
    assert listed["16x8x4096 bf16"] == 32


@pytest.mark.parametrize(
    "changed",
    [{"model_type": "novel"}, {"architectures": ["NovelForCausalLM"]}, {"num_local_experts": 8}],
)
def test_an_unknown_architecture_is_called_a_guess_and_has_no_shares(read, changed):
    workload = read(LLAMA | changed, tokens=[1])
    assert "not one of the architectures" in workload.notes[0]
    assert "Transformers is not installed" in workload.notes[0]
    assert workload.coverage is None


@pytest.mark.parametrize("changed", [{"vocab_size": None}, {"hidden_act": "novel"}])
def test_a_known_architecture_with_a_layer_of_unknown_size_has_no_shares(read, changed):
    workload = read(MIXTRAL | changed, tokens=[1])
    assert "left out" in workload.notes[0] and workload.coverage is None


def test_experts_with_no_routing_are_named_and_never_listed_as_a_dense_mlp(project):
    sizes, _, notes = project(LLAMA | {"num_local_experts": 8})
    assert list(sizes) == ["qkv", "out", "lm_head"]
    assert "8 routed experts are left out" in notes


@pytest.mark.parametrize(
    ("options", "biased"),
    [
        ({}, "qkv out"),
        ({"epilogue": "none"}, ""),
        ({"epilogue": "bias"}, "qkv out gate_up down lm_head"),
    ],
)
def test_biases_come_from_the_config_unless_an_epilogue_is_given(read, options, biased):
    entries = read(LLAMA | {"attention_bias": True}, tokens=[1], **options).entries
    assert [entry.names[0] for entry in entries if entry.epilogue == "bias"] == biased.split()


def test_latent_attention_with_dense_layers_and_a_shared_expert(project):
    sizes, counts, notes = project(
        {"model_type": "deepseek_v3", "hidden_size": 7168, "num_attention_heads": 128}
        | {"kv_lora_rank": 512, "q_lora_rank": 1536, "v_head_dim": 128, "qk_nope_head_dim": 128}
        | {"qk_rope_head_dim": 64, "num_hidden_layers": 61, "first_k_dense_replace": 3}
        | {"intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 256}
        | {"n_shared_experts": 1, "num_experts_per_tok": 8, "num_nextn_predict_layers": 1}
    )
    assert " ".join(sizes.values()) == (
        "2112x7168 24576x1536 32768x512 7168x16384 "
        "36864x7168 7168x18432 256x7168 2048x7168 4096x7168 7168x2048"
    )
    assert (counts["qkv_a"], counts["gate_up"], counts["shared_down"]) == (61, 3, 58)
    assert all(word in notes for word in ("MLA", "multi-token", "vocab"))


def test_other_layers_are_named(project):
    kinds = ["linear_attention", "linear_attention", "full_attention"]
    text = LLAMA | {"model_type": "novel", "layer_types": kinds, "num_hidden_layers": 3}
    _, counts, notes = project({"text_config": text, "vision_config": {"hidden_size": 1024}})
    assert (counts["qkv"], counts["down"]) == (1, 3)
    assert "linear_attention layers are left out" in notes and "vision encoder" in notes


@pytest.mark.parametrize(
    "layers",
    [
        {"hybrid_override_pattern": "M-*-"},
        {"layers_block_type": ["mamba", "mlp", "attention", "mlp"]},
    ],
)
def test_a_model_whose_layers_each_do_one_thing(project, layers):
    _, counts, notes = project(LLAMA | layers | {"model_type": "novel", "mamba_head_dim": 64})
    assert (counts["qkv"], counts["down"]) == (1, 2)
    assert "Mamba" in notes


def test_a_float32_model_is_listed_as_tf32_and_says_so(read):
    workload = read(LLAMA | {"torch_dtype": "float32"}, tokens=[1])
    assert workload.entries[0].dtype == "tf32"
    assert "float32" in workload.notes[0]
