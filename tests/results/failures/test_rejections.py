import csv
import random
import sqlite3
from contextlib import closing
from itertools import product

import pytest

import tiletune
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.cute import rules
from tiletune.db.records import StoredKernel
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import make_config
from tiletune.model.outcomes.outcome import Build, Failure, Rejection, Status, Timing
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.kinds.dense import Dense

TOO_DEEP, SOUND = SM90.config(stages=9), SM90.config(stages=3)
CHOICES = {
    "tile_m": (64, 128, 192, 256),
    "tile_n": (96, 128, 256),
    "atom_layout": ("1x1x1", "2x1x1", "3x1x1"),
    "stages": (3, 5, 7, 9),
}


def listed(db, **question):
    return [(f.config_id, f.cause, f.reason, f.fix) for f in tiletune.failures(db=db, **question)]


def judged_one_by_one(choices):
    for values in product(*choices.values()):
        config = SM90.config(**dict(zip(choices, values, strict=True)))
        if failure := rejection_of(SM90, config, "sm90", Dense(), None):
            yield config.id, failure.cause, failure.reason, failure.fix


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_spaces_answer_as_the_rules_do_for_each_config_once(any_db, tmp_path, seed):
    draw, expected, other = random.Random(seed), set(), tmp_path / "other.db"
    for db in (any_db, any_db, any_db, other):
        choices = {name: draw.sample(each, len(each) - 1) for name, each in CHOICES.items()}
        own = set(judged_one_by_one(choices))
        with made_up_job(db) as job:
            added = job.screened(Space.of(SM90, {**SM90.config().knobs, **choices}))
        assert added == len(own if db == other else own - expected)
        expected |= own
    assert tiletune.import_results(other, db=any_db).added["failures"] == added
    assert tiletune.import_results(other, db=any_db).already_there["failures"] == added
    assert sorted(listed(any_db)) == sorted(expected)
    assert tiletune.jobs(db=any_db)[0].counts["rejected"] == len(listed(any_db, job=4)) == added
    assert sum(group.count for group in tiletune.failure_summary(db=any_db)) == len(expected)
    for config_id, cause, reason, _ in draw.sample(sorted(expected), 5):
        answer = tiletune.why(config_id[:7], db=any_db)
        assert (answer.config_id, answer.cause, answer.reason) == (config_id, cause, reason)
    tiletune.export_results(tmp_path / "all.csv", db=any_db)
    with (tmp_path / "all.csv").open(newline="") as file:
        rows = [(r["config_id"], r["cause"], r["reason"], r["fix"]) for r in csv.DictReader(file)]
    assert sorted(rows) == sorted(expected)
    with pytest.raises(tiletune.InputError, match="more than one"):
        firsts = [each[0][0] for each in expected]
        tiletune.why(max(firsts, key=firsts.count), db=any_db)


def rejected_by(job, config, rule, version=1, edition="", defaults=SM90.fixed_defaults):
    failure = Failure(Status.REJECTED, rule, "As it was then.", "None.")
    values = {name: [value] for name, value in config.knobs.items()}
    rejections = Rejections.of(config.family, values, defaults, [Rejection(0, config.id, failure)])
    job.writer.add_rejections(job.any_problem, rejections, version, edition)


def test_only_what_a_changed_rule_rejected_is_judged_again(db):
    kept = SM90.config(tile_m=512, tile_n=64)
    with made_up_job(db) as job:
        rejected_by(job, SOUND, "splits-not-resident")
        rejected_by(job, TOO_DEEP, "splits-not-resident")
        rejected_by(job, kept, "tma-box-too-large")
    today = {config_id: (cause, reason) for config_id, cause, reason, _ in listed(db)}
    assert today.keys() == {TOO_DEEP.id, kept.id}
    assert today[kept.id] == ("tma-box-too-large", "As it was then.")
    assert today[TOO_DEEP.id][0] == tiletune.why(TOO_DEEP.id, db=db).cause == "shared-memory"
    freed = tiletune.why(SOUND.id, db=db)
    assert (freed.status, freed.config) == ("untried", SOUND.knobs)
    assert "Job 1 rejected it (splits-not-resident)" in freed.reason
    assert [reason for _, _, reason, _ in listed(db, job=1)] == ["As it was then."] * 3

    with made_up_job(db) as job:
        job.rejected(kept)
    assert sorted((f.job, f.config_id) for f in tiletune.failures(db=db)) == [
        (1, TOO_DEEP.id),
        (2, kept.id),
    ]


