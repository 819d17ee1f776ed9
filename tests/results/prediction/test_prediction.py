"""`best` for a size that was never tuned. The stored times are made up."""

import shlex
from dataclasses import replace

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import SM90, made_up_job
from tiletune.cute.rules import validate
from tiletune.kernels import FAMILIES
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.model.problems.problem import Problem
from tiletune.results.prediction.prediction import likeness, predict

TUNED = Problem(4096, 4096, 4096)
USUAL, ODD = SM90.config(), SM90.config(tile_n=192, cluster="2x2", cta_group=16)


@pytest.fixture
def tuned(db):
    """The odd config wins, though the analytic model would not choose it."""
    with made_up_job(db, TUNED.shape) as job:
        job.measured(ODD, 150)
        job.measured(USUAL, 250)
    return db


def test_a_near_size_borrows_the_winner_and_says_so(tuned, cli):
    assert next(predict(Problem(4096, 4096, 4160), "sm90", {})) != ODD
    answer = cli("best", "--shape=4096x4096x4160", "--dtype=f16", "--db", tuned, "--json").json

    assert (answer["config_id"], answer["match"], answer["time_us"]) == (ODD.id, "predicted", None)
    assert answer["drew_on"] == [str(TUNED)]
    assert shlex.split(answer["command"])[:6] == [
        *("tiletune", "tune", "--shape", "4096x4096x4160", "--dtype", "f16")
    ]
    assert "predicted, not measured" in cli("best", "--shape=512x512x512", "--db", tuned).out
    assert [each.shape for each in tiletune.leaderboard(db=tuned)] == [TUNED.shape]


@pytest.mark.parametrize(
    "shape",
    ["1x1x1", "16x6144x4096", "127x255x63", "64x64x1638", "256x256x32768", "3000x5000x1000"],
)
def test_every_prediction_passes_the_rules(tuned, shape):
    problem = Problem.parse(shape)
    for answer in tiletune.leaderboard(shape, top=3, db=tuned):
        family = FAMILIES[answer.family]
        described = family.describe(family.config(**answer.config), "sm90", problem.operation)
        findings = validate(described._replace(problem=problem.extents))
        assert [each for each in findings if each.severity == "error"] == []


def test_a_skinny_size_does_not_get_a_large_sizes_tile(tuned):
    assert tiletune.best("16x4096x4096", db=tuned).config["tile_m"] <= 64


def test_a_config_that_failed_at_the_size_is_not_predicted(tuned):
    with made_up_job(tuned, "4096x4096x4160") as job:
        job.failed(ODD, Failure(Status.WRONG_RESULT, "wrong-values", "Wrong.", "mend it"))
    assert tiletune.best("4096x4096x4160", db=tuned).config_id != ODD.id


def test_one_models_results_never_answer_for_another(tuned):
    other = replace(STAND_IN, model=replace(STAND_IN.model, name="Other GPU"))
    with made_up_job(tuned, TUNED.shape, gpu=other):
        pass
    with pytest.raises(tiletune.NotFoundError):
        tiletune.best("4096x4096x4160", gpu="Other", db=tuned)
    assert tiletune.best("4096x4096x4160", db=tuned).gpu == STAND_IN.name


def test_a_size_that_no_card_holds_has_no_prediction(tuned):
    with pytest.raises(tiletune.NotFoundError):
        tiletune.best((2**30,) * 3, db=tuned)


def test_likeness_falls_with_distance_and_ends_at_another_element_size():
    shapes = "4096x4096x4096", "4096x4096x8192", "2048x4096x4096", "16x4096x4096"
    values = [likeness(TUNED, Problem.parse(shape)) for shape in shapes]
    assert values[0] == 1
    assert values == sorted(set(values), reverse=True)
    assert likeness(TUNED, Problem.parse(TUNED.shape, dtype="e4m3")) == 0
