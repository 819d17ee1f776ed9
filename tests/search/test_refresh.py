"""Real edits to the built-in source, with real NVRTC and Ray. The GPU is a STAND-IN."""

import re
import warnings
from dataclasses import asdict, field, make_dataclass, replace

import pytest

import tiletune
from tests.support import spare_workers, stand_in
from tests.support.stand_in import STAND_IN, runs_in
from tests.support.store import SM90
from tiletune.evaluator.binary_hash import binary_hash
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels.family import todays_fingerprint
from tiletune.model.kernels.kernel import Launch, SourceKernel
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.layer import Layer
from tiletune.results.validity import verified_cubins, versions
from tiletune.runtime.sources import DatabaseSource

SHAPE, LAYER = "64x256x256", Layer(256, 256, Dense())
CONFIG = SM90.config(tile_m=64, tile_n=64, atom_layout="1x1x1", edges="overlap")
KNOBS = {**CONFIG.knobs, "stages": [3, 4]}


def renamed(kernel):
    source = re.sub(r"\balpha\b", "factor_of_the_product", kernel.source)
    assert source != kernel.source
    return replace(kernel, source=source)


def with_a_new_field(kernel):
    wider = make_dataclass("Launch", [("new", int, field(default=0))], bases=(Launch,), frozen=True)
    return replace(kernel, launch=wider(**vars(kernel.launch)))


def changed(kernel):
    return replace(kernel, source=f"{kernel.source}\n__device__ int another_variable = 1;\n")


@pytest.fixture
def edit(monkeypatch):
    original = type(SM90).kernel

    def apply(change):
        monkeypatch.setattr(type(SM90), "kernel", lambda *given: change(original(*given)))
        todays_fingerprint.cache_clear()

    yield apply
    todays_fingerprint.cache_clear()


@pytest.fixture
def tune(shared_ray, monkeypatch, tmp_path, db):
    stand_in.install(monkeypatch, tmp_path, cublas_us=1000)
    spare_workers.install(monkeypatch)
    options = {"knobs": KNOBS, "strategy": "exhaustive", "cpus": 2, "db": db}
    return lambda shape=SHAPE, **more: tiletune.tune(shape, **options | more)


def table(db):
    with warnings.catch_warnings(action="error", category=UserWarning):
        return DatabaseSource(db).table(LAYER, STAND_IN, may_compile=True)


def test_edits_that_leave_the_binary_alone_make_nothing_stale(tune, edit, db, tmp_path):
    tune()
    before, kernels, runs = tiletune.leaderboard(top=9, db=db), table(db).kernels, runs_in(tmp_path)
    assert [each.match for each in before] == ["measured"] * 2
    assert list(kernels) == [before[0].config_id]
    for change in (with_a_new_field, renamed):
        edit(change)
        assert tiletune.leaderboard(top=9, db=db) == before
        explained = tiletune.why(before[1].config_id, db=db)
        assert not explained.stale
        assert [k.cubin for k in table(db).kernels.values()] == [k.cubin for k in kernels.values()]
    assert not any(tune().counts.values())
    assert tiletune.refresh(cpus=2, db=db).notes == ["No leader's binary has changed."]
    assert runs_in(tmp_path) == runs
    tune(remeasure=True)
    assert len(tiletune.export_results(tmp_path / "all.csv", db=db).counts) == 1
    assert len(tiletune.leaderboard(top=9, db=db)) == 2


def test_a_build_outlasts_a_rename_but_not_a_change(tune, edit, db, tmp_path, request):
    request.getfixturevalue("no_gpu")
    assert tune().counts["compiled"] == 2
    edit(renamed)
    assert tiletune.export_results(tmp_path / "renamed.csv", db=db).counts == {"compiled": 2}
    assert not any(tune().counts.values())
    edit(changed)
    assert tune().counts["compiled"] == 2


def test_a_refresh_reports_no_winner_that_it_caught_at_another_size(tune, edit, db, tmp_path):
    winner = tune().results[0].best.config_id
    tune(later := "32x256x256")
    edit(changed)
    (tmp_path / f"wrong-at-{later}-{winner}").touch()
    results = tiletune.refresh(cpus=2, db=db).results
    assert [each.shape for each in results] == [SHAPE, later]
    assert winner not in [each.best.config_id for each in results]


