"""Runs a seeded sample of the configs that the rules pass. None of them may fail.

Usage: python -m benchmarks.rule_soundness [SAMPLE[@MxNxK,...] ...]
"""

import os
import sys
from typing import NamedTuple

import tiletune
from benchmarks.scratch import new_database
from tiletune.evaluator.workers.local_ray import local_ray
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import KnobChoices, Space
from tiletune.model.problems.problem import Problem, Variant


class Sample(NamedTuple):
    family: str
    configs: int
    shapes: tuple[str, ...]
    knobs: KnobChoices
    variant: Variant


_SWIZZLES = ("none", "32B", "64B", "128B")
_SM90_FEATURES: KnobChoices = {
    "tile_m": (16, 64, 128),
    "tile_n": (16, 64, 96),
    "atom_layout": ("1x1", "2x1", "1x2"),
    "swizzle": _SWIZZLES,
    "stages": (1, 3),
    "cluster": ("1x1", "2x1", "1x2"),
    "schedule": ("cooperative", "pingpong"),
    "split_k": (1, 3),
    "prefetch": (4,),
    "l2_policy": ("normal",),
}
_SM90_SWAPPED: KnobChoices = {
    **_SM90_FEATURES,
    "swap_ab": ("yes",),
    "tile_m": (64, 128, 192, 256),
    "tile_n": (8, 40, 64, 104),
    "atom_layout": ("1x1", "2x1", "3x1"),
    "cluster": ("1x1", "2x1", "1x2", "4x2"),
    "edges": ("zeros", "overlap"),
}
_SM90_GATED: KnobChoices = {
    **_SM90_SWAPPED,
    "swap_ab": ("no", "yes"),
    "tile_m": (16, 64, 128, 256),
    "tile_n": (16, 48, 64, 96),
    "atom_layout": ("1x1", "2x1"),
    "split_k": (1,),
}
_GROUPED: KnobChoices = {
    "tile_m": (64, 128, 256),
    "tile_n": (8, 24, 72),
    "tile_k": (128, 256),
    "atom_layout": ("1x1", "2x1"),
    "swizzle": ("32B", "128B"),
    "stages": (1, 3),
    "cluster": ("1x1", "1x2"),
    "schedule": ("cooperative", "pingpong"),
    "l2_policy": ("normal",),
}
# The product of two such spaces would take long to screen.
_EXPERTS: KnobChoices = {
    **_GROUPED,
    **{f"down_{name}": values for name, values in _GROUPED.items()},
    **{"tile_m": (128, 256), "tile_k": (128,), "down_swizzle": ("64B",), "down_tile_k": (128,)},
}
# Tiles that move registers between the warps, and larger clusters.
_WIDE: KnobChoices = {
    **_GROUPED,
    **{"tile_n": (136, 160), "tile_k": (64,), "swizzle": ("none", "128B"), "stages": (2, 4)},
    "cluster": ("1x1", "1x2", "1x4"),
}
_WIDE_EXPERTS: KnobChoices = {
    **_WIDE,
    **{f"down_{name}": values for name, values in _WIDE.items()},
    **{"tile_m": (256,), "atom_layout": ("2x1",), "schedule": ("cooperative",)},
    "down_tile_m": (128,),
}
_LAYER = {"kind": "experts", "experts": 11, "top_k": 3}
_EVERY_TERM = "alpha,beta,bias"
_SM90_SHAPES = ("2048x2048x2048", "3000x5000x1000")

