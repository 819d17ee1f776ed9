import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tiletune
from tests.support.layouts import every_layout

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

N, K = 1032, 2048
SHORT = {"tile_m": 16, "tile_n": 64, "atom_layout": "1x1x1"}
KERNELS = {
    "plain": SHORT,
    "workspace": SHORT | {"split_k": 4},
    "clusters": {"tile_n": 128, "cluster": "1x2", "split_k": 8},
}
RANGE = [f"{m}x{N}x{K}" for m in (1, 16, 32)]


def integers(*shape, dtype=torch.bfloat16):
    """Their products are exact, so every kernel gives the same bits."""
    return torch.randint(-2, 3, shape, device="cuda").to(dtype)


def expected(x, w, bias=None):
    return (x.double() @ w.double().T + (0 if bias is None else bias.double())).to(x.dtype)


@pytest.mark.parametrize("knobs", KERNELS.values(), ids=KERNELS)
def test_new_tensors_of_every_layout_are_right(crown, knobs):
    config_id, w = crown(knobs, *RANGE), integers(N, K)
    inputs = every_layout(integers, K)
    for x in inputs:
        assert tiletune.which_kernel(x, w).config_id == config_id
        assert torch.equal(tiletune.matmul(x, w), expected(x, w))
        assert torch.equal(tiletune.linear(x, w), expected(x, w))
    for start in (0, 1):
        out = integers(7 * N + 1)[start : start + 7 * N].view(7, N)
        assert tiletune.matmul(inputs[0], w, out=out) is out
        assert torch.equal(out, expected(inputs[0], w))


def test_a_bias_and_a_transposed_weight_have_kernels_of_their_own(crown):
    x, w, bias = integers(16, K), integers(K, N).T, integers(N)
    crown({}, RANGE[1])
    assert tiletune.which_kernel(x, w, bias).runs == "cublas"
    assert torch.equal(tiletune.matmul(x, w, bias), torch.nn.functional.linear(x, w, bias))
    crown({}, RANGE[1], b_major="n", epilogue="bias")
    assert tiletune.which_kernel(x, w, bias).runs == "tiletune"
    assert torch.equal(tiletune.matmul(x, w, bias), expected(x, w, bias))


def test_cublas_runs_where_it_won_and_where_nothing_was_measured(crown):
    crown(SHORT, RANGE[1], cublas_us=9)
    w = integers(N, K)
    assert "cuBLAS is the faster" in tiletune.which_kernel(integers(16, K), w).reason
    assert "nothing that was measured" in tiletune.which_kernel(integers(17, K), w).reason
    assert tiletune.matmul(integers(0, K), w).shape == (0, N)


def test_autocast_reaches_our_kernel(crown):
    crown(SHORT, *RANGE)
    x, w = integers(16, K), integers(N, K)
    for dtype in (torch.bfloat16, torch.float16):
        with torch.autocast("cuda", dtype):
            assert torch.equal(tiletune.matmul(x.float(), w), expected(x.to(dtype), w.to(dtype)))


def test_float32_is_cut_to_tf32_only_where_pytorch_would(crown, request):
    crown({"tile_k": 32}, RANGE[1], dtype="tf32")
    x, w = integers(16, K, dtype=torch.float32), integers(N, K, dtype=torch.float32)
    assert tiletune.which_kernel(x, w).runs == "cublas"
    # monkeypatch would restore the setting by deleting it, which PyTorch refuses.
    settings = torch.backends.cuda.matmul
    before = settings.fp32_precision
    request.addfinalizer(lambda: setattr(settings, "fp32_precision", before))
    settings.fp32_precision = "tf32"
    assert tiletune.which_kernel(x, w).runs == "tiletune"
    assert torch.equal(tiletune.matmul(x, w), expected(x, w))


@pytest.mark.parametrize("knobs", KERNELS.values(), ids=KERNELS)
def test_threads_on_their_own_streams_do_not_disturb_each_other(crown, knobs):
    crown(knobs, *RANGE)
    w, inputs = integers(N, K), [integers(16, K) for _ in range(4)]
    torch.cuda.synchronize()

    def count_wrong(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            return (
                (torch.stack([tiletune.matmul(x, w) for _ in range(200)]) != expected(x, w))
                .sum()
                .item()
            )

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_wrong, inputs)) == [0] * 4
    # This thread has never touched CUDA.
    with ThreadPoolExecutor(1) as threads:
        out = torch.empty_like(expected(inputs[0], w))
        threads.submit(tiletune.matmul, inputs[0], w, out=out).result()
    assert torch.equal(out, expected(inputs[0], w))


