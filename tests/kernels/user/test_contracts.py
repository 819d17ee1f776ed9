"""Contracts beyond one output from floating-point inputs, with NumPy standing in for the GPU."""

from ctypes import c_int32, c_int64
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tiletune
from tests.support import numpy_gpu
from tests.support.numpy_gpu import array_at
from tests.support.stand_in import STAND_IN
from tiletune.evaluator.backends import project_launcher
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.kernels.user.loading import load_family
from tiletune.model.outcomes.outcome import Timing
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.job.spec.resolved_job import resolve

VECTOR = '("f32", lambda m: m)'


@pytest.fixture
def judge(monkeypatch, binaries, kernel_file):
    """What becomes of a kernel at M = 40. Its arguments are pointers, and then m."""

    def run(kernel, arguments, **fields):
        numpy_gpu.install(monkeypatch, kernel, (*[c_int64] * len(arguments), c_int32))
        family = load_family(kernel_file(arguments=[*arguments, "m"], **fields))
        problem = family.problem("40")
        run.bench = CupyBench(replace(STAND_IN, l2_bytes=256), binaries, family.contract)
        run.bench.prepare(problem, seed=0)
        launch = family.launch(family.config(), "sm90", problem)
        return run.bench.recheck(Runnable("id", b"", launch, backend="project"))

    return run


@pytest.mark.parametrize("error", [0, 1])
def test_every_output_is_checked_and_integers_exactly(judge, error):
    def kernel(x, twice, large, m):
        array_at(twice, m)[:] = 2 * array_at(x, m)
        array_at(large, m, np.int64)[:] = 2**40 + np.arange(m) + error

    computes = f"""tiletune.Reference(lambda x, m: dict(large=[2**40 + i for i in range(m)],
        twice=2 * x), inputs={{"x": {VECTOR}}}, outputs={{"twice": "f32", "large": "int64"}})"""
    outcome = judge(kernel, ["x", "twice", "large"], computes=computes)
    if error:
        assert f"large[0, 0], in tile (0, 0): {2**40 + 1} where {2**40} is right" in outcome.reason
    else:
        assert isinstance(outcome, Timing)


@pytest.mark.parametrize("overwrites", [False, True])
def test_an_output_that_is_also_read(judge, overwrites):
    def kernel(x, total, m):
        array_at(total, m)[:] = array_at(x, m) + (0 if overwrites else array_at(total, m))

    computes = f"""tiletune.Reference(lambda x, total: x + total,
        inputs={{"x": {VECTOR}, "total": {VECTOR}}}, outputs={{"total": "f32"}})"""
    outcome = judge(kernel, ["x", "total"], computes=computes)
    assert isinstance(outcome, Timing) != overwrites


def test_inputs_of_narrow_types_and_inputs_made_by_a_function(judge):
    seen = []

    def kernel(x, codes, order, out, m):
        order = array_at(order, m, np.int32)
        seen.append((sorted(order), array_at(codes, m, np.int8).min()))
        values = array_at(x, m, ml_dtypes.float8_e4m3fn).astype(np.float32)
        array_at(out, m)[:] = values[order] * array_at(codes, m, np.int8)

    computes = """tiletune.Reference(lambda x, codes, order: x[order] * codes, out_dtype="f32",
        inputs={"x": ("fp8", lambda m: m), "codes": ("i8", lambda m: m),
                "order": ("i32", lambda m: m, lambda codes, rng: rng.permutation(len(codes)))})"""
    assert isinstance(judge(kernel, ["x", "codes", "order", "out"], computes=computes), Timing)
    assert all(order == list(range(40)) and least < -64 for order, least in seen)


@pytest.mark.parametrize(("floats", "cause"), [(40, None), (39, "out-of-bounds")])
def test_a_workspace_starts_as_zeros_and_is_guarded(judge, floats, cause):
    def kernel(x, out, workspace, m):
        array_at(out, m)[:] = 2 * array_at(x, m)
        array_at(out, m)[0] += array_at(workspace, 1)[0]
        array_at(workspace, m)[1:] = 5

    outcome = judge(kernel, ["x", "out", "workspace"], workspace=f"lambda m: {4 * floats}")
    assert getattr(outcome, "cause", None) == cause


