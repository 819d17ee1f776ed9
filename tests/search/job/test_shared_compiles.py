"""Configs that differ only in their launch. The GPU is a stand-in, and its times are made up."""

import weakref
from concurrent.futures import Future, wait
from types import SimpleNamespace

import pytest

import tiletune
from tests.support import stand_in
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.compile_errors import host_fault
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.evaluator.workers.work_queue import WorkQueue
from tiletune.kernels import FAMILIES
from tiletune.model.problems.kinds.dense import Dense
from tiletune.search.job.budgets.budget import Budget
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.shared_compiles import SharedCompiles
from tiletune.search.job.size_start import SizeStarts

SM90 = FAMILIES["sm90"]


def kernel(**knobs):
    return SM90.kernel(SM90.config(**knobs), "sm90", Dense())


@pytest.fixture
def started():
    return []


@pytest.fixture
def compiles(started):
    def submit_to_batch(*_):
        started.append(Future())
        return started[-1]

    return SharedCompiles(SimpleNamespace(submit_to_batch=submit_to_batch))


def test_each_config_gets_what_its_own_compile_would_give(compiles, started, binaries):
    kernels = [kernel(), kernel(cta_order="column"), kernel(prefetch=2), kernel(launch="plain")]
    futures = [compiles.submit(each, "sm90") for each in kernels]
    [shared] = started
    shared.set_result(compile_kernel(kernels[0], "sm90", binaries))
    built = [future.result(0) for future in futures]
    assert built == [compile_kernel(each, "sm90", binaries) for each in kernels]
    assert len({each.version for each in built}) == len(kernels)


def test_another_source_or_architecture_is_compiled_anew(compiles, started):
    for each, arch in ((kernel(), "sm90"), (kernel(stages=3), "sm90"), (kernel(), "sm100")):
        compiles.submit(each, arch)
    assert len(started) == 3


def test_a_compile_is_cancelled_only_with_the_last_config_that_waits(compiles, started):
    first, second = (compiles.submit(kernel(cta_group=each), "sm90") for each in (1, 8))
    assert first.cancel() and not started[0].cancelled()
    assert second.cancel() and started[0].cancelled()
    assert not compiles.submit(kernel(), "sm90").done() and len(started) == 2


def test_a_fault_of_the_host_is_not_held_against_later_configs(compiles, started):
    first = compiles.submit(kernel(), "sm90")
    started[0].set_result(fault := host_fault("out of memory"))
    assert first.result(0) == fault
    assert not compiles.submit(kernel(cta_group=1), "sm90").done()


def test_an_answered_config_is_freed_without_the_garbage_collector(compiles, started):
    future = compiles.submit(kernel(), "sm90")
    started[0].set_result(host_fault("out of memory"))
    reference = weakref.ref(future)
    del future
    assert reference() is None


def test_orders_that_give_the_same_tiles_share_a_run(shared_ray, monkeypatch, tmp_path, db):
    stand_in.install(monkeypatch, tmp_path)
    orders = {"cta_order": ["row", "column"], "cta_group": [1, 8, 16]}
    knobs = SM90.defaults | orders
    report = tiletune.tune("2048x2048x2048", knobs=knobs, strategy="exhaustive", db=db)
    assert report.counts["ok"] == 6
    # Of 16 x 8 tiles there are three orders: by rows, by columns, and in bands of 8 rows.
    seeds = [run[1] for run in stand_in.runs_in(tmp_path)]
    assert [seeds.count(seed) for seed in dict.fromkeys(seeds)] == [3, 3]


