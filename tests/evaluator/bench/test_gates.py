"""The bench's verdicts on gated and fast-accumulating outputs that are computed on the host.

Each runs with NumPy standing in for the GPU, and again on the bench's real kernels.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import erfc, expit

from tests.support import numpy_gpu
from tests.support.stand_in import STAND_IN
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.verifier import check_output
from tiletune.model.problems.problem import Problem

ACTIVATIONS = {
    "swiglu": lambda x: x * expit(x),
    "geglu": lambda x: x / 2 * erfc(-x / 2**0.5),
    "geglu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "relu": lambda x: np.maximum(x, 0),
}
GATED = {
    "bf16": ("24x84x4096", "bf16", "none"),
    "f16 with deep K": ("24x84x32768", "f16", "alpha,bias"),
    "e4m3": ("24x84x4096", "e4m3", "none"),
    "fast": ("24x84x4096", "e4m3", "row_scales,fast_accum,bias"),
    "blocks": ("24x300x512", "e4m3", "block_scales"),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def any_bench(request, monkeypatch, binaries):
    if request.param == "cuda":
        return request.getfixturevalue("bench")
    numpy_gpu.install(monkeypatch, None, ())
    return CupyBench(replace(STAND_IN, l2_bytes=1024), binaries)


def cases_of(bench, problem):
    cases = bench.new_workload(problem, l2_bytes=1, seed=0).cases
    bench.stream.synchronize()
    return cases


def values(matrix):
    return matrix.read().astype(np.float64).reshape(matrix.rows, matrix.columns)


def product(problem, operands, multiply=np.inner):
    """In fp32, as a kernel has it before the gate."""
    a, b, scale = values(operands.a), values(operands.b), 1
    if problem.operation.scales == "block":
        blocks = np.arange(problem.k) // 128
        a *= values(operands.a_scale).T[:, blocks]
        b *= values(operands.b_scale)[np.arange(problem.n) // 128][:, blocks]
    elif operands.a_scale:
        scale = values(operands.a_scale).T * values(operands.b_scale)
    alpha = -0.5 if problem.operation.has("alpha") else 1
    bias = values(operands.bias) if operands.bias else 0
    return (alpha * scale * multiply(a, b) + bias).astype(np.float32)


def verdict(bench, case, d):
    case.operands.d.write(d)
    return check_output(bench.harness, case, (8, 16))


@pytest.mark.parametrize("gate", ["swiglu", "geglu", "geglu_tanh"])
@pytest.mark.parametrize(("shape", "dtype", "terms"), GATED.values(), ids=GATED)
def test_only_the_right_gate_passes(any_bench, shape, dtype, terms, gate):
    problem = Problem.parse(shape, dtype=dtype, epilogue=f"{terms},{gate}")
    for case in cases_of(any_bench, problem):
        gates, ups = np.hsplit(product(problem, case.operands), 2)
        assert 0.5 < gates.std() < 5
        assert verdict(any_bench, case, ACTIVATIONS[gate](gates) * ups) is None
        assert verdict(any_bench, case, ACTIVATIONS[gate](ups) * gates)
        if case.name != "random":
            for other in ACTIVATIONS.keys() - {gate}:
                assert verdict(any_bench, case, ACTIVATIONS[other](gates) * ups), other


def test_a_product_that_was_rounded_before_the_gate_is_caught(any_bench):
    problem = Problem.parse("24x84x4096", epilogue="swiglu")
    case = cases_of(any_bench, problem)[0]
    rounded = product(problem, case.operands).astype(case.operands.d.read().dtype)
    gates, ups = np.hsplit(rounded.astype(np.float32), 2)
    assert verdict(any_bench, case, ACTIVATIONS["swiglu"](gates) * ups).cause == "wrong-values"


def test_a_wrong_element_is_placed_in_its_tile(any_bench):
    problem = Problem.parse("24x84x64", epilogue="swiglu")
    case = cases_of(any_bench, problem)[-1]
    gates, ups = np.hsplit(product(problem, case.operands), 2)
    d = ACTIVATIONS["swiglu"](gates) * ups
    d[9, 17] = np.nan
    found = verdict(any_bench, case, d).evidence
    assert (found["count"], found["first"], found["tile"]) == (1, [9, 17], [1, 2])


def truncating(a, b):
    """Hopper's FP8 MMA as reported: 32 products and the accumulator are cut to 14 bits, aligned."""
    total = np.zeros((len(a), len(b), 1))
    for first in range(0, a.shape[1], 32):
        products = a[:, None, first : first + 32] * b[:, first : first + 32]
        terms = np.concatenate([total, products], axis=2)
        last_bit = 2.0 ** (np.frexp(abs(terms).max(2, keepdims=True))[1] - 14)
        total = np.trunc(terms / last_bit).sum(2, keepdims=True) * last_bit
    return total[..., 0]


@pytest.mark.parametrize("k", [128, 4096, 32768])
def test_fast_accum_allows_truncation_but_no_lost_terms(any_bench, k):
    problem = Problem.parse((16, 32, k), dtype="e4m3", epilogue="fast_accum")
    sparse, random = cases_of(any_bench, problem)
    for case in (sparse, random):
        assert verdict(any_bench, case, product(problem, case.operands, truncating)) is None
    short = product(problem, sparse.operands, lambda a, b: np.inner(a[:, 32:], b[:, 32:]))
    assert verdict(any_bench, sparse, short)


def run_baseline(bench, problem):
    bench.prepare(problem, seed=0)
    case = bench.workload.random_case
    case.operands.d.poison()
    bench.workload.baseline_calls()[0]()
    bench.stream.synchronize()
    return case


@pytest.mark.gpu
@pytest.mark.parametrize("k", [512, 4096, 32768])
@pytest.mark.parametrize("terms", ["fast_accum", "fast_accum,row_scales"])
def test_cublas_with_fast_accumulation_passes(bench, k, terms):
    case = run_baseline(bench, Problem.parse((1024, 1024, k), dtype="e4m3", epilogue=terms))
    assert check_output(bench.harness, case, (1, 1)) is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "variant"),
    [
        ("300x1024x512", {"epilogue": "swiglu"}),
        ("33x202x512", {"epilogue": "alpha,geglu", "dtype": "f16", "batch": 3}),
        ("100x400x1024", {"epilogue": "row_scales,bias,geglu_tanh", "dtype": "e4m3"}),
    ],
)
def test_the_unfused_baseline_gives_the_reference(bench, shape, variant):
    case = run_baseline(bench, Problem.parse(shape, **variant))
    d, right = case.operands.d.read().astype(np.float32), case.expected["D"].reference.read()
    assert np.linalg.norm(d - right) < 0.01 * np.linalg.norm(right)
    assert not bench.harness.find_strays(case.operands.d).found
