"""Optuna's own samplers, plots and importances. Times are made up, but for the released job's."""

import lzma
import signal
import threading
from collections import deque

import optuna
import pytest
from optuna import samplers, visualization
from optuna.trial import TrialState

import tiletune
from tests.release.answers import FILES
from tests.support.stand_in import ScriptedFamily
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.search.replay.recorded_space import KnobsOnly
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.study import ConfigStudy, quiet_optuna

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::optuna.exceptions.ExperimentalWarning"
)

SHAPE = "64x64x64"
SPACE = KnobsOnly(
    {"tile": [32, 64, 256], "stages": [2, 3, 4, 5], "atom": ["a", "b", "c"], "fixed": [1]}
).space
VALID = [index for index in range(SPACE.size) if index % 5 in (0, 3)]


class Stubborn(samplers.BaseSampler):
    """Always proposes one config, which is not in the space, and asks to stop."""

    def __init__(self):
        self.heard = []

    def infer_relative_search_space(self, study, trial):
        return {}

    def sample_relative(self, study, trial, search_space):
        return {}

    def sample_independent(self, study, trial, param_name, param_distribution):
        return 1000

    def after_trial(self, study, trial, state, values):
        self.heard.append((trial.params, trial.user_attrs, values))
        study.stop()


OPTUNA_SAMPLERS = {
    "tpe": lambda: samplers.TPESampler(seed=0, n_startup_trials=4),
    "random": lambda: samplers.RandomSampler(0),
    "qmc": lambda: samplers.QMCSampler(seed=0),
    "nsga2": lambda: samplers.NSGAIISampler(seed=0, population_size=4),
    "nsga3": lambda: samplers.NSGAIIISampler(seed=0, population_size=4),
    "gp": lambda: samplers.GPSampler(seed=0, n_startup_trials=len(VALID) - 5),
    "grid": lambda: samplers.GridSampler({"tile": [32, 64], "atom": ["a"]}),
    "brute force": lambda: samplers.BruteForceSampler(0),
    "partly fixed": lambda: samplers.PartialFixedSampler({"stages": 3}, samplers.RandomSampler(0)),
    "own": Stubborn,
}


@pytest.mark.parametrize("name", OPTUNA_SAMPLERS)
def test_any_sampler_tries_each_valid_config_once_and_ends(name):
    if name == "gp":
        pytest.importorskip("torch")
    candidates = Candidates(SPACE, VALID, [])
    failure = Failure(Status.FAULT, "crash", "", "")
    asked, pending = [], deque()
    with quiet_optuna():
        study = ConfigStudy(candidates, OPTUNA_SAMPLERS[name](), 0)
        study.recall({SPACE.config(VALID[0]): 9.0})
        while candidates.left or pending:
            while candidates.left and len(pending) < 3:
                pending.append(study.ask())
            asked.append(config := pending.popleft())
            study.tell(config, failure if len(asked) % 4 == 0 else config.knobs["tile"] / 2)
    assert sorted(map(SPACE.index, asked)) == VALID[1:]
    assert [trial.params for trial in study.study.trials[1:]] == [each.knobs for each in asked]


def test_a_valid_proposal_is_taken_as_it_is():
    def params_of(trials):
        return list(dict.fromkeys(tuple(trial.params.values()) for trial in trials))

    with quiet_optuna():
        ours = ConfigStudy(Candidates(SPACE, range(SPACE.size), []), samplers.RandomSampler(1), 0)
        ours.tell(ours.ask(), 1.0)
        distributions = ours.study.trials[0].distributions
        for _ in range(3):
            ours.ask()
        plain = optuna.create_study(sampler=samplers.RandomSampler(1))
        for _ in range(4):
            plain.ask(distributions)
    assert params_of(ours.study.trials) == params_of(plain.trials)


def test_a_sampler_hears_of_knobs_times_and_failures_and_the_job_is_a_study(scripted, db):
    sampler = Stubborn()
    report = scripted(act=["sound", "wrong", "bad_source"], time=[10, 12], strategy=sampler)
    assert tiletune.jobs(db=db)[0].request["strategy"] == "Stubborn"
    heard = {(p["act"], p["time"]): (attrs["status"], *v) for p, attrs, v in sampler.heard}
    assert heard["sound", 12] == ("ok", 12)
    assert heard["wrong", 10] == ("wrong_result", float("inf"))

    study = tiletune.study(report.job, db=db)
    assert (study.best_params, study.best_value) == (report.results[0].best.config, 10)
    failed = {t.params["act"]: t.user_attrs for t in study.get_trials(states=[TrialState.FAIL])}
    assert len(study.trials) == 6
    assert failed["bad_source"]["status"] == "compile_error"
    assert failed["wrong"]["cause"] == "wrong-values"
    assert tiletune.why(failed["wrong"]["config_id"], db=db).reason == failed["wrong"]["reason"]