@pytest.mark.parametrize(
    ("options", "runs_ahead"),
    [
        ({"strategy": "exhaustive"}, True),
        ({"strategy": "exhaustive", "time_s": 3600}, False),
        ({"strategy": "random"}, False),
    ],
)
def test_only_an_exhaustive_search_with_no_time_limit_proposes_far_ahead(
    shared_ray, monkeypatch, tmp_path, db, options, runs_ahead
):
    stand_in.install(monkeypatch, tmp_path)
    begin, under_way = Budget.begin, []

    def noting(budget, config_id):
        begin(budget, config_id)
        under_way.append(budget.asked - budget.finished)

    monkeypatch.setattr(Budget, "begin", noting)
    knobs = SM90.defaults | {"cta_order": ["row", "column"], "cta_group": range(1, 33)}
    report = tiletune.tune("2048x2048x2048", knobs=knobs, cpus=2, db=db, **options)
    assert report.counts["ok"] == 64
    assert (max(under_way) > 32) == runs_ahead


# At 2048x2048x2048 the default tile has 16 rows, so groups of 16 or more rows are one order.
ONE_ORDER = SM90.defaults | {"cta_order": "row", "cta_group": [16, 32]}


def make_wrong_in_final(folder, *groups):
    for group in groups:
        config = SM90.config(cta_order="row", cta_group=group)
        (folder / f"wrong-in-final-{config.id}").touch()


def test_a_wrong_result_holds_for_its_whole_cubin(shared_ray, monkeypatch, tmp_path, db):
    stand_in.install(monkeypatch, tmp_path)
    orders = SM90.defaults | {"cta_order": ["row", "column"], "cta_group": [16, 32]}
    assert tiletune.tune("1024x1024x1024", knobs=orders, db=db).results[0].best
    # Only one config is caught, as a race may be.
    make_wrong_in_final(tmp_path, 16)
    tiletune.tune("2048x2048x2048", knobs=ONE_ORDER | {"cta_group": 16}, db=db)

    later = tiletune.tune("2048x2048x2048", knobs=orders | {"stages": [3, 4]}, db=db)
    assert later.results[0].best.config["stages"] != SM90.defaults["stages"]
    tiletune.export_results(tmp_path / "out.tiletune", db=db, shape="1024x1024x1024")
    assert tiletune.best("1024x1024x1024", db=db).match == "predicted"
    tiletune.import_results(tmp_path / "out.tiletune", db=tmp_path / "other.db")
    with pytest.raises(tiletune.TiletuneError, match="that was timed has failed since"):
        tiletune.best("1024x1024x1024", db=tmp_path / "other.db")
    with pytest.raises(tiletune.TiletuneError, match="wrong result at 2048x2048x2048"):
        tiletune.export_kernel(tmp_path / "gemm.cu", knobs={"cta_group": 3}, db=db)


def test_a_wrong_result_is_kept_if_the_job_stops_meanwhile(shared_ray, monkeypatch, tmp_path, db):
    stand_in.install(monkeypatch, tmp_path)
    make_wrong_in_final(tmp_path, 16, 32)
    submit, submitted = WorkQueue.submit_to_batch, []

    def noting(*arguments):
        submitted.append(submit(*arguments))
        return submitted[-1]

    def stop(starts):
        wait(submitted)
        starts._job.interrupt.requested = True

    monkeypatch.setattr(WorkQueue, "submit_to_batch", noting)
    monkeypatch.setattr(SizeStarts, "during_final", stop)
    report = tiletune.tune("2048x2048x2048", "2048x2048x2112", knobs=ONE_ORDER, db=db)
    assert report.state != "done" and report.counts["wrong_result"] == 2
    assert report.results[0].best is None


def test_a_wrong_result_of_the_search_is_kept_if_the_job_stops_first(scripted, monkeypatch):
    check_in, submit, runs = RunningJob.check_in, WorkQueue.submit_to_batch, []

    def noting(queue, task, *arguments):
        future = submit(queue, task, *arguments)
        if task is GpuWorker.evaluate_some:
            runs.append(future)
        return future

    def stop_once_it_has_run(job):
        job.interrupt.requested = bool(wait(runs).done)
        check_in(job)

    monkeypatch.setattr(WorkQueue, "submit_to_batch", noting)
    monkeypatch.setattr(RunningJob, "check_in", stop_once_it_has_run)
    report = scripted(act="wrong")
    assert (report.state, report.counts["wrong_result"]) == ("interrupted", 1)
