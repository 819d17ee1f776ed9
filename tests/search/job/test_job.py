"""Whole jobs on real Ray workers, with a stand-in for the GPU."""

import gc
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import pairwise

import psutil
import pytest

import tiletune
from tests.support import stand_in
from tests.support.stand_in import FINAL_SLOWDOWN, ScriptedFamily, runs_in
from tiletune.kernels import FAMILIES
from tiletune.model.garbage import collecting_seldom
from tiletune.search.job.running_job import RunningJob

SHAPE = "64x64x64"


def new(report):
    return {status: count for status, count in report.counts.items() if count}


def status_of(db, act, time=10):
    return tiletune.why(ScriptedFamily().config(act=act, time=time).id, db=db).status


def test_the_fastest_of_the_search_is_always_a_finalist(scripted, tmp_path):
    scripted(time=[12, 10, 11])
    assert (tmp_path / "skip-first-round").read_text() == ScriptedFamily().config(
        act="sound", time=10
    ).id


@pytest.mark.parametrize(("times", "winner_us"), [([10, 11], 11), ([10], None)])
def test_a_winner_that_is_wrong_at_a_later_size_is_reported_at_none(
    scripted, tmp_path, times, winner_us
):
    (tmp_path / f"wrong-at-32x64x64-{ScriptedFamily().config(time=10).id}").touch()
    report = scripted(SHAPE, "32x64x64", time=times)
    assert [each.best and each.best.config["time"] for each in report.results] == [winner_us] * 2
    assert sum("None works" in note for note in report.notes) == (0 if winner_us else 2)


def test_each_failure_costs_one_trial(scripted, db, tmp_path):
    expected = {
        "bad_source": "compile_error",
        "die": "fault",
        "die_once": "ok",
        "fault": "fault",
        "hang": "timeout",
        "hang_once": "ok",
        "refused": "launch_error",
        "slow": "ok",
        "sound": "ok",
        "wrong": "wrong_result",
        "zero_time": "fault",
    }
    report = scripted(act=list(expected), deadline_s=1)

    assert {act: status_of(db, act) for act in expected} == expected
    assert (report.state, sum(report.counts.values())) == ("done", len(expected))
    assert report.results[0].best.config["act"] in ("die_once", "hang_once", "slow", "sound")
    assert not any(psutil.pid_exists(int(r[5])) for r in runs_in(tmp_path) if r[2] == "hang")
    assert new(scripted(act=["bad_source", "fault", "hang", "refused", "wrong"])) == {}
    # A longer deadline is a new question, and a lost worker may have been the host's fault.
    assert new(scripted(act=["hang", "zero_time"], deadline_s=1.1)) == {"timeout": 1, "fault": 1}


@pytest.mark.parametrize(
    "option", [{"seed": 1.5}, {"time_s": "5m"}, {"dtype": 16}, {"dtypes": "f16"}, {"arch": 90}]
)
def test_a_value_of_the_wrong_type_is_bad_input(db, option):
    with pytest.raises(tiletune.InputError):
        tiletune.tune(SHAPE, db=db, **option)


@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        ([[SHAPE, "8x8x8"]], {}, "holds a list of shapes: give each shape as an argument"),
        ([[(8, 8, 8)]], {}, "holds a list of shapes"),
        ([], {"shapes": [SHAPE]}, "no keyword shapes: give each shape as an argument"),
        ([], {"shape": SHAPE}, "no keyword shape:"),
        ([["8", "8", "8"]], {}, "give three integers"),
    ],
)
def test_shapes_given_the_wrong_way_are_told_the_right_one(db, arguments, keywords, words):
    with pytest.raises(tiletune.InputError, match=words):
        tiletune.tune(*arguments, db=db, **keywords)


def test_a_kernel_that_fails_its_second_check_never_wins(scripted, db):
    scripted(act="sound", time=20)
    report = scripted(act="wrong_in_final", time=[1, 2])

    assert new(report) == {"wrong_result": 2}
    assert report.results[0].best is None
    assert [r.config["act"] for r in tiletune.leaderboard(SHAPE, top=9, db=db)] == ["sound"]


def test_only_new_work_is_done(scripted, db, tmp_path):
    first = scripted(time=[10, 11, 50])
    assert new(first) == {"ok": 3}
    winner = first.results[0].best
    assert (winner.time_us, winner.timed_in) == (10 * FINAL_SLOWDOWN, "final")
    assert winner.vs_cublas == pytest.approx(stand_in.CUBLAS_US / winner.time_us)

    runs = len(runs_in(tmp_path))
    assert new(scripted(time=[10, 11, 50])) == {}
    assert len(runs_in(tmp_path)) == runs

    assert new(scripted(time=[10, 11, 50, 60])) == {"ok": 1}
    assert len(runs_in(tmp_path)) == runs + 1

    assert new(scripted(time=[10, 11], remeasure=True)) == {"ok": 2}
    ranked = tiletune.leaderboard(SHAPE, top=9, db=db)
    assert [result.config["time"] for result in ranked] == [10, 11, 50, 60]
    assert [job.counts["ok"] for job in tiletune.jobs(db=db)] == [2, 1, 0, 3]


