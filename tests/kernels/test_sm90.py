import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.hardware.registers import registers_at_launch
from tiletune.cute.rules import validate
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.compiler import Binary
from tiletune.kernels import FAMILIES
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.kernels.space import Space
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem

SM90 = FAMILIES["sm90"]
SMALL = {"tile_m": 128, "tile_n": 64, "stages": 2}


def errors(config):
    return [
        f.rule for f in validate(SM90.describe(config, "sm90", Dense())) if f.severity == "error"
    ]


def build(config, binaries, dtype="bf16"):
    return compile_kernel(SM90.kernel(config, "sm90", Dense.parse(dtype=dtype)), "sm90", binaries)


def test_every_knob_changes_the_binary(binaries):
    base = SM90.config(**SMALL)
    others = {"tile_m": 256, "tile_k": 128, "swizzle": "none", "atom_layout": "1x2x1"}
    others |= {
        "split_k": 2,
        "prefetch": 0,
        "l2_policy": "evict_first",
        "launch": "plain",
        "edges": "overlap",
        "swap_ab": "yes",
    }
    variants = [base]
    for knob in SM90.knobs:
        value = (
            others[knob.name]
            if knob.name in others
            else min(set(knob.values) - {base.knobs[knob.name]})
        )
        variants.append(SM90.config(**SMALL | {knob.name: value}))
    assert len({build(config, binaries).build.binary_hash for config in variants}) == len(variants)


def test_what_the_rules_pass_compiles(binaries):
    wide = {"tile_n": (8, 24, 104, 208, 256), "tile_k": (16, 64), "stages": (1, 3)}
    wide |= {"tile_m": (64, 192, 256), "atom_layout": ("1x1", "3x1", "4x1", "2x2")}
    space = Space.of(SM90, wide)
    drawn = map(space.config, random.Random(0).sample(range(space.size), 400))
    passed = [config for config in drawn if not errors(config)][:12]
    assert len(passed) == 12
    for config in passed:
        binary = build(config, binaries, "f16")
        assert isinstance(binary, Binary), (config, binary)
        if Sm90Plan.of(config.knobs, Dense()).register_split:
            # With fewer, setmaxnreg would wait for ever.
            threads = SM90.kernel(config, "sm90", Dense.parse(dtype="f16")).launch.threads
            assert binary.build.registers == registers_at_launch(threads)


@pytest.mark.parametrize(("tile_n", "compiles"), [(200, True), (208, False)])
def test_the_register_rule_is_as_strict_as_ptxas(binaries, tile_n, compiles):
    config = SM90.config(tile_m=192, tile_n=tile_n, atom_layout="3x1x1", stages=2)
    assert isinstance(build(config, binaries), Binary) == compiles
    assert errors(config) == ([] if compiles else ["atom-exceeds-registers"])


def test_208_accumulators_fit_and_256_spill(binaries):
    assert build(SM90.config(tile_m=256, tile_n=208, stages=3), binaries).build.spill_bytes == 0
    assert build(SM90.config(atom_layout="1x1x1"), binaries).build.spill_bytes > 0


@given(st.integers(0, Space.of(SM90, {}).size - 1))
def test_the_rule_and_the_launch_count_the_same_shared_memory(index):
    config = Space.of(SM90, {}).config(index)
    too_much = (
        Sm90Plan.of(config.knobs, Dense()).shared_bytes
        > ARCHITECTURES["sm90"].shared_bytes_per_block
    )
    assert ("shared-memory" in errors(config)) == too_much


@given(
    st.lists(st.integers(1, 4096), min_size=4, max_size=4), st.integers(1, 99), st.integers(1, 9)
)
def test_any_value_gets_a_verdict_with_a_fix(numbers, rows, columns):
    knobs = dict(zip(("tile_m", "tile_n", "tile_k", "stages"), numbers, strict=True))
    config = SM90.config(**knobs, atom_layout=f"{columns}x{rows}x1", cluster=f"{rows}x{columns}")
    findings = validate(SM90.describe(config, "sm90", Dense()))
    assert findings
    assert all(finding.message and finding.fix for finding in findings)


@pytest.mark.parametrize(
    ("variant", "knobs"),
    [
        ({"a_major": "m", "b_major": "n", "epilogue": "alpha,beta,bias"}, {}),
        ({"dtype": "e4m3"}, {"tile_k": 256, "schedule": "pingpong"}),
        ({"dtype": "tf32", "epilogue": "beta"}, {"split_k": 3}),
        ({"dtype": "e4m3", "epilogue": "block_scales"}, {"tile_k": 128, "edges": "overlap"}),
        ({"dtype": "e4m3", "epilogue": "row_scales,bias"}, {"tile_k": 128}),
        ({}, {"tile_m": 16, "tile_n": 8, "atom_layout": "1x1x1", "split_k": 32}),
    ],
)
def test_each_kind_of_problem_compiles(binaries, variant, knobs):
    config, operation = SM90.config(**SMALL | knobs), Dense.parse(**variant)
    assert validate(SM90.describe(config, "sm90", operation)) == []
    binary = compile_kernel(SM90.kernel(config, "sm90", operation), "sm90", binaries)
    assert isinstance(binary, Binary), binary


@pytest.mark.parametrize("a_major", ["k", "m"])
def test_idle_rows_are_read_from_inside_shared_memory(a_major):
    config = SM90.config(tile_m=16, tile_n=8, atom_layout="1x1x1", swizzle="32B", split_k=2)
    plan = Sm90Plan.of(config.knobs, Dense(a_major=a_major))
    stage_bytes, slab_bytes = (16 + 8) * 64 * 2, 16 * 32
    # K-major, the last of four slabs is read for 64 rows. M-major, four slabs of all K are.
    reach = 3 * slab_bytes + 64 * 32 if a_major == "k" else 64 * 64 * 2
    assert (plan.stages - 1) * stage_bytes + reach <= plan.shared_bytes


@pytest.mark.parametrize(
    ("shape", "edges"),
    [
        *(
            (shape, "overlap")
            for shape in ("1x4096x64", "65x4096x64", "320x11008x64", "9999x40x64")
        ),
        # The width that fills the GPU seldom divides N, and a fitted tile seldom divides M.
        *((shape, "overlap") for shape in ("256x4096x72", "3000x5000x64")),
        *((shape, "zeros") for shape in ("16x4096x64", "128x4096x72", "3072x5000x64")),
    ],
)
def test_tiles_overlap_where_an_overhang_would_be_costly(shape, edges):
    assert Space.of(FAMILIES["sm90"], {}, Problem.parse(shape)).values["edges"] == (edges,)
