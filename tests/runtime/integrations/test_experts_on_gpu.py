"""Transformers' expert layers on the kernels, compiled and in a CUDA graph."""

import pytest

import tiletune

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error:tiletune")]


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_patched_experts_match_their_own_results(causal_lm, tmp_path, family):
    from tests.support.experts import routing, use_one_config

    model = causal_lm(family, initializer_range=0.1).cuda()
    experts = model.model.layers[0].mlp.experts
    [entry] = (each for each in tiletune.shapes(model, tokens=[1]).entries if each.experts)
    x = torch.randn(21, entry.k, device="cuda").bfloat16()
    ids = routing("uniform", len(x), entry.top_k, entry.experts, "cuda")
    given = x, ids, torch.rand(ids.shape, device="cuda").bfloat16()
    with torch.no_grad():
        before = experts(*given).float()
        use_one_config(tmp_path, entry.problem)
        assert tiletune.patch(model)[-1].spans
        compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
        after, graph = compiled(*given), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            replayed = experts(*given)
        graph.replay()
    assert torch.equal(after, replayed)
    assert (after - before).norm() < 0.02 * before.norm()
