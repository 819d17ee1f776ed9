import pytest

from tiletune import InputError
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.problem import Problem


def test_an_expert_layer_refuses_the_terms_that_only_a_dense_gemm_has():
    with pytest.raises(InputError, match="as its activation"):
        Experts.parse(epilogue="swiglu")
    with pytest.raises(InputError, match="no fast_accum"):
        Experts.parse(dtype="e4m3", epilogue="fast_accum")


def test_an_expert_layers_operands_and_flops():
    operation = Experts.parse(dtype="fp8", experts=32, top_k=8, epilogue="block_scales")
    problem = Problem(16, 768, 2048, operation=operation)
    assert {name: (each.dtype, each.shape) for name, each in problem.operands.items()} == {
        "x": ("e4m3", (16, 2048)),
        "w13": ("e4m3", (32, 1536, 2048)),
        "w2": ("e4m3", (32, 2048, 768)),
        "out": ("bf16", (16, 2048)),
    }
    assert problem.scale_shapes == ((16, 16), (12, 16), (16, 6))
    assert problem.flops == 2 * 16 * 8 * 3 * 768 * 2048


def test_ungated_four_bit_experts_on_one_of_four_gpus():
    operation = Experts.parse(
        experts=2, top_k=4, expert_parallel=4, activation="relu2", weights="mxfp4"
    )
    problem = Problem(16, 64, 128, operation=operation)
    w13 = problem.operands["w13"]
    assert (w13.dtype, w13.bytes, w13.scale_bytes) == ("e2m1", 2 * 64 * 64, 2 * 64 * 4)
    assert problem.flops == 2 * 16 * 2 * 64 * 128
    assert str(operation) == "bf16, 2 of 8 experts, top 4, relu2, mxfp4 weights in groups of 32"


def test_four_bit_weights_are_the_type_of_b():
    operation = MixedInput.parse(dtype="f16", weights="int4", group_size=128, zero_points=True)
    b = Problem(1, 64, 256, operation=operation).operands["b"]
    assert (b.dtype, b.bytes, b.scale_bytes) == ("int4", 64 * 128, 64 * 2 * 20 // 8)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (Experts, {"epilogue": "block_scales"}, "are for FP8"),
        (Experts, {"epilogue": "beta"}, "no alpha or beta"),
        (Experts, {"group_size": 32}, "are for 4-bit weights"),
        (Experts, {"weights": "int4", "dtype": "e4m3"}, "take bf16 or f16 inputs"),
        (MixedInput, {"weights": "nvfp4", "group_size": 32}, "groups of 16"),
        (MixedInput, {"weights": "int4", "zero_points": "no"}, "true or false"),
    ],
)
def test_options_that_do_not_go_together(kind, options, cause):
    with pytest.raises(InputError, match=cause):
        kind.parse(**options)
