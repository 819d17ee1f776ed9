import gc
import math
import weakref
from collections import Counter
from itertools import islice
from statistics import median

import pytest

from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.study import SAMPLERS, ConfigStudy, quiet_optuna

SM90 = FAMILIES["sm90"]
SMALL = Space.of(
    SM90, {"tile_n": 256, "tile_k": 64, "swizzle": 128, "cluster": "1x1", "cta_group": 8}
)
LARGE = Space.of(SM90, {"cta_order": "row", "cta_group": 8})
PROBLEM = Problem(4096, 4096, 4096)


@pytest.fixture(autouse=True)
def quiet():
    with quiet_optuna():
        yield


@pytest.fixture(scope="module")
def screened():
    return {id(s): screen(s, range(s.size), "sm90", Dense()) for s in (SMALL, LARGE)}


def made_up_time(config):
    knobs = config.knobs
    distance = abs(knobs["tile_n"] - 192) / 64 + abs(knobs["stages"] - 4) + (knobs["tile_k"] != 64)
    return 1 + distance + (knobs["swizzle"] != "128B") + (knobs["cluster"] != "2x1")


def search(screened, space, strategy, trials, seed=0):
    found = screened[id(space)]
    study = ConfigStudy(Candidates(space, found.passed, found.warned), strategy, seed)
    asked = []
    for number in range(trials or len(found.passed)):
        asked.append(study.ask())
        if number % 7 == 6:
            study.tell(asked[-1], math.inf)
        else:
            study.tell(asked[-1], made_up_time(asked[-1]))
    return asked


@pytest.mark.parametrize("strategy", SAMPLERS)
def test_each_valid_config_is_drawn_exactly_once(screened, strategy):
    asked = search(screened, SMALL, strategy, None)
    assert sorted(map(SMALL.index, asked)) == screened[id(SMALL)].passed


@pytest.mark.parametrize("strategy", ["guided", "tpe", "random"])
def test_a_seed_fixes_the_draws(screened, strategy):
    assert search(screened, LARGE, strategy, 20, 1) == search(screened, LARGE, strategy, 20, 1)
    assert search(screened, LARGE, strategy, 20, 1) != search(screened, LARGE, strategy, 20, 2)


def test_tpe_learns(screened):
    def late_times(strategy):
        return median(map(made_up_time, search(screened, LARGE, strategy, 80)[40:]))

    assert late_times("tpe") < late_times("random") - 1


@pytest.mark.parametrize("strategy", SAMPLERS)
def test_a_space_of_one_config(strategy):
    space = Space.of(SM90, SM90.config().knobs)
    study = ConfigStudy(Candidates(space, [0], []), strategy, 0, PROBLEM, "sm90")
    assert study.ask() == SM90.config()


@pytest.fixture
def candidates(screened):
    return Candidates(LARGE, screened[id(LARGE)].passed, screened[id(LARGE)].warned)


def starts_among(candidates):
    starts = (SM90.config(**knobs) for knobs in SM90.seed_configs(PROBLEM, LARGE.values))
    return (c for c in starts if c in candidates and not candidates.warned[candidates.position(c)])


@pytest.mark.parametrize("strategy", ["guided", "tpe", "exhaustive"])
def test_the_preferred_come_first_then_a_warm_start_then_the_best_seed_config(candidates, strategy):
    preferred, warm = map(LARGE.config, candidates.indices[[5, 900]].tolist())
    study = ConfigStudy(candidates, strategy, 0, PROBLEM, "sm90", {warm: 0.5})
    candidates.prefer([preferred])
    expected = [preferred, warm, next(starts_among(candidates))]
    assert [study.ask() for _ in expected] == expected


def test_random_takes_neither_warm_starts_nor_seed_configs(screened, candidates):
    study = ConfigStudy(
        candidates, "random", 0, PROBLEM, "sm90", {LARGE.config(int(candidates.indices[900])): 1}
    )
    assert [study.ask() for _ in range(5)] == search(screened, LARGE, "random", 5)


def test_random_is_even_and_draws_alike_when_a_size_rules_configs_out():
    def draws(valid, count, seed):
        study = ConfigStudy(Candidates(LARGE, valid, []), "random", seed)
        return [LARGE.index(study.ask()) for _ in range(count)]

    kept = [index for index in draws(range(900), 60, 0) if index % 3]
    assert draws([index for index in range(900) if index % 3], len(kept), 0) == kept
    counts = Counter(draws(range(4), 1, seed)[0] for seed in range(400))
    assert all(70 < counts[index] < 130 for index in range(4))


@pytest.mark.parametrize("strategy", SAMPLERS)
def test_what_is_remembered_or_invalid_is_not_asked_for(strategy):
    study = ConfigStudy(
        Candidates(SMALL, range(12), []),
        strategy,
        0,
        PROBLEM,
        "sm90",
        {SMALL.config(3): 1, SMALL.config(20): 1},
    )
    study.recall({SMALL.config(i): math.inf if i % 2 else 5.0 for i in (*range(11), 21)})
    assert study.ask() == SMALL.config(11)


@pytest.mark.parametrize("strategy", SAMPLERS)
def test_a_study_is_freed_as_soon_as_it_is_dropped(screened, strategy):
    candidates = Candidates(LARGE, screened[id(LARGE)].passed, [])
    study = ConfigStudy(candidates, strategy, 0, PROBLEM, "sm90")
    gc.disable()
    try:
        for time_us in range(1, 25):
            study.tell(study.ask(), time_us)
        alive = weakref.ref(candidates)
        del study, candidates
        assert alive() is None
    finally:
        gc.enable()


def test_guided_opens_with_starts_and_tries_them_all_however_they_fare(candidates):
    starts = list(islice(starts_among(candidates), 96))
    study = ConfigStudy(candidates, "guided", 0, PROBLEM, "sm90")
    asked = []
    for _ in range(192):
        asked.append(study.ask())
        study.tell(asked[-1], made_up_time(asked[-1]))
    assert asked[:4] == starts[:4]
    assert set(asked[:12]) < set(starts) < set(asked)
    # The made-up times have nothing to do with the analytic model, and it finds their best too.
    assert min(map(made_up_time, asked[:64])) == 1
