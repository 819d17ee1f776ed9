"""Outputs that a launcher allocates, with the host's memory standing in for the GPU's."""

import ctypes

import pytest
import torch

from tiletune import InputError
from tiletune.cuda.baselines import torch_tensors
from tiletune.evaluator.backends.python import returned_outputs
from tiletune.evaluator.backends.python.returned_outputs import Allocations, Output, ReturnedOutputs


@pytest.fixture
def call(monkeypatch):
    """Calls a launcher as the bench does. Returns the output, and whether it had to be copied."""

    def bytes_at(address, size):
        return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)

    for module in (torch_tensors, returned_outputs):
        monkeypatch.setattr(module, "bytes_at", bytes_at)

    def run(launcher):
        out = torch.full((2, 3), 7.0)
        targets = {"out": Output(out.data_ptr(), "f32", 6)}
        with Allocations() as first_call:
            outputs = ReturnedOutputs(first_call, {"out": launcher()})
        with outputs.allocations(targets, poisons=True):
            result = launcher()
        outputs.keep(targets, {"out": result})
        outputs.collect(targets)
        return out, result.data_ptr() != out.data_ptr()

    return run


def test_the_returned_allocation_is_the_benchs_own_array(call):
    def launcher():
        scratch, out = torch.empty(6), torch.zeros(2, 3)
        out[0] = scratch.fill_(1)[:3]
        return out.view(6)

    out, is_copied = call(launcher)
    assert (out.tolist(), is_copied) == ([[1, 1, 1], [0, 0, 0]], False)


def test_any_other_result_is_copied_and_shows_what_was_never_written(call):
    def launcher():
        wide = torch.empty(3, 2, dtype=torch.float64)
        wide[:, 0] = 1
        return wide.float().T

    out, is_copied = call(launcher)
    assert is_copied and out[0].tolist() == [1, 1, 1] and out[1].isnan().all()


def test_a_result_of_another_type_is_refused(call):
    with pytest.raises(InputError, match=r"6 elements of torch\.float16 for out"):
        call(lambda: torch.empty(6, dtype=torch.float16))
