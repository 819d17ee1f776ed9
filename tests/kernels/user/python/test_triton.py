"""Real Triton compiles, with no GPU. Where a job times, the GPU is a stand-in."""

import marshal
import runpy
import shutil
from dataclasses import replace

import pytest

import tiletune
from tests.support import stand_in
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.backends.python.errors import explain
from tiletune.evaluator.compiler import Binary
from tiletune.kernels.user.loading import load_family
from tiletune.kernels.user.python.reading import usual_card
from tiletune.model.gpu import GpuModel

# The same card as a job with no GPU assumes, so that one tracer serves both.
CARD = GpuModel(usual_card("sm90").name, usual_card("sm90").sm_count, 1, 1)
MATRIX = ("f32", lambda m, n: (m, n))
DOUBLED = tiletune.Reference(lambda x: 2 * x, inputs={"x": MATRIX}, outputs={"out": MATRIX})


def line_of(path, text):
    [number] = (n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)
    return f"{path}:{number}"


def test_an_autotune_list_is_the_space_and_the_baseline(script):
    problem = script.problem("64x64x64")
    listed = script.configs_in_use(problem, None)
    assert [each.knobs["BM"] for each in listed] == [32, 64, 64]
    assert script.config() == listed[0]
    assert not any(script.violation(each, "sm90", None) for each in listed)
    assert "autotune list" in script.violation(script.config(BN=64), "sm90", None).message


def test_it_is_compiled_again_only_where_triton_specialises(script, build):
    first, same, ragged = (build(script, s) for s in ("64x64x64", "4096x128x32", "64x64x63"))
    assert first.build.binary_hash == same.build.binary_hash != ragged.build.binary_hash
    assert first.build.registers > 16 and first.build.compiler.startswith("Triton 3")
    assert build(script, "64x64x64", BM=64).build.shared_bytes > first.build.shared_bytes


@pytest.mark.parametrize(
    ("shape", "knobs", "status", "cause", "line"),
    [
        ("64x64x64", {"BN": 16}, "compile_error", "static-assert", "static_assert"),
        ("64x64x64", {"BM": 48}, "compile_error", "source-error", "tl.arange(0, BM)"),
        ("16x64x64", {"BM": 64}, "compile_error", "pruned", "matmul_kernel["),
        ("64x64x1", {}, "launch_error", "host-assert", "assert K > 1"),
    ],
)
def test_a_failure_names_the_users_line(script, build, kernels, shape, knobs, status, cause, line):
    failure = build(script, shape, **knobs)
    assert (failure.status, failure.cause) == (status, cause)
    assert failure.evidence["source"] == line_of(kernels / "matmul_script.py", line)


def test_too_much_shared_memory_has_the_compilers_figure(script, build):
    failure = build(script, "64x64x64", BN=64, num_stages=60)
    assert (failure.status, failure.cause) == ("compile_error", "out-of-shared-memory")
    required = failure.evidence["required"]
    assert failure.evidence["limit"] == 227 * 1024 < required and f"{required:,}" in failure.reason


def test_too_few_registers(script, build):
    assert build(script, "64x64x64", BM=64, BN=64, num_warps=4).build.spill_bytes == 0
    family = load_family(
        tiletune.Kernel(
            source=script.program.source_path,
            entry="matmul",
            computes=tiletune.Gemm("f16", b_major="n"),
            arguments=["a", "b"],
            knobs={"BN": [256], "maxnreg": [None, 32]},
        )
    )
    failure = build(family, "64x256x64", BM=64, BN=256, num_warps=4, maxnreg=32)
    assert failure.cause == "out-of-registers"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"entry": "tripel"}, "entry: the top level of launchers.py has no tripel"),
        ({"knobs": {"BLOKC": [32]}}, "did you mean BLOCK"),
        ({"knobs": {"double_kernle": {"BLOCK": [32]}}}, "did you mean double_kernel"),
        ({"knobs": {"BLOCK": [lambda: 1]}}, "cannot be sent to a worker"),
        ({"knobs": None}, "no autotune list was found"),
        ({"entry": "through_workspace"}, "nothing is named like its parameter workspace"),
        ({"computes": replace(DOUBLED, outputs={"out": "f32"})}, "give its shape"),
        ({"block": 32}, "it is for CUDA"),
        ({"source": "missing.py"}, "there is no file"),
    ],
)
def test_mistakes_are_found_before_any_worker_starts(kernels, fields, words):
    usual = {"entry": "double", "computes": DOUBLED, "knobs": {"BLOCK": [32]}}
    with pytest.raises(tiletune.InputError, match=words):
        load_family(tiletune.Kernel(**{"source": kernels / "launchers.py", **usual, **fields}))


@pytest.mark.parametrize(
    "entry",
    [
        "converting",
        "reading_on_the_host",
        "keeping_its_kernel",
        "keeping_its_tensor_maps",
        "dropping_its_keywords",
    ],
)
def test_launchers_are_traced_as_they_are(kernels, build, entry):
    source, knobs = kernels / "launchers.py", {"BLOCK": [32, 64]}
    family = load_family(tiletune.Kernel(source=source, entry=entry, computes=DOUBLED, knobs=knobs))
    small, large = (marshal.loads(build(family, "64x64", BLOCK=n).cubin)[0] for n in (32, 64))
    assert len(small) == len(large) == 1 and small.keys() != large.keys()


