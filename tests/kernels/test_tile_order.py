from itertools import product

import pytest

from tiletune.kernels import FAMILIES
from tiletune.kernels.tile_order import simplest_order
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem

SM90 = FAMILIES["sm90"]


def tiles_in_order(order, group, down, across):
    """Band by band, and across each band before along it."""
    tiles = product(range(down), range(across))
    line = 0 if order == "row" else 1
    return sorted(tiles, key=lambda tile: (tile[line] // group, tile[1 - line], tile[line]))


def test_the_simplest_order_gives_the_same_tiles():
    sides = (1, 2, 3, 8, 9, 16, 17)
    for order, group, down, across in product(("row", "column"), (1, 2, 8, 16), sides, sides):
        simplest = simplest_order(order, group, down, across)
        assert tiles_in_order(*simplest, down, across) == tiles_in_order(order, group, down, across)


@pytest.mark.parametrize(
    ("shape", "one", "other", "is_same"),
    [
        ("128x4096x64", {"cta_group": 1}, {"cta_order": "column"}, True),
        ("129x4096x64", {"cta_group": 1}, {"cta_order": "column"}, False),
        ("256x4096x64", {"cta_group": 1, "cluster": "2x1"}, {"cluster": "2x1"}, True),
        ("128x4096x64", {"prefetch": 2}, {}, False),
        ("128x4096x64", {"swap_ab": "yes", "cta_group": 1}, {"swap_ab": "yes"}, False),
    ],
)
def test_which_configs_do_the_same_at_a_size(shape, one, other, is_same):
    effects = {SM90.effect_at(SM90.config(**knobs), Problem.parse(shape)) for knobs in (one, other)}
    assert len(effects) == (1 if is_same else 2)


@pytest.mark.parametrize("name", ["sm80", "sm90"])
def test_exactly_the_launch_knobs_leave_the_source_alone(name):
    family = FAMILIES[name]
    usual = family.kernel(family.config(), "sm90", Dense())
    others = {
        knob.name: value for knob in family.knobs for value in knob.values if value != knob.default
    }
    if name == "sm90":
        others |= {"prefetch": 2, "launch": "plain", "l2_policy": "evict_first", "split_k": 2}
    for knob, value in others.items():
        changed = family.kernel(family.config(**{knob: value}), "sm90", Dense())
        assert (changed.source == usual.source) == (knob in family.launch_knobs), knob
        assert changed.fingerprint != usual.fingerprint