_SM90_MIXED: KnobChoices = {
    "tile_m": (64, 128, 192, 256),
    "tile_n": (8, 16, 24, 40, 64, 104),
    "tile_k": (64, 128, 256, 512),
    "atom_layout": ("1x1x1", "1x1x3", "1x1x4", "2x1x1", "2x1x2", "3x1x1", "3x1x2", "4x1x1"),
    "stages": (1, 2, 3, 4, 12),
    "cluster": ("1x1x1", "2x1x1", "4x1x1", "1x1x2", "1x1x3", "1x1x8"),
    "prefetch": (0, 4),
}
_MIXED_VARIANTS: dict[str, Variant] = {
    "int4": {"weights": "int4", "group_size": 128},
    "zero-points": {"weights": "int4", "group_size": 32, "zero_points": True, "dtype": "f16"},
    "mxfp4": {"weights": "mxfp4", "epilogue": "bias"},
}

SAMPLES = {
    **{
        f"mixed-{name}": Sample(
            "sm90_mixed", 100, ("77x9001x2880",), _SM90_MIXED, {"kind": "mixed_input"} | variant
        )
        for name, variant in _MIXED_VARIANTS.items()
    },
    "sm90": Sample("sm90", 1000, _SM90_SHAPES, {"swizzle": _SWIZZLES}, {}),
    # The values that a job searches when tiles are few, and those that only --set reaches.
    "sm90-split": Sample(
        "sm90",
        200,
        _SM90_SHAPES,
        {
            "tile_m": (16, 32, 48, 128),
            "tile_n": (8, 16, 32, 48, 64, 120),
            "tile_k": (16, 64),
            "atom_layout": ("1x1", "2x1", "1x3"),
            "swizzle": ("32B", "128B"),
            "stages": (1, 2, 8, 12),
            "cluster": ("1x1", "3x1", "4x2"),
            "cta_order": ("column",),
            "cta_group": (3,),
            "split_k": (1, 2, 3, 4, 6, 8, 16, 32),
            "prefetch": (0, 1),
            "l2_policy": ("evict_first",),
            "launch": ("plain", "dependent"),
        },
        {"dtype": "f16"},
    ),
    "sm90-transposed": Sample(
        "sm90",
        100,
        ("1000x1048x777",),
        _SM90_FEATURES,
        {"a_major": "m", "b_major": "n", "batch": 3, "epilogue": _EVERY_TERM},
    ),
    "sm90-overlap": Sample(
        "sm90",
        150,
        ("37x1000x1000", "333x777x520"),
        _SM90_FEATURES | {"edges": "overlap"},
        {"epilogue": "bias"},
    ),
    **{
        f"sm90-{kind}": Sample(
            "sm90",
            100,
            ("333x1001x1040", "70x1024x1024"),
            _SM90_FEATURES | {"edges": ["zeros", "overlap"]},
            {"dtype": "e4m3", "batch": 2, "epilogue": f"{kind}_scales,bias"},
        )
        for kind in ("row", "block")
    },
    "sm90-e4m3": Sample(
        "sm90", 60, ("999x1001x1040",), _SM90_FEATURES, {"dtype": "e4m3", "epilogue": _EVERY_TERM}
    ),
    "sm90-tf32": Sample(
        "sm90",
        60,
        ("999x1002x516",),
        _SM90_FEATURES,
        {"dtype": "tf32", "batch": 2, "epilogue": "beta"},
    ),
    "sm90-swapped": Sample(
        "sm90",
        100,
        ("37x1000x1000", "1333x777x520"),
        _SM90_SWAPPED,
        {"batch": 2, "epilogue": "alpha,bias"},
    ),
    "sm90-gated": Sample(
        "sm90",
        100,
        ("333x1040x520", "70x1002x520"),
        _SM90_GATED,
        {"batch": 2, "epilogue": "bias,swiglu"},
    ),
    "sm90-gated-row": Sample(
        "sm90",
        60,
        ("333x1040x1040",),
        _SM90_GATED,
        {"dtype": "e4m3", "epilogue": "row_scales,geglu"},
    ),
    "sm90-gated-block": Sample(
        "sm90",
        60,
        ("332x1088x1040",),
        {**_SM90_GATED, "swap_ab": ("no",)},
        {"dtype": "e4m3", "epilogue": "block_scales,geglu_tanh"},
    ),
    "sm90-fast-accum": Sample(
        "sm90",
        60,
        ("333x1001x1040",),
        {**_SM90_SWAPPED, "swap_ab": ("no", "yes")},
        {"dtype": "e4m3", "epilogue": "row_scales,fast_accum,bias"},
    ),
    "experts": Sample("sm90_experts", 120, ("333x200x328",), _EXPERTS, _LAYER),
    "experts-wide": Sample("sm90_experts", 30, ("1333x200x328",), _WIDE_EXPERTS, _LAYER),
    "experts-one-token": Sample(
        "sm90_experts",
        40,
        ("1x200x328",),
        _EXPERTS,
        _LAYER | {"dtype": "f16", "activation": "swiglu_oai", "epilogue": "bias"},
    ),
    "experts-block": Sample(
        "sm90_experts",
        70,
        ("333x256x384",),
        _EXPERTS,
        _LAYER | {"dtype": "e4m3", "epilogue": "block_scales"},
    ),
    "experts-row": Sample(
        "sm90_experts",
        40,
        ("333x208x336",),
        _EXPERTS,
        _LAYER | {"dtype": "e4m3", "epilogue": "row_scales,bias", "activation": "geglu_tanh"},
    ),
    "grouped": Sample(
        "sm90_grouped", 60, ("999x200x328",), _GROUPED, {"kind": "grouped", "experts": 11}
    ),
    "sm80": Sample("sm80", 300, ("1152x1152x1024", "127x255x63", "1x1x1"), {}, {}),
    "sm80-wide": Sample(
        "sm80",
        60,
        ("301x203x136",),
        {
            "tile_m": (16, 48, 96),
            "tile_n": (8, 24, 80, 96),
            "tile_k": (16, 48, 96),
            "atom_layout": ("1x1", "3x1", "1x3", "3x2"),
            "smem_atom": ("8x8", "8x48", "8x16+24", "(8,(8,2)):(8,(1,64))"),
            "swizzle": ("1.3.1", "2.4.3", "4.3.4", "2.3.-2"),
            "stages": (2, 7),
            "cta_order": ("column",),
            "cta_group": (3,),
        },
        {"dtype": "f16", "batch": 3, "epilogue": _EVERY_TERM},
    ),
}