@pytest.mark.parametrize("knobs", KERNELS.values(), ids=KERNELS)
def test_graphs_captured_cold_from_a_bundle_replay_side_by_side(crown, knobs, db, tmp_path):
    crown(knobs | {"stages": 3}, *RANGE)
    tiletune.export_bundle(tmp_path / "bundle", db=db)
    tiletune.use_kernels(tmp_path / "bundle")
    w, runs = integers(N, K), []
    for _ in range(2):
        x, graph = integers(16, K), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            assert tiletune.which_kernel(x, w).runs == "tiletune"
            outputs = [tiletune.matmul(x, w) for _ in range(51)]
        runs.append((x, graph, outputs, torch.cuda.Stream()))
    for _ in range(3):
        for x, *_ in runs:
            x.copy_(integers(16, K))
        torch.cuda.synchronize()
        for _, graph, _, stream in runs * 5:
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        assert all((torch.stack(outputs) == expected(x, w)).all() for x, _, outputs, _ in runs)


def test_nothing_compiles_in_a_capture(crown):
    crown(SHORT, *RANGE)
    x, w = integers(16, K), integers(N, K)
    torch.mm(x, w.T)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert "graph capture" in tiletune.which_kernel(x, w).reason
        tiletune.matmul(x, w)
    assert tiletune.which_kernel(x, w).runs == "tiletune"


def scaled(kind, m, n, k):
    """FP8 operands with real-valued scales, and their product."""
    x, w = (torch.randn(rows, k, device="cuda").to(torch.float8_e4m3fn) for rows in (m, n))
    shapes = {
        "none": ((), ()),
        "row_scales": ((m, 1), (n, 1)),
        "block_scales": ((m, -(-k // 128)), (-(-n // 128), -(-k // 128))),
    }
    x_scale, w_scale = (torch.rand(shape, device="cuda") + 0.1 for shape in shapes[kind])
    x_full, w_full = x_scale, w_scale
    if kind == "block_scales":
        x_full = x_scale.repeat_interleave(128, 1)[:, :k]
        w_full = w_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]
    return (
        x,
        w,
        {"x_scale": x_scale, "w_scale": w_scale},
        (x.double() * x_full) @ (w.double() * w_full).T,
    )


def is_close(found, exact):
    return found.dtype == torch.bfloat16 and (found - exact).norm() < 3e-3 * exact.norm()


@pytest.mark.parametrize("kind", ["none", "row_scales", "block_scales"])
@pytest.mark.parametrize("shape", [(16, 1024, 2048), (7, 1152, 1408)])
def test_fp8_is_right_from_cublas_and_from_our_kernel(crown, kind, shape):
    x, w, scales, exact = scaled(kind, *shape)
    assert tiletune.which_kernel(x, w, **scales).runs == "cublas"
    assert is_close(tiletune.matmul(x, w, **scales), exact)
    crown(SHORT | {"tile_k": 128}, shape, dtype="e4m3", epilogue=kind)
    assert tiletune.which_kernel(x, w, **scales).runs == "tiletune"
    assert is_close(tiletune.matmul(x, w, **scales), exact)
    assert is_close(tiletune.linear(x[None], w, **scales)[0], exact)


def test_one_scale_of_x_goes_with_a_scale_for_each_channel():
    x, w, scales, _ = scaled("row_scales", 16, 1024, 2048)
    one = torch.tensor(0.3, device="cuda")
    exact = (x.double() * one) @ (w.double() * scales["w_scale"]).T
    assert is_close(tiletune.matmul(x, w, x_scale=one, w_scale=scales["w_scale"]), exact)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_patched_model_compiles_whole_and_chooses_by_m(crown, mode):
    config_id = crown(KERNELS["workspace"], *RANGE)
    model = torch.nn.Sequential(torch.nn.Linear(K, N, bias=False), torch.nn.ReLU())
    model[0].weight = torch.nn.Parameter(integers(N, K))
    plain = copy.deepcopy(model)
    assert tiletune.patch(model)[0].spans == [(1, 32, config_id)]
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, mode=mode)
    with torch.inference_mode():
        for tokens in (3, 3, 3, 16, 100):
            x = integers(2, tokens, K)
            assert torch.equal(compiled(x), expected(x, plain[0].weight).relu())


def test_a_process_with_a_bundle_needs_no_database_or_compiler(crown, db, tmp_path, monkeypatch):
    crown(SHORT, *RANGE)
    tiletune.export_bundle(tmp_path / "bundle", db=db)
    (tmp_path / "bundle").chmod(0o444)
    monkeypatch.setenv("TILETUNE_BUNDLE", str(tmp_path / "bundle"))
    program = f"""
import sys, torch, tiletune
x, w = (torch.ones(rows, {K}, device="cuda", dtype=torch.bfloat16) for rows in (5, {N}))
print(tiletune.which_kernel(x, w).runs, tiletune.matmul(x, w).unique().item())
print({{"ray", "optuna", "sqlalchemy", "tiletune.cuda.compiling.nvrtc"}} & set(sys.modules))
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["tiletune", "2048.0", "set()"], ran.stderr
