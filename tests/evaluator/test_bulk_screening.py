import random

import numpy as np
import pytest

from tiletune.evaluator.bulk_screening import screen_space
from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES, described_space
from tiletune.kernels.described_space import describe_space
from tiletune.kernels.sm90.family import Sm90Family
from tiletune.kernels.space import Space
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem

CASES = [
    ("sm90", "sm90", "4096x4096x4096", {}),
    ("sm90", "sm90", "16x4096x200", {}),
    ("sm90", "sm90", "512x512x614", {}),
    ("sm90", "sm90", "1000x512x512", {"dtype": "e4m3", "epilogue": "block_scales"}),
    ("sm90", "sm90", "512x512x512", {"dtype": "tf32", "b_major": "n"}),
    ("sm90", "sm90", "2048x2048x64", {"a_major": "m"}),
    ("sm80", "sm86", "512x512x514", {}),
    ("sm80", "sm90", "512x512x512", {"dtype": "tf32"}),
]


def random_space(family, problem, seed):
    """Up to 600 configs, from the values that a job searches."""
    draw = random.Random(seed)
    values = {name: list(each) for name, each in Space.of(family, {}, problem).values.items()}
    while Space(family, values).size > 600:
        longest = max(values.values(), key=lambda each: len(each) * draw.random() * (len(each) > 1))
        longest.remove(draw.choice(longest))
    return Space.of(family, values)


@pytest.mark.parametrize("enforce", [True, False])
@pytest.mark.parametrize("seed", range(2 * len(CASES)))
def test_it_gives_what_the_plain_loop_does(seed, enforce):
    name, arch, shape, variant = CASES[seed % len(CASES)]
    family, problem = FAMILIES[name], Problem.parse(shape, **variant)
    space = random_space(family, problem, seed)
    general, bulk = screen_space(space, arch, problem.operation, enforce)
    for size in (None, problem.extents, (64, 64, 72)):
        indices = general.passed if size else range(space.size)
        plain = screen(space, indices, arch, problem.operation, size, enforce)
        expected = Rejections.of(name, space.values, family.fixed_defaults, plain.rejections)
        passed, warned, rejections = bulk.screen(indices, size, enforce) if size else general
        assert (passed, warned) == (plain.passed, plain.warned)
        assert rejections.failures == expected.failures
        assert np.array_equal(rejections.entries, expected.entries)


class ReadsLate(Sm90Family):
    def describe(self, config, arch, operation):
        is_deep = config.knobs["stages"] > 3
        return Description(stages=config.knobs.get("cta_group") if is_deep else 1)


class ReadsTheId(Sm90Family):
    def describe(self, config, arch, operation):
        return Description(stages=int(config.id, 16))


def small_space(family):
    values = {name: (default,) for name, default in family.defaults.items()}
    varied = {"stages": (3, 4), "cta_order": ("row", "column"), "cta_group": (1, 8, 16)}
    return Space(family, values | varied)


@pytest.mark.parametrize(
    ("family", "count"), [(Sm90Family(), 2), (ReadsLate(), 6), (ReadsTheId(), 12)]
)
def test_only_the_knobs_that_a_description_reads_are_varied(family, count):
    space = small_space(family)
    descriptions, positions = describe_space(space, "sm90", Dense())
    assert len(descriptions) == count
    assert [descriptions[position] for position in positions] == [
        family.describe(space.config(index), "sm90", Dense()) for index in range(space.size)
    ]


def test_a_familys_own_rules_and_a_huge_space_are_left_to_the_plain_loop(monkeypatch):
    class WithRules(Sm90Family):
        def violation(self, config, arch, problem):
            return None

    assert screen_space(small_space(WithRules()), "sm90", Dense()) is None
    monkeypatch.setattr(described_space, "MOST_DESCRIPTIONS", 1)
    assert screen_space(small_space(Sm90Family()), "sm90", Dense()) is None
