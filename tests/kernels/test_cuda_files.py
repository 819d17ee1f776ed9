"""The CUDA files as C++, and what their machine code must never do."""

import re
import subprocess

import pytest

from tiletune.cuda.compiling.toolchain import find_nvcc
from tiletune.evaluator.compiler import compile_source
from tiletune.evaluator.sass import disassemble
from tiletune.kernels import FAMILIES
from tiletune.kernels.sm80 import render as sm80
from tiletune.kernels.sm90 import render as sm90
from tiletune.kernels.source import CONFIG_HEADER, SHARED_FOLDER
from tiletune.model.problems.kinds.dense import Dense

RENDERERS = {"sm80": sm80, "sm90": sm90}


def tokens(source):
    return re.sub(r"//.*|\s", "", source)


@pytest.mark.parametrize("family", RENDERERS)
def test_the_checked_in_config_is_the_default_one(family):
    renderer = RENDERERS[family]
    generated = renderer.header(FAMILIES[family].config(), Dense())
    assert tokens(renderer.SOURCE.with_name(CONFIG_HEADER).read_text()) == tokens(generated)


@pytest.mark.parametrize(("family", "target"), [("sm80", "sm_80"), ("sm90", "sm_90a")])
def test_a_kernel_compiles_as_plain_files_with_no_warning(family, target, tmp_path):
    source, cubin = RENDERERS[family].SOURCE, tmp_path / "gemm.cubin"
    options = ["-std=c++17", f"-arch={target}", f"-I{source.parent}", f"-I{SHARED_FOLDER}"]
    # Each config leaves some of the family's functions unused.
    options += ["-cubin", "-Werror=all-warnings", "-diag-suppress=177"]
    subprocess.run([find_nvcc("nvcc"), *options, source, "-o", cubin], check=True)
    assert b"gemm" in cubin.read_bytes()


# Prefetches into L2 are left out: a later write goes through L2 too, so they leave nothing stale.
GLOBAL_ACCESS = re.compile(r"(LDG|STG|LD|ST|LDGSTS|ATOMG?|REDG?|UTMALDG|UTMASTG|UTMAREDG|UBLKCP)\b")
# Waiting for a CTA of another cluster takes an atomic, to signal, or a volatile load, to poll.
POLLING = re.compile(r"(ATOMG?|REDG?)\b|LDG?\..*STRONG\.SYS")
INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(@!?U?P\w+\s+)?([A-Z0-9_.]+)(.*)")


def functions(listing):
    """For each kernel, its labels and its (is predicated, opcode, operands)."""
    for text in re.split(r"(?m)^\.text\.\w+:$", listing)[1:]:
        labels, code = {}, []
        for line in text.splitlines():
            if label := re.match(r"(\.L\w+|\$\S+):", line):
                labels[label[1]] = len(code)
            elif found := INSTRUCTION.match(line):
                code.append((bool(found[1]), found[2], found[3]))
        yield labels, code


def reached_before_the_wait(labels, code):
    """The opcodes on every path from the entry that has not passed griddepcontrol.wait."""
    seen, pending = set(), [0]
    while pending:
        at = pending.pop()
        if at in seen or at == len(code):
            continue
        seen.add(at)
        is_predicated, opcode, operands = code[at]
        name = opcode.partition(".")[0]
        assert name not in ("BRX", "BRXU", "JMX"), "an indirect branch cannot be followed"
        if name in ("BRA", "CALL"):
            pending.append(labels[re.search(r"`\((.*)\)", operands)[1]])
        is_conditional = is_predicated or opcode != name or re.search(r"\bU?P\d", operands)
        if name not in ("ACQBULK", "EXIT", "BRA", "RET") or (is_conditional and name != "RET"):
            pending.append(at + 1)
    return [code[at][1] for at in seen]


def disassembled(binaries, variant, knobs, waits=True):
    sm90_family = FAMILIES["sm90"]
    config = sm90_family.config(**{"tile_m": 128, "tile_n": 64, "stages": 2} | knobs)
    kernel = sm90_family.kernel(config, "sm90", Dense.parse(**variant))
    source = kernel.source if waits else kernel.source.replace("griddepcontrol.wait;", "")
    return list(functions(disassemble(compile_source(source, "sm90", binaries)[0])))


FP8 = {"tile_k": 128}
SWAPPED = {"swap_ab": "yes", "tile_n": 32}
KERNELS = [
    ({}, {}),
    ({}, {"cluster": "2x2", "schedule": "pingpong", "atom_layout": "1x1x1", "edges": "overlap"}),
    ({"epilogue": "alpha,beta,bias"}, {}),
    ({"epilogue": "alpha,beta,bias"}, {"split_k": 4, "cluster": "1x2"}),
    ({"dtype": "e4m3"}, FP8),
    ({"dtype": "e4m3"}, FP8 | {"split_k": 2}),
    ({"dtype": "e4m3", "epilogue": "row_scales,bias"}, FP8),
    ({"dtype": "e4m3", "epilogue": "block_scales"}, FP8),
    ({"dtype": "e4m3", "epilogue": "block_scales"}, FP8 | {"split_k": 3}),
    ({"dtype": "e4m3", "epilogue": "block_scales,bias,swiglu"}, FP8 | {"tile_n": 32}),
    ({"dtype": "e4m3", "epilogue": "bias"}, FP8 | SWAPPED | {"split_k": 2, "cluster": "2x1"}),
    (
        {"dtype": "e4m3", "epilogue": "row_scales,bias,geglu"},
        FP8 | SWAPPED | {"atom_layout": "1x1x1"},
    ),
]


@pytest.mark.parametrize(("variant", "knobs"), KERNELS)
def test_no_global_memory_is_touched_before_the_pdl_wait_or_polled(binaries, variant, knobs):
    kernels = disassembled(binaries, variant, knobs)
    assert len(kernels) == (2 if "split_k" in knobs else 1)
    for labels, code in kernels:
        assert not list(filter(GLOBAL_ACCESS.match, reached_before_the_wait(labels, code)))
        assert not [opcode for _, opcode, _ in code if POLLING.match(opcode)]


def test_the_check_finds_the_accesses_of_a_kernel_that_does_not_wait(binaries):
    ((labels, code),) = disassembled(binaries, {"epilogue": "bias"}, {}, waits=False)
    found = filter(None, map(GLOBAL_ACCESS.match, reached_before_the_wait(labels, code)))
    assert {access[1] for access in found} >= {"LDG", "STG", "UTMALDG", "UTMASTG"}
