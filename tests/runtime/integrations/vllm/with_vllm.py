"""The plug-in in vLLM 0.35's real classes. test_plugin.py runs this with vLLM on the path."""

import json
import multiprocessing
import weakref
from collections import Counter
from gc import collect

import pytest
import torch

from tests.runtime.integrations.vllm import engine, serving, stand_ins
from tests.runtime.integrations.vllm.serving import (
    BLOCKS,
    CHANNELS,
    FORMS,
    FORMS_ON_GPU,
    FP8,
    prepare_experts,
    prepare_fp8,
)
from tests.support.experts import use_one_config
from tiletune.cuda.compiling import nvrtc
from tiletune.runtime import device
from tiletune.runtime.integrations.vllm import comparison, linear, register
from tiletune.runtime.integrations.vllm.experts import ExpertsProduct
from tiletune.runtime.integrations.vllm.op import switches
from tiletune.runtime.integrations.vllm.product import LeftToVllmError
from tiletune.runtime.integrations.vllm.survey import survey

# isort: split
import vllm
from vllm import envs
from vllm.compilation.counter import compilation_counter
from vllm.config import CUDAGraphMode, OffloadConfig, ParallelConfig, UVAOffloadConfig
from vllm.distributed import graph_capture
from vllm.model_executor.model_loader import BaseModelLoader

alone, server = serving.alone, serving.server

BLOCK = "model.layers.1."
LAYERS = [BLOCK + name for name in ("self_attn.qkv_proj", "self_attn.o_proj")]
LAYERS += [BLOCK + name for name in ("mlp.gate_up_proj", "mlp.down_proj")]
DOWN, EXPERTS = LAYERS[-1], BLOCK + "mlp"


def assert_close(found, wanted, tolerance=0.01):
    assert found.shape == wanted.shape and found.dtype == wanted.dtype
    found, wanted = found.double(), wanted.double()
    assert wanted.norm() > 0
    assert (found - wanted).norm() <= tolerance * wanted.norm()


def test_an_unknown_version_is_named_and_nothing_is_touched(alone, monkeypatch):
    """It comes first, since nothing undoes a registration."""
    before = BaseModelLoader.load_model
    monkeypatch.setenv("TILETUNE_BUNDLE", "any")
    for version in ("0.34.2", "0.36.0", "0.350.0", "0.35.1.dev3+g1234", "dev"):
        monkeypatch.setattr(vllm, "__version__", version)
        register()
        assert alone.log.pop().startswith("WARNING tiletune steps aside") and not alone.log
    monkeypatch.undo()
    register()
    assert BaseModelLoader.load_model is before


def _rank(server, rank, results):
    with engine.process_group(server.folder, rank, 2):
        from vllm.model_executor.layers.linear import ReplicatedLinear
        from vllm.model_executor.models import qwen3

        class WithRouter(qwen3.Qwen3MLP):
            def __init__(self, *given, **named):
                super().__init__(*given, **named)
                self.router = ReplicatedLinear(256, 768, bias=False)

        qwen3.Qwen3MLP = WithRouter
        settings = {"parallel_config": ParallelConfig(tensor_parallel_size=2)}
        plain = server.load(None, **settings)
        # The ranks do not agree on where ours is the faster.
        server.slower_at = (16,) if rank else ()
        tuned = server.load(sizes="sizes.json", **settings)
        for tokens in (3, 16):
            for name in LAYERS:
                assert_close(tuned.output_of(name, tokens), plain.output_of(name, tokens))
        ours = {name: server.ours_at(tuned, name, (3, 16)) for name in (DOWN, BLOCK + "mlp.router")}
        results.put((rank, list(ours.values()), server.log))


