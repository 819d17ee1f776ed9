from pathlib import Path

import pytest

import tiletune
from tests.support.stand_in import ScriptedFamily, runs_in
from tiletune.search.job.finals.token_ranges import RangeBenchmarks

CONFIG = Path(__file__).parents[2] / "workloads/files/config.json"


def test_a_range_is_searched_at_a_few_sizes_and_checked_between_them(scripted, tmp_path):
    progress = []
    report = scripted("1..100x64x64", time=[10, 12], on_progress=progress.append)
    assert [result.shape for result in report.results] == [f"{m}x64x64" for m in (16, 32, 64, 100)]
    ((span,),) = [layer.spans for layer in report.ranges]
    assert (span.first, span.last, span.config_id) == (1, 100, report.results[0].best.config_id)
    assert span.measured == [1, 16, 17, 32, 49, 64, 81, 96, 97, 100]
    assert span.vs_cublas == pytest.approx(20 / 15)
    fractions = [each.fraction for each in progress if each.stage == "racing"]
    assert fractions == sorted(fractions) and 0.4 < fractions[0] < fractions[-1] < 1


def test_a_winner_that_is_wrong_in_another_layer_leaves_no_hole(scripted, tmp_path):
    fast, slow = (ScriptedFamily().config(time=time) for time in (10, 12))
    (tmp_path / f"wrong-at-16x128x64-{fast.id}").touch()
    report = scripted("8..16x64x64", "8..16x128x64", time=[10, 12])
    spans = [(s.first, s.last, s.config_id) for layer in report.ranges for s in layer.spans]
    assert spans == [(8, 16, slow.id)] * 2


def test_a_winner_that_is_wrong_between_the_searched_sizes_serves_no_size(scripted, tmp_path):
    fast, slow = (ScriptedFamily().config(time=time) for time in (10, 11))
    (tmp_path / f"wrong-at-17x64x64-{fast.id}").touch()
    report = scripted("16..32x64x64", time=[10, 11])
    assert f"{fast.id} ended as wrong_result at 17x64x64" in "".join(report.notes)
    assert {span.config_id for span in report.ranges[0].spans} == {slow.id}
    assert [result.best.config_id for result in report.results] == [slow.id] * 2


def test_a_size_between_that_cannot_be_set_up_is_skipped(scripted, tmp_path):
    (tmp_path / "unfit-17x64x64").touch()
    report = scripted("16..32x64x64")
    assert report.state == "done" and "Skipped: cannot set up 17x64x64" in "".join(report.notes)
    assert report.ranges[0].spans[0].measured == [16, 32]


def test_a_gated_layer_has_a_range_too(scripted):
    (layer,) = scripted("1..32x64x64", epilogue="swiglu").ranges
    assert layer.layer == "Mx64x64 bf16, swiglu"
    assert [(span.first, span.last) for span in layer.spans] == [(1, 32)]


def test_cublas_keeps_a_range_that_it_wins(scripted):
    (layer,) = scripted("20..40x64x64", time=14).ranges
    assert [(span.first, span.last, span.config_id) for span in layer.spans] == [(20, 40, None)]


def test_a_range_that_is_measured_throughout_is_not_raced_again(scripted, tmp_path):
    scripted("16..18x64x64")
    runs = len(runs_in(tmp_path))
    assert scripted("16..18x64x64").ranges[0].spans[0].measured == [16, 17, 18]
    assert len(runs_in(tmp_path)) == runs


def test_a_range_that_ran_out_of_time_says_so_and_goes_on_later(scripted):
    hurried = scripted("1..16x64x64", time_s=0.01)
    assert "The time ran out" in "".join(hurried.notes)
    assert [(span.first, span.last) for span in hurried.ranges[0].spans] == [(16, 16)]
    assert [(s.first, s.last) for s in scripted("1..16x64x64").ranges[0].spans] == [(1, 16)]


def test_a_models_range_reaches_the_job(no_gpu):
    from tiletune.search.job.spec.job_spec import JobSpec
    from tiletune.search.job.spec.resolved_job import resolve
    from tiletune.search.tune import _sizes

    workload = tiletune.shapes(CONFIG, tokens="1..8192")
    assert sorted({entry.m for entry in workload.entries}) == [
        16,
        32,
        64,
        128,
        256,
        512,
        1024,
        4096,
    ]
    request = resolve(JobSpec(list(_sizes([workload], {}))))
    assert [tokens for _, tokens in request.ranges] == [(1, 8192)] * 5
    assert {spaces[0].values["edges"] for spaces in request.spaces.values()} == {("overlap",)}
    assert resolve(JobSpec.from_json(request.stored_spec)).ranges == request.ranges


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shape=8..1x64x64"], "no range of tokens"),
        (["--shape=0..9x64x64"], "no range of tokens"),
        (["--shape=64x1..9x64"], "no range of tokens"),
        (["--shape=1..9x64"], "is not MxNxK"),
        (["--shape=1..9x64x64", "--batch=2"], "no batch"),
        (["--shape=1..1000000x500000x64"], "too large"),
        (["--shapes", CONFIG, "--tokens=1..9999999"], "up to 1,048,576"),
        (["--shapes", CONFIG, "--tokens=1,2..8"], "FIRST..LAST"),
    ],
)
def test_a_bad_range_is_refused(cli, db, options, message):
    ran = cli("tune", *options, "--db", db)
    assert ran.status == 2 and message in ran.err


def test_the_tables_that_the_driver_keeps_are_those_in_the_store(scripted, monkeypatch):
    jobs, run = [], RangeBenchmarks.run
    monkeypatch.setattr(RangeBenchmarks, "run", lambda self: jobs.append(self._job) or run(self))
    report = scripted("1..40x64x64", act=["sound", "wrong_in_final"], time=[10, 12])
    (table,) = jobs[0].dispatch_tables.values()
    assert [table.report()] == report.ranges
    assert {config.knobs["act"] for config in table.failed} == {"wrong_in_final"}
