import json
import runpy

import pytest

import tiletune

KERNEL_FILE = """
import tiletune

kernel = tiletune.Kernel(
    source="gemm.cu",
    entry="gemm",
    computes=tiletune.Gemm("f16"),
    arguments=["a", "b", "d", "m", "n", "k"],
    knobs={"STAGES": [2, 4, 8], "TILE": [64, 128]},
    baseline={"STAGES": 4, "TILE": 128},
    constraints={"the tile is whole warps": lambda TILE: TILE % 32 == 0},
    grid=1,
    block=128,
    DESCRIBE
)
"""
DESCRIBE = (
    "describe=lambda STAGES, TILE: "
    '{"dtype": "f16", "tile": [TILE, TILE, 64], "stages": STAGES, "predicated": False},'
)


def write(folder, describe=DESCRIBE):
    (folder / "gemm.cu").write_text('extern "C" __global__ void gemm() {}\n')
    (folder / "gemm.py").write_text(KERNEL_FILE.replace("DESCRIBE", describe))
    return folder / "gemm.py"


@pytest.mark.parametrize(
    ("flags", "rules"),
    [
        ([], []),
        (["--set", "STAGES=8"], ["shared-memory"]),
        (["--set", "STAGES=8", "--set", "TILE=64"], []),
        (["--arch", "sm_86"], ["shared-memory"]),
        (["--shape", "4100x4096x4096"], ["problem-not-divisible"]),
        (["--set", "TILE=100"], ["constraint"]),
    ],
)
def test_the_baseline_is_checked_with_the_given_changes(cli, tmp_path, flags, rules):
    ran = cli("check", write(tmp_path), "--json", *flags)
    assert [finding["rule"] for finding in json.loads(ran.out)["findings"]] == rules
    assert ran.status == bool(rules)


def test_without_a_description_only_the_constraints_are_checked(tmp_path):
    path = write(tmp_path, describe="")
    verdict = tiletune.check(path)
    assert verdict.valid and [finding.rule for finding in verdict.findings] == ["no-description"]
    assert not tiletune.check(path, knobs={"TILE": 100}).valid


def test_a_builders_picks_follow_the_tile(tmp_path):
    fields = '{"dtype": "f16", "tile": [TILE, 64, 64], "stages": "auto", "schedule": "cooperative"}'
    verdict = tiletune.check(
        write(tmp_path, f"describe=lambda TILE: {fields},"), knobs={"TILE": 64}
    )
    assert (verdict.changes, verdict.picked["stages"]) == ({"tile": [128, 64, 64]}, 14)


def test_python_may_give_the_kernel_itself(tmp_path):
    kernel = runpy.run_path(str(write(tmp_path)))["kernel"]
    assert tiletune.check(kernel, knobs={"STAGES": 8}).changes == {"stages": 7}


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("gemm.py", ["--set", "STAGES=2,4"], "STAGES has several values"),
        ("gemm.py", ["--set", "STAGE=2"], "did you mean STAGES"),
        ("other.py", [], "there is no kernel file"),
        ("gemm.toml", ["--arch", "sm80"], "are for a kernel file"),
    ],
)
def test_bad_input(cli, tmp_path, name, flags, message):
    ran = cli("check", write(tmp_path).with_name(name), *flags)
    assert ran.status == 2 and message in ran.err
