"""An expert layer's way from `tune` to a bundle, on the stand-in GPU."""

import tiletune
from tests.support import spare_workers, stand_in
from tiletune.kernels import FAMILIES
from tiletune.runtime.bundle import read_bundle

LAYER = {"kind": "experts", "experts": 16, "top_k": 2, "routing": "skewed"}
GEMM = {"tile_m": 128, "tile_n": 8, "tile_k": 128}


def test_it_is_tuned_explained_and_bundled(shared_ray, monkeypatch, tmp_path, db, cli):
    stand_in.install(monkeypatch, tmp_path, cublas_us=1000)
    spare_workers.install(monkeypatch)
    knobs = GEMM | {f"down_{name}": value for name, value in GEMM.items()}
    knobs |= {"stages": 3, "down_stages": [3, 9]}
    report = tiletune.tune("1..32x64x128", **LAYER, knobs=knobs, cpus=2, db=db)
    assert report.ranges[0].layer == "Mx64x128 bf16, 16 experts, top 2, skewed routing"
    assert [each.problem.split("x")[0] for each in report.results] == ["1", "16", "32"]

    winner = tiletune.best("16x64x128", **LAYER, db=db)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in LAYER.items()]
    flags += ["--shape=16x64x128", f"--db={db}"]
    assert winner.config_id in cli("best", *flags).out
    assert "PyTorch" in cli("why", winner.config_id, *flags).out
    guess = tiletune.best("24x128x128", **LAYER, db=db)
    assert guess.match == "predicted" and guess.config.keys() == winner.config.keys()
    rejected = tiletune.failures(db=db)[0]
    assert "The down GEMM" in cli("why", rejected.config_id, *flags).out

    assert "PyTorch, at worst" in cli("export", "bundle", tmp_path / "b", "--db", db).out
    [(layer, table)] = read_bundle(tmp_path / "b").tables.items()
    family = FAMILIES["sm90_experts"]
    launch = family.launch(family.config(**winner.config), "sm90", layer.at(1))
    assert [tuple(span) for span in table.spans] == [(1, 32, winner.config_id)]
    assert table.kernels[winner.config_id].launch == launch
