"""With a stand-in for the driver: these test the choice of kernel, and what it is given."""

from itertools import chain, count, repeat

import numpy as np
import pytest

import tiletune
from tests.support.layouts import every_layout

torch = pytest.importorskip("torch")

N, K = 256, 384
SHORT = {"tile_m": 16, "tile_n": 64, "tile_k": 128, "atom_layout": "1x1x1"}
RANGE = [f"{m}x{N}x{K}" for m in (1, 16, 32)]
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    from tests.support import stand_in_driver

    torch.manual_seed(0)
    return stand_in_driver.install(monkeypatch)


def integers(*shape, dtype=torch.bfloat16):
    return torch.randint(-2, 3, shape).to(dtype)


def expected(x, w, bias=0):
    return (x.double() @ w.double().T + bias).bfloat16()


def test_every_layout_of_x_reaches_the_kernel_dense_and_aligned(crown, driver):
    config_id, w = crown(SHORT, *RANGE), integers(N * K + 1)[1:].view(N, K)
    inputs = every_layout(integers, K)
    for x in inputs:
        assert tiletune.which_kernel(x, w).config_id == config_id
        assert torch.equal(tiletune.matmul(x, w), expected(x, w))
    out = integers(7 * N + 1)[1:].view(7, N)
    assert tiletune.matmul(inputs[0], w, out=out) is out
    assert torch.equal(out, expected(inputs[0], w))
    assert len(driver.workspaces) == len(inputs) + 1


def test_each_m_of_a_swapped_kernel_gets_its_own_tile_rows(crown, driver):
    crown({"swap_ab": "yes", "tile_n": 32}, *(f"{m}x{N}x{K}" for m in (48, 64)), cublas_us=99)
    w, driver.is_swapped = integers(N, K), True
    for x in (integers(48, K), integers(64, K), integers(48, K)):
        assert torch.equal(tiletune.matmul(x, w), expected(x, w))
    # Two tiles cover N, so a wave of the stand-in's four SMs has two along M.
    assert driver.tile_rows == [24, 32, 24]


def test_a_bias_takes_a_kernel_that_was_tuned_with_one(crown, driver):
    x, w, bias = integers(16, K), integers(N, K), integers(2 * N)[::2]
    crown(SHORT, RANGE[1])
    assert tiletune.which_kernel(x, w, bias).runs == "cublas"
    crown(SHORT, RANGE[1], epilogue="bias")
    assert torch.equal(tiletune.matmul(x, w, bias), expected(x, w, bias))
    assert len(driver.workspaces) == 1


def test_the_caller_learns_why_cublas_runs(crown, driver):
    crown(SHORT, RANGE[1], cublas_us=9)
    w = integers(N, K)
    reasons = {
        "cuBLAS is the faster at this M": (integers(16, K), w),
        "nothing that was measured on Stand-in GPU": (integers(17, K), w),
        "w has gaps": (integers(16, K), integers(N, 2 * K)[:, :K]),
        "no kernels for float64": (integers(16, K).double(), w.double()),
        "nothing to multiply": (integers(3, 0), integers(N, 0)),
    }
    for reason, (x, w) in reasons.items():
        choice = tiletune.which_kernel(x, w)
        assert (choice.runs, choice.config_id) == ("cublas", None) and reason in choice.reason
        assert torch.equal(tiletune.matmul(x, w), x @ w.T)
    assert not driver.workspaces


@pytest.mark.parametrize(
    ("kind", "x_shape", "w_shape"),
    [
        ("row", (2, 3, 1), (N, 1)),
        ("row", (6,), (1, N)),
        ("row", (), (N,)),
        ("row", (6, 1), (1,)),
        ("block", (2, 3, 3), (2, 3)),
        ("block", (6, 3), (2, 3)),
    ],
)
def test_the_shapes_of_the_scales_say_what_they_are_for(crown, driver, kind, x_shape, w_shape):
    crown(SHORT, *RANGE, dtype="e4m3", epilogue=f"{kind}_scales")
    driver.dtype, driver.scales = FP8, kind
    x, w = integers(2, 3, K, dtype=FP8), integers(N, K, dtype=FP8)
    x_scale, w_scale = (torch.randint(1, 9, shape).float() for shape in (x_shape, w_shape))
    if kind == "row":
        of_x, of_w = x_scale.reshape(-1, 1), w_scale.reshape(-1, 1)
    else:
        of_x = x_scale.view(6, 3).repeat_interleave(128, 1)
        of_w = torch.kron(w_scale, torch.ones(128, 128))
    exact = expected(x.view(6, K).double() * of_x, w.double() * of_w).view(2, 3, N)
    for given in (x_scale, x_scale.T.contiguous().T if x_scale.ndim == 2 else x_scale):
        assert torch.equal(tiletune.matmul(x, w, x_scale=given, w_scale=w_scale), exact)


def test_split_k_is_two_launches_with_a_workspace(crown, driver):
    crown(SHORT | {"split_k": 2}, *RANGE)
    x, w = integers(16, K), integers(N, K)
    assert torch.equal(tiletune.matmul(x, w), expected(x, w))
    assert driver.reductions == 1 and driver.workspaces[0]


