"""The host's side of `moe` on the stand-in driver, whose launches here are only recorded."""

import ctypes

import pytest
from cuda.bindings import driver

import tiletune
from tiletune.model.problems.problem import Problem

torch = pytest.importorskip("torch")

from tests.support import stand_in_driver  # noqa: E402
from tests.support.experts import assert_close, layer, use_one_config  # noqa: E402

ENTRIES = (b"sort", b"gate_up", b"down", b"weighted_sum")


@pytest.fixture
def launches(monkeypatch, tmp_path):
    """Each launch's name, and the address in its first argument."""
    stand_in_driver.install(monkeypatch)
    found, success = [], stand_in_driver.SUCCESS

    def launch(config, function, table, extra):
        first = ctypes.c_uint64.from_address(ctypes.c_uint64.from_address(table).value)
        found.append((ENTRIES[int(function) - 1].decode(), first.value))
        return (success,)

    monkeypatch.setattr(driver, "cuLibraryGetKernel", lambda _, n: (success, 1 + ENTRIES.index(n)))
    monkeypatch.setattr(driver, "cuLaunchKernelEx", launch)
    monkeypatch.setattr(
        "tiletune.runtime.experts.planner.device_at", tiletune.runtime.device.Device
    )
    tuned = {"kind": "experts", "experts": 4, "top_k": 2, "routing": "skewed", "expert_parallel": 2}
    use_one_config(tmp_path, Problem.parse("1x16x32", **tuned), last=10)
    return found


def test_each_call_points_the_chain_at_its_own_arrays(launches):
    for given in [layer(tokens, 16, 32, 4, 2, torch.bfloat16) for tokens in (5, 5, 1)]:
        launches.clear()
        out = tiletune.moe(**given)
        arrays = given["topk_ids"], given["w13"], given["w2"], out
        steps = [
            (name.decode(), each.data_ptr()) for name, each in zip(ENTRIES, arrays, strict=True)
        ]
        assert launches == (steps if len(out) > 1 else steps[1:])


@pytest.mark.parametrize(
    ("counts", "why"), [((11, 11), "no kernel was measured to be faster"), ((12, 13), "covers")]
)
def test_outside_its_range_pytorch_runs_and_it_warns_once(launches, recwarn, counts, why):
    for tokens in counts:
        given = layer(tokens, 16, 32, 4, 2, torch.bfloat16)
        assert_close(tiletune.moe(**given), given, 2**-5)
    [warning] = (each for each in recwarn if each.category is UserWarning)
    assert "PyTorch runs the expert layer Mx16x32 bf16, 4 experts" in str(warning.message)
    assert why in str(warning.message)
    assert warning.filename == __file__ and not launches
