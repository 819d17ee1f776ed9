"""The learned cost model and a search's opening, on times that an H100 recorded."""

from statistics import geometric_mean

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from benchmarks import fit_times
from benchmarks.records import IN_CONTEXT, SUFFIX, WHOLE_SPACES
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.prediction import guesses
from tiletune.search.replay.recorded_space import RecordedSpace
from tiletune.search.replay.replay import search
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.opening import MOST_BINARIES, opening_of
from tiletune.search.strategies.study import ConfigStudy, quiet_optuna

SM90 = FAMILIES["sm90"]


def read(folder, shape):
    return RecordedSpace.read(folder / f"{shape}{SUFFIX}")


@pytest.fixture(scope="module")
def whole():
    return read(WHOLE_SPACES, "2048x2048x2048")


def source_of(config):
    return tuple(value for name, value in config.knobs.items() if name not in SM90.launch_knobs)


def share_of_best(record, trials):
    with quiet_optuna():
        tried = dict(search(record, "guided", trials, seed=0, in_flight=4))
    return tried, min(record.times_us.values()) / min(tried.values())


def test_a_short_search_keeps_to_binaries_that_are_known_beforehand(whole):
    opening = opening_of(whole.candidates(), whole.problem, "sm90", {}, trials=8)
    sources = set(map(source_of, opening.configs))
    tried, share = share_of_best(whole, 8)
    assert len(sources) == len(tried) == 8 and set(map(source_of, tried)) <= sources
    assert share > 0.95


def test_guesses_are_the_same_without_judging_the_candidates_again(whole):
    candidates = whole.candidates()
    question = candidates.space, whole.problem, "sm90", {}
    assert guesses(*question, candidates.is_clean) == guesses(*question)


def test_no_trial_repeats_the_work_of_another(whole):
    tried, _ = share_of_best(whole, 48)
    assert len({SM90.effect_at(config, whole.problem) for config in tried}) == 48


def test_a_longer_search_or_a_second_one_goes_beyond_them(whole):
    candidates, problem = whole.candidates(), whole.problem
    assert not opening_of(candidates, problem, "sm90", {}, MOST_BINARIES + 1).is_all
    assert not opening_of(candidates, problem, "sm90", {problem: [(SM90.config(), 9)]}, 8).is_all


def test_a_type_that_was_not_learned_has_no_opening(whole):
    problem = Problem.parse(whole.problem.shape, dtype="e4m3")
    assert not opening_of(whole.candidates(), problem, "sm90", {}, 8).configs


def test_the_trees_in_the_package_fit_todays_features():
    """If this fails after a change to a feature or a constant, run benchmarks/fit_times.py."""
    errors = {"fitted": [], "learned": []}
    for shape in ("16x6144x4096", "768x768x3072", "8192x2304x768", "64x2048x7168"):
        record = read(IN_CONTEXT, shape)
        fastest = sorted(record.times_us, key=record.times_us.get)[:64]
        configs = list(map(record.space.config, fastest))
        times_us = np.array([record.times_us[index] for index in fastest])
        fitted = [SM90.predict_us(config, record.problem, "sm90") for config in configs]
        errors["fitted"].append(np.std(np.log(fitted / times_us)))
        errors["learned"].append(
            np.std(np.log(SM90.learned_us(configs, record.problem) / times_us))
        )
    assert geometric_mean(errors["learned"]) < 0.6 * geometric_mean(errors["fitted"])


def test_stored_trees_give_what_scikit_learn_does():
    random = np.random.default_rng(0)
    rows = np.float32(random.integers(0, 4, (200, 5)))
    model = GradientBoostingRegressor(
        n_estimators=5, max_depth=3, init="zero", learning_rate=fit_times.LEARNING_RATE
    ).fit(rows, rows[:, 0] * rows[:, 1] / 9)
    assert fit_times.as_trees(model).corrections(rows) == pytest.approx(
        model.predict(rows), abs=1e-3
    )


def test_repeats_are_tried_last_and_all_of_them_are():
    problem, orders = Problem.parse("2048x2048x2048"), {"cta_group": list(range(16, 116))}
    space = Space.of(SM90, SM90.defaults | orders | {"stages": [2, 3, 4]}, problem)
    study = ConfigStudy(Candidates(space, range(space.size), []), "guided", 0, problem, "sm90")
    tried = []
    for _ in range(space.size):
        tried.append(study.ask())
        study.tell(tried[-1], 100.0 - tried[-1].knobs["stages"])
    assert {config.knobs["stages"] for config in tried[:3]} == {2, 3, 4}
    assert len(set(tried)) == 300
