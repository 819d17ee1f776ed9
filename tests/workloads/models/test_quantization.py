import json

import pytest

import tiletune
from tests.workloads.models.test_models import LLAMA, MIXTRAL
from tiletune import InputError

pytestmark = pytest.mark.usefixtures("without_transformers")


def eight_bits(strategy, activations=True):
    tensor = {"num_bits": 8, "type": "float", "strategy": strategy}
    group = {"weights": tensor, "input_activations": tensor if activations else None}
    return {"quant_method": "compressed-tensors", "config_groups": {"0": group}}


def compressed(*groups):
    """Each group is the scales of its weights, then those of its inputs."""
    e4m3 = {"num_bits": 8, "type": "float"}
    groups = [{"weights": e4m3 | w, "input_activations": e4m3 | i} for w, i in groups]
    return {"quant_method": "compressed-tensors", "config_groups": dict(enumerate(groups))}


def quark(weight, inputs):
    e4m3 = {"dtype": "fp8_e4m3", "qscheme": "per_tensor"}
    group = {"weight": e4m3 | weight, "input_tensors": e4m3 | inputs}
    return {"quant_method": "quark", "global_quant_config": group, "exclude": ["lm_head"]}


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm}


CHANNEL, TOKEN = {"strategy": "channel"}, {"strategy": "token"}
BLOCK = {"strategy": "block", "block_structure": [128, 128]}
GROUP = {"strategy": "group", "group_size": 128}
DEEPSEEK = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
DYNAMIC = {"quant_method": "fp8", "activation_scheme": "dynamic"}


def operations(workload):
    return [str(entry.problem.operation) for entry in workload.entries]


@pytest.mark.parametrize(
    ("quantization", "term"),
    [
        (DEEPSEEK, "block_scales"),
        (DEEPSEEK | {"weight_block_size": [128.0, 128.0]}, "block_scales"),
        (compressed((BLOCK, GROUP)), "block_scales"),
        (compressed((BLOCK | {"block_structure": "128x128"}, GROUP)), "block_scales"),
        (modelopt("fp8_pb_wo"), "block_scales"),
        (
            quark(
                {"qscheme": "per_block", "block_size": [128, 128]},
                {"qscheme": "per_group", "group_size": 128},
            ),
            "block_scales",
        ),
        (compressed((CHANNEL, TOKEN)), "row_scales"),
        (compressed((CHANNEL, {})), "row_scales"),
        (compressed(({}, TOKEN)), "row_scales"),
        ({"quant_method": "fbgemm_fp8"}, "row_scales"),
        (modelopt("FP8_PER_CHANNEL_PER_TOKEN"), "row_scales"),
        (compressed(({}, {})) | modelopt("FP8_PER_CHANNEL_PER_TOKEN"), "row_scales"),
        (quark({"qscheme": "per_channel"}, {"qscheme": "per_channel"}), "row_scales"),
        (DYNAMIC, "row_scales"),
        (DYNAMIC | DEEPSEEK, "block_scales"),
        (DYNAMIC | {"activation_scheme": "static"}, "none"),
        (quark({}, {}), "none"),
        (modelopt("FP8"), "none"),
        ({"quant_method": "fp8", "weight_block_size": None}, "none"),
    ],
)
def test_the_kind_of_fp8_scales(read, quantization, term):
    workload = read(LLAMA | {"quantization_config": quantization}, tokens=[1])
    listed = [(entry.dtype, entry.epilogue) for entry in workload.entries]
    assert (listed, workload.notes) == ([("e4m3", term)] * 4 + [("bf16", "none")], ())


@pytest.mark.parametrize(
    ("quantization", "reach"),
    [
        (DEEPSEEK | {"weight_block_size": [64, 64]}, "block of 64x64"),
        ({"quant_method": "mxfp8"}, "block of 1x32"),
        (compressed((GROUP, GROUP)), "block of 1x128"),
        (compressed((BLOCK, GROUP | {"group_size": 64})), "block of 128x128 or block of 1x64"),
    ],
)
def test_other_fp8_scales_are_named(read, quantization, reach):
    workload = read(LLAMA | {"quantization_config": quantization}, tokens=[1])
    assert operations(workload) == ["e4m3"] * 4 + ["bf16"]
    (note,) = workload.notes
    assert f"a scale for each {reach}, which cannot be tuned" in note


ROWS = {"dtype": "e4m3", "epilogue": "row_scales"}