class TestHostCodeThatKeepsState:
    @pytest.fixture
    def judge_host(self, judge, monkeypatch):
        def run(keep):
            class HostFunction:
                has_setup = False

                def __init__(self, library):
                    self.kept = None

                def __call__(self, arguments):
                    self.kept = self.kept or keep(*arguments)
                    numpy_gpu.Stream.ptds.queue(self.kept)

            monkeypatch.setattr(project_launcher, "HostFunction", HostFunction)
            monkeypatch.setattr("tiletune.kernels.user.project._check_entry", lambda *_: None)
            return judge(None, ["x", "out"], grid=None, block=None), judge.bench

        return run

    def test_kept_addresses_are_served_with_fixed_arrays(self, judge_host):
        outcome, bench = judge_host(
            lambda x, out, m: lambda: np.multiply(2, array_at(x, m), array_at(out, m))
        )
        assert isinstance(outcome, Timing) and bench._has_fixed_arrays

    @pytest.mark.parametrize(("best_us", "graphs"), [(10, [4]), (1000, [4, 100])])
    def test_only_a_contender_is_captured_many_times(
        self, judge_host, monkeypatch, best_us, graphs
    ):
        _, bench = judge_host(
            lambda x, out, m: lambda: np.multiply(2, array_at(x, m), array_at(out, m))
        )
        captured, bench._launches = [], 250
        monkeypatch.setattr(bench, "calls", lambda *_: [])
        monkeypatch.setattr(
            bench, "replay", lambda _, n: captured.append(n) or SimpleNamespace(launches=n)
        )
        monkeypatch.setattr("tiletune.evaluator.bench.cupy_bench.time_replays", lambda *_: [30])
        bench._graph_to_time(SimpleNamespace(has_host_code=True), 130, best_us)
        assert captured == graphs

    def test_a_kept_result_is_wrong(self, judge_host):
        def keep(x, out, m):
            result = 2 * array_at(x, m)
            return lambda: np.copyto(array_at(out, m), result)

        outcome, bench = judge_host(keep)
        assert outcome.cause == "wrong-values" and not bench._has_fixed_arrays


def sizes_of(path, *sizes):
    return [(p.m, p.batch) for p in resolve(JobSpec(list(sizes), path, arch="sm90")).sizes]


def test_a_range_of_tokens_is_searched_at_each_step(kernel_file):
    steps = [m for m, _ in sizes_of(kernel_file(), Size("1..100"))]
    assert steps == [1, 16, 32, 64, 96, 100]


def test_only_a_kernel_that_names_the_batch_takes_one(kernel_file):
    batch = Size("8", {"batch": 3})
    with pytest.raises(tiletune.InputError, match="takes no batch"):
        sizes_of(kernel_file(), batch)
    assert sizes_of(kernel_file(arguments='["x", "out", "batch"]'), batch) == [(8, 3)]
    # As before there was such a size, a parameter with a default keeps it.
    family = load_family(kernel_file(grid="lambda batch=7, **others: batch + len(others)"))
    assert family.launch(family.config(), "sm90", family.problem("8")).grid == (9,)


@pytest.mark.parametrize(
    ("computes", "words"),
    [
        ('lambda x: x, outputs={"y": "f32", "z": "f32"}', "must return y, z"),
        ('lambda x: x, outputs={"x": "f16"}', "updated in place"),
        ('lambda x: x, outputs={"y": ("f32", 3)}', r"y is declared as \(3,\)"),
        ('lambda x: x, outputs={"y": "f32"}, out_dtype="f32"', "or else name the outputs"),
        ('lambda x: x, out_dtype="f32", library="jax"', "unknown library"),
        ('lambda x: x, out_dtype="i128"', "unknown type"),
    ],
)
def test_mistakes_in_a_contract(kernel_file, computes, words):
    path = kernel_file(
        computes=f'tiletune.Reference({computes}, inputs={{"x": {VECTOR}}})', arguments='["x"]'
    )
    with pytest.raises(tiletune.InputError, match=words):
        sizes_of(path, Size("8"))


@pytest.mark.parametrize(
    "function",
    [
        "__import__('functools').partial(lambda x, by: by * x, by=FACTOR)",
        "lambda x, *, by=FACTOR: by * x",
        "(lambda kind: lambda x: kind.times(x))(type('T', (), {'times': lambda x: FACTOR * x}))",
    ],
)
def test_any_edit_to_the_reference_makes_results_stale(kernel_file, function):
    computes = f'tiletune.Reference({function}, inputs={{"x": {VECTOR}}}, out_dtype="f32")'
    files = (kernel_file(computes=computes.replace("FACTOR", each)) for each in "232")
    first, edited, again = (load_family(path).fingerprint for path in files)
    assert first == again != edited
