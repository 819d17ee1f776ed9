"""Each way through the kernel for 4-bit weights, at sizes that overhang every tile."""

import pytest

import tiletune
from tests.support.exported import ExportedLauncher, build_library
from tiletune.model.outcomes.outcome import Timing
from tiletune.model.problems.problem import Problem

pytestmark = pytest.mark.gpu


def knobs(tile, atom_layout, stages, cluster="1x1x1", **others):
    extents = dict(zip(("tile_m", "tile_n", "tile_k"), map(int, tile.split("x")), strict=True))
    return extents | {"atom_layout": atom_layout, "stages": stages, "cluster": cluster} | others


INT4, MXFP4 = {"weights": "int4", "group_size": 128}, {"weights": "mxfp4"}
ZEROS, BIAS = {"zero_points": True}, {"epilogue": "bias"}
FORMATS = {
    "int4": INT4,
    "per channel": INT4 | {"group_size": 0},
    "groups of 64": INT4 | {"group_size": 64} | BIAS,
    "groups of 32 with zero points": INT4 | {"group_size": 32} | ZEROS,
    "zero points": INT4 | ZEROS,
    "mxfp4": MXFP4,
}
CASES = {
    "smallest problem": ("1x1x8", INT4, knobs("64x8x128", "1x1x4", 4)),
    "one stage": ("9x100x520", INT4, knobs("64x16x128", "1x1x1", 1)),
    "groups along K over many tiles": ("5x20000x2880", INT4, knobs("64x8x256", "1x1x4", 8)),
    "a last stage of one block": ("21x20001x2592", MXFP4 | BIAS, knobs("128x16x512", "2x1x2", 4)),
    "a cluster of three": ("37x20000x2880", INT4 | BIAS, knobs("128x16x256", "2x1x2", 4, "1x1x3")),
    "more CTAs than warps": ("16x9000x2880", INT4, knobs("64x16x128", "1x1x4", 8, "1x1x8")),
    "a split of half blocks": ("130x300x1000", MXFP4, knobs("128x64x64", "2x1x1", 4, "1x1x3")),
    "a workspace": ("16x999x2880", INT4 | ZEROS | BIAS, knobs("256x16x128", "2x1x1", 4, split_k=3)),
    "multicast": ("3000x3001x2880", INT4 | BIAS, knobs("128x256x64", "2x1x1", 5, "2x1x1")),
    "three warpgroups": ("333x3000x520", INT4, knobs("192x128x128", "3x1x1", 4)),
    "offsets past 2^31": ("32769x65536x16", INT4, {}),
}


@pytest.mark.parametrize(("dtype", "tile"), [("bf16", "64x16x128"), ("f16", "64x16x64")])
@pytest.mark.parametrize("variant", FORMATS.values(), ids=FORMATS)
def test_every_format_is_unpacked_exactly(run_on_gpu, variant, tile, dtype):
    chosen = knobs(tile, "1x1x1", 4)
    outcome = run_on_gpu("sm90_mixed", "13x9000x2880", dtype, chosen, kind="mixed_input", **variant)
    assert isinstance(outcome, Timing), outcome


@pytest.mark.parametrize(("shape", "variant", "chosen"), CASES.values(), ids=CASES)
def test_result_is_right(run_on_gpu, shape, variant, chosen):
    outcome = run_on_gpu("sm90_mixed", shape, "bf16", chosen, kind="mixed_input", **variant)
    assert isinstance(outcome, Timing), outcome


def test_an_exported_kernel_verifies(bench, db, tmp_path):
    shape, variant, chosen = CASES["a cluster of three"]
    variant, path = variant | {"kind": "mixed_input"}, tmp_path / "packed.cu"
    name = tiletune.export_kernel(path, knobs=chosen, db=db, **variant).name
    bench.prepare(Problem.parse(shape, **variant), seed=0)
    launcher = ExportedLauncher(bench, build_library(tmp_path / "packed.so", [path]), name)
    assert launcher.failure() is None
