"""vLLM changes PyTorch's settings as it is imported, so a second pytest tests its classes."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[4]
# vLLM would otherwise report its usage, ask the model hub, and find its address by a public one.
ON_LOOPBACK = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@pytest.fixture
def pytest_with_vllm(tmp_path):
    if not (vllm := os.environ.get("TILETUNE_TEST_VLLM")):
        stop = pytest.fail if os.environ.get("TILETUNE_REQUIRE_SERVICES") else pytest.skip
        stop("needs vLLM's Python files: see .ci/vllm")
    # The entry points are those of this tree, whichever tiletune is installed.
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    (metadata := tmp_path / "site" / "tiletune-0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: tiletune\nVersion: 0\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(f"[{group}]", *map(" = ".join, points.items()), sep="\n", file=file)
    path = [metadata.parent, Path(vllm).resolve(), os.environ["PYTHONPATH"]]
    environment = os.environ | ON_LOOPBACK | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    environment |= dict.fromkeys(("VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT"), str(tmp_path / "vllm"))
    # The ranks of tensor parallelism are forked, which a pool of threads would not survive.
    environment["OMP_NUM_THREADS"] = "1"

    def run(*arguments):
        checks = Path(__file__).with_name("with_vllm.py")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        ran = subprocess.run(
            [*command, checks, *arguments], env=environment, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr

    return run


@pytest.mark.timeout(600)
def test_the_plugin_in_vllms_own_classes(pytest_with_vllm):
    pytest_with_vllm("-m", "not gpu")


@pytest.mark.gpu
@pytest.mark.timeout(600)
def test_the_plugin_in_vllms_cuda_graphs(pytest_with_vllm):
    pytest_with_vllm("-m", "gpu")


def test_with_no_bundle_named_it_imports_nothing():
    # A .pth file of cuda-bindings 12 imports `cuda` when Python starts.
    program = (
        "import sys; before = set(sys.modules); "
        "from tiletune.runtime.integrations.vllm import register; register(); "
        "imported = {name.partition('.')[0] for name in set(sys.modules) - before}; "
        "assert not {'torch', 'vllm', 'numpy', 'cuda'} & imported"
    )
    environment = os.environ | {"TILETUNE_BUNDLE": "", "TILETUNE_VLLM_SIZES": ""}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
