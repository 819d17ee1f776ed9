from random import Random

import pytest

from tiletune.kernels import FAMILIES, families_for
from tiletune.kernels.space import Space
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem
from tiletune.search.replay.recorded_space import KnobsOnly
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.features import estimates_us

LARGE = "4096x4096x14336"


@pytest.mark.parametrize("family", families_for(Dense()), ids=lambda family: family.name)
@pytest.mark.parametrize("shape", [LARGE, "16x4096x1000", "1x8x8"])
def test_a_whole_space_is_estimated_as_each_config_is(family, shape):
    problem = Problem.parse(shape)
    space = Space.of(family, {}, problem)
    indices = sorted(Random(0).sample(range(space.size), 300))
    for arch in family.archs:
        each = [family.estimate_us(space.config(index), problem, arch) for index in indices]
        assert estimates_us(Candidates(space, indices, []), problem, arch) == pytest.approx(each)
        assert min(each) > 0


@pytest.mark.parametrize(
    ("name", "shape", "better", "worse"),
    [
        ("sm90", LARGE, {}, {"tile_m": 64, "tile_n": 64, "atom_layout": "1x1x1"}),
        ("sm90", LARGE, {}, {"stages": 2}),
        ("sm90", LARGE, {}, {"swizzle": "32B"}),
        ("sm90", LARGE, {}, {"cta_group": 1}),
        ("sm90", "4096x4096x192", {"stages": 3}, {"stages": 3, "tile_k": 128}),
        ("sm90", "256x256x32768", {"split_k": 16}, {}),
        ("sm80", LARGE, {}, {"tile_m": 32, "tile_n": 64}),
        ("sm80", LARGE, {}, {"swizzle": "none"}),
        ("sm80", LARGE, {"swizzle": "none", "smem_atom": "8x64+8"}, {"swizzle": "none"}),
        ("sm80", LARGE, {}, {"copy_bits": 32}),
        ("sm80", "16x4096x4096", {"tile_m": 32, "tile_n": 64}, {}),
    ],
)
def test_the_model_knows_which_is_faster(name, shape, better, worse):
    family, problem = FAMILIES[name], Problem.parse(shape)
    first, second = (family.estimate_us(family.config(**k), problem, name) for k in (better, worse))
    assert first < second


def test_a_family_with_no_model_has_no_estimate():
    family = KnobsOnly({"stages": [2]})
    assert family.estimate_us(family.config(), Problem.parse(LARGE), "sm90") is None