def test_graphs_get_memory_nodes_only_while_each_would_grow_a_pool(crown, driver, monkeypatch):
    from tests.support.stand_in_driver import MEMORY_NODE

    crown(SHORT | {"split_k": 2}, *RANGE)
    x, w, driver.capture = integers(16, K), integers(N, K), None
    tiletune.matmul(x, w)

    def count_memory_nodes(captures, reserved):
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: next(reserved))
        driver.workspaces.clear()
        for driver.capture in captures:
            tiletune.matmul(x, w)
        return driver.workspaces.count(MEMORY_NODE)

    block = 20 * 2**20
    assert count_memory_nodes(range(10), chain([0], repeat(block))) == 0
    assert count_memory_nodes(range(10, 20), count(block, block)) == 7
    # The graphs with pools of their own are gone.
    assert count_memory_nodes(range(20, 30), repeat(block)) == 0


def test_a_call_stays_in_the_callers_context(crown, driver):
    crown(SHORT, *RANGE)
    x, w = integers(16, K), integers(N, K)
    tiletune.matmul(x, w)
    driver.context, driver.pushed = 2, []
    for rows in (16, 5):
        tiletune.matmul(x[:rows], w)
    assert len(driver.workspaces) == 3 and set(driver.pushed) <= {2}


def test_a_capture_compiles_nothing_but_may_use_a_bundle(crown, driver, db, tmp_path):
    config_id, x, w = crown(SHORT, *RANGE), integers(16, K), integers(N, K)
    driver.capture = 0
    assert "graph capture" in tiletune.which_kernel(x, w).reason
    driver.capture = None
    assert tiletune.which_kernel(x, w).config_id == config_id
    tiletune.export_bundle(tmp_path / "bundle", db=db)
    db.unlink()
    tiletune.use_kernels(tmp_path / "bundle")
    driver.capture = 1
    assert tiletune.which_kernel(x, w).config_id == config_id
    assert torch.equal(tiletune.matmul(x, w), expected(x, w))


def test_a_compiled_model_chooses_by_m_at_each_call(crown, driver):
    config_id = crown(SHORT, *RANGE)
    model = torch.nn.Sequential(torch.nn.Linear(K, N, bias=False), torch.nn.ReLU())
    model[0].weight = w = torch.nn.Parameter(integers(N, K))
    (layers,) = tiletune.patch(model)
    assert (layers.names, layers.spans) == (["0"], [(1, 32, config_id)])
    for function in (model, lambda x: tiletune.matmul(x, w).relu()):
        compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
        driver.workspaces.clear()
        with torch.no_grad():
            for tokens in (3, 100, 16):
                x = integers(2, tokens, K)
                assert torch.equal(compiled(x), expected(x, w).relu())
        assert len(driver.workspaces) == 2


def test_autograd_learns_that_out_was_overwritten(crown):
    crown(SHORT, RANGE[1])
    out, factor = integers(16, N), integers(16, N).requires_grad_()
    loss = (out * factor).sum()
    tiletune.matmul(integers(16, K), integers(N, K), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gradient_of_fp8_is_an_error(crown, driver):
    crown(SHORT, RANGE[1], dtype="e4m3", epilogue="row_scales")
    driver.dtype, driver.scales = FP8, "row"
    scales = {"x_scale": torch.ones(16, 1), "w_scale": torch.ones(N, 1, requires_grad=True)}
    d = tiletune.matmul(integers(16, K, dtype=FP8), integers(N, K, dtype=FP8), **scales)
    with pytest.raises(tiletune.InputError, match="no gradient for FP8"):
        d.sum().backward()


def test_a_database_that_is_named_must_exist(db):
    with pytest.raises(tiletune.InputError, match="no database at"):
        tiletune.use_kernels(db=db)


X, W, ONE = torch.ones(4, 256), torch.ones(8, 256), torch.ones(())
BAD_CALLS = {
    "x must be a CuPy array or a PyTorch tensor, not ndarray": (np.ones((4, 8)), W, {}),
    "not Tensor and list": (X, [1], {}),
    "and bias is a ndarray": (X, W, {"bias": np.ones(8)}),
    r"not \[4, 256\] and \[256, 8\]": (X, W.T, {}),
    r"not \[\] and": (ONE, W, {}),
    "x is float16, and w is float32": (X.half(), W, {}),
    r"bias must be \[8\] of float32, not \[4\]": (X, W, {"bias": torch.ones(4)}),
    "out must be contiguous": (X, W, {"out": torch.ones(8, 4).T}),
    "out cannot be given": (X, W.clone().requires_grad_(), {"out": torch.ones(4, 8)}),
    "scales are for float8_e4m3fn": (X, W, {"x_scale": ONE, "w_scale": ONE}),
    "contiguous \\[N, K": (X.to(FP8), W.T.contiguous().T.to(FP8), {"x_scale": ONE, "w_scale": ONE}),
    "needs both": (X.to(FP8), W.to(FP8), {"x_scale": ONE}),
    "must be float32": (X.to(FP8), W.to(FP8), {"x_scale": ONE, "w_scale": ONE.half()}),
    r"\[4, 2\] and \[1, 2\] for blocks": (X.to(FP8), W.to(FP8), {"x_scale": X, "w_scale": ONE}),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_names_its_cause(message):
    x, w, options = BAD_CALLS[message]
    with pytest.raises(tiletune.InputError, match=message):
        tiletune.matmul(x, w, **options)
