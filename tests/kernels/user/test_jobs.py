"""Whole jobs on real Ray workers and NVRTC, with a stand-in for the GPU."""

import shlex
import shutil
from pathlib import Path

import pytest

import tiletune
from tests.support import spare_workers, stand_in
from tests.support.stand_in import runs_in
from tiletune.cuda.compiling.toolchain import find_nvcc
from tiletune.kernels.user.loading import load_family

# To the stand-in, the grid is the time, and the block says how to act.
CRASHES_WITH_A_SHALLOW_ATOM = {
    "knobs": '{"TIME": 10, "ATOM_K": [16, 8], "SWIZZLE": "Swizzle<3,3,3>", "STAGES": [2, 3]}',
    "block": f"lambda ATOM_K: 1 + {stand_in.ACTS.index('fault')} * (ATOM_K == 8)",
    "tile": "32",
}


@pytest.fixture(autouse=True)
def stand_in_gpu(shared_ray, monkeypatch, tmp_path):
    stand_in.install(monkeypatch, tmp_path)
    spare_workers.install(monkeypatch)


@pytest.fixture
def tune(kernel_file, db):
    def run(options=None, **changes):
        path = kernel_file(**{"block": "1"} | changes)
        return tiletune.tune("64", kernel=path, db=db, cpus=2, **options or {})

    return run


def new(report):
    return {status: count for status, count in report.counts.items() if count}


def test_the_baseline_runs_first_and_the_job_ends_with_the_speedup(cli, kernel_file, db, tmp_path):
    path = kernel_file(block="lambda TIME: 12 if TIME == 40 else 1", after="print('hello')")
    ran = cli("tune", "--kernel", path, "--shape", 64, "--set", "TIME=10,13,20", "--db", db)
    assert runs_in(tmp_path)[0][2] == "slow"
    assert "the winner is 4.00 times as fast" in ran.out
    assert "\n#define TIME 10\n" in ran.out
    assert "3 ok, 1 compile_error" in ran.out
    assert "hello" not in ran.out
    best = cli("best", "--kernel", "scale.py", "--shape", 64, "--db", db, "--json").json
    assert (best["config"], best["shape"], best["tflops"]) == ({"TIME": 10}, "64", None)
    trials = tiletune.study(1, db=db, shape="64").trials
    assert {t.params["TIME"]: t.value for t in trials} == {10: 10, 13: None, 20: 20, 40: 40}


def test_only_an_edit_to_the_code_makes_work_stale(tune, db, tmp_path):
    assert new(tune()) == {"ok": 3}
    assert new(tune(knobs='{"TIME": [40, 10, 20, 30]}')) == {"ok": 1}
    (tmp_path / "parts/factor.h").write_text("constexpr float kFactor = 3;\n")
    old = tiletune.best("64", kernel="scale.py", db=db)
    assert old.match == "stale"
    assert f"refresh --kernel {tmp_path}/scale.py" in old.command
    assert tiletune.why(knobs={"TIME": 20}, kernel="scale.py", db=db).stale
    assert new(tune()) == {"ok": 3}
    listed = [(r.config["TIME"], r.match) for r in tiletune.leaderboard(top=9, db=db)]
    assert listed == [(10, "measured"), (20, "measured"), (40, "measured"), (30, "stale")]


def test_a_refresh_times_only_an_edit_that_changes_the_binary(tune, db, tmp_path):
    tune()
    for factor, timed in (("1 + 1", {"compiled": 3}), ("3", {"ok": 3})):
        (tmp_path / "parts/factor.h").write_text(f"constexpr float kFactor = {factor};\n")
        assert new(tiletune.refresh(kernel=tmp_path / "scale.py", cpus=2, db=db)) == timed
        assert [r.match for r in tiletune.leaderboard(top=9, db=db)] == ["measured"] * 3
    with pytest.raises(tiletune.NotFoundError, match="name its file with --kernel"):
        tiletune.refresh(db=db)


def test_a_users_gemm_stands_apart_from_the_built_in_ones(kernel_file, db):
    path = kernel_file(computes='tiletune.Gemm("f16")', arguments="[]", block="1")
    tiletune.tune("64x64x64", kernel=path, db=db)
    assert tiletune.best("64x64x64", db=db).family == "scale.py"
    knobs = {"tile_m": 64, "tile_n": 64, "split_k": 1, "stages": 4, "tile_k": 64}
    tiletune.tune("64x64x64", dtype="f16", knobs=knobs, trials=1, db=db)
    assert tiletune.best("64x64x64", dtype="f16", db=db).family == "sm90"
    assert tiletune.best("64x64x64", kernel=path, db=db).vs_cublas == pytest.approx(20 / 15)


