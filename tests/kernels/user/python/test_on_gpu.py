import runpy
from importlib.util import find_spec

import pytest

import tiletune
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.compiler import Binary
from tiletune.kernels.user.loading import load_family
from tiletune.model.outcomes.outcome import Timing

pytestmark = pytest.mark.gpu

MATRIX = ("f32", lambda m, n: (m, n))
DOUBLED = tiletune.Reference(lambda x: 2 * x, inputs={"x": MATRIX}, outputs={"out": MATRIX})


@pytest.fixture
def judge(binaries, build):
    """Verifies and times configs in this process, one after another on one bench."""
    from tiletune.evaluator.bench.cupy_bench import CupyBench

    def run(kernel, shape, *configs, batch=None):
        family, gpu = load_family(kernel), find_gpus()[0]
        problem = family.problem(shape, batch)
        first = family.kernel(family.config(), "sm90", problem.operation)
        bench = CupyBench(gpu, binaries, family.contract, first)
        bench.prepare(problem, seed=0)
        outcomes, sound = [], []
        for knobs in configs or [{}]:
            config, built = family.config(**knobs), build(family, shape, batch, gpu.model, **knobs)
            assert isinstance(built, Binary), built
            launch = family.launch(config, "sm90", problem)
            runnable = Runnable(config.id, built.cubin, launch, built.symbol, backend=built.backend)
            outcomes.append(bench.recheck(runnable))
            sound += [runnable] if isinstance(outcomes[-1], Timing) else []
        if sound:
            assert len(bench.final(sound).timings) == len(sound)
        return outcomes

    return run


def assert_timed(outcomes):
    assert all(isinstance(each, Timing) for each in outcomes), outcomes


def test_several_returned_outputs_of_a_batch(judge, kernels):
    def norm(x):
        rstd = x.square().mean(-1).rsqrt()
        return x * rstd[..., None], rstd, x.argmax(-1)

    computes = tiletune.Reference(
        norm,
        inputs={"x": ("f32", lambda batch, m, n: (batch, m, n))},
        outputs={"y": "f32", "rstd": "f32", "argmax": "i64"},
        library="torch",
    )
    kernel = tiletune.Kernel(
        source=kernels / "launchers.py",
        entry="Norm.apply",
        computes=computes,
        arguments=["x"],
        knobs={"num_warps": [1, 8], "BLOCK": [1024, 512]},
    )
    *sound, short = judge(kernel, "50x1000", {}, {"num_warps": 8}, {"BLOCK": 512}, batch=3)
    assert_timed(sound)
    assert (short.cause, short.evidence["output"]) == ("wrong-values", "y")