def run(wanted: str) -> bool:
    name, _, shapes = wanted.partition("@")
    sample = SAMPLES[name]._replace(shapes=shapes.split(",")) if shapes else SAMPLES[name]
    with new_database() as db:
        report = tiletune.tune(
            *sample.shapes,
            family=sample.family,
            knobs=sample.knobs,
            strategy="random",
            trials=sample.configs,
            seed=0,
            db=db,
            **sample.variant,
        )
        if report.state != "done":
            sys.exit(f"{name} was stopped: {report.counts}")
        failed = sum(report.counts.values()) - report.counts["ok"] - report.counts["rejected"]
        print(f"{name} on {report.gpu}, {report.seconds:.0f} s: {failed} failed")
        for failure in tiletune.failures(db=db, limit=5):
            if failure.status != "rejected":
                print(f"  {failure.status} at {failure.shape}:", *failure.config.values())
                print(f"    {failure.reason}")
        for shape in sample.shapes:
            problem = Problem.parse(shape, **sample.variant)
            values = Space.of(FAMILIES[sample.family], sample.knobs, problem).values
            verified = tiletune.leaderboard(shape, top=sample.configs, db=db, **sample.variant)
            missed = {(knob, value) for knob in values for value in values[knob]}
            missed -= {pair for result in verified for pair in result.config.items()}
            print(f"  {problem}: {len(verified)} verified; values not covered: {missed or 'none'}")
    return not failed


if __name__ == "__main__":
    with local_ray(len(os.sched_getaffinity(0))):
        sound = [run(wanted) for wanted in sys.argv[1:] or SAMPLES]
    sys.exit(0 if all(sound) else 1)
