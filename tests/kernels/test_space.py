from dataclasses import replace
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune.cute.rules import validate
from tiletune.kernels import FAMILIES, families_for
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import LATER_KNOBS, make_config
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem

SM90 = FAMILIES["sm90"]
SPACE = Space.of(SM90, {})


@given(st.integers(0, SPACE.size - 1))
def test_configs_and_indices_match(index):
    assert SPACE.index(SPACE.config(index)) == index


def test_spellings_of_one_value_are_one_config():
    choices = {
        "Swizzle": ["128", "128b", 128],
        "atom-layout": ["2X1", "2x1x1"],
        "stages": [" 3", 3],
    }
    values = Space.of(SM90, choices).values
    assert [values[n] for n in ("swizzle", "atom_layout", "stages")] == [
        ("128B",),
        ("2x1x1",),
        (3,),
    ]


def test_ids_never_change():
    config = SM90.config(stages=3, cluster="2x1")
    assert config.id == "336cad2547ba"
    more_knobs = {"later": 1, **dict(reversed(config.knobs.items()))}
    assert make_config("sm90", more_knobs, {"later": 1, **SM90.defaults}).id == config.id


def test_a_config_stored_by_the_first_schemas_is_completed_with_every_later_knob():
    first = {
        name: value for name, value in SM90.defaults.items() if name not in ("edges", "swap_ab")
    }
    assert len(first) == 14
    assert first | LATER_KNOBS["sm90"] == SM90.defaults


def test_a_fingerprint_follows_code_and_launch_but_not_comments():
    kernel = SM90.kernel(SM90.config(), "sm90", Dense())
    commented = replace(kernel, source=kernel.source + "\n\n// A note.\n/* Another. */")
    changed = [
        replace(kernel, source=kernel.source + '\nconst char* s = "//a";'),
        replace(kernel, source=kernel.source + '\nconst char* s = "//b";'),
        replace(kernel, launch=replace(kernel.launch, persistent=False)),
    ]
    assert commented.fingerprint == kernel.fingerprint
    assert len({each.fingerprint for each in (kernel, *changed)}) == 4


@pytest.mark.parametrize("family", families_for(Dense()), ids=lambda family: family.name)
@pytest.mark.parametrize("shape", ["4096x4096x4096", "16x4096x14336", "256x256x32768"])
def test_a_search_starts_from_sound_configs_of_its_space(family, shape):
    problem = Problem.parse(shape)
    space = Space.of(family, {}, problem)
    starts = [
        family.config(**knobs) for knobs in islice(family.seed_configs(problem, space.values), 12)
    ]
    assert all(space.index(config) is not None for config in starts)
    sound = [c for c in starts if not validate(family.describe(c, "sm90", problem.operation))]
    assert len(sound) >= 3


@pytest.mark.parametrize(
    ("shape", "knob", "least", "most"),
    [("256x256x32768", "split_k", 7, 32), ("16x4096x14336", "tile_m", 16, 32)],
)
def test_the_first_start_suits_the_problem(shape, knob, least, most):
    problem = Problem.parse(shape)
    first = next(iter(SM90.seed_configs(problem, Space.of(SM90, {}, problem).values)))
    assert least <= first[knob] <= most
