import pytest

from tiletune.kernels import FAMILIES
from tiletune.model.outcomes.outcome import Status
from tiletune.model.problems.problem import Problem
from tiletune.search.diagnose.ablations import conclude, plan_experiments


def verdict(fails, family="sm80", shape="100x128x64", working=None, otherwise=Status.OK):
    family = FAMILIES[family]
    plan = plan_experiments(family, family.config(), Problem.parse(shape), (128, 128, 64), working)
    return conclude(plan, [fails(e.config.knobs, e.problem) or otherwise for e in plan.experiments])


def test_a_ragged_size_is_found():
    found = verdict(lambda knobs, problem: problem.m % 128 and Status.WRONG_RESULT)
    assert (found.guilty, set(found.cleared)) == (["size"], {"swizzle", "stages"})
    assert found.conclusion.endswith("it works with the size 128x128x64.")


@pytest.mark.parametrize("family", ["sm90", "sm80"])
def test_a_guilty_swizzle_is_not_cleared(family):
    found = verdict(lambda knobs, _: knobs["swizzle"] != "none" and Status.FAULT, family)
    assert (found.guilty, "swizzle" in found.cleared) == (["swizzle"], False)


def test_an_experiment_that_fails_in_another_way_clears_nothing():
    def fails(knobs, problem):
        return Status.COMPILE_ERROR if knobs["swizzle"] == "none" else Status.FAULT

    assert set(verdict(fails).cleared) == {"size", "stages"}


def test_two_knobs_can_be_guilty_together():
    def fails(knobs, problem):
        return (knobs["tile_m"] == 128 or knobs["tile_n"] == 128) and Status.FAULT

    found = verdict(fails, working={"tile_m": 64, "tile_n": 64, "cta_group": 1})
    assert (found.guilty, "cta_group" in found.cleared) == (["tile_m", "tile_n"], True)


def test_a_failure_that_does_not_repeat_convicts_nothing():
    found = verdict(lambda knobs, problem: None)
    assert (found.guilty, found.cleared) == ([], {})
