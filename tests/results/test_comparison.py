"""Comparisons and assessments, of MADE-UP times unless they are shipped."""

from dataclasses import replace

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine.location import SHIPPED
from tiletune.model.gpu import GpuModel
from tiletune.model.outcomes.outcome import Status
from tiletune.results.comparison import compare

FAST, SLOW, UNRACED, CRASHED, ELSEWHERE = (SM90.config(stages=n) for n in range(2, 7))
OTHER_SHAPE = "64x64x64"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    db = tmp_path_factory.mktemp("comparison") / "tiletune.db"
    with made_up_job(db) as job:
        for config, time_us in {FAST: 10, SLOW: 11, UNRACED: 12}.items():
            job.measured(config, time_us)
        job.failed(CRASHED, replace(FAULT, status=Status.TIMEOUT))
        job.final((10,) * 21, {FAST: 16, SLOW: 20})
    with made_up_job(db, OTHER_SHAPE) as job:
        job.measured(ELSEWHERE, 2)
        job.measured(FAST, 3)
    return db


@pytest.mark.parametrize(
    ("second", "shapes", "speedup", "timed_in", "places"),
    [
        (SLOW, [], 1.25, "final", [SHAPE, SHAPE]),
        (UNRACED, [], 1.2, "search", [SHAPE, SHAPE]),
        (CRASHED, [], None, None, [SHAPE, SHAPE]),
        (ELSEWHERE, [], 2 / 3, "search", [OTHER_SHAPE, OTHER_SHAPE]),
        (ELSEWHERE, [SHAPE, OTHER_SHAPE], None, None, [SHAPE, OTHER_SHAPE]),
    ],
)
def test_only_times_of_one_kind_and_size_are_compared(
    store, second, shapes, speedup, timed_in, places
):
    found = compare(FAST.id, second.id[:8], shapes=shapes, db=store)
    assert (found.speedup, found.timed_in) == (speedup, timed_in)
    assert [found.first.shape, found.second.shape] == places
    assert found.differences == {"stages": (2, second.knobs["stages"])}


def test_the_command_prints_both_and_refuses_what_it_cannot_answer(store, cli):
    printed = " ".join(cli("compare", SLOW.id, FAST.id, "--db", store).out.split())
    assert "µs in the final 20.00 16.00" in printed and "stages 3 2" in printed
    assert f"{FAST.id} took 16.00 µs and {SLOW.id} took 20.00 µs, 25.0% longer" in printed
    assert cli("compare", FAST.id, SLOW.id, "--db", store, "--json").json["speedup"] == 1.25
    with pytest.raises(tiletune.NotFoundError, match="no outcome for 64x64x64"):
        compare(FAST.id, SLOW.id, shapes=[OTHER_SHAPE], db=store)
    with pytest.raises(tiletune.InputError, match="not 3"):
        compare(FAST.id, SLOW.id, shapes=[SHAPE] * 3, db=store)


def remarks(config_id, **question):
    found = tiletune.why(config_id, **question).assessment
    return {each["topic"]: each["message"] for each in found}


def test_why_says_how_a_timing_stands_and_what_limits_it(store, cli):
    said = remarks(FAST.id, shape=SHAPE, db=store)
    assert said["baseline"].startswith("It takes 60.0% longer than cuBLAS, which took 10.00 µs")
    assert "only in the search" in remarks(UNRACED.id, db=store)["baseline"]
    assert remarks(CRASHED.id, db=store) == {}
    assert "60.0% longer" in cli("why", FAST.id, "--shape", SHAPE, "--db", store).out


def test_a_small_tile_and_idle_sms_are_named(db):
    config = SM90.config(tile_m=64, tile_n=64, atom_layout="1x1x1")
    gpu = replace(STAND_IN, model=GpuModel("Made-up GPU", 100, 1000, 100_000))
    with made_up_job(db, "640x704x1000", gpu) as job:
        job.measured(config, 10)
    said = remarks(config.id, db=db)
    assert "110 tiles take 2 waves of 100 SMs, with 10 in the last" in said["waves"]
    assert "work for 55%" in said["waves"]
    # Each of the 110 tiles loads 128 rows of 2,000 B.
    assert "load 28.2 MB into shared memory at 2.8 TB/s" in said["tile"]


def test_a_swapped_tile_is_assessed_as_launched(db):
    config = SM90.config(swap_ab="yes", tile_m=64, tile_n=128, atom_layout="1x1x1")
    gpu = replace(STAND_IN, model=GpuModel("Made-up GPU", 132, 1000, 100_000))
    with made_up_job(db, "960x512x8192", gpu) as job:
        job.measured(config, 40)
    said = remarks(config.id, db=db)
    assert "Its 80 tiles are less than one wave" in said["waves"]
    assert "With 96x64 tiles" in said["tile"]


def test_real_sizes_are_bound_by_what_their_shapes_suggest():
    def topics(shape):
        winner = tiletune.best(shape, db=SHIPPED)
        return remarks(winner.config_id, shape=shape, db=SHIPPED).keys()

    assert topics("16x6144x4096") & {"memory", "compute", "power"} == {"memory"}
    assert topics("8192x8192x8192") & {"memory", "compute", "power"} == {"compute", "power"}
