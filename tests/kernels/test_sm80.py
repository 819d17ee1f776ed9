import random
from itertools import product

import pytest

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.cute.rules import resources, validate
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.sm80.addressing import shared_tile
from tiletune.kernels.sm80.plan import Sm80Plan
from tiletune.kernels.space import Space
from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import Dense

SM80 = FAMILIES["sm80"]
SMALL = {"tile_m": 32, "tile_n": 32, "tile_k": 32, "smem_atom": "8x32", "stages": 2}
ODD = {
    "tile_m": (16, 48, 64, 96),
    "tile_n": (8, 24, 64, 80),
    "tile_k": (16, 48, 64),
    "atom_layout": ("1x1", "3x1", "2x2", "1x3"),
    "smem_atom": ("8x8", "8x16", "8x16+8", "8x48", "8x64", "8x64+8", "(8,(8,8)):(8,(1,64))"),
    "swizzle": ("none", "1.3.3", "3.3.3", "2.4.3", "2.3.-3"),
    "stages": (2, 3),
}


def passing(choices, count):
    space = Space.of(SM80, choices)
    drawn = random.Random(0).sample(range(space.size), 12 * count)
    passed = screen(space, drawn, "sm90", Dense()).passed
    assert len(passed) >= count
    return [space.config(index) for index in passed[:count]]


def build(config, binaries, arch="sm80", dtype="bf16"):
    operation = Dense.parse(dtype=dtype)
    assert not [
        f for f in validate(SM80.describe(config, arch, operation)) if f.severity == "error"
    ]
    binary = compile_kernel(SM80.kernel(config, arch, operation), arch, binaries)
    assert isinstance(binary, Binary), binary
    return binary.build


def test_every_knob_changes_the_binary(binaries):
    others = {"tile_m": 64, "tile_n": 64, "tile_k": 64, "atom_layout": "1x2x1", "stages": 3}
    others |= {"smem_atom": "8x16", "swizzle": "none", "copy_bits": 64}
    others |= {"cta_order": "column", "cta_group": 1}
    assert others.keys() == {knob.name for knob in SM80.knobs}
    variants = [SMALL, *(SMALL | {name: value} for name, value in others.items())]
    hashes = {build(SM80.config(**knobs), binaries).binary_hash for knobs in variants}
    assert len(hashes) == len(variants)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_it_compiles_for(binaries, arch):
    built = build(SM80.config(**SMALL, copy_bits=16), binaries, arch, "f16")
    assert built.registers > 0
    assert built.spill_bytes == 0