@pytest.mark.parametrize(
    ("quantization", "options", "layers", "vocabulary", "note"),
    [
        (DEEPSEEK, {"epilogue": "bias"}, "e4m3, block_scales+bias", "bf16, bias", ""),
        (DEEPSEEK, {"dtype": "e4m3"}, "e4m3, block_scales", "e4m3", "lm_head: not FP8"),
        (DEEPSEEK, {"dtype": "bf16"}, "bf16", "bf16", "plain bf16"),
        (DEEPSEEK, ROWS, "e4m3, row_scales", "e4m3, row_scales", "e4m3 with row_scales"),
        (None, ROWS, "e4m3, row_scales", "e4m3, row_scales", ""),
    ],
)
def test_options_with_fp8_scales(read, quantization, options, layers, vocabulary, note):
    workload = read(LLAMA | {"quantization_config": quantization}, tokens=[1], **options)
    assert operations(workload) == [layers] * 4 + [vocabulary]
    assert len(workload.notes) == bool(note)
    assert note in "".join(workload.notes)


def integers(**weights):
    group = {"weights": {"num_bits": 4, "type": "int"} | weights, "targets": ["Linear"]}
    return {"quant_method": "compressed-tensors", "config_groups": {"0": group}}


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64, "sym": True}
FP4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32}


@pytest.mark.parametrize(
    ("quantization", "weights", "has_narrow_inputs"),
    [
        (AWQ, ("int4", 128, True), False),
        (AWQ | {"zero_point": False}, ("int4", 128, False), False),
        (GPTQ, ("int4", 64, False), False),
        (GPTQ | {"sym": False, "group_size": -1}, ("int4", 0, True), False),
        (integers(group_size=32, symmetric=False), ("int4", 32, True), False),
        (integers(strategy="channel"), ("int4", 0, False), False),
        (integers(type="float", group_size=16), ("nvfp4", 16, False), False),
        (modelopt("NVFP4"), ("nvfp4", 16, False), True),
        (modelopt("W4A8_AWQ"), ("int4", 128, False), True),
        (quark(FP4, FP4), ("mxfp4", 32, False), True),
    ],
)
def test_four_bit_formats(read, quantization, weights, has_narrow_inputs):
    workload = read(LLAMA | {"quantization_config": quantization}, tokens=[1])
    listed = [(entry.weights, entry.group_size, entry.zero_points) for entry in workload.entries]
    assert listed == [weights] * 4 + [(None, None, None)]
    assert ("quantizes the inputs" in "".join(workload.notes)) == has_narrow_inputs
    config = LLAMA | {"quantization_config": quantization}
    assert operations(read(config, tokens=[1], dtype="f16")) == ["f16"] * 5


@pytest.mark.parametrize(
    ("quantization", "name", "bits"),
    [
        (eight_bits("tensor", activations=False), "8-bit compressed-tensors", 8),
        (GPTQ | {"bits": 3}, "3-bit gptq", 3),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "4-bit bitsandbytes", 4),
    ],
)
def test_other_formats_are_named_and_lower_the_share(read, quantization, name, bits):
    workload = read(LLAMA | {"quantization_config": quantization}, tokens=[1])
    assert [entry.names for entry in workload.entries] == [("lm_head",)]
    assert f"down: left out, because {name} weights are not supported" in workload.notes[0]
    head, layers = 128256 * 16, 32 * (6144 + 4096 + 3 * 14336) * bits
    assert workload.coverage.listed_bytes == pytest.approx(head / (head + layers))


def targeted(*targets):
    group = eight_bits("tensor")["config_groups"]["0"] | {"targets": targets}
    return {"quant_method": "compressed-tensors", "config_groups": {"0": group}}


FP8 = {"quant_method": "fp8"}
ALL = {"qkv": 32, "out": 32, "experts": 32}


