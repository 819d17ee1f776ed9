"""`check` against what CUTLASS and Triton compiled. The scripts in benchmarks/ record the cases."""

import json
from pathlib import Path

import pytest

import tiletune
from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.check.fields import read_description, with_implied_fields
from tiletune.cute.hardware.pipeline import stage_bytes
from tiletune.cute.rules import ERROR_RULES, validate
from tiletune.cute.rules.triton import triton_buffers

CASES = Path(__file__).parents[2] / "cases"


def rows(name):
    return [json.loads(line) for line in (CASES / name).read_text().splitlines()]


def errors(config):
    return [x.rule for x in validate(with_implied_fields(read_description(config)), ERROR_RULES)]


def is_readable(row):
    """MN-major tf32 compiles in any swizzle, but the builder asserts that UMMA reads only one."""
    config = row["config"]
    is_misread = config["dtype"] == "tf32" and "MN_SW128_Atom" in str(config["smem_atom"])
    return row["observed"] == "ok" and not is_misread


def test_a_umma_is_valid_exactly_when_cute_compiles_it():
    cases = rows("umma_verdicts.jsonl")
    assert {row["observed"] for row in cases} == {"ok", "compile_error"}
    assert [row for row in cases if bool(errors(row["config"])) == is_readable(row)] == []


def can_run(row):
    """Two faults compile: too much shared memory, and a last step of 128 rows past the tile."""
    config = row["config"]
    is_cooperative = "Cooperative" in config["schedule"] or (
        (config["arch"], config["schedule"]) == ("sm90", "KernelScheduleAuto")
        and config["tile"][0] != 64
    )
    return (
        row["observed"] == "ok"
        and row["shared_storage"] <= ARCHITECTURES[config["arch"]].shared_bytes_per_block
        and not (is_cooperative and config["tile"][0] % 128)
    )


def test_a_builder_is_valid_exactly_when_its_kernel_compiles_and_fits():
    cases = rows("builder_verdicts.jsonl")
    assert set(map(can_run, cases)) == {True, False}
    assert [row for row in cases if bool(errors(row["config"])) == can_run(row)] == []


def test_the_stages_are_those_that_the_builder_picks():
    cases = list(filter(can_run, rows("builder_verdicts.jsonl")))
    picked = [with_implied_fields(read_description(row["config"])).stages for row in cases]
    assert picked == [row["picked_stages"] for row in cases]


def test_triton_never_asks_for_less_than_check_says_and_seldom_for_more():
    exact, cases = 0, rows("triton_shared_memory.jsonl")
    for row in cases:
        kernel = read_description(row["config"])
        arch, shape = kernel.arch, (kernel.dtype, kernel.tile, kernel.stages)
        buffers = triton_buffers(arch, *shape, kernel.num_warps, f"k{kernel.b_major}")
        stage = stage_bytes(kernel.dtype, kernel.tile)
        least = buffers[0] * stage.a + buffers[1] * stage.b
        assert least <= row["shared_bytes"], row
        # On sm100 it adds an mbarrier or two.
        exact += row["shared_bytes"] - least <= 16
        fits = row["shared_bytes"] <= ARCHITECTURES[arch].shared_bytes_per_block
        assert fits == (not errors(row["config"])), row
    assert exact >= 0.9 * len(cases)


@pytest.mark.parametrize(("arch", "most"), [("sm80", 6), ("sm89", 4), ("sm90", 7)])
def test_the_nearest_triton_kernel_has_the_most_stages_that_fit(arch, most):
    kernel = {"arch": arch, "dtype": "fp16", "tile": "128x128x64", "num_stages": 9, "num_warps": 4}
    assert tiletune.check(kernel).changes == {"stages": most}