def test_a_grid_bounds_the_space_and_each_size_has_its_own_study(scripted, db):
    grid = samplers.GridSampler({"time": [11, 13]})
    report = tiletune.tune(
        SHAPE,
        "8x8x8",
        family=ScriptedFamily(),
        knobs={"act": "sound"},
        strategy=grid,
        cpus=2,
        db=db,
    )
    for shape in (SHAPE, (8, 8, 8), report.results[1].problem):
        study = tiletune.study(report.job, db=db, shape=shape, gpu="stand-in")
        assert sorted(trial.value for trial in study.trials) == [11, 13]
    with pytest.raises(tiletune.InputError, match=r"2 studies.* 8x8x8"):
        tiletune.study(report.job, db=db)
    with pytest.raises(tiletune.NotFoundError, match=SHAPE):
        tiletune.study(report.job, db=db, shape="9x9x9")
    with pytest.raises(tiletune.NotFoundError, match="no job 7"):
        tiletune.study(7, db=db)


def test_without_a_gpu_every_trial_is_pruned(scripted, no_gpu, db):
    report = scripted(time=[10, 11, 12], strategy=samplers.TPESampler(), trials=2)
    trials = tiletune.study(report.job, db=db).trials
    assert [(t.state, t.user_attrs["status"]) for t in trials] == [
        (TrialState.PRUNED, "compiled")
    ] * 2


def test_a_job_with_a_sampler_goes_on_by_being_run_again(scripted, db):
    def stop_at_the_first_result(progress):
        if progress.counts.get("ok"):
            signal.raise_signal(signal.SIGINT)

    options = {"act": "slow", "time": range(1, 9), "strategy": samplers.RandomSampler()}
    first = scripted(on_progress=stop_at_the_first_result, **options)
    assert first.state == "interrupted"
    with pytest.raises(tiletune.InputError, match="run it again"):
        tiletune.resume(first.job, db=db)
    assert first.counts["ok"] + scripted(**options).counts["ok"] == 8


def test_a_bad_strategy_is_refused_before_anything_is_stored(db):
    uncopyable = Stubborn()
    uncopyable.heard = [threading.Lock()]
    for strategy, cause in (
        (samplers.TPESampler, "give an Optuna sampler"),
        (samplers.GridSampler({"tile_z": [1]}), "tile_z"),
        (uncopyable, "one size at a time"),
    ):
        with pytest.raises(tiletune.InputError, match=cause):
            tiletune.tune(SHAPE, "8x8x8", strategy=strategy, db=db)
    assert not db.exists()


def test_a_released_job_has_plots_and_importances(db):
    db.write_bytes(lzma.decompress((FILES / "results.db.xz").read_bytes()))
    job = max(tiletune.jobs(db=db), key=lambda job: job.counts["ok"])
    studies = [tiletune.study(job.job, db=db, shape=each) for each in job.request["problems"]]
    assert sum(len(study.trials) for study in studies) == job.counts["ok"]
    study = max(studies, key=lambda study: len(study.trials))
    assert {"tile_m", "tile_n", "atom_layout", "swizzle", "stages"} < set(study.best_params)
    importances = optuna.importance.get_param_importances(study)
    assert importances.keys() == study.best_params.keys()
    assert sum(importances.values()) == pytest.approx(1)
    for plot in (
        "optimization_history",
        "slice",
        "parallel_coordinate",
        "param_importances",
        "edf",
        "timeline",
    ):
        assert getattr(visualization, f"plot_{plot}")(study).data
    for plot in (visualization.plot_contour, visualization.plot_rank):
        assert plot(study, ["tile_n", "stages"]).data


def test_a_binary_that_was_wrong_elsewhere_is_no_finalist_and_no_best_trial(scripted, db):
    assert scripted(act="wrong_in_final", time=5).counts["wrong_result"] == 1
    report = scripted("8x8x8", act=["wrong_in_final", "sound"], time=5)
    # In the final it would have failed again.
    assert (report.counts["ok"], report.counts["wrong_result"]) == (2, 0)
    trials = tiletune.study(report.job, db=db).trials
    statuses = {trial.params["act"]: trial.user_attrs["status"] for trial in trials}
    assert statuses == {"sound": "ok", "wrong_in_final": "wrong_result"}
