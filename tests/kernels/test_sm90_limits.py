"""What the source cannot do with swap_ab or a gate, and that it can do the rest."""

import random
import re

import pytest

from tiletune.evaluator.compiler import compile_source
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.kinds.dense import Dense

SM90 = FAMILIES["sm90"]
SMALL = {"tile_m": 128, "tile_n": 64, "tile_k": 128, "stages": 2}
SWAPPED, GATED = {"swap_ab": "yes"}, {"epilogue": "swiglu"}
BLOCKS = {"dtype": "e4m3", "epilogue": "block_scales"}
LIMITS = [
    (SWAPPED, {"a_major": "m"}, "not K-major", {"swap_ab": "no"}),
    (SWAPPED, {"b_major": "n"}, "not K-major", {"swap_ab": "no"}),
    (SWAPPED, {"dtype": "tf32"}, "32-bit D", {"swap_ab": "no"}),
    (SWAPPED, {"epilogue": "beta"}, "beta", {"swap_ab": "no"}),
    (SWAPPED, BLOCKS, "block scales", {"swap_ab": "no"}),
    (SWAPPED | {"atom_layout": "1x2x1"}, {}, "one atom wide", {"atom_layout": "1x1x1"}),
    (SWAPPED | {"tile_m": 32, "atom_layout": "1x1x1"}, {}, "stored together", {"tile_m": 64}),
    ({"split_k": 2}, GATED, "whole sums", {"split_k": 1}),
    ({"atom_layout": "1x2x1"}, GATED, "2 warpgroups", {"atom_layout": "1x1x1"}),
    ({"tile_n": 72}, GATED, "multiple of 8", {"tile_n": 80}),
    (SWAPPED, GATED, "multiple of 128", {"tile_m": 256}),
]


def rejection(knobs, variant, size=None):
    return rejection_of(SM90, SM90.config(**SMALL | knobs), "sm90", Dense.parse(**variant), size)


@pytest.mark.parametrize(("knobs", "variant", "words", "fix"), LIMITS)
def test_a_limit_is_rejected_with_a_fix_that_passes(knobs, variant, words, fix):
    found = rejection(knobs, variant)
    assert found.cause == "source-limit" and words in found.reason
    ((knob, value),) = fix.items()
    assert found.fix.lower().replace("tile ", "tile_") == f"{knob} = {value}"
    assert rejection(knobs | fix, variant) is None


@pytest.mark.parametrize(
    ("knobs", "odd", "even"),
    [
        ({"tile_n": 96}, "3x1", "2x1"),
        (SWAPPED | {"tile_m": 384, "atom_layout": "3x1x1", "stages": 1}, "1x3", "1x2"),
    ],
)
def test_an_odd_number_of_ctas_cannot_share_gated_weights(knobs, odd, even):
    assert "3 CTAs share the weights" in rejection(knobs | {"cluster": odd}, GATED).reason
    assert rejection(knobs | {"cluster": even}, GATED) is None


@pytest.mark.parametrize(
    ("n", "fix", "tile_n", "fixed_n"),
    [(416, "odd multiple of 32", 96, 416), (404, "to 208 rows each", 32, 416)],
)
def test_up_must_start_where_a_span_of_block_scales_does(n, fix, tile_n, fixed_n):
    variant = BLOCKS | {"epilogue": "block_scales,swiglu"}
    found = rejection({}, variant, (16, n, 128))
    assert found.cause == "gate-splits-scale-block" and fix in found.fix
    assert rejection({"tile_n": tile_n}, variant, (16, fixed_n, 128)) is None


@pytest.mark.parametrize(
    ("swap_ab", "variant"),
    [
        ("yes", {"epilogue": "bias"}),
        ("yes", {"dtype": "e4m3", "epilogue": "fast_accum,geglu_tanh"}),
        ("no", {"dtype": "f16", "epilogue": "bias,swiglu"}),
    ],
)
def test_what_the_rules_pass_compiles_with_asynchronous_wgmmas(binaries, swap_ab, variant):
    wide = {"tile_m": (32, 64, 96, 128, 256), "tile_n": (8, 32, 40, 48), "tile_k": (32, 64)}
    wide |= {"swizzle": ("none", "64B"), "cluster": ("1x1", "3x1", "1x3", "4x2")}
    space = Space.of(SM90, wide | {"split_k": (1, 2), "stages": (1, 3), "swap_ab": swap_ab})
    operation = Dense.parse(**variant)
    drawn = map(space.config, random.Random(0).sample(range(space.size), 2000))
    passed = (each for each in drawn if not rejection_of(SM90, each, "sm90", operation, None))
    for config in (next(passed), next(passed)):
        _, log = compile_source(SM90.kernel(config, "sm90", operation).source, "sm90", binaries)
        assert "registers" in log and not re.search(r"C75\d\d", log), (config, log)
