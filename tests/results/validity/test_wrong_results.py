"""A wrong result sticks to its binary. The times are MADE UP."""

import json

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine import location
from tiletune.model.outcomes.outcome import Build, Failure, Final, Status, Timing
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.layer import Layer
from tiletune.results.validity.versions import compiled_hashes
from tiletune.runtime import stored_tables

FAST, SLOW = SM90.config(tile_n=128), SM90.config()
WRONG = Failure(Status.WRONG_RESULT, "wrong-values", "D[3, 5] is 7, not 8.", "mend it")
OTHER_M = "24x512x512"


def tune(db, shape=SHAPE):
    with made_up_job(db, shape) as job:
        job.measured(FAST, 5)
        job.measured(SLOW, 9)
        job.final((20,) * 21, {FAST: 5, SLOW: 9})


def fail(db, shape):
    with made_up_job(db, shape) as job:
        job.failed(FAST, WRONG)
    return job.writer.job


def ranked(db, shape=SHAPE):
    return [each.config_id for each in tiletune.leaderboard(shape, top=999, db=db)]


@pytest.mark.parametrize("wrong_at", [SHAPE, OTHER_M])
def test_a_later_pass_does_not_erase_it_and_a_withdrawal_does(any_db, wrong_at):
    job = fail(any_db, wrong_at)
    tune(any_db)
    tune(any_db)
    assert ranked(any_db) == [SLOW.id]
    assert [(f.config_id, f.status) for f in tiletune.failures(db=any_db)] == [
        (FAST.id, "wrong_result")
    ]
    answer = tiletune.why(FAST.id, shape=SHAPE, db=any_db)
    assert (answer.status, answer.shape, answer.job) == ("wrong_result", wrong_at, job)
    tiletune.withdraw(job, db=any_db)
    assert set(ranked(any_db)) == {FAST.id, SLOW.id}
    assert tiletune.failures(db=any_db) == []


def test_withdrawing_one_of_two_leaves_the_other(db):
    fail(db, SHAPE)
    tune(db)
    tiletune.withdraw(fail(db, SHAPE), db=db)
    assert [each.job for each in tiletune.failures(db=db)] == [1]
    assert ranked(db) == [SLOW.id]


def test_no_prediction_or_export_has_it(db, cli, tmp_path):
    tune(db)
    # A taller size would borrow it with other edges, as another binary.
    assert FAST.id in ranked(db, "128x512x576")
    fail(db, "24x64x64")
    assert FAST.id not in ranked(db, "128x512x576")
    (layer,) = tiletune.export_bundle(tmp_path / "bundle", db=db).layers
    assert [span.config_id for span in layer.spans] == [SLOW.id]
    tiletune.export_kernel(tmp_path / "table.json", db=db)
    assert json.loads((tmp_path / "table.json").read_text())["entries"][0]["config_id"] == SLOW.id
    assert tiletune.export_kernel(tmp_path / "k.cu", shape=SHAPE, db=db).config_ids == [SLOW.id]
    for naming in (["--config", FAST.id], ["--set", "tile_n=128"]):
        ran = cli("export", "kernel", tmp_path / "wrong.cu", *naming, "--db", db)
        assert ran.status == 2
        assert "wrong result at 24x64x64 bf16 in job 2" in ran.err
        assert WRONG.reason in ran.err
    assert not (tmp_path / "wrong.cu").exists()


@pytest.mark.parametrize("narrowing", [{}, {"shape": SHAPE}, {"job": 1}, {"top": 2}])
def test_it_travels_with_any_export_of_its_timings(db, tmp_path, narrowing):
    tune(db)
    fail(db, OTHER_M)
    tiletune.export_results(tmp_path / "out.tiletune", db=db, **narrowing)
    tiletune.import_results(tmp_path / "out.tiletune", db=tmp_path / "other.db")
    assert ranked(tmp_path / "other.db") == [SLOW.id]


@pytest.mark.parametrize("into_the_wrong_side", [True, False])
def test_an_import_of_a_later_pass_does_not_erase_it(db, tmp_path, into_the_wrong_side):
    fail(db, SHAPE)
    tune(other := tmp_path / "other.db")
    source, target = (other, db) if into_the_wrong_side else (db, other)
    tiletune.import_results(source, db=target)
    assert ranked(target) == [SLOW.id]
    assert [each.config_id for each in tiletune.failures(db=target)] == [FAST.id]


def test_it_holds_for_another_config_with_the_same_binary_and_not_for_a_mended_one(db):
    with made_up_job(db) as job:
        job.measured(FAST, 5, f"{job.fingerprint(FAST)}:mended")
        job.measured(SLOW, 4, f"{job.fingerprint(SLOW)}:wrong")
        job.writer.add_failure(job.scope, FAST, "older:wrong", WRONG)
    assert ranked(db) == [FAST.id]


def test_unchanged_binaries_of_its_job_do_not_hide_that_it_was_mended(db):
    others = [SM90.config(cta_group=group) for group in (1, 2, 3)]
    with made_up_job(db) as job:
        job.writer.add_failure(job.scope, FAST, "older:before_the_fix", FAULT)
        for config in others:
            job.writer.add_failure(job.scope, config, "older:binary", FAULT)
            job.compiled(config)
    assert {each.config_id for each in tiletune.failures(db=db)} == {each.id for each in others}