@pytest.mark.parametrize(("library", "fp8"), [("numpy", "e4m3"), ("cupy", "e5m2")])
def test_an_update_in_place_from_indices_masks_and_narrow_types(judge, kernels, library, fp8):
    computes = tiletune.Reference(
        lambda total, table, scale, ids, keep: total + table[ids] * scale * keep[:, None],
        inputs={
            "total": MATRIX,
            "table": (fp8, lambda n, k: (k, n)),
            "scale": ("i8", lambda n: n),
            "ids": ("i32", lambda m: m, lambda m, k, rng: rng.integers(0, k, m)),
            "keep": ("bool", lambda m: m),
        },
        outputs={"total": "f32"},
        library=library,
    )
    kernel = tiletune.Kernel(
        source=kernels / "launchers.py",
        entry="add_rows",
        computes=computes,
        arguments=["total", "table", "scale", "ids", "keep", "n"],
        knobs={"BLOCK": [64, 256]},
        grid=lambda m, n, BLOCK: (m, -(-n // BLOCK)),
    )
    assert_timed(judge(kernel, "300x500x70", {}, {"BLOCK": 256}))


def test_a_batched_fp8_gemm_with_scales_and_a_bias(judge, kernels):
    kernel = tiletune.Kernel(
        source=kernels / "launchers.py",
        entry="scaled_kernel",
        computes=tiletune.Gemm("e4m3", epilogue="row_scales,bias"),
        arguments=["a", "b", "d", "a_scale", "b_scale", "bias", "m", "n", "k"],
        knobs={"TILE": [64]},
        grid=lambda m, n, batch, TILE: (m // TILE, n // TILE, batch),
    )
    assert_timed(judge(kernel, "128x256x512", batch=2))


@pytest.mark.parametrize(
    ("entry", "fields"),
    [
        ("converting", {}),
        ("dropping_its_keywords", {}),
        ("keeping_its_tensor_maps", {}),
        ("through_workspace", {"workspace": lambda m, n: 4 * m * n, "setup": "identity_order"}),
    ],
)
def test_launchers_as_they_are(judge, kernels, entry, fields):
    source, knobs = kernels / "launchers.py", {"BLOCK": [32, 64]}
    kernel = tiletune.Kernel(source=source, entry=entry, computes=DOUBLED, knobs=knobs, **fields)
    assert_timed(judge(kernel, "300x512", {}, {"BLOCK": 64}))


def test_a_kept_kernel_is_not_taken_for_the_next_configs(judge, kernels):
    source, knobs = kernels / "launchers.py", {"BLOCK": [64, 32]}
    kernel = tiletune.Kernel(
        source=source, entry="keeping_its_kernel", computes=DOUBLED, knobs=knobs
    )
    sound, short = judge(kernel, "300x512", {}, {"BLOCK": 32})
    assert_timed([sound])
    assert short.cause == "unwritten"


@pytest.mark.usefixtures("shared_ray")
class TestJobs:
    def test_each_planted_config_gets_its_status(self, kernels, db):
        path = kernels / "planted.py"
        report = tiletune.tune("200x256x208", kernel=path, db=db)
        assert report.results[0].best.config == {"FLAW": "none"}
        found = {
            f.config["FLAW"]: (f.status, f.cause) for f in tiletune.failures(kernel=path, db=db)
        }
        assert found == {
            "shared_memory": ("compile_error", "out-of-shared-memory"),
            "illegal_address": ("fault", "cudaErrorIllegalAddress"),
            "load_mask": ("wrong_result", "wrong-values"),
            "store_mask": ("wrong_result", "out-of-bounds"),
            "endless_loop": ("timeout", "deadline"),
        }

    def test_diagnosis_names_the_knob_and_the_line(self, kernels, db):
        path, knobs = kernels / "planted.py", {"FLAW": ["none", "illegal_address"]}
        tiletune.tune("128x128x64", kernel=path, knobs=knobs, db=db)
        found = tiletune.diagnose(knobs={"FLAW": "illegal_address"}, kernel=path, db=db).diagnosis
        assert found["guilty"] == ["FLAW"]
        assert not found["sanitizer"] or "planted.py:" in found["sanitizer"]["source"]

    def test_a_read_on_the_host_is_explained(self, kernels, db):
        source, knobs = kernels / "launchers.py", {"BLOCK": [32, 64]}
        kernel = tiletune.Kernel(
            source=source, entry="reading_on_the_host", computes=DOUBLED, knobs=knobs
        )
        tiletune.tune("64x64", kernel=kernel, db=db)
        assert ["CUDA graph" in each.reason for each in tiletune.failures(db=db)] == [True, True]

    def test_a_script_is_tuned_and_its_winners_go_home(self, script, kernels, db, tmp_path):
        report = tiletune.tune("16x300x200", "512x512x512", kernel=script, db=db)
        assert [each.baseline.speedup for each in report.results] == [1, pytest.approx(1, abs=0.05)]
        tiletune.export_kernel(tmp_path / "winners.py", kernel=script.name, db=db)
        winners = runpy.run_path(str(tmp_path / "winners.py"))
        assert winners["config_for"](20, 256, 256).kwargs["BM"] == 32

    def test_a_host_function_that_keeps_its_tensor_maps(self, kernels, db):
        kernel = tiletune.Kernel(
            source=kernels / "cached_maps.cu",
            entry="launch",
            computes=DOUBLED,
            arguments=["x", "out", "m", "n"],
            knobs={"TILE": [32, 64]},
        )
        report = tiletune.tune("1000x512", "64x64", kernel=kernel, db=db)
        assert report.counts["ok"] == 4, list(tiletune.failures(db=db))
        assert [each.best.timed_in for each in report.results] == ["final"] * 2

    def test_the_example_over_a_range_of_tokens(self, examples, db):
        report = tiletune.tune("16..64x3000", kernel=examples / "triton_rms_norm.py", db=db)
        assert report.counts["ok"] == 3 * 9, list(tiletune.failures(db=db))

    @pytest.mark.parametrize("language", ["triton", "cute-dsl"])
    def test_the_starters(self, language, db, tmp_path):
        if language == "cute-dsl" and not find_spec("cutlass"):
            pytest.skip("needs CuTe DSL")
        path, _ = tiletune.init(tmp_path / "starter.py", language=language)
        report = tiletune.tune("1024x1024x1024", kernel=path, trials=6, db=db)
        assert report.counts["ok"] and not report.counts["wrong_result"] + report.counts["fault"]


@pytest.mark.parametrize(
    ("entry", "setup"), [("launch", None), ("launch_allocating_once", None), ("run", "initialize")]
)
def test_host_functions_with_a_workspace(judge, kernels, entry, setup):
    workspace = [] if entry == "launch_allocating_once" else ["workspace"]
    kernel = tiletune.Kernel(
        source=kernels / "column_sums.cu",
        entry=entry,
        setup=setup,
        computes=tiletune.Reference(lambda x: x.sum(0), inputs={"x": MATRIX}, out_dtype="f32"),
        arguments=["x", "out", *workspace, "m", "n"],
        knobs={"SPLITS": [4, 16]},
        workspace=(lambda n, SPLITS: 4 * n * min(SPLITS, 4)) if workspace else None,
    )
    sound, deep = judge(kernel, "1000x300", {}, {"SPLITS": 16})
    assert_timed([sound] if workspace else [sound, deep])
    assert not workspace or "outside its workspace" in deep.reason
