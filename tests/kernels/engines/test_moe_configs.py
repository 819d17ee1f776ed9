import json

import numpy as np
import pytest
import torch
import triton

import tiletune
from tests.support import stand_in
from tiletune.kernels.engines.engine import Engine, ExpertLayer
from tiletune.kernels.engines.launcher import ExpertGemms

LAYER = ExpertLayer(4, 2, 128, 256, "bf16")
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def test_the_name_that_each_engine_looks_for(install_engine):
    def name(engine, dtype, gpu):
        path = Engine.installed(engine).file_for(LAYER._replace(dtype=dtype), gpu, "3.6.0")
        return str(path).split("E=4,N=128,device_name=")

    install_engine("vllm")
    install_engine("sglang")
    assert name("vllm", "bf16", "NVIDIA H200 NVL") == ["", "NVIDIA_H200.json"]
    assert name("vllm", "e4m3", "A B/C") == ["", "A_B_C,dtype=fp8_w8a8,block_shape=[128,128].json"]
    assert name("sglang", "e4m3", "A B") == [
        *("configs/triton_3_6_0/", "A_B,dtype=fp8_w8a8,block_shape=[128, 128].json")
    ]


def test_an_engines_own_configs_are_read_without_importing_it(install_engine):
    install_engine("vllm")
    engine = Engine.installed("vLLM")
    [(name, table)] = engine.shipped(LAYER)
    assert (name, list(table)) == ("E=4,N=128,device_name=NVIDIA_H200.json", [1, 512])
    default = engine.default_config(LAYER, 100)
    assert (default["BLOCK_SIZE_M"], default["num_stages"]) == (32, 4)


@pytest.mark.parametrize("tokens", [1, 7, 100])
def test_the_sort_puts_each_choice_once_in_a_tile_of_its_expert(tokens):
    ids = torch.from_numpy(np.random.default_rng(tokens).integers(0, 8, (tokens, 2)))
    sort = ExpertGemms(type("Kernel", (), {"arg_names": []})).sort
    routing = sort(ids, torch.empty(8), 16)["routing"]
    order = routing["sorted_token_ids_ptr"][: routing["num_tokens_post_padded_ptr"]]
    [rows] = torch.where(order < 2 * tokens)
    assert sorted(order[rows].tolist()) == list(range(2 * tokens))
    assert ids.flatten()[order[rows]].tolist() == routing["expert_ids_ptr"][rows // 16].tolist()


def test_what_cannot_be_tuned_is_refused(install_engine, model, cli):
    assert "sglang is not installed" in cli("moe-configs", model(), "--engine=sglang").err
    install_engine("vllm")
    assert (
        "no expert layer"
        in cli("moe-configs", model(model_type="llama", num_local_experts=None)).err
    )
    per_tensor = model(
        quantization_config={
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": None,
        }
    )
    assert "block-scaled FP8" in cli("moe-configs", per_tensor).err
    assert "list them" in cli("moe-configs", model(), "--tokens=1..64").err


@pytest.mark.usefixtures("shared_ray")
def test_a_file_is_written_with_a_winner_for_each_size(
    install_engine, model, tmp_path, db, monkeypatch
):
    install_engine("sglang")
    stand_in.install(monkeypatch, tmp_path)
    options = {"tensor_parallel": 2, "tokens": [64, 1], "time_s": 0.1, "cpus": 2, "db": db}
    version = triton.__version__.replace(".", "_")
    path = tmp_path / f"out/configs/triton_{version}/E=4,N=128,device_name=Stand-in_GPU.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"9": {}, "64": {}}')
    report = tiletune.moe_configs(model(), tmp_path / "out", engine="sglang", **options)
    large, small = report.results
    written = json.loads(path.read_text())
    assert (written["1"], written["64"], written["9"]) == (small.best.config, large.best.config, {})
    # A size that was not tuned keeps the engine's default.
    assert (len(written), written["4096"]["BLOCK_SIZE_M"]) == (19, 32)
    assert [each.baseline.config["BLOCK_SIZE_M"] for each in (small, large)] == [16, 32]
    assert f"SGLANG_MOE_CONFIG_DIR={tmp_path}/out" in report.notes[-1]


@pytest.mark.gpu
@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("changes", [{}, {"quantization_config": FP8}])
def test_every_config_of_a_right_kernel_verifies(install_engine, model, tmp_path, db, changes):
    install_engine("vllm")
    report = tiletune.moe_configs(
        model(**changes), tmp_path / "out", tokens=[3, 200], time_s=1, db=db
    )
    assert report.counts["ok"] > 4 and not report.counts["wrong_result"] + report.counts["fault"]
    assert len(list((tmp_path / "out").glob("E=4,N=256,device_name=NVIDIA_*.json"))) == 1
