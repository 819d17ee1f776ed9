"""Which GEMMs of a workload get a gate or fast accumulation."""

import json
from pathlib import Path

import pytest

import tiletune
from tiletune import InputError

pytestmark = pytest.mark.usefixtures("without_transformers")

LLAMA = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512}
LLAMA |= {"num_attention_heads": 4, "num_hidden_layers": 2, "vocab_size": 1000}


def epilogues(workload):
    return {
        name: entry.epilogue
        for entry in workload.entries
        for name in entry.names
        if entry.epilogue != "none"
    }


@pytest.mark.parametrize(
    ("config", "epilogue"),
    [
        ({}, "swiglu"),
        ({"hidden_act": "gelu", "mlp_bias": True}, "bias+geglu"),
        ({"model_type": "gemma2"}, "geglu_tanh"),
        ({"hidden_act": "gelu", "hidden_activation": "gelu_pytorch_tanh"}, "geglu_tanh"),
        ({"model_type": "phi3", "hidden_act": "silu"}, "swiglu"),
    ],
)
def test_only_gate_up_takes_the_models_activation(read, config, epilogue):
    plain, gated = (read(LLAMA | config, tokens=[16], fuse_gate=fuse) for fuse in (False, True))
    assert epilogues(gated) == epilogues(plain) | {"gate_up": epilogue}
    assert [each.n for each in gated.entries] == [each.n for each in plain.entries]
    assert not gated.notes


@pytest.mark.parametrize(
    ("config", "note"),
    [
        ({"hidden_act": "relu2"}, "the model's form of relu2"),
        ({"swiglu_limit": 7}, "the model's form of silu"),
        ({"dtype": "float32"}, "4-bit or tf32"),
        ({"model_type": "mixtral", "num_experts": 4, "num_experts_per_tok": 2}, "no dense gate-up"),
    ],
)
def test_a_gate_that_cannot_be_fused_is_noted(read, config, note):
    workload = read(LLAMA | config, tokens=[16], fuse_gate=True)
    assert not epilogues(workload) and note in " ".join(workload.notes)


def test_a_gate_in_epilogue_overrides_the_models(read):
    workload = read(LLAMA, tokens="1..64", epilogue="geglu", tensor_parallel=2)
    assert epilogues(workload) == {"gate_up": "geglu"}
    assert workload.notes == ("geglu is listed as --epilogue asks, but the model has swiglu.",)
    with pytest.raises(InputError, match="leave out --unfused"):
        read(LLAMA, tokens=[1], fuse_gate=True, unfused=True)


def test_a_list_is_gated_except_where_a_row_cannot_be(read):
    rows = ["name,m,n,k,epilogue", "mlp.gate_up_proj,1,8,8,", "small model,2,8,8,"]
    rows += ["self_attn.qkv_proj,3,8,8,", "odd,4,7,8,", "own,5,8,8,bias"]
    workload = read("\n".join(rows), epilogue="swiglu")
    assert [e.epilogue for e in workload.entries] == ["swiglu", "swiglu", "none", "none", "bias"]
    assert workload.notes[0].startswith("At line 4, swiglu does not apply: the name")
    assert workload.notes[1].startswith("At line 5, swiglu does not apply: it needs an even N")
    with pytest.raises(InputError, match=r"line 2.*needs an even N, not 7"):
        read("m,n,k,epilogue\n4,7,8,swiglu")


def test_a_log_takes_no_gate():
    with pytest.raises(InputError, match="does not say which GEMMs are gate-up"):
        tiletune.shapes(Path(__file__).parent / "files" / "cublaslt.log", epilogue="swiglu")


def test_fast_accum_is_left_off_where_it_has_no_meaning(read):
    asked = {"dtype": "e4m3", "epilogue": "row_scales,fast_accum"}
    listed = read("m,n,k,dtype\n1,8,8,\n2,8,8,bf16", **asked)
    assert [entry.epilogue for entry in listed.entries] == ["row_scales+fast_accum", "none"]
    blocks = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    model = read(LLAMA | blocks, tokens=[1], dtype="e4m3", epilogue="fast_accum", fuse_gate=True)
    found = epilogues(model)
    assert (found["gate_up"], found["lm_head"]) == ("block_scales+swiglu", "fast_accum")
    assert all("fast_accum applies only" in " ".join(each.notes) for each in (listed, model))


def test_the_json_of_a_gated_model_reads_back(cli, read, tmp_path):
    (path := tmp_path / "config.json").write_text(json.dumps(LLAMA))
    listed = cli("shapes", path, "--tokens", "16", "--fuse-gate", "--json").json
    assert epilogues(read(listed)) == {"gate_up": "swiglu"}