def test_a_config_that_fits_now_that_staging_shrinks_is_no_longer_rejected(db):
    config = SM90.config(tile_n=192, stages=5)
    with made_up_job(db) as job:
        rejected_by(job, config, "shared-memory", version=3)
    assert tiletune.why(config.id, db=db).status == "untried"


def test_a_users_constraint_outlives_its_file_and_the_rules_but_not_an_edit(db, monkeypatch):
    config = make_config("gone.py", {"BLOCK": 64}, {})

    def record(edition):
        files = {"/no/such/gone.cu": "digest"}
        return StoredKernel("/no/such/gone.py", "f", edition, files, {"BLOCK": [64]}, {"BLOCK": 64})

    with made_up_job(db, kernel="gone.py") as job:
        job.writer.set_kernel(job.any_problem, record("first"))
        rejected_by(job, config, "constraint", edition="first", defaults={})
        job.measured(config, 10, version="f")
    monkeypatch.setattr(rules, "RULES_VERSION", rules.RULES_VERSION + 1)
    assert listed(db) == [(config.id, "constraint", "As it was then.", "None.")]
    assert tiletune.why(config.id, db=db).cause == "constraint"
    with pytest.raises(tiletune.NotFoundError):
        tiletune.best(SHAPE, kernel="gone.py", db=db)

    with made_up_job(db, kernel="gone.py") as job:
        job.writer.set_kernel(job.any_problem, record("second"))
    assert (listed(db), len(listed(db, job=1))) == ([], 1)
    assert tiletune.best(SHAPE, kernel="gone.py", db=db).config_id == config.id


def test_an_export_keeps_the_rejections_that_were_asked_for(db, tmp_path):
    with made_up_job(db) as job:
        job.rejected(TOO_DEEP)
        job.measured(SOUND, 10)
    for options, count in (({}, 1), ({"family": "sm90", "job": 1}, 1), ({"top": 1}, 0)):
        assert tiletune.export_results(tmp_path / "x", db=db, **options).counts["failures"] == count
    with pytest.raises(tiletune.NotFoundError):
        tiletune.export_results(tmp_path / "x", db=db, family="sm80")


@pytest.mark.parametrize(
    "damage",
    ["verdicts = substr(verdicts, 1, 60)", "verdicts = ''", "space = '{}'", "counts = '{}'"],
)
def test_damaged_rejections_are_named_and_never_imported(db, tmp_path, damage):
    with made_up_job(db) as job:
        job.rejected(TOO_DEEP)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(f"UPDATE screenings SET {damage}")
    with pytest.raises(tiletune.InputError, match="rejections of job 1 are damaged"):
        tiletune.failures(db=db)
    with pytest.raises(tiletune.InputError, match="damaged"):
        tiletune.import_results(db, db=tmp_path / "new.db")
    assert tiletune.jobs(db=tmp_path / "new.db") == []


def test_a_default_space_and_a_jobs_trials_take_under_a_megabyte_with_the_log(db):
    space, draw, peak = Space.of(SM90, {}), random.Random(0), 0
    with made_up_job(db) as job:
        assert job.screened(space) > 100_000
        for index in draw.sample(range(space.size), 256):
            config, timing = space.config(index), Timing(tuple(draw.random() for _ in range(11)))
            version, build = "f" * 32, Build("NVRTC 13.0", 168, 0, 1024, "b" * 32)
            with job.writer.batch():
                job.writer.add_build(job.any_problem, config, version, build)
                job.writer.add_measurement(job.scope, config, f"{version}:{version}", timing)
            peak = max(peak, sum(path.stat().st_size for path in db.parent.glob(f"{db.name}*")))
    assert peak < 1_000_000
