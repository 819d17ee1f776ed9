import json
import random
from dataclasses import replace
from zipfile import ZipFile

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tests.support.store import SM90, made_up_job
from tiletune.cuda.discovery import NoGpuError
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.runtime.bundle import BuiltKernel, Bundle, Table, read_bundle, write_bundle

CONFIG = SM90.config(tile_m=64, tile_n=64, atom_layout="1x1x1", split_k=2)
OTHER_GPU = replace(STAND_IN, model=replace(STAND_IN.model, name="Other GPU"))


def store(db, m, cublas_us, gpu=STAND_IN, **variant):
    with made_up_job(db, (m, 512, 512), gpu, **variant) as job:
        job.measured(CONFIG, 10)
        job.final((cublas_us,) * 21, {CONFIG: 10})


@pytest.fixture
def bundle(db, tmp_path):
    for m, cublas_us in {1: 12, 16: 11, 512: 9}.items():
        store(db, m, cublas_us)
    store(db, 16, 12, batch=2)
    tiletune.export_bundle(path := tmp_path / "model.bundle", db=db)
    return path


def test_a_bundle_holds_the_binaries_launches_and_ranges(bundle, db, cli, tmp_path):
    ((layer, table),) = read_bundle(bundle).tables.items()
    assert layer == Layer(512, 512, Dense())
    assert table.spans == [(1, 16, CONFIG.id), (512, 512, None)]
    assert [table.span_at(m) for m in (16, 17, 513)] == [table.spans[0], None, None]
    assert table.kernels[CONFIG.id].launch == SM90.kernel(CONFIG, "sm90", Dense()).launch
    assert table.kernels[CONFIG.id].cubin.startswith(b"\x7fELF")

    ran = cli("export", "bundle", tmp_path / "again", "--db", db, "--json")
    assert (tmp_path / "again").read_bytes() == bundle.read_bytes()
    first = {"first": 1, "last": 16, "config_id": CONFIG.id, "measured": [1, 16], "vs_cublas": 1.1}
    assert (ran.json["kernels"], ran.json["layers"][0]["spans"][0]) == (1, first)
    assert "1..16" in cli("export", "bundle", tmp_path / "again", "--db", db).out


@pytest.mark.parametrize(
    "knobs", [{"swap_ab": "yes", "cluster": "2x1", "split_k": 2}, {"edges": "overlap"}]
)
def test_a_launch_is_read_back_with_its_kinds_of_tensor_map(tmp_path, knobs):
    config = SM90.config(**knobs)
    kernel = BuiltKernel(
        "sm90", config.knobs, b"MADE-UP", SM90.kernel(config, "sm90", Dense()).launch
    )
    table = Table([KernelRange(1, 99, config.id)], {config.id: kernel})
    written = Bundle("Stand-in", 132, {Layer(512, 512, Dense()): table})
    with (tmp_path / "bundle").open("wb") as file:
        write_bundle(written, file)
    assert read_bundle(tmp_path / "bundle") == written


def test_a_bundle_is_of_one_gpu_that_has_results(db, cli, tmp_path):
    export = "export", "bundle", tmp_path / "out", "--db", db
    assert cli(*export).status == 1
    for gpu in (STAND_IN, OTHER_GPU):
        store(db, 16, 12, gpu)
    assert "give --gpu" in cli(*export).err
    assert cli(*export, "--gpu", "other", "--json").json["gpu"] == "Other GPU"
    assert "is a database" in cli("export", "bundle", db, "--db", db, "--gpu", "other").err


def test_a_bundle_for_another_gpu_is_refused(bundle, monkeypatch):
    def find_none():
        raise NoGpuError("no NVIDIA driver is installed")

    finders = {"this machine has Other GPU": lambda: [OTHER_GPU], "but no NVIDIA driver": find_none}
    for reason, finder in finders.items():
        monkeypatch.setattr("tiletune.runtime.sources.find_gpus", finder)
        with pytest.raises(tiletune.InputError, match=f"for Stand-in GPU .*{reason}"):
            tiletune.use_kernels(bundle)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (
            {"format": "tiletune bundle", "version": 4},
            "of format 4, and this tiletune reads formats 1 to 3",
        ),
        ({"format": "tiletune bundle", "version": 1}, "damaged"),
        ({"format": "another"}, "no tiletune bundle"),
        ([], "no tiletune bundle"),
    ],
)
def test_another_format_is_refused(tmp_path, manifest, message):
    with ZipFile(tmp_path / "bundle", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(tiletune.InputError, match=message):
        tiletune.use_kernels(tmp_path / "bundle")


def test_a_damaged_bundle_is_refused_or_reads_the_same(bundle, tmp_path):
    whole, sound, chance = bundle.read_bytes(), read_bundle(bundle), random.Random(0)
    refused = 0
    for place in [*range(-120, 0), *chance.sample(range(len(whole)), 80)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << chance.randrange(8)
        bundle.write_bytes(damaged)
        try:
            assert read_bundle(bundle) == sound
        except tiletune.InputError:
            refused += 1
    assert refused > 80
    with pytest.raises(tiletune.InputError, match="No such file"):
        tiletune.use_kernels(tmp_path / "absent")
