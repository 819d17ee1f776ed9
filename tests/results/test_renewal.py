"""The command that renews the shipped results, on a STAND-IN GPU and MADE-UP old results."""

import tiletune
from benchmarks import ship_results
from tests.support import spare_workers, stand_in
from tests.support.store import SM90, made_up_job
from tiletune.db.engine import location
from tiletune.results.validity import verified_cubins

OLD_WINNER = SM90.config(tile_m=64, tile_n=64, atom_layout="1x1x1")


def test_renewed_results_are_measured_and_bring_their_cubins(shared_ray, monkeypatch, tmp_path):
    stand_in.install(monkeypatch, tmp_path, cublas_us=1000)
    spare_workers.install(monkeypatch)
    monkeypatch.setattr(ship_results, "_PREDICTED", 1)
    monkeypatch.setattr(location, "SHIPPED_FILE", tmp_path / "shipped.sqlite")
    with made_up_job(tmp_path / "old.db", "64x256x256") as job:
        job.measured(OLD_WINNER, 5, "older:binary")
    (tmp_path / "old.db").rename(location.SHIPPED_FILE)

    ship_results.main(tmp_path / "new")
    monkeypatch.setattr(location, "SHIPPED_FILE", tmp_path / "new/shipped.sqlite")
    renewed = tiletune.leaderboard(top=9, db=location.SHIPPED)
    assert {each.match for each in renewed} == {"measured"}
    assert {OLD_WINNER.id, SM90.config(**{**OLD_WINNER.knobs, "split_k": 2}).id} < {
        each.config_id for each in renewed
    }
    monkeypatch.delattr(verified_cubins, "compile_source")
    assert tiletune.export_bundle(tmp_path / "bundle", db=location.SHIPPED).kernels == 1
