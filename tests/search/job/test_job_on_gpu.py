import pytest

import tiletune
from tests.support.planted import EXPECTED, PlantedFamily

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("shared_ray")]


def test_planted_kernels_get_their_status(db):
    family = PlantedFamily()
    tiletune.tune("256x256x4096", family=family, strategy="exhaustive", deadline_s=2, db=db)
    answers = {v: tiletune.why(family.config(variant=v).id, db=db) for v in EXPECTED}
    assert {variant: answer.status for variant, answer in answers.items()} == EXPECTED
    evidence = answers["one_wrong_element"].evidence
    assert (evidence["count"], evidence["first"], evidence["tile"]) == (1, [37, 70], [2, 4])
    assert answers["write_past_output"].evidence["first_offset"] == 256 * 256
    assert answers["unwritten_element"].cause == "unwritten"
    assert answers["write_into_input"].cause == "input-changed"


def test_winner_is_timed_beside_cublas(db):
    report = tiletune.tune("1024x1024x1024", trials=6, knobs={"tile_k": 64, "swizzle": 128}, db=db)
    winner = tiletune.best("1024x1024x1024", db=db)
    assert report.counts["ok"] == 6
    assert winner == report.results[0].best
    assert (winner.timed_in, winner.samples) == ("final", 21)
    assert winner.vs_cublas == pytest.approx(winner.cublas_us / winner.time_us)


def test_a_job_ranks_its_finalists_by_energy(db):
    knobs = {"tile_k": 64, "swizzle": 128}
    report = tiletune.tune("2048x2048x2048", trials=4, knobs=knobs, objective="energy", db=db)
    ranked = tiletune.leaderboard("2048x2048x2048", top=8, objective="energy", db=db)
    assert ranked[0] == report.results[0].best
    joules = [each.energy_j for each in ranked]
    assert joules == sorted(joules)
    # Tens of microseconds at hundreds of watts.
    assert 1e-3 < joules[0] < 0.2 and 1e-3 < ranked[0].cublas_energy_j < 0.2
    assert ranked[0].in_context and ranked[0].back_to_back_us > 0