def writes(plan, axis):
    """Each thread's (row, k), the steps that all take, and a vector's length, as in loader.cuh."""
    (down, along), width = plan.copy_threads, plan.copy_elements
    starts = [(thread // along, thread % along * width) for thread in range(plan.threads)]
    steps = product(range(0, plan.tile[axis], down), range(0, plan.tile[2], along * width))
    return starts, list(steps), width


def reads(plan, axis):
    """The same for FragmentReader in mainloop.cuh."""
    rows, wide = plan.tile[axis] // plan.warps[axis], axis == 0 or plan.matrices_b == 4
    lanes = [(lane % 16, lane // 16 * 8) for lane in range(32)]
    if axis == 1:
        lanes = [(lane % 8 + wide * (lane // 16 * 8), lane // 8 % 2 * 8) for lane in range(32)]
    starts = {(warp * rows + row, k) for warp in range(plan.warps[axis]) for row, k in lanes}
    return starts, list(product(range(0, rows, 16 if wide else 8), range(0, plan.tile[2], 16))), 8


def test_addresses_follow_the_swizzle_and_fill_the_buffer_once():
    kinds = set()
    for config, axis in product([*passing({}, 12), *passing(ODD, 80)], (0, 1)):
        plan = Sm80Plan.of(config)
        tile, swizzle = shared_tile(plan, axis), Swizzle(*plan.swizzle)
        rows, columns, changed = tile.rows.offsets(), tile.columns.offsets(), swizzle.changed_mask
        stages = range(0, plan.stages * tile.pitch, tile.pitch)
        for walk, separable in ((writes, tile.writes_separable), (reads, tile.reads_separable)):
            starts, steps, width = walk(plan, axis)
            kinds.add((walk, separable))
            addresses = []
            for (row, k), (down, along) in product(starts, steps):
                exact = [swizzle(at + rows[row + down] + columns[k + along]) for at in stages]
                addresses += exact
                if separable:
                    base = swizzle(rows[row] + columns[k])
                    step = swizzle(rows[down] + columns[along])
                    short = (base ^ (step & changed)) + (step & ~changed)
                    assert [short + at for at in stages] == exact, config
            assert len(set(addresses)) * width == plan.stages * len(rows) * len(columns), config
            assert all(at % width == 0 and at + width <= stages.stop for at in addresses), config
    assert len(kinds) == 4


def test_the_usual_layouts_need_no_arithmetic():
    for knobs in ({}, {"smem_atom": "8x64+8", "swizzle": "none"}):
        tile = shared_tile(Sm80Plan.of(SM80.config(**knobs)), 0)
        assert (tile.writes_separable, tile.reads_separable) == (True, True)


def test_the_rule_and_the_launch_count_the_same_shared_memory():
    for config in [*passing({}, 40), *passing(ODD, 40)]:
        description = SM80.describe(config, "sm90", Dense())
        launch = SM80.kernel(config, "sm90", Dense()).launch
        spare = ARCHITECTURES["sm90"].shared_bytes_per_block - launch.shared_bytes
        assert not resources.shared_memory(description._replace(epilogue_bytes=spare)), config
        assert resources.shared_memory(description._replace(epilogue_bytes=spare + 1)), config


@pytest.mark.parametrize(
    ("knob", "spellings", "value"),
    [
        ("swizzle", ["2.3.3", " 2x3x3", "Swizzle<2,3,3>{}", "Sw<2, 3, 3>"], "2.3.3"),
        ("swizzle", ["None", "0", "0.3.3", "Swizzle<0,4,3>"], "none"),
        ("swizzle", ["2.3.-3", "Swizzle<2,3,-3>"], "2.3.-3"),
        ("smem_atom", ["8X64", "8x64+0", "Layout<Shape<_8,_64>,Stride<_64,_1>>"], "8x64"),
        ("smem_atom", ["8x32+8", "(_8,_32):(40,_1)"], "8x32+8"),
        ("smem_atom", ["(_8,(_8,_8)):(_8,(_1,_64))"], "(8,(8,8)):(8,(1,64))"),
    ],
)
def test_spellings_of_one_value_are_one_config(knob, spellings, value):
    assert Space.of(SM80, {knob: [*spellings, value]}).values[knob] == (value,)


@pytest.mark.parametrize(
    ("knob", "text", "message"),
    [
        ("swizzle", "128B", "swizzle takes none or B.M.S"),
        ("swizzle", "3.3.2", "Swizzle<3,3,2> shifts 3 bits by only 2"),
        ("smem_atom", "16x64", "smem_atom takes 8x64"),
        ("smem_atom", "(8,8,8)", "needs two modes"),
        ("smem_atom", "(8,64", "is not a layout"),
    ],
)
def test_bad_spellings_are_refused(knob, text, message):
    with pytest.raises(InputError, match=message):
        Space.of(SM80, {knob: text})


def tune(cli, db, *options):
    fixed = "--family", "sm80", "--arch", "sm80", "--shape", "64x64x64"
    narrow = {"tile_m": 32, "tile_n": 32, "tile_k": 16, "atom_layout": "1x1", "stages": 2}
    narrow |= {"copy_bits": 128, "cta_order": "row", "cta_group": 8}
    settings = [f"--set={name}={value}" for name, value in narrow.items()]
    cli("tune", *fixed, *settings, *options, "--db", db)
    return cli("failures", "--db", db, "--json").json


@pytest.mark.usefixtures("shared_ray")
def test_set_splits_only_at_commas_outside_brackets(cli, db):
    # Neither atom divides tile K, so nothing has to be compiled.
    atoms = "smem_atom=(8,32):(40,1),Layout<Shape<_8,_64>,Stride<_64,_1>>"
    rejected = tune(cli, db, "--set", atoms, "--set", "swizzle=Swizzle<2,3,3>,none")
    assert {failure["config_id"] for failure in rejected} == {
        SM80.config(
            tile_m=32, tile_n=32, tile_k=16, atom_layout="1x1x1", stages=2, smem_atom=a, swizzle=s
        ).id
        for a, s in product(("8x32+8", "8x64"), ("2.3.3", "none"))
    }


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("--a-major=m", "A M-major"),
        ("--b-major=n", "B N-major"),
        ("--dtype=e4m3", "e4m3"),
        ("--dtype=tf32", "tf32"),
    ],
)
def test_a_problem_that_it_cannot_do_is_recorded(cli, db, option, named):
    (failure,) = tune(cli, db, option, "--set=smem_atom=8x16", "--set=swizzle=none")
    assert (failure["status"], failure["cause"]) == ("rejected", "family-cannot")
    assert named in failure["reason"]
