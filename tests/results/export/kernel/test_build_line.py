"""The command at the top of an exported file must make code that its GPU can run."""

import re
import shlex
import subprocess

import pytest

import tiletune
from tiletune.cuda.compiling.toolchain import find_nvcc

SM90A = "-gencode arch=compute_90a,code=sm_90a"


def build_line(file, db, **options):
    tiletune.export_kernel(file, knobs={"tile_n": 128}, db=db, **options)
    return re.search(r"// Build: nvcc (.*)", file.read_text())[1]


@pytest.mark.parametrize(("family", "gpu"), [("sm80", "H100"), ("sm90", "H100"), ("sm90", None)])
def test_it_is_for_the_gpu_that_was_named(tmp_path, db, family, gpu):
    assert SM90A in build_line(tmp_path / "gemm.cu", db, family=family, gpu=gpu)


@pytest.mark.parametrize("gpu", [None, "a card with no results"])
def test_with_no_known_gpu_it_adds_ptx_for_later_ones(tmp_path, db, gpu):
    options = shlex.split(build_line(tmp_path / "gemm.cu", db, family="sm80", gpu=gpu))
    command = [find_nvcc("nvcc"), "--dryrun", *options[:-1], tmp_path / "gemm.cu"]
    steps = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "kind=ptx,sm=80" in steps
