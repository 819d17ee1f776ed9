"""`moe` on a GPU, against a reference that shares nothing with the bench's."""

import pytest

import tiletune
from tiletune.model.problems.problem import Problem
from tiletune.runtime.experts.arguments import LayerArrays, layer_problem

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

from tests.support.experts import ROUTINGS, SMALL, assert_close, layer, routing, use_one_config  # noqa: E402
from tiletune.runtime.arrays import torch_arrays  # noqa: E402


@pytest.fixture
def serve(tmp_path):
    def use(given):
        arrays = (given.get(name) for name in LayerArrays._fields)
        views = LayerArrays._make(None if a is None else torch_arrays.view(a) for a in arrays)
        use_one_config(tmp_path, layer_problem(views, given["activation"]))
        choice = tiletune.which_moe_kernel(**given)
        assert choice.runs == "tiletune", choice.reason
        return given

    return use


@pytest.mark.parametrize("tokens", [1, 2, 333])
def test_one_graph_serves_every_routing_with_the_same_bits(serve, tokens):
    given = serve(layer(tokens, 200, 328, 7, 3, torch.bfloat16, "cuda"))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tiletune.moe(**given)
    for kind in ROUTINGS:
        given["topk_ids"].copy_(routing(kind, tokens, 3, 7))
        graph.replay()
        assert_close(out, given, 2**-5)
        assert all(torch.equal(tiletune.moe(**given), out) for _ in range(5))


@pytest.mark.parametrize(
    ("dtype", "options", "share"),
    [
        (torch.float16, {"activation": "swiglu_oai", "bias": True}, 2**-8),
        (torch.bfloat16, {"activation": "swiglu_clamped"}, 2**-5),
        (torch.bfloat16, {"activation": "relu2"}, 2**-5),
        (torch.bfloat16, {"scales": "block"}, 0.35),
        (torch.bfloat16, {"scales": "row", "bias": True}, 0.35),
    ],
)
def test_each_form_of_layer_is_right(serve, dtype, options, share):
    given = serve(layer(77, 256, 384, 5, 2, dtype, "cuda", **options)) | {"limit": 1.5}
    assert_close(tiletune.moe(**given), given, share)


@pytest.mark.parametrize(("options", "share"), [({}, 2**-5), ({"scales": "block"}, 0.35)])
def test_a_shipped_layer_needs_no_tuning(options, share):
    if torch.cuda.get_device_name() != "NVIDIA H100 80GB HBM3":
        pytest.skip("the shipped results are for an H100")
    for tokens in (1, 77, 1500):
        given = layer(tokens, 768, 2048, 128, 8, torch.bfloat16, "cuda", **options)
        assert tiletune.which_moe_kernel(**given).runs == "tiletune"
        assert_close(tiletune.moe(**given), given, share)


def test_other_types_and_layouts_of_the_routing_and_the_tokens(serve):
    given = serve(layer(50, 200, 328, 7, 3, torch.bfloat16, "cuda"))
    given["topk_ids"] = given["topk_ids"].int().T.contiguous().T
    given["topk_weights"] = given["topk_weights"].bfloat16()
    given["x"] = torch.cat([given["x"].new_zeros(1), given["x"].flatten()])[1:].view(50, 328)
    assert_close(tiletune.moe(**given), given, 2**-5)


def test_cupy_arrays_run_the_kernel_or_are_lent_to_pytorch(serve):
    import cupy

    from tiletune.runtime.arrays import cupy_arrays

    def run(given):
        def as_cupy(tensor):
            dtype = cupy_arrays.dtype(torch_arrays.view(tensor).dtype)
            return cupy.asarray(tensor.view(torch.uint8)).view(dtype)

        out = tiletune.moe(**{n: v if n == "activation" else as_cupy(v) for n, v in given.items()})
        return torch.as_tensor(out.view(cupy.uint8), device="cuda").view(torch.bfloat16)

    given = serve(layer(9, 200, 328, 7, 3, torch.bfloat16, "cuda"))
    assert_close(run(given), given, 2**-5)
    given = layer(9, 16, 24, 7, 3, torch.bfloat16, "cuda")
    with pytest.warns(UserWarning, match="PyTorch runs"):
        assert_close(run(given), given, 2**-4)


@pytest.mark.parametrize(
    ("dtype", "scales"), [(torch.bfloat16, None), (torch.float16, None), (torch.bfloat16, "block")]
)
def test_an_untuned_layer_warns_and_still_fits_in_a_graph(dtype, scales):
    given = layer(40, 136, 264, 6, 2, dtype, "cuda", scales=scales)
    with pytest.warns(UserWarning, match="PyTorch runs the expert layer Mx136x264"):
        tiletune.moe(**given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tiletune.moe(**given)
    for kind in ROUTINGS:
        given["topk_ids"].copy_(routing(kind, 40, 2, 6))
        graph.replay()
        assert_close(out, given, 2**-4)


@pytest.mark.filterwarnings("error:tiletune")
def test_the_grouped_gemm_is_pytorchs_and_no_offset_leads_outside(tmp_path):
    use_one_config(tmp_path, Problem.parse("1x200x328", kind="grouped", experts=5))
    a = torch.randint(-2, 3, (101, 328), device="cuda").bfloat16()
    b = torch.randint(-2, 3, (5, 200, 328), device="cuda").bfloat16().mT
    for given, meant in [
        ([3, 3, 40, 41, 101], [3, 3, 40, 41, 101]),
        ([-5, 50, 20, 2**31 - 1, 7], [0, 50, 50, 101, 101]),
    ]:
        offs, meant = (torch.tensor(x, dtype=torch.int32, device="cuda") for x in (given, meant))
        assert torch.equal(tiletune.grouped_mm(a, b, offs), torch._grouped_mm(a, b, meant))


@pytest.mark.filterwarnings("error:tiletune")
def test_a_tuned_range_runs_from_its_database(shared_ray, db):
    variant = {"kind": "experts", "experts": 7, "top_k": 3, "routing": "skewed"}
    knobs = SMALL | {"tile_k": 128, "down_tile_k": 128}
    report = tiletune.tune("1..16x200x328", **variant, knobs=knobs, allow_busy=True, db=db)
    assert report.counts["ok"] and report.results[0].best.cublas_us
    tiletune.use_kernels(db=db)
    given = layer(5, 200, 328, 7, 3, torch.bfloat16, "cuda")
    assert tiletune.which_moe_kernel(**given).config_id == report.results[0].best.config_id
    assert_close(tiletune.moe(**given), given, 2**-5)
