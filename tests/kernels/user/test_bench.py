"""The real bench's logic, with NumPy standing in for the GPU."""

from ctypes import c_float, c_int32, c_int64
from dataclasses import replace

import numpy as np
import pytest

from tests.support import numpy_gpu
from tests.support.numpy_gpu import array_at
from tests.support.stand_in import STAND_IN
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.kernels.user.loading import load_family
from tiletune.model.outcomes.outcome import Timing

TRANSPOSE = (c_int64, c_int64, c_int32, c_int32)


@pytest.fixture
def bench_for(monkeypatch, binaries):
    def prepare(path, shape, kernel, parameters):
        numpy_gpu.install(monkeypatch, kernel, parameters)
        family = load_family(path)
        problem = family.problem(shape)
        bench = CupyBench(replace(STAND_IN, l2_bytes=1024), binaries, family.computation.contract)
        bench.prepare(problem, seed=0)
        launch = family.launch(family.config(), "sm90", problem)
        return bench, Runnable("id", b"", launch, backend="project")

    return prepare


@pytest.fixture
def transposing(bench_for, examples):
    """What becomes of a 70x100 transpose, when `spoil` then changes its output."""

    def judge(spoil):
        def kernel(x, out, m, n):
            array_at(out, (n, m))[:] = array_at(x, (m, n)).T
            spoil(array_at(out, (n, m)))

        bench, runnable = bench_for(examples / "transpose.py", "70x100", kernel, TRANSPOSE)
        return bench.recheck(runnable)

    return judge


def test_a_kernel_that_is_no_gemm_is_verified_against_its_reference(transposing):
    assert isinstance(transposing(lambda out: None), Timing)


def test_wrong_edges_are_told_from_a_wrong_interior(transposing):
    at_edge = transposing(lambda out: out[:, 64:].fill(0))
    assert (at_edge.evidence["where"], at_edge.evidence["varies"]) == ("edge", False)
    assert at_edge.evidence["map"] == ["..x"] * 4
    assert "out[0, 64]" in at_edge.reason
    assert "overhang" in at_edge.fix
    inside = transposing(lambda out: out[40, 3:5].fill(np.nan)).evidence
    assert (inside["where"], inside["first_tiles"], inside["nans"]) == ("interior", [[1, 0]], 2)


def test_an_output_that_differs_between_runs_points_to_a_race(transposing):
    runs = iter(range(10))
    failure = transposing(lambda out: out[0, :1].fill(next(runs)))
    assert "differs from run to run" in failure.reason
    assert "race" in failure.fix


def test_work_outside_the_graph_is_never_timed_as_free(bench_for, examples, monkeypatch):
    def kernel(x, out, m, n):
        array_at(out, (n, m))[:] = array_at(x, (m, n)).T

    bench, runnable = bench_for(examples / "transpose.py", "8x8", kernel, TRANSPOSE)
    monkeypatch.setattr(numpy_gpu, "launch_on", lambda stream, work: work())
    assert bench.evaluate(runnable, None).cause == "unwritten"


def test_an_output_that_is_written_late_is_wrong(bench_for, examples, monkeypatch):
    def kernel(x, out, m, n):
        array_at(out, (n, m))[:] = array_at(x, (m, n)).T

    bench, runnable = bench_for(examples / "transpose.py", "8x8", kernel, TRANSPOSE)
    monkeypatch.setattr(bench.harness, "all_pass", lambda *_: False)
    assert "still writing" in bench.evaluate(runnable, None).reason


def test_arguments_must_match_the_parameters(bench_for, examples):
    bench, runnable = bench_for(examples / "transpose.py", "8x8", None, TRANSPOSE[:3])
    assert "has 3 parameters" in bench.evaluate(runnable, None).reason
    bench, runnable = bench_for(examples / "transpose.py", "8x8", None, (c_int32,) * 4)
    assert "Argument 1 does not fit" in bench.evaluate(runnable, None).reason


