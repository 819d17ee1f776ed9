"""When shipped results answer. But for the last tests, both stores hold MADE-UP times."""

from dataclasses import replace

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import FAULT, SHAPE, SM90, made_up_job
from tiletune.db.engine import location, revisions
from tiletune.db.engine.database import reading
from tiletune.db.engine.location import SHIPPED
from tiletune.db.schema import tables
from tiletune.kernels import FAMILIES
from tiletune.model.errors import InputError, NotFoundError
from tiletune.results.validity import verified_cubins

WINNER = SM90.config(tile_m=64, tile_n=32, atom_layout="1x1x1", stages=8)
OTHER = SM90.config(tile_n=128)
ANOTHER_MODEL = replace(STAND_IN, model=replace(STAND_IN.model, name="Stand-in GPU, PCIe"))


@pytest.fixture
def ship(tmp_path, monkeypatch):
    def ship(version=None):
        path = tmp_path / "shipped.sqlite"
        with made_up_job(path) as job:
            job.measured(WINNER, 5, version)
            job.measured(OTHER, 9, version)
        monkeypatch.setattr(location, "SHIPPED_FILE", path)

    return ship


def test_a_named_gpu_is_answered_straight_after_installing(ship, db, cli):
    ship()
    best = tiletune.best(SHAPE, gpu="stand-in", db=db)
    assert (best.config_id, best.time_us, best.shipped) == (WINNER.id, 5, True)
    assert tiletune.leaderboard(gpu="stand-in", db=db) == [best]
    assert "Shipped with tiletune" in cli("best", "--gpu=stand-in", "--db", db).out
    near = tiletune.best("512x512x576", gpu="stand-in", db=db)
    assert (near.match, near.shipped, near.drew_on) == ("predicted", True, [best.problem])
    assert not db.exists()


def test_with_no_gpu_known_they_are_only_pointed_to(ship, db):
    ship()
    with pytest.raises(NotFoundError, match="give --gpu 'Stand-in GPU'"):
        tiletune.best(SHAPE, db=db)
    with pytest.raises(NotFoundError, match="--db :shipped:"):
        tiletune.why(WINNER.id, db=db)
    assert tiletune.why(WINNER.id, db=SHIPPED).status == "ok"


def test_own_results_come_first_and_other_sizes_are_filled_in(ship, db):
    ship()
    with made_up_job(db, "64x64x64") as job:
        job.measured(OTHER, 3)
    assert tiletune.best(SHAPE, db=db).shipped
    with made_up_job(db) as job:
        job.measured(OTHER, 50)
    best = tiletune.best(SHAPE, db=db)
    assert (best.time_us, best.shipped) == (50, False)


@pytest.mark.parametrize("gpu", [None, "stand-in"])
def test_they_are_never_passed_off_as_another_models(ship, db, gpu):
    ship()
    with made_up_job(db, "64x64x64", ANOTHER_MODEL) as job:
        job.measured(OTHER, 3)
    best = tiletune.best(SHAPE, gpu=gpu, db=db)
    assert (best.gpu, best.match, best.shipped) == (ANOTHER_MODEL.name, "predicted", False)


def test_a_config_that_failed_on_the_users_card_does_not_win(ship, db):
    ship()
    with made_up_job(db) as job:
        job.failed(WINNER, FAULT)
    assert tiletune.best(SHAPE, db=db).config_id != WINNER.id


def test_timings_of_older_source_are_marked_and_still_serve_predictions(ship, db):
    ship(version="older")
    best = tiletune.best(SHAPE, gpu="stand-in", db=db)
    assert (best.match, best.time_us, best.shipped) == ("stale", 5, True)
    assert best.command.startswith(f"tiletune tune --shape {SHAPE}")
    assert tiletune.best("512x512x576", gpu="stand-in", db=db).drew_on == [best.problem]


def test_they_can_be_copied_and_not_written(ship, db):
    ship()
    with pytest.raises(InputError, match="read-only"):
        tiletune.withdraw(1, db=SHIPPED)
    assert "--db" not in tiletune.best("512x512x576", db=SHIPPED).command
    assert tiletune.import_results(SHIPPED, db=db).added["measurements"] == 2
    assert not tiletune.best(SHAPE, db=db).shipped


def test_the_real_file_is_small_and_needs_no_migration(db):
    """It cannot be migrated where it is installed, so a new schema must come with a new file."""
    assert location.SHIPPED_FILE.stat().st_size < 3_000_000
    with reading(SHIPPED) as connection:
        assert connection.scalar(revisions.READ_REVISION) == tables.REVISION
    assert tiletune.best("16x6144x4096", gpu="H100", db=db).shipped


def test_every_shipped_size_is_measured_and_runs_with_no_compiler(db, tmp_path, monkeypatch):
    """If this fails after a change to a kernel, renew them with benchmarks/ship_results.py."""
    winners = tiletune.leaderboard(db=SHIPPED) + tiletune.leaderboard(kind="experts", db=SHIPPED)
    assert len(winners) >= 105
    # One question for each size, since after an edit a single question compiles only a sample.
    alone = (tiletune.best(each.shape, db=SHIPPED, **each.variant) for each in winners)
    assert [each.problem for each in alone if each.match != "measured"] == []
    assert all(each.timed_in == "final" and not each.command for each in winners)
    monkeypatch.delattr(verified_cubins, "compile_source")
    bundle = tiletune.export_bundle(tmp_path / "shipped.bundle", db=SHIPPED)
    assert not bundle.notes
    assert sum(len(span.measured) for each in bundle.layers for span in each.spans) == len(winners)


def test_the_shipped_winners_are_dense_unless_a_kind_is_named(db):
    for question in ({"gpu": "H100", "db": db}, {"db": SHIPPED}):
        assert all(e.kind == "dense" and e.vs_cublas for e in tiletune.leaderboard(**question))
        assert {e.kind for e in tiletune.leaderboard(kind="experts", **question)} == {"experts"}


def test_a_config_stored_before_a_knob_has_its_default():
    result = tiletune.best("4096x4096x4096", db=":shipped:")
    assert result.config == FAMILIES["sm90"].config(**result.config).knobs
    assert result.config["edges"] == "zeros"
