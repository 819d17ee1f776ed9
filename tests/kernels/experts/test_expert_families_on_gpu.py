"""The bench runs each of these on uneven routings, with stray ids, and on one expert."""

from dataclasses import replace

import pytest

from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.compiler import compile_source
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels import families_for
from tiletune.model.outcomes.outcome import Status, Timing
from tiletune.model.problems.problem import Problem

pytestmark = pytest.mark.gpu


def both(**knobs):
    return knobs | {f"down_{name}": value for name, value in knobs.items()}


NARROW = both(tile_n=16, stages=3) | {"down_tile_m": 64}
WIDE = both(tile_m=256, tile_n=136, tile_k=64, atom_layout="2x1x1", cluster="1x2")
TWO_NARROW = both(tile_n=8, tile_k=256, atom_layout="2x1x1") | {"tile_m": 256}
PINGPONG = both(tile_n=24, schedule="pingpong", cluster="1x2", stages=3)
BLOCK = {"dtype": "e4m3", "epilogue": "block_scales"}
MXFP4, INT4 = {"weights": "mxfp4", "epilogue": "bias"}, {"weights": "int4", "group_size": 64}
CASES = {
    "one token": ("1x200x328", NARROW, {}),
    "one token in clusters": ("1x200x328", PINGPONG, {}),
    "ragged widths": ("700x200x328", WIDE, {}),
    "several bands of one expert": ("9000x136x72", PINGPONG, {"experts": 2, "top_k": 2}),
    "more than eight experts a token": ("3000x72x1032", NARROW, {"experts": 40, "top_k": 9}),
    "the most experts": ("9000x8x8", NARROW, {"experts": 1024, "top_k": 10}),
    "one stage": ("99x200x328", both(tile_n=24, stages=1, swizzle="64B"), {}),
    "most ids elsewhere": ("2x200x328", NARROW, {"experts": 2, "expert_parallel": 16}),
    "gpt-oss": (
        "99x200x328",
        NARROW,
        {"dtype": "f16", "epilogue": "bias", "activation": "swiglu_oai"},
    ),
    "block scales": ("300x256x384", PINGPONG, BLOCK),
    "block scales, two a stage": ("1x256x384", both(tile_n=8, tile_k=256), BLOCK),
    "per-channel": ("99x208x2576", NARROW, {"dtype": "e4m3", "epilogue": "row_scales,bias"}),
    "mxfp4, as gpt-oss": ("99x320x2880", NARROW, MXFP4 | {"activation": "swiglu_oai"}),
    "mxfp4, one token": ("1x192x352", both(tile_n=8, tile_k=256), MXFP4 | {"dtype": "f16"}),
    "mxfp4, two warpgroups": ("16x320x2880", TWO_NARROW, MXFP4 | {"activation": "swiglu_oai"}),
    "int4, wide": ("700x192x328", WIDE | both(tile_n=96, cluster="1x1"), INT4 | {"zero_points": 1}),
    "int4, no gate": ("99x200x328", NARROW, INT4 | {"activation": "relu2"}),
    "grouped": ("999x200x328", PINGPONG, {"kind": "grouped", "top_k": None}),
    "grouped, one row": ("1x200x328", NARROW, {"kind": "grouped", "top_k": None, "dtype": "f16"}),
}


@pytest.fixture
def run(bench, binaries):
    def verify(shape, knobs, variant, edit=lambda source: source):
        problem = Problem.parse(shape, **{"kind": "experts", "experts": 5, "top_k": 3} | variant)
        [family] = families_for(problem.operation)
        config = family.config(**knobs)
        assert not rejection_of(family, config, "sm90", problem.operation, problem.extents)
        kernel = family.kernel(config, "sm90", problem.operation)
        kernel = replace(kernel, source=edit(kernel.source))
        bench.prepare(problem, seed=0)
        cubin = compile_source(kernel.source, "sm90", binaries)[0]
        return bench.evaluate(Runnable(config.id, cubin, kernel.launch), None)

    return verify


@pytest.mark.parametrize(("shape", "knobs", "variant"), CASES.values(), ids=CASES)
def test_result_is_right(run, shape, knobs, variant):
    outcome = run(shape, knobs, variant)
    assert isinstance(outcome, Timing), outcome


@pytest.mark.parametrize(
    ("variant", "right", "wrong"),
    [
        ({}, "byte < pitch ? kCopyBytes", "byte + 16 < pitch ? kCopyBytes"),
        ({"activation": "swiglu_oai"}, "fmaxf(fminf(up, limit), -limit)", "fminf(up, limit)"),
        (BLOCK, "min(k / kScaleBlock + set, k_blocks - 1)", "0"),
    ],
)
def test_the_bench_finds_a_planted_fault(run, variant, right, wrong):
    def edit(source):
        assert right in source
        return source.replace(right, wrong)

    assert run("99x256x384", NARROW, variant, edit).status == Status.WRONG_RESULT
