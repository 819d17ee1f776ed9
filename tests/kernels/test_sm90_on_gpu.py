"""Sizes and configs on which people have reported wrong kernels."""

import math

import pytest
from cuda.bindings import driver

from tiletune.cuda.discovery import find_gpus
from tiletune.cuda.launching import pdl
from tiletune.evaluator.bench.verifier import check_output
from tiletune.model.outcomes.outcome import Timing
from tiletune.model.problems.problem import Problem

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


SWAPPED = {"swap_ab": "yes", "tile_m": 128, "tile_n": 48}
ONE_GROUP, FP8 = {"atom_layout": "1x1x1"}, {"tile_k": 128}
BLOCKS = {"dtype": "e4m3", "epilogue": "block_scales", "batch": 2}
FEATURES = {
    "swapped, smallest": ("1x1x8", SWAPPED | {"cluster": "2x2"}, {}),
    "swapped, odd N": (
        "333x777x200",
        SWAPPED | {"cluster": "2x1"},
        {"epilogue": "alpha,bias", "batch": 3},
    ),
    "swapped, slices wider than the tile": (
        "131x520x136",
        SWAPPED | {"tile_n": 32, "cluster": "8x1", "swizzle": "32B"},
        {},
    ),
    "swapped, ping-pong": (
        "1501x2056x136",
        SWAPPED | ONE_GROUP | {"schedule": "pingpong", "cluster": "1x2"},
        {"dtype": "f16"},
    ),
    "swapped, split-K": ("77x201x1000", SWAPPED | {"split_k": 3}, {"epilogue": "bias", "batch": 2}),
    "swapped, too large to split": ("2051x2101x136", SWAPPED | {"split_k": 2}, {}),
    "swapped, row scales": (
        "203x328x400",
        SWAPPED | FP8,
        {"dtype": "e4m3", "epilogue": "row_scales,bias", "batch": 2},
    ),
    "swapped, gate": (
        "203x1040x136",
        SWAPPED | {"tile_m": 256, "cluster": "1x2"},
        {"epilogue": "bias,swiglu", "batch": 2},
    ),
    "swapped, gate of odd width": (
        "77x202x400",
        SWAPPED | ONE_GROUP | FP8,
        {"dtype": "e4m3", "epilogue": "row_scales,fast_accum,geglu_tanh"},
    ),
    "gate": (
        "300x1040x136",
        {"tile_n": 208, "cluster": "2x1"},
        {"epilogue": "bias,swiglu", "batch": 2},
    ),
    "gate of odd width": ("37x202x136", SHORT, {"dtype": "f16", "epilogue": "alpha,geglu"}),
    "gate, block scales": (
        "132x416x400",
        FP8 | {"tile_n": 96},
        BLOCKS | {"epilogue": "block_scales,swiglu"},
    ),
    "block scales in bulk": ("300x520x400", FP8 | SQUARE | {"cluster": "2x1"}, BLOCKS),
    "block scales in bulk, split": (
        "260x520x912",
        FP8 | SQUARE | {"split_k": 2},
        BLOCKS | {"batch": 2},
    ),
    "block scales in bulk, two sets": (
        "132x264x400",
        SQUARE | {"tile_k": 256, "stages": 3},
        BLOCKS,
    ),
    "block scales in bulk, gate": (
        "132x512x400",
        FP8 | SQUARE,
        BLOCKS | {"epilogue": "block_scales,swiglu"},
    ),
    "block scales word by word": ("301x520x400", FP8 | SQUARE | {"cluster": "2x1"}, BLOCKS),
    "unswizzled chunks": ("300x520x136", {"tile_n": 104}, {}),
    "unswizzled chunks of fp32": ("300x201x100", {"tile_n": 40, "tile_k": 32}, {"dtype": "tf32"}),
    "slices under a swizzle atom": (
        "300x520x136",
        ONE_GROUP | {"tile_m": 64, "tile_n": 48, "cluster": "4x2"},
        {},
    ),
    "a cluster of 2x4": (
        "768x768x200",
        ONE_GROUP | {"tile_m": 64, "tile_n": 80, "cluster": "2x4"},
        {},
    ),
}


@EITHER_EDGES
@pytest.mark.parametrize(("shape", "knobs", "variant"), FEATURES.values(), ids=FEATURES)
def test_feature_is_right(run_on_gpu, shape, knobs, variant, edges):
    options = {"dtype": "bf16"} | variant
    outcome = run_on_gpu("sm90", shape, knobs=knobs | {"edges": edges}, **options)
    assert isinstance(outcome, Timing), outcome


@pytest.mark.parametrize("width", [96, 104, 112, 120, 128])
@pytest.mark.parametrize(("dtype", "knobs"), [("bf16", {"edges": "overlap"}), ("e4m3", FP8)])
def test_every_width_of_a_fitted_tile_is_right(bench, build_for, dtype, knobs, width):
    # One tile covers N, and M is a little less than one wave of this width.
    m = find_gpus()[0].model.sm_count * width - 3
    bench.prepare(problem := Problem.parse((m, 120, 144), dtype=dtype), seed=0)
    # Deep stages leave room for only one CTA on an SM.
    runnable = build_for("sm90", problem, SWAPPED | knobs | {"tile_n": 128, "stages": 6})
    assert bench.load(runnable).tile_rows == width
    outcome = bench.recheck(runnable)
    assert isinstance(outcome, Timing), outcome


def test_a_graph_has_pdl_behind_our_kernel_and_not_behind_an_ordinary_one(bench, build_for):
    bench.prepare(problem := Problem.parse("256x256x256"), seed=0)
    (ours,) = bench.calls(bench.load(build_for("sm90", problem, {})), 1)
    stream, ordinary, edges = bench.stream, bench.spacer.call, []
    ours()
    stream.begin_capture()
    try:
        for call in (ordinary, ours, ours, ordinary, ours, ours):
            call()
            (node,) = driver.cuStreamGetCaptureInfo(stream.ptr)[4]
            edges.append(pdl.has_programmatic_edge(node))
        # Now only its edge shows that the last kernel uses PDL, as with another library's.
        pdl._last_captured.clear()
        is_recognised = pdl.follows_early_trigger(stream.ptr)
    finally:
        stream.end_capture()
    assert edges == [False, False, True, False, False, True]
    assert is_recognised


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
