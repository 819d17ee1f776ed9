"""Every fix that `check` offers clears its finding, and brings no new error."""

import json
import random
import re

import pytest

import tiletune
from tests.cute.check.test_nearest import wild_description
from tests.cute.rules import test_rules as kernels
from tiletune.cute.check.fields import read_description, with_implied_fields, write_description
from tiletune.cute.rules import validate

SOUND = [kernels.AMPERE, kernels.M_MAJOR_A, kernels.INT8, kernels.SIMT, kernels.HOPPER]
SOUND += [kernels.BLACKWELL, kernels.BUILDER, kernels.PAIR_BUILDER, kernels.TRITON]
EXTENTS = [8, 16, 24, 48, 64, 96, 128, 192, 256, 512]
SLIPS = {
    "dtype": ["f16", "bf16", "tf32", "int8"],
    "problem": [[4096, 4096, 4095], [100, 6144, 64], [256, 250, 4096]],
    "stages": [1, 2, 5, 12],
    "atom_layout": [[1, 1, 1], [1, 2, 1], [4, 2, 1], [2, 2, 2], [3, 1, 1]],
    "mma_tile": [[16, 16, 16], [32, 16, 32], [64, 64, 64], [32, 32, "(2,4,2):(1,4,2)"]],
    "swizzle": ["none", "64B", [3, 2, 3], [3, 4, 3], {"a": "32B", "b": "128B"}],
    "smem_atom": ["(8,32):(32,1)", "(64,8):(1,64)", "(8,64):(68,1)", "(8,128):(128,1)"],
    "copy_bits": [64, 256, kernels.CG(64), {"a": kernels.CG(32), "b": 128}],
    "copy_threads": ["(32,4):(4,1)", "(8,16):(16,1)", "(32,8):(1,32)"],
    "copy_values": [[1, 4], [8, 1], [2, 8]],
    "smem_copy_atom": ["SM75_U16x8_LDSM_T", "SM75_U32x2_LDSM_N"],
    "cluster": [[1, 1], [1, 4], [3, 1], [8, 4]],
    "schedule": ["auto", "cooperative", "pingpong", "1sm", "2sm"],
    "accumulator_stages": [3, 8],
    "a_major": ["m"],
    "b_major": ["n"],
}


def kernel_with_slips(seed):
    """A sound kernel in which up to three fields went wrong."""
    dice = random.Random(seed)
    kernel = dict(SOUND[seed % len(SOUND)])
    fields = [name for name in SLIPS if name in kernel or name.endswith("major")]
    for field in dice.sample([*fields, "tile", "tile"], dice.randint(1, 3)):
        if field == "tile":
            kernel["tile"] = list(kernel["tile"])
            kernel["tile"][dice.randrange(3)] = dice.choice(EXTENTS)
        else:
            kernel[field] = dice.choice(SLIPS[field])
    return kernel


def follow(fix, kernel):
    """The description after a reader has done what the fix says. It shares no code with check's."""
    kernel = json.loads(json.dumps(write_description(read_description(kernel))))
    for name, axis, extent in re.findall(r"(MMA tile|tile|pad) ([MNK]) (?:=|to) ([0-9,]+)", fix):
        field = {"MMA tile": "mma_tile", "tile": "tile", "pad": "problem"}[name]
        if field in kernel:
            kernel[field]["MNK".index(axis)] = int(extent.replace(",", ""))
    for count, axis in re.findall(r"([0-9]+) along ([MNK]) in the AtomLayout", fix):
        kernel["atom_layout"]["MNK".index(axis)] = int(count)
    for n in re.findall(r"atom N = ([0-9]+)", fix):
        kernel["mma_atom"] = re.sub("x[0-9]+x", f"x{n}x", kernel["mma_atom"])
    for field, side, text in re.findall(r'\b([a-z_]+)\.?([ab])?? = ("[^"]*"|\[.*?\]|\w+)', fix):
        value = json.loads(text) if re.fullmatch(r'["\[].*|[0-9]+|true|false', text) else text
        if side and not isinstance(kernel[field], dict):
            kernel[field] = {"a": kernel[field], "b": kernel[field]}
        kernel[field] = kernel[field] | {side: value} if side else value
    return kernel


def assert_fixes_work(kernel):
    """Returns the findings whose fix names no setting."""
    verdict, unsettled = tiletune.check(kernel), []
    before = {finding.rule for finding in verdict.findings}
    for finding in verdict.findings:
        for fix in finding.fix.split(", or "):
            fixed = follow(fix, kernel)
            if fixed == follow("", kernel):
                unsettled.append(finding)
                continue
            after = validate(with_implied_fields(read_description(fixed)))
            assert finding.rule not in {each.rule for each in after}, (kernel, fix)
            assert {each.rule for each in after if each.severity == "error"} <= before, (
                kernel,
                fix,
            )
    return verdict, unsettled


def assert_errors_have_settings(kernel):
    verdict, unsettled = assert_fixes_work(kernel)
    assert not verdict.nearest or not [x for x in unsettled if x.severity == "error"], kernel
    return len(verdict.findings)


def test_the_fixes_of_each_rule():
    assert all(assert_errors_have_settings(kernel) for _, kernel, _ in kernels.CASES)


def test_the_fixes_of_sound_kernels_with_slips():
    assert sum(assert_errors_have_settings(kernel_with_slips(seed)) for seed in range(150)) > 150


def test_the_fixes_of_wild_descriptions():
    assert sum(assert_errors_have_settings(wild_description(seed)) for seed in range(12)) > 40


@pytest.mark.parametrize(
    ("kernel", "fix"),
    [
        # Two operands have the fault, in values of their own.
        (
            kernels.AMPERE | {"copy_values": {"a": [1, 4], "b": [1, 2]}},
            "copy_values = [1, 8]",
        ),
        # The rule proposes one stage, which another rule forbids.
        (
            {"arch": "sm86", "dtype": "f16", "tile": [256, 256, 64], "stages": 2, "copy_bits": 128},
            "a smaller tile (tile = [256, 256, 48])",
        ),
    ],
)
def test_a_proposal_that_would_not_do_is_replaced(kernel, fix):
    assert tiletune.check(kernel).findings[0].fix == fix