@pytest.mark.parametrize(
    ("quantization", "quantized"),
    [
        (FP8, ALL),
        (GPTQ | {"lm_head": True}, ALL | {"lm_head": 1}),
        ({"quant_method": "mxfp4"}, {"experts": 32}),
        (FP8 | {"modules_to_not_convert": ["model.layers.*.self_attn"]}, {"experts": 32}),
        (FP8 | {"ignored_layers": ["model.layers.1"]}, dict.fromkeys(ALL, 31)),
        (FP8 | {"ignore": ["language_model.model.layers.1*"]}, dict.fromkeys(ALL, 21)),
        (FP8 | {"ignore": ["re:.*o_proj$", "gate"]}, {"qkv": 32, "experts": 32}),
        (FP8 | {"ignore": ["model.layers.0.block_sparse_moe.experts.0.w1"]}, ALL | {"experts": 31}),
        (FP8 | {"ignore": ["v_proj"]}, {"q": 32, "out": 32, "k": 32, "experts": 32}),
        (targeted("re:.*experts.*_proj", "lm_head"), {"experts": 32, "lm_head": 1}),
        (GPTQ | {"dynamic": {"-:.*attn.*": {}}}, {"experts": 32}),
        (modelopt(None), {}),
        (
            modelopt("MIXED_PRECISION")
            | {"quantized_layers": {"model.layers.3.self_attn.o_proj": {"quant_algo": "FP8"}}},
            {"out": 1},
        ),
    ],
)
def test_which_layers_are_quantized(read, quantization, quantized):
    # These heads give q another size than out.
    config = MIXTRAL | {"head_dim": 64, "quantization_config": quantization}
    entries = read(config, tokens=[1]).entries
    narrow = [entry for entry in entries if entry.weights or entry.dtype == "e4m3"]
    assert {name: entry.count for entry in narrow for name in entry.names} == quantized


def test_dynamic_inputs_leave_the_experts_per_tensor(read):
    listed = operations(read(MIXTRAL | {"quantization_config": DYNAMIC}, tokens=[1]))
    assert listed == [*["e4m3, row_scales"] * 2, "bf16", "e4m3, 8 experts, top 2", "bf16"]


def test_fp4_experts_in_an_fp8_model(read):
    config = MIXTRAL | {"quantization_config": DEEPSEEK, "expert_dtype": "fp4"}
    assert operations(read(config, tokens=[1])) == [
        *["e4m3, block_scales"] * 2,
        "bf16",
        "bf16, 8 experts, top 2, mxfp4 weights in groups of 32",
        "bf16",
    ]


def test_gated_4_bit_experts_are_listed_at_the_width_that_they_are_packed_to(read):
    config = MIXTRAL | {"intermediate_size": 2880}
    for quantization, width in ({"quant_method": "mxfp4"}, 1472), (None, 1440):
        given = config | {"quantization_config": quantization}
        workload = read(given, tokens=[1], tensor_parallel=2)
        assert [entry.n for entry in workload.entries if entry.experts] == [width]
        assert ("pads their 1,440" in "".join(workload.notes)) == bool(quantization)


@pytest.mark.parametrize(
    ("config", "options", "cause"),
    [
        (
            LLAMA | {"quantization_config": DEEPSEEK},
            {},
            "128-wide scale blocks of gate: 14,336 / 32",
        ),
        (LLAMA, {"dtype": "e4m3", "epilogue": "block_scales"}, "blocks of gate"),
        (LLAMA | {"quantization_config": AWQ}, {}, "blocks of down: 14,336 / 32 = 448"),
        (MIXTRAL | {"quantization_config": DEEPSEEK}, {}, "of experts: .* --expert-parallel"),
        (LLAMA | {"quantization_config": DEEPSEEK, "head_dim": 64}, {}, "blocks of q"),
    ],
)
def test_a_split_that_cuts_a_scale_block_is_refused(read, config, options, cause):
    assert read(config, tokens=[1], tensor_parallel=4, **options).entries
    with pytest.raises(InputError, match=cause):
        read(config, tokens=[1], tensor_parallel=32, **options)


@pytest.mark.parametrize(
    ("name", "content", "operation"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}, "e4m3"),
        ("hf_quant_config.json", {"quantization": {"kv_cache_quant_algo": "FP8"}}, "bf16"),
        (
            "quantize_config.json",
            {"bits": 4, "group_size": 32},
            "bf16, int4 weights in groups of 32",
        ),
    ],
)
def test_a_quantizers_file_beside_the_config_is_read(tmp_path, name, content, operation):
    (tmp_path / name).write_text(json.dumps(content))
    for config in "config.json", "other.json":
        (tmp_path / config).write_text(json.dumps(LLAMA))
    for source in tmp_path, tmp_path / "config.json":
        assert operations(tiletune.shapes(source, tokens=[1])) == [operation] * 4 + ["bf16"]
    assert operations(tiletune.shapes(tmp_path / "other.json", tokens=[1])) == ["bf16"] * 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "hf_quant_config.json is not JSON"),
        ("[]", "does not hold a JSON object"),
        ('{"quant_algo": "FP8", "exclude_modules": ["re:("]}', "bad pattern"),
        ('{"quant_algo": "W4A16_AWQ", "group_size": "big"}', "group_size is 'big'"),
    ],
)
def test_a_bad_quantizers_file_is_named(tmp_path, content, cause):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "hf_quant_config.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        tiletune.shapes(tmp_path, tokens=[1])
