"""The family for 4-bit weights, without a GPU."""

import json
from itertools import islice

import pytest

import tiletune
from tests.kernels.test_cuda_files import GLOBAL_ACCESS, POLLING, functions, reached_before_the_wait
from tests.support.store import made_up_job
from tiletune.evaluator.compiler import compile_source
from tiletune.evaluator.sass import disassemble
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import Problem
from tiletune.runtime.bundle import read_bundle

FAMILY = FAMILIES["sm90_mixed"]
INT4 = {"kind": "mixed_input", "weights": "int4", "group_size": 128}
MXFP4 = {"kind": "mixed_input", "weights": "mxfp4"}
FEW_TOKENS = {"tile_m": 64, "tile_n": 8, "atom_layout": "1x1x2", "cluster": "1x1x2"}


def rejection(problem, knobs):
    return rejection_of(FAMILY, FAMILY.config(**knobs), "sm90", problem.operation, problem.extents)


@pytest.mark.parametrize(
    ("variant", "knobs", "most_instructions"),
    [
        (INT4, FEW_TOKENS, 9),
        (MXFP4, {"tile_n": 24, "tile_k": 256, "cluster": "2x1x1", "split_k": 2}, 15),
    ],
)
def test_the_unpacking_is_short_and_overlaps_the_wgmmas(
    binaries, variant, knobs, most_instructions
):
    operation = Problem.parse(None, **variant).operation
    kernel = FAMILY.kernel(FAMILY.config(**knobs), "sm90", operation)
    cubin, log = compile_source(kernel.source, "sm90", binaries)
    assert "serialized" not in log and "warning" not in log
    for labels, code in functions(disassemble(cubin)):
        opcodes = [opcode for _, opcode, _ in code]
        assert not list(filter(GLOBAL_ACCESS.match, reached_before_the_wait(labels, code)))
        assert not list(filter(POLLING.match, opcodes))
        if wgmmas := [at for at, opcode in enumerate(opcodes) if opcode.startswith("HGMMA")]:
            # A WGMMA also takes about three instructions for its descriptor, and its loads.
            first_load = next(at for at, opcode in enumerate(opcodes) if opcode == "LDS.128")
            assert 0 < (wgmmas[-1] - first_load) / len(wgmmas) < most_instructions + 9


@pytest.mark.parametrize(
    "shape", ["1x6144x4096", "16x2880x2880", "5x8x8", "128x4096x14336", "4000x28672x4096"]
)
def test_the_first_seeds_pass_the_rules(shape):
    problem = Problem.parse(shape, **MXFP4)
    seeds = list(islice(FAMILY.seed_configs(problem, Space.of(FAMILY, {}, problem).values), 12))
    assert len(seeds) > 3 and not any(rejection(problem, knobs) for knobs in seeds)


@pytest.mark.parametrize(
    ("shape", "knobs", "rule", "fix"),
    [
        ("8x512x512", {"stages": 8}, "shared-memory", "stages = 5"),
        ("8x512x512", {"tile_k": 192}, "source-limit", "tile K = 256"),
        ("8x512x512", {"tile_m": 192}, "source-limit", "tile M = 256"),
        ("8x512x512", FEW_TOKENS | {"stages": 5}, "source-limit", "stages = 4"),
        ("8x512x512", FEW_TOKENS | {"split_k": 2}, "source-limit", "split_k = 1"),
        ("8x512x512", {"cluster": "2x1x2"}, "source-limit", "cluster = 1x1x2"),
        ("8x512x128", FEW_TOKENS, "split-exceeds-k", "split_k = 1"),
        ("8x512x516", {}, "tma-row-pitch", "pad K to 520"),
    ],
)
def test_what_cannot_work_is_rejected_with_a_fix(shape, knobs, rule, fix):
    found = rejection(Problem.parse(shape, **INT4), knobs)
    assert found.cause == rule and fix in found.fix


@pytest.mark.parametrize(
    ("variant", "name"),
    [({"weights": "nvfp4"}, "nvfp4"), (INT4 | {"group_size": 48}, "groups of 48")],
)
def test_weights_that_cannot_be_packed_are_refused_by_name(variant, name):
    assert name in rejection(Problem.parse("8x64x768", **MXFP4 | variant), {}).reason


def test_a_winner_is_found_bundled_and_exported(db, tmp_path, cli):
    config, problem = FAMILY.config(**FEW_TOKENS), Problem.parse("8x512x512", **INT4)
    with made_up_job(db, problem.shape, **INT4) as job:
        job.measured(config, 5)
        job.final((20,) * 21, {config: 5})
    flags = "--kind=mixed_input", "--weights=int4", "--group-size=128", "--db", db
    assert "dequantize + cuBLAS" in cli("best", "--shape", problem.shape, *flags).out
    assert len(tiletune.leaderboard(kind="mixed_input", db=db)) == 1
    assert tiletune.why(config.id, db=db).status == "ok"

    tiletune.export_bundle(tmp_path / "bundle", db=db)
    table = read_bundle(tmp_path / "bundle").tables[Layer.of(problem)]
    assert table.span_at(8).config_id == config.id
    assert table.kernels[config.id].launch == FAMILY.launch(config, "sm90", problem)

    for name in ("winner.cu", "table.json"):
        tiletune.export_kernel(tmp_path / name, shape=problem.shape, db=db, **INT4)
    assert "const uint8_t* b" in (tmp_path / "winner.cu").read_text()
    assert json.loads((tmp_path / "table.json").read_text())["entries"][0]["weights"] == "int4"
    with pytest.raises(tiletune.InputError, match="no CuTe types"):
        tiletune.export_kernel(tmp_path / "types.hpp", shape=problem.shape, db=db, **INT4)
