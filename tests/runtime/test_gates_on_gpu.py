import cupy
import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.support.gates import ACTIVATIONS, gated
from tests.support.layouts import every_layout

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

N, K = 1040, 512
SHAPE = f"16x{N}x{K}"
RANGE = [f"{m}x{N}x{K}" for m in (1, 16, 32)]
FP8_TILE = {"tile_m": 128, "tile_n": 128, "tile_k": 128}
SWIGLU = {"activation": "swiglu"}


def eighths(*shape, dtype=torch.bfloat16):
    """Their sums are near zero, where the activations differ, and are exact in 16 bits."""
    return (torch.randint(-1, 2, shape, device="cuda") / 8).to(dtype)


def assert_right(found, x, w, activation="swiglu", bias=0, roundings=1):
    right = gated(x.double() @ w.double().T + bias, activation)
    rtol = roundings * torch.finfo(found.dtype).eps
    torch.testing.assert_close(found.double(), right, rtol=rtol, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
@pytest.mark.parametrize("tuned", ["nothing", "product", "fused"])
def test_each_way_to_run_a_gate_is_right(crown, tuned, name, dtype, activation):
    if tuned != "nothing":
        crown({}, *RANGE, dtype=name, epilogue=f"bias,{activation}" if tuned == "fused" else "bias")
    w, bias = eighths(N, K, dtype=dtype), eighths(N, dtype=dtype)
    inputs = every_layout(lambda *shape: eighths(*shape, dtype=dtype), K)
    for x in inputs:
        choice = tiletune.which_kernel(x, w, bias, activation=activation)
        assert (choice.runs == "cublas") == (tuned == "nothing")
        assert (activation in choice.problem) == (tuned == "fused")
        assert_right(tiletune.linear(x, w, bias, activation=activation), x, w, activation, bias)
    x, out = eighths(7, K, dtype=dtype), eighths(7 * N // 2 + 1, dtype=dtype)[1:].view(7, -1)
    assert tiletune.matmul(x, w, bias, out=out, activation=activation) is out
    assert_right(out, x, w, activation, bias)


def test_an_odd_width_and_float32_are_right():
    x, w = eighths(300, K), eighths(202, K)
    assert_right(tiletune.matmul(x, w, **SWIGLU), x, w)
    assert_right(tiletune.matmul(x.float(), w.float(), **SWIGLU), x, w, roundings=8)


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_bundle_serves_a_graph_that_sees_the_layer_first(crown, db, tmp_path, is_fused):
    crown({}, SHAPE, epilogue="swiglu" if is_fused else "none")
    tiletune.export_bundle(tmp_path / "bundle", db=db)
    tiletune.use_kernels(tmp_path / "bundle")
    x, w, graph = eighths(16, K), eighths(N, K), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        d = tiletune.linear(x, w, **SWIGLU)
    x.copy_(eighths(16, K))
    graph.replay()
    assert_right(d, x, w)


def test_compiled_autocast_and_gradients(crown):
    crown({}, *RANGE, epilogue="swiglu")
    w = torch.nn.Parameter(eighths(N, K))
    layer = torch.compile(
        lambda x: tiletune.linear(x, w, **SWIGLU), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    with torch.no_grad():
        for tokens in (5, 100, 16):
            x = eighths(tokens, K)
            assert_right(layer(x), x, w)
        with torch.autocast("cuda", torch.bfloat16):
            assert_right(tiletune.linear(x.float(), w, **SWIGLU), x, w)
    layer(x).sum().backward()
    (right,) = torch.autograd.grad(gated(x.double() @ w.double().T, "swiglu").sum(), w)
    torch.testing.assert_close(w.grad, right, rtol=0.02, atol=0.005)


@pytest.mark.parametrize("fast_accum", [False, True])
@pytest.mark.parametrize("tuned", [False, True])
def test_fp8_with_row_scales(crown, tuned, fast_accum):
    terms = "row_scales+fast_accum+swiglu" if fast_accum else "row_scales+swiglu"
    if tuned:
        crown(FP8_TILE, SHAPE, dtype="e4m3", epilogue=terms)
    x, w = (eighths(rows, K, dtype=torch.float8_e4m3fn) for rows in (16, N))
    of_x, of_w = (2.0 ** torch.randint(-1, 2, (rows, 1), device="cuda") for rows in (16, N))
    options = {"x_scale": of_x, "w_scale": of_w, "fast_accum": fast_accum, **SWIGLU}
    assert tiletune.which_kernel(x, w, **options).problem.endswith(terms) == tuned
    assert_right(tiletune.matmul(x, w, **options), x.float() * of_x, w.float() * of_w)


def to_cupy(tensor, dtype):
    return cupy.asarray(tensor.float().cpu().numpy().astype(dtype))


def assert_cupy_right(d, x, w, activation, eps):
    right = gated(x.double() @ w.double().T, activation).cpu().numpy()
    np.testing.assert_allclose(d.get().astype(np.float64), right, rtol=eps, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
def test_cupy_with_our_gate_and_with_its_own(dtype, activation):
    from tiletune.runtime.arrays import cupy_arrays

    x, w, eps = eighths(16, K), eighths(N, K), float(ml_dtypes.finfo(dtype).eps)
    d = tiletune.matmul(to_cupy(x, dtype), to_cupy(w, dtype), activation=activation)
    assert_cupy_right(d, x, w, activation, eps)
    own = cupy.empty_like(d)
    cupy_arrays.apply_gate(to_cupy(x.float() @ w.float().T, dtype), activation, own)
    assert_cupy_right(own, x, w, activation, eps)


@pytest.mark.parametrize("cublas_us", [5, 20])
def test_a_cupy_graph_holds_either_way(crown, cublas_us):
    crown({}, SHAPE, dtype="f16", epilogue="swiglu", cublas_us=cublas_us)
    x, w = eighths(16, K), eighths(N, K)
    with cupy.cuda.Stream() as stream:
        given = to_cupy(x, np.float16), to_cupy(w, np.float16)
        tiletune.which_kernel(*given, **SWIGLU)
        stream.begin_capture()
        d = tiletune.matmul(*given, **SWIGLU)
        graph = stream.end_capture()
        graph.launch(stream)
        assert_cupy_right(d, x, w, "swiglu", 2.0**-10)
