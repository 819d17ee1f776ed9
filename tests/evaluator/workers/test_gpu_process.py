import os
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.stand_in import STAND_IN, uuid_of
from tiletune.evaluator.workers import gpu_process
from tiletune.evaluator.workers.gpu_process import GpuProcess, Setup, slow_imports
from tiletune.model.kernels.user_kernel import ArrayContract, GemmContract


def test_slow_imports_come_after_the_choice_of_gpu_and_before_its_lock(monkeypatch, tmp_path):
    gpu, events, lock = replace(STAND_IN, uuid=uuid_of(tmp_path, 0)), [], gpu_process.lock

    def importing(name):
        events.append((name, os.environ["CUDA_VISIBLE_DEVICES"]))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "another")
    monkeypatch.setattr(gpu_process, "import_module", importing)
    monkeypatch.setattr(gpu_process, "lock", lambda gpu: events.append("lock") or lock(gpu))
    bench, process = SimpleNamespace(prepare=lambda *_: 7), GpuProcess()
    next(process.start(gpu, Setup(None, None, lambda *_: bench, lambda _: None, None, ("cupy",))))
    assert list(process.run("prepare", None, 0)) == [None, 7]
    assert events == [("cupy", gpu.uuid), "lock"]


@pytest.mark.parametrize(
    ("contract", "backend", "needs_torch"),
    [
        (None, "nvrtc", False),
        (GemmContract(), "triton", True),
        (ArrayContract({}, {}, dict, library="torch"), "nvrtc", True),
        (ArrayContract({}, {}, dict), "nvrtc", False),
    ],
)
def test_pytorch_is_imported_only_for_kernels_that_use_it(contract, backend, needs_torch):
    assert ("torch" in slow_imports(contract, SimpleNamespace(backend=backend))) == needs_torch
