import subprocess
import sys
from dataclasses import replace

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.model.outcomes.outcome import Failure, Status

A, B, C, D = (SM90.config(cta_group=group) for group in (1, 2, 3, 4))


def order(db):
    return [result.config_id for result in tiletune.leaderboard(SHAPE, top=1000, db=db)]


@pytest.fixture
def after_a_final(db):
    with made_up_job(db) as job:
        for config, time_us in ((A, 10), (B, 11), (C, 12)):
            job.measured(config, time_us)
        job.final((15,), {A: 14, B: 13})


def test_the_final_decides_though_its_times_are_longer(after_a_final, cli, db):
    assert order(db) == [B.id, A.id, C.id]
    answer = cli("best", "--shape", SHAPE, "--db", db, "--json").json
    assert answer["config_id"] == B.id
    assert answer["config"] == B.knobs
    assert (answer["match"], answer["time_us"], answer["cublas_us"]) == ("measured", 13, 15)
    assert answer["tflops"] == pytest.approx(2 * 512**3 / 13e6)
    assert len(cli("best", "--shape", SHAPE, "--top", 2, "--db", db, "--json").json) == 2
    table = cli("best", "--top", 3, "--db", db).out
    assert table.index(B.id) < table.index("1.154") < table.index(A.id) < table.index(C.id)


@pytest.mark.parametrize(("time_us", "place"), [(9, 0), (10.5, 2)])
def test_a_stopped_job_leads_only_if_it_beat_every_finalist(after_a_final, db, time_us, place):
    with made_up_job(db) as job:
        job.measured(D, time_us)
    assert order(db).index(D.id) == place


def test_a_winner_that_later_fails_is_gone(after_a_final, db):
    with made_up_job(db) as job:
        job.failed(B, Failure(Status.WRONG_RESULT, "wrong-values", "Wrong.", "mend it"))
    assert order(db) == [A.id, C.id]


def test_results_for_other_source_come_last_and_are_marked(db):
    with made_up_job(db) as job:
        job.measured(A, 1, version="older")
        assert tiletune.best(SHAPE, db=db).match == "stale"
        job.measured(B, 2)
    listed = [(each.config_id, each.match) for each in tiletune.leaderboard(top=9, db=db)]
    assert listed == [(B.id, "measured"), (A.id, "stale")]
    assert "tiletune refresh" in tiletune.best(SHAPE, db=db).command


def test_a_long_ranking_is_whole(db):
    configs = [SM90.config(cta_group=group) for group in range(1, 71)]
    with made_up_job(db) as job:
        for config in configs:
            job.measured(config, 10)
    assert order(db) == [config.id for config in configs]


def test_gpu_models_are_kept_apart(db):
    for name, config in (("Card H1", A), ("Card H1 PCIe", B)):
        with made_up_job(
            db, gpu=replace(STAND_IN, model=replace(STAND_IN.model, name=name))
        ) as job:
            job.measured(config, 10)
    assert tiletune.best(SHAPE, gpu="pcie", db=db).config_id == B.id
    assert tiletune.best(SHAPE, gpu="card h1", db=db).config_id == A.id
    with pytest.raises(tiletune.InputError, match="several GPU models"):
        tiletune.best(SHAPE, db=db)
    with pytest.raises(tiletune.NotFoundError):
        tiletune.best(SHAPE, gpu="%", db=db)


@pytest.mark.parametrize("other", [["--shape=512x512x256"], [f"--shape={SHAPE}", "--dtype=f16"]])
def test_another_problem_has_no_measured_answer(after_a_final, cli, db, other):
    assert cli("best", *other, "--db", db, "--json").json["match"] == "predicted"


def test_with_no_answer_it_says_what_there_is(after_a_final, cli, db):
    ran = cli("best", "--dtype=f16", "--db", db)
    assert ran.status == 1
    assert f"it has {SHAPE} bf16" in ran.err


