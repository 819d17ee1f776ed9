"""Energy, and what a final measures beside the time. The GPU is a STAND-IN."""

import csv
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import tiletune
from tests.support.stand_in import BACK_TO_BACK, CUBLAS_US, ScriptedFamily
from tiletune.kernels import FAMILIES
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.tune import enqueue

SHAPE, TIMES = "64x64x64", [100, 102, 104]


@pytest.fixture(autouse=True)
def scripted_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, "scripted", ScriptedFamily())


def test_a_finished_search_gets_a_new_final_for_energy_but_only_once(scripted, db, cli, tmp_path):
    fastest = scripted(time=TIMES).results[0].best
    assert (fastest.back_to_back_us, fastest.energy_j) == (BACK_TO_BACK * fastest.time_us, None)
    assert fastest.cublas_back_to_back_us == BACK_TO_BACK * CUBLAS_US
    with pytest.raises(tiletune.NotFoundError, match="tune --objective energy"):
        tiletune.best(SHAPE, objective="energy", db=db)

    for _ in range(2):
        report = scripted(time=TIMES, objective="energy")
    frugal = tiletune.best(SHAPE, objective="energy", db=db)
    assert (report.counts["ok"], report.results[0].best) == (0, frugal)
    assert frugal.config["time"] == 104 and frugal.cublas_energy_j
    with closing(sqlite3.connect(db)) as connection:
        assert connection.execute("SELECT count(*) FROM finals").fetchone() == (2,)

    plain = tiletune.best(SHAPE, db=db)
    assert plain.config_id == fastest.config_id and plain.energy_j > frugal.energy_j
    listed = cli("best", "--objective", "energy", "--top", 3, "--db", db, "--json").json
    assert [each["config"]["time"] for each in listed] == TIMES[::-1]
    printed = cli("best", "--db", db).out
    assert f"{1000 * plain.energy_j:.3f} mJ" in printed and "Back to back it took 112.50" in printed

    tiletune.export_results(tmp_path / "all.csv", db=db)
    first = next(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    assert (float(first["energy_j"]), first["back_to_back_us"]) == (plain.energy_j, "112.5")


def test_a_queued_job_keeps_its_objective(scripted, db):
    spec = JobSpec([Size(SHAPE)], family="scripted", objective="Energy", trials=1, cpus=2)
    job = enqueue(replace(spec, knobs={"act": "sound"}), db)
    assert tiletune.resume(job, db=db).results[0].best.energy_j
    assert tiletune.jobs(db=db)[0].request["objective"] == "energy"


def test_without_a_counter_the_job_fails_before_it_searches(scripted, db, tmp_path, cli):
    (tmp_path / "no-energy-counter").touch()
    with pytest.raises(tiletune.TiletuneError, match="NVML has no energy counter for Stand-in"):
        scripted(objective="energy")
    assert not tiletune.jobs(db=db)[0].counts["ok"]
    for command in ("tune", "best"):
        ran = cli(command, "--shape", SHAPE, "--objective", "power", "--db", db)
        assert ran.status == 2 and "choose from time, energy" in ran.err


def as_if_of_an_earlier_version(db):
    with closing(sqlite3.connect(db)) as connection, connection:
        for table in ("measurements", "finals", "retimings"):
            connection.execute(f"UPDATE {table} SET in_context = NULL")


def test_a_job_times_earlier_back_to_back_leaders_again_in_context(scripted, db):
    scripted(time=TIMES)
    as_if_of_an_earlier_version(db)
    # It is too slow for a cut-off that the old times set.
    assert scripted(time=[100, 125]).results[0].best.in_context
    ranked = tiletune.leaderboard(SHAPE, top=9, db=db)
    assert [each.config["time"] for each in ranked] == [*TIMES, 125]
    assert {(each.in_context, each.timed_in) for each in ranked} == {(True, "final")}


def test_a_refresh_adds_what_a_size_lacks_and_keeps_its_energy(scripted, db):
    scripted(time=TIMES)
    frugal = tiletune.refresh(objective="energy", cpus=2, db=db).results[0].best
    assert frugal.config["time"] == 104
    assert not tiletune.refresh(objective="energy", cpus=2, db=db).results
    as_if_of_an_earlier_version(db)
    fastest = tiletune.refresh(cpus=2, db=db).results[0].best
    assert fastest.config["time"] == 100 and fastest.in_context and fastest.energy_j
