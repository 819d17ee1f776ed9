"""The real bench calls Python launchers, with the host standing in for the GPU."""

import ctypes
import marshal
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

import tiletune
from tests.support import numpy_gpu
from tests.support.stand_in import STAND_IN
from tiletune.cuda.baselines import torch_tensors
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.backends.python import returned_outputs, triton_launcher
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.kernels.user.loading import load_family
from tiletune.kernels.user.python import triton_knobs


@pytest.fixture
def causes(monkeypatch, binaries, kernels):
    """Of each config's failure, or None: one that writes all its output, and one that does not."""

    def bytes_at(address, size):
        return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)

    stream = numpy_gpu.install(monkeypatch, None, ())
    for module in (torch_tensors, returned_outputs):
        monkeypatch.setattr(module, "bytes_at", bytes_at)
    monkeypatch.setattr(torch_tensors, "on_stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "use_mem_pool", nullcontext)
    monkeypatch.setattr(
        torch.cuda, "is_current_stream_capturing", lambda: stream.captured is not None
    )
    monkeypatch.setattr(triton_knobs, "intercept_launches", lambda: None)
    monkeypatch.setattr("os.environ", {"TILETUNE_CACHE": str(binaries.folder)})
    for name in ("_prepare_process", "_graph_pool"):
        monkeypatch.setattr(triton_launcher, name, lambda: None)

    def run(entry):
        computes = tiletune.Reference(
            lambda x: x.mul(2), inputs={"x": ("f16", lambda m: m)}, out_dtype="f16", library="torch"
        )
        source, knobs = kernels / "on_the_stand_in.py", {"SKIPPED": [0, 1]}
        family = load_family(
            tiletune.Kernel(source=source, entry=entry, computes=computes, knobs=knobs)
        )
        problem = family.problem("100")
        kernel = family.kernel(family.config(), "sm90", problem.operation)
        bench = CupyBench(replace(STAND_IN, l2_bytes=256), binaries, family.contract, kernel)
        bench.prepare(problem, seed=0)
        launches = (family.launch(family.config(SKIPPED=n), "sm90", problem) for n in (0, 1))
        runnables = (
            Runnable("", marshal.dumps(({}, 0)), each, backend="triton") for each in launches
        )
        return [getattr(bench.recheck(each), "cause", None) for each in runnables]

    return run


@pytest.mark.parametrize("entry", ["allocating", "allocating_once", "keeping_its_input"])
def test_no_config_passes_on_what_an_earlier_one_wrote(causes, entry):
    assert causes(entry) == [None, "unwritten"]


def test_work_outside_the_graph_is_never_timed_as_free(causes):
    assert causes("outside_the_graph") == ["unwritten"] * 2
