"""A STAND-IN for an installed engine, with the files and names that tiletune looks for."""

import json
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

SHIPPED = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 1}


@pytest.fixture
def install_engine(tmp_path, monkeypatch):
    def install(name):
        (package := tmp_path / "site" / name / "layers/configs").mkdir(parents=True)
        (package.parents[1] / "__init__.py").write_text("raise ImportError('it must not run')")
        source = Path(__file__).with_name("stand_in_engine.py").read_text()
        (package.parent / "fused_moe.py").write_text(source)
        table = {"triton_version": "3", "1": SHIPPED, "512": SHIPPED | {"BLOCK_SIZE_M": 64}}
        for device in ("NVIDIA_H200", "NVIDIA_H200_down", "AMD_MI300X"):
            (package / f"E=4,N=128,device_name={device}.json").write_text(json.dumps(table))
        monkeypatch.syspath_prepend(tmp_path / "site")

    return install


@pytest.fixture
def model(tmp_path):
    def write(**changes):
        settings = {
            **{"model_type": "mixtral", "hidden_size": 256, "intermediate_size": 256},
            **{"num_local_experts": 4, "num_experts_per_tok": 2, "num_hidden_layers": 1},
            **{"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 512},
            "torch_dtype": "bfloat16",
        }
        (path := tmp_path / "config.json").write_text(json.dumps(settings | changes))
        return path

    return write