def test_changed_source_and_other_types_are_measured_again(scripted):
    scripted()
    assert new(scripted(edition=1)) == {"ok": 1}
    assert new(scripted(edition=1, dtype="f16")) == {"ok": 1}


@pytest.mark.parametrize("strategy", ["tpe", "random"])
def test_trials_are_per_shape(scripted, strategy):
    report = scripted(SHAPE, "8x8x8", SHAPE, time=range(1, 40), strategy=strategy, trials=12)
    assert new(report) == {"ok": 24}
    assert [(r.shape, r.valid, r.tried) for r in report.results] == [
        (SHAPE, 39, 12),
        ("8x8x8", 39, 12),
    ]


def test_time_ends_the_search_and_every_shape_gets_a_result(scripted):
    report = scripted(SHAPE, "8x8x8", act="slow", time=range(1, 1000), time_s=0.01)
    assert report.state == "done"
    assert all(result.best and result.tried < 100 for result in report.results)


def test_a_gpu_picks_up_what_was_compiled_without_one(scripted, request, monkeypatch, db, tmp_path):
    request.getfixturevalue("no_gpu")
    options = {"time": range(1, 500), "strategy": "random", "trials": 3}
    dry = scripted(seed=1, **options)
    assert new(dry) == {"compiled": 3}
    assert dry.results[0].best is None
    assert "Nothing was timed" in dry.notes[0]
    with pytest.raises(tiletune.NotFoundError, match="compiled but not run"):
        tiletune.best(SHAPE, db=db)

    stand_in.install(monkeypatch, tmp_path)
    assert new(scripted(seed=2, **options)) == {"ok": 3}
    with closing(sqlite3.connect(db)) as connection:
        built_dry = {id_ for (id_,) in connection.execute("SELECT config_id FROM builds")}
    assert {result.config_id for result in tiletune.leaderboard(top=9, db=db)} == built_dry


def test_rejections_are_free_and_stored_once(shared_ray, no_gpu, db):
    knobs = {"tile_m": 128, "tile_n": 256, "tile_k": 64, "atom_layout": "2x1", "swizzle": 128}
    knobs |= {"stages": [3, 4, 5, 6], "cluster": "1x1", "cta_order": "row", "cta_group": 8}
    knobs |= {"split_k": 1, "prefetch": 4, "l2_policy": "normal"}
    report = tiletune.tune(SHAPE, "64x64x1638", knobs=knobs, trials=2, cpus=1, db=db)

    assert new(report) == {"compiled": 2, "rejected": 4}
    assert [result.valid for result in report.results] == [2, 0]
    assert sorted((f.cause, f.shape or "") for f in tiletune.failures(db=db)) == [
        ("shared-memory", ""),
        ("shared-memory", ""),
        ("tma-row-pitch", "64x64x1638"),
        ("tma-row-pitch", "64x64x1638"),
    ]
    assert new(tiletune.tune("128x64x64", knobs=knobs, cpus=1, db=db)) == {}


SHARED_KNOBS = {"tile_m": 64, "tile_n": 64, "tile_k": 64, "stages": 3, "cta_group": 8}


def test_a_size_that_tma_cannot_load_goes_to_the_sm80_family(scripted, db):
    report = tiletune.tune(SHAPE, "64x64x1638", knobs=SHARED_KNOBS, trials=1, cpus=2, db=db)
    assert [result.best.family for result in report.results] == ["sm90", "sm80"]
    assert tiletune.best("64x64x1638", db=db).config["copy_bits"] == 32


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "e4m3", "a_major": "m"}, "wgmma-needs-k-major"),
        ({"dtype": "tf32", "arch": "sm86"}, "family-cannot"),
        ({"b_major": "n", "family": "sm80"}, "family-cannot"),
        ({"epilogue": "swiglu", "family": "sm80"}, "family-cannot"),
    ],
)
def test_what_no_family_can_do_is_a_recorded_rejection(shared_ray, no_gpu, db, options, cause):
    report = tiletune.tune(SHAPE, knobs=SHARED_KNOBS, cpus=1, db=db, **options)
    assert new(report) == {"rejected": report.results[0].configs}
    failures = tiletune.failures(db=db)
    assert cause in {failure.cause for failure in failures}
    assert tiletune.why(failures[0].config_id, db=db).fix


def test_several_gpus_share_a_job(scripted, monkeypatch, tmp_path):
    stand_in.install(monkeypatch, tmp_path, count=2)
    assert new(scripted(act="slow", time=range(1, 30))) == {"ok": 29}
    assert {run[0] for run in runs_in(tmp_path)} == {stand_in.uuid_of(tmp_path, i) for i in (0, 1)}


