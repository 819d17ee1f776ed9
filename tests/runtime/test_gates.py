"""Gates and fast accumulation with a stand-in for the driver: what is chosen, and what it gives."""

from dataclasses import replace

import pytest

import tiletune
from tests.support.gates import ACTIVATIONS, gated
from tests.support.layouts import every_layout
from tiletune.runtime.bundle import read_bundle, write_bundle

torch = pytest.importorskip("torch")

N, K = 256, 384
SHAPE = f"16x{N}x{K}"
FP8 = torch.float8_e4m3fn
SWIGLU = {"activation": "swiglu"}


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    from tests.support import stand_in_driver

    torch.manual_seed(0)
    return stand_in_driver.install(monkeypatch)


def eighths(*shape, dtype=torch.bfloat16):
    """Their sums are near zero, where the activations differ, and are exact in bf16."""
    return (torch.randint(-1, 2, shape) / 8).to(dtype)


def expected(x, w, activation="swiglu", bias=0):
    return gated(x.double() @ w.double().T + bias, activation).bfloat16()


def test_a_fused_kernel_takes_every_layout(crown, driver):
    shapes = [f"{m}x{N}x{K}" for m in (1, 16, 32)]
    config_id, driver.gate = crown({}, *shapes, epilogue="bias,swiglu"), "swiglu"
    w, bias = eighths(N, K), eighths(N)
    for x in every_layout(eighths, K):
        choice = tiletune.which_kernel(x, w, bias, **SWIGLU)
        assert choice.config_id == config_id and choice.problem.endswith("bias+swiglu")
        assert torch.equal(tiletune.matmul(x, w, bias, **SWIGLU), expected(x, w, bias=bias))
    x, out = eighths(7, K), eighths(7 * N // 2 + 1)[1:].view(7, -1)
    assert tiletune.matmul(x, w, bias, out=out, **SWIGLU) is out
    assert torch.equal(out, expected(x, w, bias=bias))
    assert not driver.gates
    assert tiletune.which_kernel(x, w, bias).runs == "cublas"
    assert tiletune.which_kernel(x, w, bias, activation="geglu").runs == "cublas"


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("n", [N, 10])
def test_with_nothing_tuned_our_gate_follows_cublas(driver, activation, n):
    w, bias, inputs = eighths(n, K), eighths(n), every_layout(eighths, K)
    for x in inputs:
        found = tiletune.matmul(x, w, bias, activation=activation)
        assert torch.equal(found, expected(x, w, activation, bias))
    x, out = eighths(7, K), eighths(7 * n // 2 + 1)[1:].view(7, -1)
    with torch.autocast("cpu", torch.float16):
        assert tiletune.matmul(x, w, out=out, activation=activation) is out
    assert torch.equal(out, expected(x, w, activation))
    assert driver.gates == len(inputs) + 1


def test_where_fusing_lost_a_plain_winner_makes_the_product(crown, driver):
    crown({}, SHAPE, epilogue="swiglu", cublas_us=9)
    config_id, x, w = crown({}, SHAPE), eighths(16, K), eighths(N, K)
    choice = tiletune.which_kernel(x, w, **SWIGLU)
    assert (choice.problem, choice.config_id) == (f"{SHAPE} bf16", config_id)
    assert "the gate runs after the product, because cuBLAS is the faster" in choice.reason
    assert torch.equal(tiletune.linear(x, w, **SWIGLU), expected(x, w))
    assert (len(driver.workspaces), driver.gates) == (1, 1)


def test_a_capture_compiles_no_gate_but_a_bundle_has_one(crown, driver, db, tmp_path):
    x, w, path = eighths(5, K), eighths(N, K), tmp_path / "bundle"

    def our_gates(capture):
        driver.capture, driver.gates = capture, 0
        torch.testing.assert_close(tiletune.matmul(x, w, **SWIGLU), expected(x, w))
        return driver.gates

    crown({}, SHAPE, epilogue="swiglu")
    assert [our_gates(1), our_gates(None), our_gates(2)] == [0, 1, 1]
    tiletune.export_bundle(path, db=db)
    tiletune.use_kernels(path)
    assert our_gates(3) == 1
    assert tiletune.which_kernel(eighths(16, K), w, **SWIGLU).runs == "tiletune"
    older = replace(read_bundle(path), gate_cubin=None)
    with path.open("wb") as file:
        write_bundle(older, file)
    tiletune.use_kernels(path)
    assert our_gates(None) == 0


def test_a_compiled_call_is_fused_unless_it_wants_a_gradient(crown, driver):
    crown({}, SHAPE, epilogue="swiglu")
    driver.gate, w = "swiglu", torch.nn.Parameter(eighths(N, K))
    compiled = torch.compile(
        lambda x: tiletune.matmul(x, w, **SWIGLU), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    with torch.no_grad():
        for tokens in (3, 8):
            x = eighths(2, tokens, K)
            assert torch.equal(compiled(x), expected(x, w))
        assert tiletune.which_kernel(x, w, **SWIGLU).runs == "tiletune"
    assert "autograd needs the product" in tiletune.which_kernel(x, w, **SWIGLU).reason
    compiled(x).sum().backward()
    (right,) = torch.autograd.grad(expected(x, w).sum(), w)
    torch.testing.assert_close(w.grad, right, rtol=0.02, atol=0.005)
    assert (len(driver.workspaces), driver.gates) == (1, 1)


def test_fast_accum_takes_a_promoting_kernel_only_at_few_tokens(crown):
    w, one = eighths(N, K, dtype=FP8), torch.ones(())

    def chosen(m, fast_accum=True):
        x = eighths(m, K, dtype=FP8)
        choice = tiletune.which_kernel(x, w, x_scale=one, w_scale=one, fast_accum=fast_accum)
        return choice.runs, "fast_accum" in choice.problem

    fast = {"dtype": "e4m3", "epilogue": "fast_accum"}
    crown({"tile_k": 128, "tile_n": 128}, SHAPE, f"1024x{N}x{K}", dtype="e4m3")
    assert [chosen(16), chosen(1024)] == [("tiletune", False), ("cublas", True)]
    crown({"tile_k": 128, "tile_n": 128}, SHAPE, cublas_us=9, **fast)
    crown({"tile_k": 128, "tile_n": 128}, f"1024x{N}x{K}", f"4096x{N}x{K}", **fast)
    assert [chosen(16), chosen(1024)] == [("cublas", True), ("tiletune", True)]
    assert [chosen(1024, False), chosen(4096, False)] == [("tiletune", False), ("cublas", False)]


X, W, ONE = torch.ones(4, 256), torch.ones(8, 256), torch.ones(())
BLOCKS = {"x_scale": torch.ones(4, 2), "w_scale": torch.ones(1, 2)}
BAD_CALLS = {
    "activation is 'silu': give swiglu, geglu": (X, W, {"activation": "silu"}),
    r"activation is \[\]": (X, W, {"activation": []}),
    "give True or False": (X, W, {"fast_accum": "no"}),
    "needs an even N, not 7": (X, W[:7], SWIGLU),
    "needs an even N, not 5": (X, W[:5].clone().requires_grad_(), SWIGLU),
    r"out must be \[4, 4\]": (X, W, {"out": torch.ones(4, 8), **SWIGLU}),
    "floating-point types, and x is int32": (X.int(), W.int(), SWIGLU),
    "fast_accum is for FP8, and x is float32": (X, W, {"fast_accum": True}),
    "fast_accum is for FP8, which": (X, W.clone().requires_grad_(), {"fast_accum": True}),
    "cannot be used with block_scales": (X.to(FP8), W.to(FP8), {"fast_accum": True, **BLOCKS}),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_names_its_cause(message):
    x, w, options = BAD_CALLS[message]
    with pytest.raises(tiletune.InputError, match=message):
        tiletune.matmul(x, w, **options)