def test_after_a_change_timings_are_old_until_a_refresh(tune, edit, db, cli, tmp_path):
    tune("16..64x256x256")
    before, spans = tiletune.leaderboard(db=db), table(db).spans
    edit(changed)
    old = tiletune.best(SHAPE, db=db)
    assert (old.match, old.time_us) == ("stale", before[0].time_us)
    assert old.command == f"tiletune refresh --db {db}"
    assert "(stale)" in cli("best", "--shape", SHAPE, "--db", db).out
    assert "This timing is old" in cli("why", old.config_id, "--db", db).out
    assert "refresh" in cli("export", "bundle", tmp_path / "bundle", "--db", db).err
    assert "refresh" in cli("export", "kernel", tmp_path / "table.json", "--db", db).err
    source = DatabaseSource(db)
    with pytest.warns(UserWarning, match="stale.*tiletune refresh") as caught:
        tables = [source.table(LAYER, STAND_IN, may_compile=True) for _ in range(2)]
    assert [each.category for each in caught].count(UserWarning) == 1
    assert tables[0].spans == []

    ran = cli("refresh", "--cpus", 2, "--db", db)
    assert ran.status == 0
    assert f"Sizes timed again: {len(before)}," in ran.out
    # The sizes within the range had no back-to-back time, and now have one.
    after = tiletune.leaderboard(db=db)
    assert all(each.back_to_back_us for each in after)
    extras = dict.fromkeys(["back_to_back_us", "cublas_back_to_back_us"])
    assert [asdict(each) | extras for each in after] == [asdict(each) | extras for each in before]
    assert table(db).spans == spans
    assert tiletune.refresh(cpus=2, db=db).results == []


def test_matmul_never_runs_what_another_compiler_builds_until_it_is_verified(tune, db, monkeypatch):
    tune()

    def compile_otherwise(source, *others):
        return compile_source(changed(SourceKernel(source, None)).source, *others)

    monkeypatch.setattr(verified_cubins, "compile_source", compile_otherwise)
    assert tiletune.best(SHAPE, db=db).match == "measured"
    with pytest.raises(UserWarning, match="with NVRTC"):
        table(db)


def test_with_no_gpu_a_refresh_says_what_it_needs(tune, edit, db, request):
    tune()
    request.getfixturevalue("no_gpu")
    edit(renamed)
    assert tiletune.refresh(cpus=2, db=db).state == "done"
    edit(changed)
    with pytest.raises(tiletune.TiletuneError, match=r"changed at 1 of 1 sizes.*Stand-in GPU"):
        tiletune.refresh(cpus=2, db=db)


def test_a_job_resumed_after_a_change_runs_its_stale_trials_again(tune, edit, db):
    def stop(progress):
        if progress.shape == "128x256x256":
            raise tiletune.TiletuneError("stopped")

    options = {"knobs": KNOBS, "strategy": "random", "trials": 2, "cpus": 2, "db": db}
    with pytest.raises(tiletune.TiletuneError, match="stopped"):
        tiletune.tune("256x256x256", "128x256x256", on_progress=stop, **options)
    assert tiletune.best("256x256x256", db=db).match == "measured"
    edit(changed)
    assert tiletune.resume(1, db=db).state == "done"
    assert [each.match for each in tiletune.leaderboard(top=2, db=db)] == ["measured"] * 4


def test_names_of_static_symbols_and_lines_are_no_part_of_a_binary(binaries):
    def hashed(name, value=1, threads=32):
        source = f"""
        static __device__ int {name}_table[2] = {{{value}, 2}};
        extern "C" __global__ void gemm(int* {name}) {{
          __shared__ int {name}_tile[32];
          {name}_tile[threadIdx.x] = {name}_table[*{name}];
          __syncthreads();
          *{name} = {name}_tile[31 - threadIdx.x];
        }}"""
        kernel = SourceKernel(
            f'#line {len(name)} "{name}.cu"{source}', Launch("gemm", (), threads, (1, 1))
        )
        return binary_hash(compile_source(kernel.source, "sm90", binaries)[0], kernel)

    assert hashed("a") == hashed("some_other_name")
    assert len({hashed("a"), hashed("a", value=3), hashed("a", threads=64)}) == 3


def test_a_rename_makes_nothing_stale_in_any_number_of_jobs(tune, edit, db, monkeypatch):
    monkeypatch.setattr(versions, "_MOST_COMPILES", 1)
    tune(knobs=CONFIG.knobs)
    tune("128x256x256", knobs={**CONFIG.knobs, "stages": 3})
    edit(renamed)
    assert [each.match for each in tiletune.leaderboard(db=db)] == ["measured"] * 2
