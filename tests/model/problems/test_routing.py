import numpy as np
import pytest

from tiletune import InputError
from tiletune.model.kernels.chain import evaluate
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import Problem
from tiletune.model.problems.routing import draw_topk_ids


def layer(shape="1x768x2048", **options):
    return Problem.parse(shape, **{"kind": "experts", "experts": 128, "top_k": 8} | options)


@pytest.mark.parametrize(("experts", "top_k", "busy"), [(128, 8, 13), (8, 2, 1), (256, 8, 26)])
def test_in_a_skewed_routing_a_tenth_of_the_experts_take_half(experts, top_k, busy):
    loads = layer(experts=experts, top_k=top_k, routing="skewed").operation.loads
    ids = draw_topk_ids(loads, top_k, 2000, np.random.default_rng(0))
    assert np.diff(np.sort(ids), axis=1).all()
    assert np.sort(np.bincount(ids.ravel()))[-busy:].sum() / ids.size == pytest.approx(
        0.5, abs=0.02
    )


def test_recorded_ids_become_counts_that_draws_follow():
    recorded = np.array([[0, 3], [3, -1], [3, 1], [0, 3]])
    operation = layer(experts=6, top_k=2, routing=recorded).operation
    assert operation.routing == "2,1,0,4" and str(operation).endswith("recorded routing")
    ids = draw_topk_ids(operation.loads, 2, 3000, np.random.default_rng(0))
    assert np.bincount(ids.ravel()) / 3000 == pytest.approx([2 / 3, 1 / 3, 0, 1], abs=0.03)


def test_one_gpus_recording_gives_it_only_its_share_of_the_tokens():
    recorded = [[0, -1], [-1, 0], [-1, 1], [0, -1]]
    operation = layer(experts=4, expert_parallel=2, top_k=2, routing=recorded).operation
    ids = draw_topk_ids(operation.loads, 2, 3000, np.random.default_rng(0))
    assert np.bincount(ids.ravel())[:4] / 3000 == pytest.approx([3 / 4, 1 / 4, 0, 0], abs=0.03)


@pytest.mark.parametrize(
    "routing", ["even", "0,0", "1,,2", "1," * 128 + "1", [1, 2], [[0.5]], [[-1]], 3, __file__]
)
def test_a_bad_routing_is_refused(routing):
    with pytest.raises(InputError, match="routing"):
        layer(routing=routing)


def test_only_the_experts_that_get_tokens_are_read():
    one_expert = 3 * 768 * 2048 * 2
    assert layer().bytes == pytest.approx(8 * one_expert, rel=1e-3)
    assert layer("64x768x2048", expert_parallel=2, top_k=256).bytes > 128 * one_expert


def test_a_call_takes_the_layer_that_was_tuned_on_a_stated_routing():
    options = {}, {"expert_parallel": 16}, {"routing": "skewed"}, {"routing": "3,1"}, {"top_k": 4}
    called, dealt, skewed, recorded, other = (Layer.of(layer(**each)) for each in options)
    assert called.as_tuned([called, dealt, skewed, other]) == skewed
    assert called.as_tuned([called, recorded, skewed]) == recorded
    assert called.as_tuned([other]) is None


@pytest.mark.parametrize("text", ["m ** 2", "__import__('os')", "x", "1.5", "ceil_div(m, 0)", "("])
def test_a_formula_is_only_arithmetic_on_the_sizes(text):
    assert evaluate("min(m - 1, 4) + ceil_div(n, 500) * k", layer()) == 4096
    with pytest.raises(ValueError, match="no formula"):
        evaluate(text, layer())
