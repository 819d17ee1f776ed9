import numpy as np
import pytest

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem


@pytest.mark.parametrize(
    "shape", ["16x32x64", " 16 X 32 X 64 ", "16,32,64", (16, 32, 64), [np.int64(16), 32, 64]]
)
def test_spellings_of_a_problem(shape):
    assert Problem.parse(shape, dtype="FP16") == Problem(16, 32, 64, 1, Dense.parse(dtype="f16"))


@pytest.mark.parametrize("shape", [(1, 2), (1.5, 2, 3), 4096, "1x2x3x4", "1x2x\N{SUPERSCRIPT TWO}"])
def test_what_is_no_shape(shape):
    with pytest.raises(InputError, match="not MxNxK"):
        Problem.parse(shape)


@pytest.mark.parametrize("terms", ["bias,alpha", "Alpha + bias", ["bias", "alpha", "bias"]])
def test_spellings_of_an_epilogue(terms):
    problem = Problem.parse("1x2x8", dtype="e4m3", b_major="N", epilogue=terms, batch=3)
    assert problem.operation == Dense(dtype="e4m3", b_major="n", epilogue="alpha+bias")
    assert str(problem) == "1x2x8 e4m3, B N-major, alpha+bias, batch of 3"


@pytest.mark.parametrize(
    ("dtype", "terms", "epilogue", "scales", "shapes"),
    [
        ("bf16", "bias", "bias", None, ()),
        ("e4m3", "bias", "bias", "tensor", ((1, 1), (1, 1))),
        ("e4m3", "bias,Row_Scales", "row_scales+bias", "row", ((1, 5), (1, 129))),
        ("fp8", ["alpha", "block_scales"], "block_scales+alpha", "block", ((3, 5), (2, 3))),
    ],
)
def test_kinds_of_scale(dtype, terms, epilogue, scales, shapes):
    problem = Problem.parse("5x129x384", dtype=dtype, epilogue=terms, batch=2)
    assert (problem.operation.epilogue, problem.operation.scales) == (epilogue, scales)
    assert problem.scale_shapes == shapes
    assert Problem.parse(problem.shape, **problem.variant) == problem


@pytest.mark.parametrize(
    ("dtype", "terms", "cause"),
    [
        (None, "row_scales", "row_scales are for FP8, not for bf16: add --dtype e4m3"),
        ("tf32", "bias,block_scales", "block_scales are for FP8, not for tf32"),
        ("e4m3", "row_scales,block_scales", "one kind of scale"),
        ("e4m3", "row_scale", "row_scales"),
    ],
)
def test_scales_that_cannot_be(dtype, terms, cause):
    with pytest.raises(InputError, match=cause):
        Problem.parse("1x8x16", dtype=dtype, epilogue=terms)


def test_a_gate_halves_d_and_nothing_else():
    plain = Problem.parse("16x512x64", epilogue="bias")
    gated = Problem.parse("16x512x64", epilogue="geglu_tanh,bias")
    assert str(gated) == "16x512x64 bf16, bias+geglu_tanh"
    assert (plain.operation.gate, gated.operation.gate) == (None, "geglu_tanh")
    assert gated.stored("d") == (16, 256, "bf16")
    assert (gated.flops, gated.input_bytes) == (plain.flops, plain.input_bytes)
    assert gated.operation.without("geglu_tanh") == plain.operation


def test_fp8_promotes_unless_asked_not_to():
    def promotes(**variant):
        return Problem.parse(None, **variant).operation.promotes

    assert promotes(dtype="e4m3", epilogue="swiglu")
    assert not promotes(dtype="e4m3", epilogue="fast_accum,row_scales")
    assert not promotes(dtype="bf16")


@pytest.mark.parametrize(
    ("shape", "variant", "message"),
    [
        ("8x33x8", {"epilogue": "swiglu"}, "needs an even N, not 33"),
        ("8x8x8", {"epilogue": "swiglu,geglu"}, "one gate: give geglu or swiglu"),
        ("8x8x8", {"epilogue": "swiglu,beta"}, "a gated GEMM has no C"),
        ("8x8x8", {"epilogue": "swiglu", "dtype": "tf32"}, "not for tf32"),
        ("8x8x8", {"epilogue": "fast_accum"}, "fast_accum is for FP8"),
        ("8x8x8", {"epilogue": "fast_accum,block_scales", "dtype": "e4m3"}, "with block_scales"),
    ],
)
def test_a_gate_or_fast_accum_that_has_no_meaning_is_refused(shape, variant, message):
    with pytest.raises(InputError, match=message):
        Problem.parse(shape, **variant)