def _rank_of_experts(server, rank, results):
    with engine.process_group(server.folder, rank, 2):
        server.folder = server.folder / f"rank-{rank}"
        server.folder.mkdir()
        server.model = engine.write_config(server.folder / "model", **engine.QWEN3_MOE)
        for dealt_to in 1, 2:
            parallel = ParallelConfig(tensor_parallel_size=2, enable_expert_parallel=dealt_to > 1)
            listed = server.listed(tensor_parallel=2, expert_parallel=dealt_to)
            (problem,) = (each for each in listed if "experts" in str(each))
            use_one_config(server.folder, problem, last=16)
            plain, tuned = (server.load(b, parallel_config=parallel) for b in (None, "bundle"))
            assert_close(tuned.output_of(EXPERTS, 9), plain.output_of(EXPERTS, 9))
            assert len(server.ran) == 1
        results.put((rank, server.log))


def on_two_ranks(function, server):
    forking = multiprocessing.get_context("fork")
    results = forking.SimpleQueue()
    ranks = [
        forking.Process(target=function, args=(server, n, results), daemon=True) for n in (0, 1)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(100)
    assert [rank.exitcode for rank in ranks] == [0, 0]
    return sorted(results.get() for _ in ranks)


@pytest.mark.skipif(stand_ins.HAS_GPU, reason="CUDA does not survive a fork")
def test_two_ranks_split_each_expert_or_deal_them_out(alone):
    (_, (split, dealt)), _ = on_two_ranks(_rank_of_experts, alone)
    assert "2 of Mx128x256 bf16, 4 experts" in split and "2 of Mx256x256 bf16, 2 of 4" in dealt


@pytest.mark.skipif(stand_ins.HAS_GPU, reason="CUDA does not survive a fork")
def test_two_ranks_choose_for_themselves_but_not_for_a_replicated_layer(alone):
    shards = alone.listed(tensor_parallel=2)
    alone.tune(shards)
    (_, first, log), (_, second, silence) = on_two_ranks(_rank, alone)
    assert (first, second) == ([[3, 16], []], [[3], []])
    assert "took 9 of the 11 layers" in log[-1] and not silence
    assert "2 such as model.layers.0.mlp.router, because several ranks must" in log[-1]
    assert set(alone.listed(alone.folder / "sizes.json")) == set(shards)


@pytest.mark.parametrize("changes", [{}, {"attention_bias": True, "tie_word_embeddings": True}])
def test_unquantised_layers_run_our_kernels_and_keep_their_results(server, changes):
    engine.write_config(server.model, **changes)
    plain = server.load(None, sizes="sizes.json")
    server.tune(server.listed(server.folder / "sizes.json"))
    server.log.clear()
    tuned = server.load()
    (summary,) = server.log
    assert summary.startswith("INFO tiletune took 9 of the 9 layers of Qwen3ForCausalLM")
    assert "2 of Mx256x768 bf16, faster than cuBLAS at 17 of 17 timed" in summary
    assert "\n" not in summary
    for name in (*LAYERS, "lm_head"):
        assert server.ours_at(tuned, name, (1, 7)) == [1, 7]
        assert server.ours_at(plain, name, (1, 7)) == []
        assert_close(tuned.output_of(name, 7), plain.output_of(name, 7))
    assert_close(tuned.hidden_states(20), plain.hidden_states(20), 0.02)
    assert list(map(type, tuned.model.modules())) == list(map(type, plain.model.modules()))
    theirs = plain.model.state_dict()
    assert all(torch.equal(each, theirs[name]) for name, each in tuned.model.state_dict().items())


def test_ours_runs_only_where_it_was_the_faster_or_between_two_such_counts(server):
    server.tune(server.listed())
    server.slower_at = (2, 24)
    captured = {"mode": 3, "cudagraph_mode": "PIECEWISE", "cudagraph_capture_sizes": [20, 24]}
    plain, tuned = server.load(None), server.load(compilation=captured)
    counts = (1, 2, 3, 16, 18, 20, 22, 24, 28, 32, 33)
    assert server.ours_at(tuned, DOWN, counts) == [1, 3, 16, 18, 20, 32]
    for tokens in (2, 33):
        assert torch.equal(tuned.output_of(DOWN, tokens), plain.output_of(DOWN, tokens))
    assert server.ours_at(tuned, "lm_head", (engine.MOST_SEQUENCES, 9)) == [engine.MOST_SEQUENCES]
    # The timed call had a contiguous input.
    server.ran.clear()
    tuned.model.get_submodule(DOWN)(torch.ones(3, 800).to(engine.DEVICE, torch.bfloat16)[:, :768])
    assert not server.ran


def test_a_layer_that_never_wins_or_is_not_tuned_is_not_touched(server):
    server.tune(server.listed()[:1])
    server.slower_at = range(100)
    tuned = server.load()
    (summary,) = server.log
    assert summary.startswith("WARNING tiletune took 0 of the 9 layers")
    assert "qkv_proj, because vLLM's kernel (cuBLAS) is as fast or faster" in summary
    assert "7 such as model.layers.0.self_attn.o_proj, because the bundle has no kernel" in summary
    methods = [each.quant_method for each in map(tuned.model.get_submodule, LAYERS)]
    assert not any("apply" in vars(method) for method in methods)


@pytest.mark.parametrize("fault", ["one row", "nan", "error"])
def test_a_doubt_leaves_that_size_to_vllm(server, monkeypatch, fault):
    server.tune(server.listed())
    sound = linear.run_linear

    def planted(x, w, *others):
        output = sound(x, w, *others)
        if w.shape == (256, 768) and len(x) == 5:
            if fault == "error":
                raise torch.OutOfMemoryError("no room\nat all")
            output[3] *= 1.1 if fault == "one row" else torch.nan
        return output

    monkeypatch.setattr(linear, "run_linear", planted)
    tuned = server.load()
    why = "failed (OutOfMemoryError: no room)" if fault == "error" else "results differ at M = 5"
    assert "took 7 of the 9" in server.log[0] and why in server.log[0]
    assert [server.ours_at(tuned, name, [16]) for name in LAYERS] == [[16], [16], [16], []]


@pytest.mark.parametrize(
    "form", [*FORMS, *(pytest.param(form, marks=pytest.mark.gpu) for form in FORMS_ON_GPU)]
)
def test_fp8_layers_keep_vllms_quantisation_and_their_results(server, form):
    settings, operation, kernel = prepare_fp8(server, form)
    plain, tuned = server.load(None, **settings), server.load(**settings)
    assert "took 8 of the 9" in server.log[0] and f"faster than {kernel}" in server.log[0]
    with torch.compiler.set_stance("force_eager"):
        for name in LAYERS:
            for tokens in (1, 12, 32):
                assert_close(tuned.output_of(name, tokens), plain.output_of(name, tokens))
        assert Counter(problem.operation for problem in server.ran) == {operation: 12}
        assert torch.equal(tuned.output_of(DOWN, 33), plain.output_of(DOWN, 33))
        assert len(server.ran) == 12


@pytest.mark.parametrize(
    ("scheme", "epilogue", "tolerance"),
    [(None, "none", 0.01), (BLOCKS, "block_scales", 0.1), (CHANNELS, "row_scales", 0.1)],
    ids=["bf16", "blocks", "channels"],
)
def test_expert_layers_run_our_kernels_and_keep_their_results(server, scheme, epilogue, tolerance):
    settings = {"kernels": {"moe_backend": "triton"}}
    problem, plain = prepare_experts(server, scheme, **settings)
    assert problem in server.listed() and problem.operation.epilogue == epilogue
    server.slower_at = (2,)
    tuned = server.load(**settings)
    assert "took 2 of the 9" in server.log[0] and "faster than Triton" in server.log[0]
    assert server.ours_at(tuned, EXPERTS, (1, 2, 20, 33)) == [1, 20]
    assert_close(tuned.output_of(EXPERTS, 20), plain.output_of(EXPERTS, 20), tolerance)
    assert torch.equal(tuned.output_of(EXPERTS, 2), plain.output_of(EXPERTS, 2))


def test_an_expert_layers_own_form_is_followed_or_named(server):
    loaded = prepare_experts(server)[1]
    (layer,) = (m for m in loaded.model.get_submodule(EXPERTS).modules() if hasattr(m, "w2_weight"))
    layer.w13_weight.mul_(1000)
    layer.moe_config.swiglu_limit = 0.5
    layer.quant_method._init_moe_kernel(layer)
    clamped = ExpertsProduct(layer)
    assert clamped.layers[0].operation.activation == "swiglu_clamped"
    use_one_config(server.folder, clamped.layers[0].at(1))
    inputs = clamped.inputs(9, torch.Generator(engine.DEVICE))
    assert_close(clamped.ours(None, *inputs, *clamped.weights()), clamped.theirs(*inputs))
    for owner, name, value, reason in (
        (layer.moe_config, "swiglu_alpha", 2.0, "this form of silu"),
        (layer, "apply_router_weight_on_input", True, "scale the experts' input"),
        (layer.moe_config, "is_lora_enabled", True, "LoRA"),
        (layer.moe_config.moe_parallel_config, "dp_size", 2, "exchanges tokens"),
    ):
        setattr(owner, name, value)
        with pytest.raises(LeftToVllmError, match=reason):
            ExpertsProduct(layer)


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", [None, BLOCKS], ids=["bf16", "blocks"])
def test_a_cuda_graph_of_an_expert_layer_serves_any_routing(server, scheme):
    plain, tuned = prepare_experts(server, scheme)[1], server.load()
    x = torch.randn(16, 256, dtype=torch.bfloat16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with tuned.step(16):
        tuned.model.get_submodule(EXPERTS)(x)
    with tuned.step(16), torch.cuda.graph(graph):
        output = tuned.model.get_submodule(EXPERTS)(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        with plain.step(16):
            assert_close(output, plain.model.get_submodule(EXPERTS)(x), 0.1 if scheme else 0.01)
    assert [problem.m for problem in server.ran] == [16, 16]


def test_a_compiled_model_chooses_at_each_call_and_compiles_nothing_more(server, monkeypatch):
    server.tune(server.listed())
    server.slower_at = (2,)
    plain, tuned = server.load(None), server.load(compilation={"mode": 3})
    monkeypatch.setattr(nvrtc, "nvrtc", None)
    monkeypatch.setattr(device, "Function", None)
    graphs = compilation_counter.num_graphs_seen
    for tokens, calls in (40, 0), (16, 8), (2, 0), (21, 8):
        server.ran.clear()
        assert_close(tuned.hidden_states(tokens), plain.hidden_states(tokens), 0.02)
        assert len(server.ran) == calls
    assert compilation_counter.num_graphs_seen == graphs + 1


def test_the_key_of_vllms_compile_cache_changes_with_the_layers_taken(server):
    server.tune(server.listed())
    server.slower_at = range(100)
    server.load()
    before = envs.compile_factors()
    server.load()
    assert envs.compile_factors() == before
    server.slower_at = ()
    server.load()
    assert envs.compile_factors() != before


def test_a_model_that_was_taken_can_be_freed(server):
    server.tune(server.listed())
    weight = weakref.ref(server.load().model.get_submodule(DOWN).weight)
    server.load(None)
    collect()
    assert weight() is None


@pytest.mark.parametrize("scheme", [None, BLOCKS, FP8], ids=["bf16", "blocks", "rows"])
def test_the_live_sizes_are_those_of_the_config_and_can_be_tuned(server, scheme):
    engine.write_config(server.model, **{"quantization_config": scheme} if scheme else {})
    loaded = server.load(None, sizes="sizes.json")
    path = server.folder / "sizes.json"
    assert server.log == [
        f"INFO tiletune wrote 5 sizes. To tune them: tiletune tune --shapes {path} --tokens 1..40"
    ]
    live = server.listed(path)
    assert {p.doing(p.operation.without("fast_accum")) for p in live} == set(server.listed())
    assert sum(p.operation.has("fast_accum") for p in live) == (4 if scheme == FP8 else 0)
    assert [layer["count"] for layer in json.loads(path.read_text())["layers"]] == [2, 2, 2, 2, 1]
    assert "apply" not in vars(loaded.model.lm_head.quant_method)


def test_with_no_head_the_embedding_that_computes_the_logits_is_a_layer(server):
    loaded = server.load(None)
    del loaded.model.lm_head
    groups = survey(loaded.model, loaded.config).groups
    assert [key.most_tokens for key, names in groups.items() if "model.embed_tokens" in names] == [
        engine.MOST_SEQUENCES
    ]


def test_what_it_cannot_work_with_is_named_and_the_model_still_loads(server, monkeypatch):
    server.tune(server.listed())
    (server.folder / "damaged").write_text("no bundle")

    def warning_of(*given, **named):
        assert server.ours_at(server.load(*given, **named), DOWN, [16]) == []
        (warning,) = server.log
        server.log.clear()
        assert warning.startswith("WARNING tiletune")
        return warning

    assert "is no tiletune bundle" in warning_of("damaged")
    assert "cannot read the bundle" in warning_of("missing")
    assert "TILETUNE_VLLM_SIZES, because cannot write" in warning_of(None, sizes="no/folder")
    offloaded = OffloadConfig(uva=UVAOffloadConfig(cpu_offload_gb=1))
    assert "offloaded" in warning_of(offload_config=offloaded)
    assert "neither bf16 nor f16" in warning_of(model={"dtype": "float32"})
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    server.load()
    assert "VLLM_BATCH_INVARIANT" in server.log[0]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["eager", "inductor"])
@pytest.mark.parametrize("form", ["bf16", "torch_channels", "triton_blocks"])
def test_piecewise_cuda_graphs_replay_our_kernels(server, form, backend):
    settings = {}
    if form == "bf16":
        server.tune(server.listed(), split_k=2)
    else:
        settings = prepare_fp8(server, form)[0]
    server.slower_at, counts = (2,), [2, 8, 32]
    settings["compilation"] = {"mode": 3, "backend": backend, "cudagraph_mode": "PIECEWISE"}
    settings["compilation"] |= {"cudagraph_capture_sizes": counts}
    tuned = server.load(**settings)
    tuned.hidden_states(engine.MOST_TOKENS)
    ids, positions = (torch.arange(32, device="cuda") for _ in range(2))

    def run(tokens, graphs):
        with tuned.step(tokens, graphs):
            return tuned.model(ids[:tokens], positions[:tokens]).clone()

    captured = compilation_counter.num_cudagraph_captured
    with graph_capture(torch.device("cuda")):
        for tokens in reversed(counts):
            run(tokens, CUDAGraphMode.PIECEWISE)
    assert compilation_counter.num_cudagraph_captured == captured + 3 * len(counts)
    assert Counter(problem.m for problem in server.ran) == {8: 8, 32: 8}
    # Outside the graphs, the same compiled code now runs vLLM's kernels. An uncompiled model is no
    # reference: Inductor rounds otherwise before FP8, and that alone moved the output by over 5%.
    for key, switch in switches.items():
        server.patch.setitem(switches, key, switch._replace(tokens=frozenset()))
    for tokens in counts * 2:
        ids.random_(1024)
        assert_close(run(tokens, CUDAGraphMode.PIECEWISE), run(tokens, CUDAGraphMode.NONE), 0.05)
    assert len(server.ran) == 16


@pytest.mark.gpu
def test_the_real_timer_tells_a_slow_kernel_from_a_fast_one(server, monkeypatch):
    monkeypatch.setattr(comparison, "GraphTimer", server.real_timer)
    server.tune(server.listed())
    their_gemm, our_gemm = linear._their_unquantized, linear._our_gemm

    def slowed(gemm, counts):
        def run(setting, x, *others):
            for _ in range(8 if len(x) in counts else 0):
                gemm(setting, x, *others)
            return gemm(setting, x, *others)

        return run

    monkeypatch.setattr(linear, "_their_unquantized", slowed(their_gemm, (1, 16)))
    monkeypatch.setattr(linear, "_our_gemm", slowed(our_gemm, (2, 32)))
    state = torch.cuda.get_rng_state()
    tuned = server.load()
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert server.ours_at(tuned, DOWN, (1, 2, 16, 32)) == [1, 16]
