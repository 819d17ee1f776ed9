"""Sizes and configs on which people have reported wrong kernels."""

import math

import pytest

from tiletune.evaluator.bench.verifier import check_output
from tiletune.model.outcome import Timing
from tiletune.model.problem import Problem

pytestmark = pytest.mark.gpu

SQUARE = {"tile_m": 128, "tile_n": 128}
CASES = {
    "offsets past 2^31": ("32769x65536x16", "bf16", {}),
    "partial last group": ("1152x1152x1024", "bf16", SQUARE | {"cta_group": 8}),
    "partial last column group": ("1152x1152x64", "f16", SQUARE | {"cta_order": "column"}),
    "grid rounded up to clusters": ("1024x4224x256", "bf16", SQUARE | {"cluster": "4x2"}),
    "24/240 register split": ("512x832x512", "bf16", {"tile_m": 256, "tile_n": 208, "stages": 3}),
    "spilled accumulators": ("512x512x512", "bf16", {"atom_layout": "1x1x1"}),
    "smallest problem": ("1x1x8", "bf16", {"cluster": "2x2"}),
    "N that TMA cannot store": ("300x50257x72", "f16", {"cluster": "2x1"}),
    "one stage": ("257x264x200", "bf16", {"stages": 1, "cluster": "1x2"}),
    "rows for one share of four": ("21x1034x520", "bf16", SQUARE | {"cluster": "2x4"}),
    "rows for a share and a half": ("99x522x520", "bf16", {"cluster": "1x2", "swizzle": "64B"}),
    "deep K": ("256x256x32768", "f16", {}),
    **{f"swizzle {s}": ("300x520x136", "bf16", {"swizzle": s}) for s in ("none", "32B", "64B")},
}


EITHER_EDGES = pytest.mark.parametrize("edges", ["zeros", "overlap"])


@EITHER_EDGES
@pytest.mark.parametrize(("shape", "dtype", "knobs"), CASES.values(), ids=CASES)
def test_result_is_right(run_on_gpu, shape, dtype, knobs, edges):
    outcome = run_on_gpu("sm90", shape, dtype, knobs | {"edges": edges})
    assert isinstance(outcome, Timing), outcome


SHORT = {"tile_m": 16, "tile_n": 16, "atom_layout": "1x1x1"}
PINGPONG = SQUARE | {"atom_layout": "1x1x1", "schedule": "pingpong"}
VARIANTS = {
    "M-major A": ("304x201x72", "f16", {"cluster": "1x2"}, {"a_major": "m"}),
    "N-major B": ("301x200x72", "bf16", {"cluster": "2x1"}, {"b_major": "n"}),
    "both transposed": ("304x200x77", "f16", {}, {"a_major": "m", "b_major": "n"}),
    "e4m3 with deep K": ("200x264x32768", "e4m3", SQUARE | {"tile_k": 128}, {}),
    "e4m3 that cuBLAS cannot do": ("33x77x144", "e4m3", SQUARE | {"tile_k": 128}, {}),
    "tf32": ("300x201x100", "tf32", {"tile_k": 32}, {}),
    "every term": ("300x201x72", "bf16", {}, {"epilogue": "alpha,beta,bias", "batch": 5}),
    "a short tile": ("37x100x520", "bf16", SHORT, {}),
    "ping-pong over an odd count": ("2944x2944x200", "bf16", PINGPONG, {}),
    "split-K over many rounds": ("2000x2000x520", "bf16", PINGPONG | {"split_k": 3}, {"batch": 2}),
    "more splits than shares": ("500x500x4096", "f16", SHORT | {"split_k": 32}, {}),
    "a bias, added by one split": ("130x201x1000", "f16", {"split_k": 3}, {"epilogue": "bias"}),
    "tf32 with a bias": ("300x201x100", "tf32", {"tile_k": 32}, {"epilogue": "alpha,bias"}),
}
SCALED = {
    "ragged": ("333x777x1040", {"tile_n": 144}, "", 1),
    "one token": ("1x1000x4096", SHORT | {"tile_n": 48, "tile_k": 256, "split_k": 3}, "", 1),
    "two atoms": ("2500x2600x400", {"tile_m": 256, "tile_n": 128, "cluster": "1x2"}, "", 1),
    "side by side": ("130x500x272", {"tile_m": 64, "tile_n": 192, "atom_layout": "1x2x1"}, "", 1),
    "shallow stages": ("70x300x400", PINGPONG | {"tile_k": 64, "swizzle": "64B"}, ",beta", 3),
    "split": ("130x258x1536", SQUARE | {"split_k": 3}, ",alpha,bias", 2),
}
VARIANTS |= {
    f"{kind}, {name}": (
        shape,
        "e4m3",
        {"tile_k": 128} | knobs,
        {"epilogue": kind + terms, "batch": batch},
    )
    for kind in ("row_scales", "block_scales")
    for name, (shape, knobs, terms, batch) in SCALED.items()
}


@EITHER_EDGES
@pytest.mark.parametrize(("shape", "dtype", "knobs", "variant"), VARIANTS.values(), ids=VARIANTS)
def test_variant_is_right(run_on_gpu, shape, dtype, knobs, variant, edges):
    outcome = run_on_gpu("sm90", shape, dtype, knobs | {"edges": edges}, **variant)
    assert isinstance(outcome, Timing), outcome


@pytest.mark.parametrize("kind", ["row_scales", "block_scales"])
def test_cublas_reads_the_scales_as_the_reference_does(bench, kind):
    bench.prepare(Problem.parse("100x400x1024", dtype="e4m3", epilogue=kind), seed=0)
    case = bench.workload.random_case
    case.operands.d.poison()
    bench.workload.baseline_calls()[0]()
    assert check_output(bench.harness, case, (1, 1)) is None


@pytest.mark.parametrize("split_k", [1, 4])
def test_a_dependent_launch_waits_for_the_output_before_it(bench, build_for, split_k):
    """Few CTAs, so that each launch starts long before the one that it reads from has ended."""
    problem = Problem.parse("128x2048x2048", epilogue="alpha,beta")
    bench.prepare(problem, seed=0)
    first, *others = bench.workload.rotation[:8]
    chain = [first]
    for operands in others:
        chain.append(operands._replace(a=chain[-1].d, c=chain[-1].d))

    checksums = []
    for launch in ("plain", "dependent"):
        kernel = bench.load(build_for("sm90", problem, {"launch": launch, "split_k": split_k}))
        for operands in chain:
            operands.d.poison()
        calls = [kernel.bind(operands) for operands in chain]
        replay = bench.replay(calls, len(chain), back_to_back=True)
        replay.graph.launch(bench.stream)
        checksums.append(bench.harness.checksum(chain[-1].d))
        assert math.isfinite(chain[-1].d.read(0, 1)[0])
    assert checksums[0] == checksums[1]


def test_tf32_inputs_are_rounded_to_the_nearest(bench, build_for):
    problem = Problem.parse("8x8x8", dtype="tf32")
    bench.prepare(problem, seed=0)
    operands = bench.workload.rotation[0]
    bench.harness.fill_constant(operands.b, 1)
    # As f32, so that the harness does not cut it short itself.
    operands.a.dtype = "f32"
    bench.harness.fill_constant(operands.a, 1 + 0.75 * 2**-10)
    operands.a.dtype = "tf32"
    kernel = bench.load(build_for("sm90", problem, {"tile_k": 32}))
    kernel.bind(operands)()
    bench.stream.synchronize()
    assert operands.d.read(0, 1)[0] == 8 * (1 + 2**-10)