def test_a_kernel_may_be_declared_in_a_program(kernel_file, db, tmp_path):
    kernel = tiletune.Kernel(
        source=tmp_path / "scale.cu",
        entry="scale",
        computes=tiletune.Gemm("f16"),
        arguments=[],
        knobs={"TIME": [30, 10]},
        grid=lambda TIME: TIME,
        block=1,
    )
    (result,) = tiletune.tune("8x8x8", kernel=kernel, db=db).results
    assert (result.family, result.baseline.speedup) == ("scale.cu:scale", 3)
    assert tiletune.best("8x8x8", kernel=kernel, db=db) == result.best


def test_rules_keep_a_config_from_the_compiler_unless_doubted(tune, db):
    deep = 'lambda TIME: {"dtype": "f16", "tile": [128, 128, 64], "stages": TIME // 5}'
    fields = {"describe": deep, "baseline": '{"TIME": 10}', "knobs": '{"TIME": [10, 13, 40]}'}
    assert new(tune(**fields)) == {"rejected": 1, "compile_error": 1, "ok": 1}
    question = {"kernel": "scale.py", "db": db}
    rejected = tiletune.why(knobs={"TIME": 40}, **question)
    assert (rejected.cause, rejected.build, rejected.rule_gap) == ("shared-memory", None, False)
    assert tiletune.why(knobs={"TIME": 13}, **question).rule_gap

    assert new(tune({"validate": False}, **fields)) == {"ok": 1}
    doubted = tiletune.why(knobs={"TIME": 40}, **question)
    assert (doubted.status, doubted.findings[0]["rule"]) == ("ok", "shared-memory")


def test_a_failing_baseline_is_reported_and_the_search_goes_on(tune):
    (result,) = tune(knobs='{"TIME": [13, 20]}', baseline='{"TIME": 13}').results
    assert (result.baseline.status, result.baseline.speedup) == ("compile_error", None)
    assert result.best.config == {"TIME": 20}


def test_a_baseline_that_is_wrong_at_a_later_size_is_reported_so_at_each(kernel_file, db, tmp_path):
    path = kernel_file(block="1")
    (tmp_path / f"wrong-at-32-{load_family(path).config().id}").touch()
    report = tiletune.tune("64", "32", kernel=path, db=db, cpus=2)
    assert [each.baseline.status for each in report.results] == ["wrong_result"] * 2


def test_a_value_with_a_comma_or_a_shift_is_reproduced(tune, cli, db):
    tune(knobs='{"TIME": 13, "ARGS": "float, 4", "TILE": ["1<<4", "1<<5"]}')
    answer = tiletune.why(knobs={"TILE": "1<<5"}, kernel="scale.py", db=db)
    report = cli(*shlex.split(answer.reproduce)[1:], "--json").json
    assert report["results"][0]["configs"] == 1
    failed = tiletune.failures(job=report["job"], db=db)
    assert answer.config_id in [each.config_id for each in failed]


def test_a_failure_is_explained_summarised_reproduced_and_diagnosed(
    tune, cli, db, tmp_path, monkeypatch
):
    assert new(tune(**CRASHES_WITH_A_SHALLOW_ATOM)) == {"fault": 2, "ok": 2}
    (group,) = tiletune.failure_summary(db=db)
    assert group.summary == "All 2 have ATOM_K = 8; no working config does."

    answer = tiletune.why(knobs={"ATOM_K": 8, "STAGES": 3}, kernel="scale.py", db=db)
    assert (answer.stage, answer.nearest.changes) == ("run", {"ATOM_K": 16})
    assert cli(*shlex.split(answer.reproduce)[1:], "--json").json["counts"]["fault"] == 1

    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(f"#!/bin/sh\ncat {Path(__file__).with_name('memcheck_report.txt')}\n")
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    printed = cli("why", answer.config_id, "--diagnose", "--db", db).out
    assert "cleared: SWIZZLE, as it still fails without the swizzle" in printed
    diagnosis = tiletune.why(answer.config_id, db=db).diagnosis
    assert (diagnosis["guilty"], set(diagnosis["cleared"])) == (
        ["ATOM_K"],
        {"SWIZZLE", "STAGES", "size"},
    )
    assert diagnosis["sanitizer"]["source"] == "scale.cu:5"
    assert diagnosis["sanitizer"]["access"] == "Invalid __shared__ read of size 16 bytes"
    assert len(tiletune.leaderboard(top=9, db=db)) == 2