@pytest.mark.parametrize(
    ("cublas_us", "verdict", "words"),
    [
        ((110,), "faster", "10.0% faster than cuBLAS"),
        ((745,), "faster", "7.45 times as fast as cuBLAS"),
        ((100.5,), "within noise", "Within noise of cuBLAS"),
        ((80, 95, 104, 115, 130), "within noise", "Within noise of cuBLAS"),
        ((80,), "slower", "cuBLAS wins by 25.0%"),
        (None, None, "no ratio"),
    ],
)
def test_best_says_how_it_stands_to_cublas(cli, db, cublas_us, verdict, words):
    with made_up_job(db) as job:
        job.measured(A, 90)
        job.final(cublas_us, {A: 100})
    answer = tiletune.best(SHAPE, db=db)
    assert (answer.verdict, answer.timed_in) == (verdict, "final")
    assert words in cli("best", "--db", db).out


@pytest.mark.parametrize(
    ("shape", "dtype", "floor_us"),
    [
        # The stand-in has 4 SMs at 4,000 MHz, and moves 1,000 GB/s.
        (SHAPE, "bf16", 2 * 512**3 / (4096 * 4 * 4000)),
        (SHAPE, "tf32", 2 * 512**3 / (2048 * 4 * 4000)),
        ("1x512x512", "bf16", 2 * (512 * 512 + 512 + 512) / 1e6),
    ],
)
def test_the_roofline_is_the_slower_of_arithmetic_and_memory(db, shape, dtype, floor_us):
    with made_up_job(db, shape, dtype=dtype) as job:
        job.measured(A, 10)
    assert tiletune.best(shape, dtype=dtype, db=db).vs_roofline == pytest.approx(floor_us / 10)


def test_variants_of_one_shape_are_kept_apart(cli, db):
    variants = [{}, {"batch": 4}, {"a_major": "m"}, {"b_major": "n"}, {"epilogue": "bias"}]
    for time_us, variant in enumerate(variants, start=1):
        with made_up_job(db, **variant) as job:
            job.measured(A, time_us)
    for time_us, variant in enumerate(variants, start=1):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in variant.items()]
        answer = cli("best", "--shape", SHAPE, *options, "--db", db, "--json").json
        assert answer["time_us"] == time_us
        assert answer.items() >= variant.items()
    assert tiletune.best(SHAPE, batch=4, db=db).tflops == pytest.approx(4 * 2 * 512**3 / 2e6)
    assert len(tiletune.leaderboard(db=db)) == len(variants)
    assert [r.time_us for r in tiletune.leaderboard(b_major="n", db=db)] == [4]


def test_asking_creates_no_database(cli, db):
    assert cli("best", "--shape", SHAPE, "--db", db).status == 1
    assert cli("jobs", "--db", db, "--json").json == []
    assert not db.exists()


def test_best_imports_nothing_heavy(after_a_final, db):
    command = [sys.executable, "-X", "importtime", "-m", "tiletune", "best", "--db", db]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"ray", "optuna", "cupy", "numpy", "alembic"}
    # With cuda-bindings 12.9, Python itself imports the empty namespace `cuda` as it starts.
    assert not [name for name in imported if name.startswith("cuda.")]


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        (["--shape=3072x3072x614", "--dtype=tf32", "--b-major=n"], "wgmma-needs-k-major"),
        (["--shape=3072x3072x614", "--dtype=tf32", "--gpu=H100"], "tma-row-pitch"),
    ],
)
def test_a_size_that_no_kernel_takes_is_answered_with_the_reason(cli, db, options, rule):
    ran = cli("best", *options, "--db", db)
    assert ran.status == 1
    assert "no built-in kernel takes 3072x3072x614 tf32" in ran.err
    assert f"Rule: {rule}." in ran.err


def test_a_size_that_only_the_second_family_takes_is_left_to_tune(db):
    with pytest.raises(tiletune.NotFoundError, match="run `tiletune tune` first"):
        tiletune.best("3072x3072x614", db=db)