@pytest.mark.parametrize("a_major", "km")
@pytest.mark.parametrize("d_major", "nm")
def test_a_gemm_is_held_to_its_own_strides(bench_for, kernel_file, a_major, d_major):
    m, n, k, spoiled = 24, 40, 16, []

    def kernel(a, b, d, lda, ldd, alpha):
        a = (
            array_at(a, (m, lda), np.float16)
            if a_major == "k"
            else array_at(a, (k, lda), np.float16).T
        )
        d = array_at(d, (m, ldd)) if d_major == "n" else array_at(d, (n, ldd)).T
        d[:] = alpha * a.astype(float) @ array_at(b, (n, k), np.float16).T
        for place in spoiled:
            d[place] += 1

    path = kernel_file(
        computes=f'tiletune.Gemm("f16", out_dtype="f32", {a_major=}, {d_major=})',
        arguments='["a", "b", "d", "lda", "ldd", 1.0]',
        tile="(8, 16)",
    )
    parameters = (*[c_int64] * 3, c_int32, c_int64, c_float)
    bench, runnable = bench_for(path, (m, n, k), kernel, parameters)
    assert isinstance(bench.recheck(runnable), Timing)
    spoiled.append((9, 35))
    evidence = bench.evaluate(runnable, None).evidence
    assert (evidence["first"], evidence["first_tiles"]) == ([9, 35], [[1, 2]])
    assert (evidence["tile"], evidence["where"]) == ([1, 2], "edge")


def test_the_baseline_stays_in_the_final(bench_for, examples):
    bench, runnable = bench_for(examples / "transpose.py", "8x8", lambda *_: None, TRANSPOSE)
    candidates = [replace(runnable, config_id=str(i), skips_first_round=i == 11) for i in range(12)]
    assert list(bench.final(candidates).timings) == [*"01234567", "11"]


def test_a_final_measures_only_the_extras_that_it_is_asked_for(bench_for, examples, monkeypatch):
    for name in ("_SETTLE_S", "_COOLING_S", "_WARMING_S"):
        monkeypatch.setattr(f"tiletune.evaluator.bench.energy.{name}", 0)
    bench, runnable = bench_for(examples / "transpose.py", "8x8", lambda *_: None, TRANSPOSE)
    bare = bench.final([runnable], back_to_back=False).timings["id"]
    assert (bare.in_context, bare.back_to_back_us, bare.energy_j) == (True, None, None)
    full = bench.final([runnable], read_watts=lambda: 300).timings["id"]
    assert full.back_to_back_us > 0
    assert full.energy_j == pytest.approx(300 * full.median_us / 1e6)


def test_a_clear_loser_gets_a_short_replay(bench_for, examples, monkeypatch):
    launches = []
    bench, runnable = bench_for(examples / "transpose.py", "8x8", lambda *_: None, TRANSPOSE)
    replay = bench.replay

    def noting(calls, count, back_to_back=False):
        launches.append((count, back_to_back))
        return replay(calls, count, back_to_back=back_to_back)

    monkeypatch.setattr(bench, "replay", noting)
    bench._launches = 250
    monkeypatch.setattr(bench, "_check", lambda *_: None)
    monkeypatch.setattr("tiletune.evaluator.bench.launcher.time_call", lambda *_: 250)
    for best_us in (None, 240, 10):
        bench.evaluate(runnable, best_us)
    assert [count for count, back_to_back in launches if not back_to_back] == [5, 5, 2]


@pytest.mark.parametrize(
    ("kernel_us", "together", "read_watts", "expected"),
    [(3, 1, None, 32), (220, 1, None, 5), (5000, 1, None, 2), (100, 8, None, 16), (220, 1, 1, 32)],
)
def test_a_finals_replay_is_as_short_as_its_kernel_allows(
    bench_for, examples, monkeypatch, kernel_us, together, read_watts, expected
):
    bench, runnable = bench_for(examples / "transpose.py", "8x8", lambda *_: None, TRANSPOSE)
    bench._launches, bench.workload.timed_together = 32, together
    module = "tiletune.evaluator.bench.cupy_bench"
    monkeypatch.setattr(f"{module}.time_replays", lambda *_: [kernel_us])
    monkeypatch.setattr(f"{module}.measure_energy", lambda *_: {})
    monkeypatch.setattr(
        f"{module}.time_interleaved", lambda _, graphs, rounds: {"id": [graphs["id"].launches]}
    )
    assert bench.final([runnable], False, read_watts).timings["id"].samples_us == (expected,)


def test_the_search_finds_a_race_that_the_spacer_hides(bench_for, examples, monkeypatch):
    queued = []

    def kernel(x, out, m, n):
        array_at(out, (n, m))[:] = array_at(x, (m, n)).T + (queued[-1:] == ["kernel"])
        queued.append("kernel")

    bench, runnable = bench_for(examples / "transpose.py", "8x8", kernel, TRANSPOSE)
    bench.spacer.call = lambda: bench.stream.queue(queued.clear)
    monkeypatch.setattr(bench.stream, "synchronize", queued.clear)
    assert bench.evaluate(runnable, None).cause == "wrong-values"
    monkeypatch.setattr(bench, "_check_between_neighbours", lambda *_: None)
    assert isinstance(bench.evaluate(runnable, None), Timing)