def test_two_jobs_never_time_on_one_gpu_at_once(scripted, tmp_path):
    with ThreadPoolExecutor(2) as threads:
        shapes = SHAPE, "8x8x8"
        reports = list(threads.map(lambda s: scripted(s, act="slow", time=range(30, 50)), shapes))
    assert [new(report) for report in reports] == [{"ok": 20}] * 2
    spans = sorted((float(run[3]), float(run[4])) for run in runs_in(tmp_path))
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def test_a_lost_compiler_is_replaced(scripted):
    killed = []

    def kill_a_compiler(progress):
        if progress.counts.get("ok") and not killed:
            for child in psutil.Process().children(recursive=True):
                if any("libnvrtc" in mapping.path for mapping in _mappings(child)):
                    killed.append(child.pid)
                    os.kill(child.pid, signal.SIGKILL)

    assert new(scripted(act="slow", time=range(1, 25), on_progress=kill_a_compiler)) == {"ok": 24}
    assert killed


def _mappings(process):
    try:
        return process.memory_maps()
    except psutil.Error:
        return []


def test_a_broken_gpu_fails_the_job_and_blames_no_config(scripted, db, tmp_path):
    (tmp_path / "broken").touch()
    with pytest.raises(tiletune.TiletuneError, match=r"cannot run a known-good .* out of memory"):
        scripted()
    assert tiletune.failures(db=db) == []
    assert tiletune.jobs(db=db)[0].state == "failed"


def test_a_failed_final_says_why(scripted, tmp_path):
    (tmp_path / "no-final").touch()
    report = scripted()
    assert report.results[0].best.timed_in == "search"
    assert report.notes[0].endswith("its times are the search's: CUBLAS_STATUS_ALLOC_FAILED.")


def test_a_job_in_which_nothing_compiles_exits_1(shared_ray, no_gpu, cli, db, monkeypatch):
    monkeypatch.setitem(FAMILIES, "scripted", ScriptedFamily())

    def tune(acts):
        return cli("tune", "--shape", SHAPE, "--family=scripted", f"--set=act={acts}", "--db", db)

    assert tune("sound,bad_source").status == 0
    # Neither tries anything new.
    assert tune("sound").status == 0
    ran = tune("bad_source")
    assert (ran.status, "None works for" in ran.out) == (1, True)


def test_a_size_that_no_kernel_takes_is_reported_with_the_reason(shared_ray, no_gpu, cli, db):
    problem = "--shape=3072x3072x614", "--dtype=tf32", "--b-major=n", f"--db={db}"
    ran = cli("tune", *problem, "--set=tile_n=128", "--set=stages=3", "--json")
    assert (ran.status, ran.json["counts"]["rejected"]) == (1, 3072)
    assert "B is N-major tf32" in ran.json["notes"][-1]
    assert "wgmma-needs-k-major: 2,112" in cli("failures", *problem).out


@pytest.mark.parametrize("objective", ["time", "energy"])
def test_a_job_of_only_such_sizes_starts_no_ray(monkeypatch, tmp_path, db, objective):
    stand_in.install(monkeypatch, tmp_path)
    monkeypatch.setattr("tiletune.search.job.workers.local_ray", None)
    report = tiletune.tune("16x3072x614", dtype="e4m3", objective=objective, db=db)
    assert (report.state, report.gpu) == ("done", stand_in.STAND_IN.model.name)
    assert new(report) == {"rejected": report.results[0].configs}
    assert "The row pitch of A is 614 B" in report.notes[-1]


def test_ctrl_c_is_heard_while_such_sizes_are_looked_at(no_gpu, monkeypatch, db):
    looked_at = []

    def obstacle_to(problem, _):
        looked_at.append(problem)
        signal.raise_signal(signal.SIGINT)
        return True

    monkeypatch.setattr("tiletune.search.job.all_sizes.obstacle_to", obstacle_to)
    report = tiletune.tune("16x3072x614", "32x3072x614", dtype="e4m3", db=db)
    assert (report.state, len(looked_at)) == ("interrupted", 1)


def test_jobs_that_overlap_leave_the_garbage_collector_as_it_was():
    usual = gc.get_threshold()
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(collecting_seldom(generation=2, threshold=500))
        second.enter_context(collecting_seldom(generation=2, threshold=500))
        first.close()
    assert gc.get_threshold() == usual


def test_too_many_sizes_for_the_time_are_warned_of_before_any_work(no_gpu, db):
    def stop(progress):
        raise tiletune.TiletuneError(f"{progress.stage}: {progress.notice}")

    shapes = [f"{m}x64x64" for m in range(1, 1001)]
    with pytest.raises(tiletune.TiletuneError, match=r"starting: .* 1,000 sizes.* 0:16:40"):
        tiletune.tune(*shapes, time_s=10, db=db, on_progress=stop)


def test_the_driver_reads_nothing_back_between_a_trial_and_the_final(scripted, monkeypatch):
    steps = []

    def noting(name, method):
        return lambda *arguments: steps.append(name) or method(*arguments)

    for name in ("read", "record", "record_final"):
        monkeypatch.setattr(RunningJob, name, noting(name, getattr(RunningJob, name)))
    scripted(act=["sound", "wrong_in_final"], time=[10, 11])
    assert "read" not in steps[steps.index("record") : steps.index("record_final")]