@pytest.mark.parametrize("wrong_at", [SHAPE, OTHER_M])
def test_after_a_withdrawal_it_leads_a_final_that_it_was_kept_from(any_db, wrong_at):
    wrong_job = fail(any_db, wrong_at)
    with made_up_job(any_db) as job:
        job.measured(FAST, 5)
        job.measured(SLOW, 9)
        job.final((20,) * 21, {SLOW: 9})
    tiletune.withdraw(wrong_job, db=any_db)
    assert ranked(any_db) == [FAST.id, SLOW.id]


def tune_with_binaries(db):
    with made_up_job(db) as job:
        versions = {config: f"{job.fingerprint(config)}:of_{config.id}" for config in (FAST, SLOW)}
        job.measured(FAST, 5, versions[FAST])
        job.measured(SLOW, 9, versions[SLOW])
        build = Build("NVRTC", 168, 0, 1024, f"of_{FAST.id}")
        job.writer.add_build(job.any_problem, FAST, job.fingerprint(FAST), build)
        final = Final(None, {FAST.id: Timing((5,) * 21), SLOW.id: Timing((9,) * 21)})
        job.writer.add_final(job.scope, final, {c.id: version for c, version in versions.items()})


def fail_as_another_config(db):
    with made_up_job(db, OTHER_M) as job:
        job.writer.add_failure(job.scope, SM90.config(stages=3), f"other:of_{FAST.id}", WRONG)


def test_another_configs_wrong_result_bars_a_shipped_binary(db, tmp_path, monkeypatch):
    tune_with_binaries(shipped := tmp_path / "shipped.sqlite")
    monkeypatch.setattr(location, "SHIPPED_FILE", shipped)
    monkeypatch.setattr(stored_tables, "verified_cubin", lambda *_: b"cubin")
    fail_as_another_config(db)
    assert ranked(db) == [SLOW.id]
    table, _ = stored_tables.look_up(Layer(512, 512, Dense()), STAND_IN, db)
    assert list(table.kernels) == [SLOW.id]


def test_another_configs_wrong_result_travels_with_its_binary(any_db, tmp_path):
    tune_with_binaries(any_db)
    fail_as_another_config(any_db)
    tiletune.export_results(tmp_path / "out.tiletune", db=any_db, job=1)
    tiletune.import_results(tmp_path / "out.tiletune", db=tmp_path / "other.db")
    assert ranked(tmp_path / "other.db") == [SLOW.id]


def test_an_untimed_config_with_a_wrong_binary_is_not_predicted_or_exported(db, tmp_path):
    tune(db)
    predicted = tiletune.best("512x512x576", db=db)
    (binary,) = compiled_hashes(
        SM90.kernel(SM90.config(**predicted.config), "sm90", Dense()), "sm90"
    )
    with made_up_job(db, OTHER_M) as job:
        job.writer.add_failure(job.scope, SM90.config(stages=3), f"other:{binary}", WRONG)
    assert tiletune.best("512x512x576", db=db).config_id != predicted.config_id
    with pytest.raises(tiletune.InputError, match="wrong result"):
        tiletune.export_kernel(tmp_path / "k.cu", knobs=predicted.config, family="sm90", db=db)


def test_one_from_the_first_release_holds_until_its_own_size_passes(db, tmp_path):
    """That release named no binary, so nothing else shows that today's is mended."""
    with made_up_job(db, OTHER_M) as job:
        job.writer.add_failure(job.scope, FAST, "released", WRONG)
        job.measured(FAST, 5, "released")
    tune(db)
    assert ranked(db) == [SLOW.id]
    assert tiletune.why(FAST.id, shape=SHAPE, db=db).status == "wrong_result"
    with pytest.raises(tiletune.InputError, match="wrong result"):
        tiletune.export_kernel(tmp_path / "k.cu", config_id=FAST.id, db=db)
    tune(db, OTHER_M)
    assert ranked(db) == [FAST.id, SLOW.id]


def test_it_holds_for_its_source_after_a_rename(db):
    """Another compiler built that source into the binary that was timed, and that is today's."""
    with made_up_job(db) as job:
        job.writer.add_failure(job.scope, FAST, "older:by_another_compiler", WRONG)
        job.measured(FAST, 5, "older:binary")
        job.compiled(FAST)
        job.measured(SLOW, 9)
    assert ranked(db) == [SLOW.id]


def test_a_long_ranking_leaves_out_every_wrong_config(any_db):
    """The first few are looked up one by one, and the rest all at once."""
    configs = [SM90.config(cta_group=n) for n in range(1, 21)]
    with made_up_job(any_db, OTHER_M) as job:
        for config in configs[::2]:
            job.failed(config, WRONG)
    with made_up_job(any_db, SHAPE) as job:
        for time_us, config in enumerate(configs, 5):
            job.measured(config, time_us)
    assert ranked(any_db) == [config.id for config in configs[1::2]]