def test_a_compile_error_is_diagnosed_without_a_gpu(tune, db, monkeypatch):
    tune(knobs='{"TIME": [10, 13]}')
    monkeypatch.setattr("tiletune.search.job.spec.target.find_gpus", None)
    answer = tiletune.diagnose(knobs={"TIME": 13}, kernel="scale.py", db=db)
    assert answer.diagnosis["conclusion"] == "The cause lies in TIME = 13: it works with TIME = 10."


def test_a_config_that_a_new_constraint_forbids_no_longer_wins(tune, db):
    tune()
    (result,) = tune(constraints='{"10 races": lambda TIME: TIME != 10}').results
    assert (
        result.best.config == tiletune.best("64", kernel="scale.py", db=db).config == {"TIME": 20}
    )
    assert tiletune.why(knobs={"TIME": 10}, kernel="scale.py", db=db).cause == "constraint"


def test_a_namesake_never_answers_for_another_file(tune, kernel_file, db, tmp_path):
    tune()
    other = tmp_path / "parts/scale.py"
    other.write_text(kernel_file(source='"../scale.cu"', block="lambda: 1").read_text())
    assert "has the same name" in tiletune.tune("64", kernel=other, trials=1, db=db).notes[0]
    with pytest.raises(tiletune.NotFoundError, match=r"those of .*parts/scale\.py"):
        tiletune.best("64", kernel=tmp_path / "scale.py", db=db)


def test_a_module_beside_the_file_travels_and_its_edits_count(tune, tmp_path, db):
    fields = {"grid": "lambda TIME: sizes.grid(TIME)", "after": "import sizes"}
    for times in ("2", "(1 + 2)"):
        (tmp_path / "sizes.py").write_text(f"def grid(time):\n    return {times} * time\n")
        report = tune(**fields)
    assert (new(report), report.results[0].best.time_us) == ({"ok": 3}, 45)


def test_a_config_with_no_source_costs_one_trial_without_validation(db):
    knobs = tiletune.why(knobs={"stages": 3}, family="sm80", db=db).config
    knobs = {**knobs, "tile_k": [16, 64], "tile_m": [48, 128]}
    report = tiletune.tune("64x64x64", family="sm80", knobs=knobs, validate=False, db=db)
    assert (report.state, sum(report.counts.values())) == ("done", 4)
    assert tiletune.why(knobs={"tile_k": 16}, family="sm80", db=db).status == "compile_error"


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")
def test_a_compiler_that_was_killed_counts_against_no_config(tune, db, tmp_path, monkeypatch):
    monkeypatch.setattr("tiletune.evaluator.workers.remote.RETRY_PAUSES_S", (0, 0, 0))
    (short_of_memory := tmp_path / "short-of-memory").touch()
    (nvcc := tmp_path / "nvcc").write_text(
        f'#!/bin/sh\n[ "$1" != --version -a -e {short_of_memory} ] && kill -KILL $$\n'
        f'exec {find_nvcc("nvcc")} "$@"\n'
    )
    nvcc.chmod(0o755)
    fields = {"compiler": f'"{nvcc}"', "knobs": '{"TIME": [41]}'}
    assert new(tune(**fields)) == {"compile_error": 1}
    assert [failure.cause for failure in tiletune.failures(db=db)] == ["host-fault"]

    short_of_memory.unlink()
    assert new(tune(**fields)) == {"ok": 1}
    assert tiletune.failures(db=db) == []


def test_a_wrong_binary_stays_out_after_a_rename_until_its_job_is_withdrawn(
    kernel_file, db, tmp_path
):
    wrong = stand_in.ACTS.index("wrong")
    path = kernel_file(block=f"lambda TIME, m: 1 + {wrong} * (TIME != 20 and m == 8)")
    wrong_job = tiletune.tune("8", kernel=path, db=db, cpus=2).job
    source = tmp_path / "scale.cu"
    source.write_text(source.read_text().replace("out", "result"))
    (size,) = tiletune.tune("64", kernel=path, db=db, cpus=2).results
    assert (size.best.config, size.baseline.status) == ({"TIME": 20}, "wrong_result")
    assert tiletune.best("64", kernel=path, db=db).config == {"TIME": 20}
    tiletune.withdraw(wrong_job, db=db)
    assert tiletune.best("64", kernel=path, db=db).config == {"TIME": 10}
    (size,) = tiletune.tune("64", kernel=path, db=db, cpus=2).results
    assert (size.best.config, size.best.timed_in) == ({"TIME": 10}, "final")