def test_a_config_whose_knobs_reach_no_launch_is_never_timed(kernels, build):
    entry, knobs = "lambda x, out: double(x, out, 32)", {"norm_kernel": {"BLOCK": [64]}}
    source = kernels / "launchers.py"
    family = load_family(tiletune.Kernel(source=source, entry=entry, computes=DOUBLED, knobs=knobs))
    assert build(family, "64x64").cause == "knobs-unused"


@pytest.mark.parametrize(
    "asking", ["x.max().item() > 5", "torch.cuda.get_device_properties(0).L2_cache_size"]
)
def test_where_a_trace_cannot_know_a_real_run_decides(kernels, build, asking):
    entry = f"lambda x, out, BLOCK: double(x, out, BLOCK // bool({asking}))"
    source, knobs = kernels / "launchers.py", {"BLOCK": [32]}
    family = load_family(tiletune.Kernel(source=source, entry=entry, computes=DOUBLED, knobs=knobs))
    assert build(family, "64x64").status == "launch_error"
    assert isinstance(build(family, "64x64", gpu=CARD), Binary)


def test_a_killed_assembler_is_not_the_configs_fault(script):
    from triton.runtime.errors import PTXASError

    killed, refused = (PTXASError(f"`ptxas` failed with error code {n}") for n in (-9, 1))
    assert explain(killed, script.program).may_be_the_machines
    assert explain(refused, script.program).cause == "ptxas"


def test_a_description_is_judged_as_tritons(kernels):
    kernel = tiletune.Kernel(
        source=kernels / "launchers.py",
        entry="double",
        computes=DOUBLED,
        knobs={"BLOCK": [32]},
        describe={"dtype": "f16", "tile": "128x128x64", "stages": 4},
    )
    # Before Hopper, Triton keeps one stage fewer in shared memory.
    assert tiletune.check(kernel, arch="sm89").valid


def test_knobs_can_be_kept_to_one_of_several_kernels(kernels, build):
    def family_for(knobs):
        entry = "lambda x, out: (double(x, out, 32), keeping_its_tensor_maps(x, out, 32))"
        source = kernels / "launchers.py"
        return load_family(
            tiletune.Kernel(source=source, entry=entry, computes=DOUBLED, knobs=knobs)
        )

    def kernels_in(knobs):
        return marshal.loads(build(family_for(knobs), "64x64").cubin)[0].keys()

    both, one = kernels_in({"BLOCK": [64]}), kernels_in({"double_kernel": {"BLOCK": [64]}})
    assert [name for _, name in both & one] == ["double_kernel.json"]


KERNEL_FILE = """\
import tiletune


def launch(x, out, block):
    from own_ops.doubling import double

    double(x, out, block)


kernel = tiletune.Kernel(
    entry=launch,
    computes=tiletune.Reference(
        lambda x: 2 * x, inputs={"x": ("f32", lambda m: m)}, outputs={"out": ("f32", lambda m: m)}
    ),
    knobs={"block": [32, 48, 64], "num_warps": [1]},
)
"""


def test_a_worker_needs_none_of_the_users_files(kernels, tmp_path, binaries):
    (package := tmp_path / "home/own_ops").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(kernels / "launchers.py", package / "doubling.py")
    (path := tmp_path / "home/mine.py").write_text(KERNEL_FILE)
    family = load_family(path)
    assert str(package / "doubling.py") in family.record.files
    assert family.macros(family.defaults).split("\n")[0] == "block=32"
    shutil.rmtree(tmp_path / "home")

    def compiled(block):
        config, problem = family.config(block=block), family.problem("100")
        kernel = family.kernel(config, "sm90", problem.operation)
        launch = family.launch(config, "sm90", problem)
        return compile_kernel(
            replace(kernel, launch=launch, card=usual_card("sm90")), "sm90", binaries
        )

    assert isinstance(compiled(32), Binary)
    assert compiled(48).evidence["source"].startswith(f"{package}/doubling.py:")


@pytest.mark.usefixtures("shared_ray")
def test_a_job_from_the_list_to_the_winners_at_home(script, db, tmp_path, monkeypatch, cli):
    import triton

    stand_in.install(monkeypatch, tmp_path)
    report = tiletune.tune("16x64x64", "64x64x64", kernel=script, cpus=2, db=db)
    assert (report.counts["ok"], report.counts["compile_error"]) == (4, 2)
    few, many = report.results
    assert (few.best.config["BM"], many.best.config["BM"]) == (32, 64)
    # The baseline is what the list's own autotuner would choose, and not its first entry.
    assert (many.baseline.config_id, many.baseline.speedup) == (many.best.config_id, 1)
    assert eval(many.macros).all_kwargs().items() >= many.best.config.items()

    why = tiletune.why(many.best.config_id, shape="16x64x64", kernel=script.name, db=db)
    assert (why.status, why.cause) == ("compile_error", "pruned")
    assert tiletune.why(many.best.config_id, shape="64x64x64", kernel=script.name, db=db).build

    path = tmp_path / "winners.py"
    assert cli("export", "kernel", path, "--kernel", script.name, "--db", db).status == 0
    winners = runpy.run_path(str(path))
    assert isinstance(winners["CONFIGS"][16, 64, 64], triton.Config)
    kernel = type(
        "Kernel", (), {"arg_names": [*"MNK", "BM", "BN", "WIDE"], "run": lambda _, *a, **k: k}
    )()
    passed = winners["tuned"]("M", "N", "K")(kernel).run(100, 64, 64)
    assert passed == many.best.config


def test_the_starter(tmp_path, build, cli):
    assert "mine_source.py" in cli("init", tmp_path / "mine.py", "--language", "Triton").out
    assert build(load_family(tmp_path / "mine.py"), "256x256x256").build.shared_bytes
