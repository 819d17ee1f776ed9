"""Exports go through the real nvcc, g++ and CUTLASS headers. Stored times are made up."""

import ctypes
import json
import re
import subprocess
from dataclasses import replace
from itertools import product, starmap

import pytest

import tiletune
from tests.support.exported import ExportedLauncher, build_cutlass_library, build_library
from tests.support.stand_in import STAND_IN
from tests.support.store import SHAPE, SM90, made_up_job
from tiletune.cuda.compiling.toolchain import cute_folders, find_nvcc
from tiletune.model.kernels.tile_fitting import fitted_rows
from tiletune.model.problems.problem import Problem

SMALL = {"tile_m": 16, "tile_n": 48, "atom_layout": "1x1x1"}
CASES = {
    "split": ("40x200x1000", SMALL | {"split_k": 3, "cluster": "1x2"}, {}),
    "transposed": (
        "200x136x77",
        {"tile_n": 64, "schedule": "pingpong", "atom_layout": "1x1x1", "launch": "plain"},
        {"a_major": "m", "b_major": "n", "batch": 2, "dtype": "f16", "epilogue": "beta"},
    ),
    "fp8": (
        "130x99x272",
        {"tile_n": 32, "tile_k": 128},
        {"dtype": "e4m3", "epilogue": "alpha,beta,bias"},
    ),
    "rows": (
        "40x198x1040",
        SMALL | {"tile_m": 48, "tile_k": 128, "split_k": 3, "edges": "overlap"},
        {"dtype": "e4m3", "epilogue": "row_scales,bias", "batch": 2},
    ),
    "blocks": (
        "130x200x272",
        {"tile_n": 48, "tile_k": 64, "swizzle": "64B"},
        {"dtype": "e4m3", "epilogue": "block_scales", "batch": 2},
    ),
    "tf32": ("130x100x68", {"tile_n": 48, "tile_k": 32}, {"dtype": "tf32"}),
    "ampere": ("127x255x62", {"tile_m": 64, "copy_bits": 32}, {"family": "sm80"}),
    # A launch narrows this tile to 40 rows, of which each CTA of the cluster loads half.
    "swapped": (
        "77x330x272",
        {"swap_ab": "yes", "tile_n": 48, "tile_k": 128, "cluster": "2x1", "edges": "overlap"},
        {"dtype": "e4m3", "epilogue": "fast_accum,bias", "batch": 2},
    ),
}
# CUTLASS has no such kernels.
GATED_CASES = {
    "gated": (
        "130x416x272",
        {"tile_n": 32, "tile_k": 128},
        {"dtype": "e4m3", "epilogue": "block_scales,swiglu", "batch": 2},
    ),
    "both": (
        "21x202x72",
        {"swap_ab": "yes", "tile_n": 32, "atom_layout": "1x1x1"},
        {"epilogue": "geglu"},
    ),
}
INVALID_VALUE = 1


def export_cases(folder, suffix, cases=CASES):
    return {
        name: tiletune.export_kernel(
            folder / f"{name}{suffix}", shape=shape, knobs=knobs, db=folder / "none.db", **options
        )
        for name, (shape, knobs, options) in cases.items()
    }


def run_host_program(folder, source):
    (folder / "main.cpp").write_text(source)
    subprocess.run(["g++", "-std=c++17", "main.cpp"], cwd=folder, check=True)
    return subprocess.run([folder / "a.out"], capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """All in one, as no two exports may clash."""
    folder = tmp_path_factory.mktemp("exports")
    sources = [each.path for each in export_cases(folder, ".cu", CASES | GATED_CASES).values()]
    return build_library(folder / "all.so", sources)


@pytest.fixture
def tuned(db):
    winner = SM90.config(tile_n=128)
    with made_up_job(db) as job:
        job.measured(winner, 5)
        job.final((6,) * 21, {winner: 5})
    with made_up_job(db, "64x64x64", dtype="f16", b_major="n") as job:
        job.measured(SM90.config(), 2)
    return winner


@pytest.mark.parametrize(
    ("pointer", "sizes"),
    [
        (256, (40, 200, 1001, 1)),
        (256, (40, 200, 128, 1)),
        (256, (0, 200, 1000, 1)),
        (256, (2**30, 2**30, 1000, 1)),
        (258, (40, 200, 1000, 1)),
        (0, (40, 200, 1000, 1)),
    ],
)
def test_the_launcher_refuses_what_its_kernel_cannot_do(library, pointer, sizes):
    launch, address = ctypes.CDLL(str(library)).tiletune_split, ctypes.c_void_p(pointer)
    assert launch(address, address, address, *sizes, address, None) == INVALID_VALUE


@pytest.mark.parametrize(
    ("name", "pointers"),
    [("rows", (258, 256, 256)), ("blocks", (256, 258))],
)
def test_the_launcher_refuses_misaligned_scales(library, name, pointers):
    launch = ctypes.CDLL(str(library))[f"tiletune_{name}"]
    addresses = map(ctypes.c_void_p, (256, 256, 256, *pointers))
    assert launch(*addresses, 40, 200, 1040, 1, None, None) == INVALID_VALUE


@pytest.mark.parametrize(("name", "pointers", "n"), [("both", 3, 201), ("gated", 5, 400)])
def test_the_launcher_refuses_an_n_that_its_gate_cannot_halve(library, name, pointers, n):
    launch = ctypes.CDLL(str(library))[f"tiletune_{name}"]
    assert launch(*[ctypes.c_void_p(256)] * pointers, 40, n, 272, 1, None, None) == INVALID_VALUE
    assert "D[M,N/2]" in (library.parent / f"{name}.cu").read_text()


def test_the_launcher_fits_its_tile_as_python_does(library, tmp_path):
    source = (library.parent / "swapped.cu").read_text()
    function = re.search(r"(?ms)^int fitted_rows.*?^}", source)[0]
    box_rows = re.search(r"&a_map, a, k, m, batch, \d+, (.*),", source)[1]
    _, knobs, _ = CASES["swapped"]
    launch = SM90.launch(SM90.config(**knobs), "sm90", Problem.parse("8x8x16", dtype="e4m3"))
    cases = list(product((*range(1, 9000, 97), 2**30), (40, 192), (256,), (1, 48, 224), (1, 66)))
    program = f"""#include <cstdint>
        #include <cstdio>
        {function}
        const int kCases[][5] = {{{", ".join(str(value) for case in cases for value in case)}}};
        int main() {{
          for (const auto& [rows, least, most, across, at_once] : kCases) {{
            const int tile_rows = fitted_rows(rows, least, most, across, at_once);
            printf("%d %d\\n", tile_rows, {box_rows});
          }}
        }}"""
    expected = [
        f"{rows} {launch.arguments[1].rows_of_box(0, rows)}" for rows in starmap(fitted_rows, cases)
    ]
    assert run_host_program(tmp_path, program).splitlines() == expected


def test_a_macro_turns_pdl_off_for_the_kernel_and_its_reduction(library, tmp_path):
    split, plain = ((library.parent / f"{name}.cu").read_text() for name in ("split", "transposed"))
    assert re.findall(r"numAttrs = (\w+)", split) == ["kAllowsPdl"] * 2
    assert "numAttrs" not in plain and "TILETUNE_NO_PDL" not in plain
    choice = re.search(r"(?s)#ifdef TILETUNE_NO_PDL.*?#endif", split)[0]
    program = f"#define TILETUNE_NO_PDL\n{choice}\nint main() {{ return kAllowsPdl; }}"
    run_host_program(tmp_path, program)


def test_a_refused_config_comes_with_its_fix(db, tmp_path):
    with pytest.raises(tiletune.InputError, match=r"cannot work: .* Fix: split_k = 1\."):
        tiletune.export_kernel(tmp_path / "k.cu", knobs={"split_k": 2}, epilogue="swiglu", db=db)


def test_the_source_gives_the_layout_of_its_scales(library):
    rows, blocks = ((library.parent / f"{name}.cu").read_text() for name in ("rows", "blocks"))
    assert "b_scale[batch][N]" in rows
    assert "a_scale[batch][ceil(K/128)][M]" in blocks


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES | GATED_CASES)
def test_an_exported_kernel_verifies(library, bench, name):
    shape, _, options = (CASES | GATED_CASES)[name]
    variant = {key: value for key, value in options.items() if key != "family"}
    bench.prepare(Problem.parse(shape, **variant), seed=0)
    assert ExportedLauncher(bench, library, f"tiletune_{name}").failure() is None


@pytest.mark.gpu
@pytest.mark.parametrize(
    "epilogue", ["bias", "row_scales", "row_scales,bias", "block_scales", "row_scales,fast_accum"]
)
def test_the_exported_cutlass_kernel_verifies(bench, db, tmp_path, epilogue):
    dtype = "e4m3" if "scales" in epilogue else "bf16"
    shape, variant = "132x200x272", {"dtype": dtype, "epilogue": epilogue, "batch": 2}
    header, knobs = tmp_path / "winner.hpp", {"tile_n": 128, "tile_k": 128, "stages": 3}
    if "fast_accum" in epilogue:
        knobs |= {"swap_ab": "yes", "tile_n": 80, "cluster": "1x2"}
    tiletune.export_kernel(header, shape=shape, knobs=knobs, db=db, **variant)
    library = build_cutlass_library(header, epilogue.split(","))
    bench.prepare(Problem.parse(shape, **variant), seed=0)
    assert ExportedLauncher(bench, library, "run_cutlass", "tiletune_winner").failure() is None


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_cute_and_cutlass_take_the_types(tmp_path):
    exported = export_cases(tmp_path, ".hpp")
    expected = {
        "split": (128, 48 * 64 * 4, "Mainloop::DispatchPolicy::Stages == 4"),
        "transposed": (128, 64 * 64 * 4, "std::is_same_v<ElementC, half_t>"),
        "fp8": (256, 32 * 128 * 4, "Gemm::GemmKernel::MaxThreadsPerBlock == 384"),
        "rows": (128, 48 * 128 * 4, "std::is_same_v<Epilogue::FusionCallbacks, Fusion>"),
        "blocks": (256, 48 * 64 * 4, "Mainloop::ScaleMsPerTile == 128 && !Mainloop::NMajorSFB"),
        "tf32": (256, 48 * 32 * 4, "size<1>(CutlassTile{}) == 64"),
        "ampere": (128, 128 * 64 * 3, "size(GmemCopy{}) == 128"),
        "swapped": (
            128,
            96 * 128 * 4,
            "size<1>(ClusterShape{}) == 2 && std::is_same_v<KernelSchedule, "
            "cutlass::gemm::KernelTmaWarpSpecializedPingpongFP8FastAccum>",
        ),
    }
    source = "".join(
        f"""#include "{name}.hpp"
        namespace tiletune_{name} {{
        static_assert(size(Mma{{}}) == {threads} && cosize(SmemLayoutB{{}}) == {elements});
        static_assert({more});
        {"" if name == "ampere" else "static_assert(sizeof(Gemm));"}
        }}
        """
        for name, (threads, elements, more) in expected.items()
    )
    (tmp_path / "types.cu").write_text(source)
    options = ["-ptx", "-std=c++17", "-arch=compute_90a", "--expt-relaxed-constexpr"]
    command = [find_nvcc("nvcc"), *options, f"-I{cute_folders()[0]}", "types.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    notes = "\n".join(exported["split"].notes)
    assert all(lost in notes for lost in ("tile_m=16", "split_k=3", "prefetch=4"))
    assert "split_k=3" in (tmp_path / "split.hpp").read_text()
    assert "tile_m" not in "".join(exported["fp8"].notes)
    notes = "\n".join(exported["blocks"].notes)
    assert all(f"{k}: CUTLASS's block scales need 128" in notes for k in ("tile_n=48", "tile_k=64"))
    assert "stages=4" in notes
    assert "swap_ab=yes: CUTLASS cannot fit its tile to M, so it takes 64x96" in "".join(
        exported["swapped"].notes
    )


def test_a_size_gives_its_winner_and_a_prediction_says_so(tuned, db, tmp_path, cli):
    path = tmp_path / "my gemm-1.cu"
    answer = cli("export", "kernel", path, "--shape", SHAPE, "--db", db, "--json").json
    assert (answer["name"], answer["config_ids"]) == ("tiletune_my_gemm_1", [tuned.id])
    assert "predicted" in cli("export", "kernel", path, "--shape=640x512x512", "--db", db).out
    assert tiletune.export_kernel(path, config_id=tuned.id[:6], db=db).config_ids == [tuned.id]


def test_a_shipped_winner_says_so_and_can_be_named_by_its_id(db, tmp_path):
    exported = tiletune.export_kernel(tmp_path / "я.cu", shape="16x6144x4096", gpu="H100", db=db)
    assert exported.name == "tiletune_D1_8F"
    assert any("shipped" in note for note in exported.notes)
    again = tiletune.export_kernel(tmp_path / "b.cu", config_id=exported.config_ids[0], db=db)
    assert again.config_ids == exported.config_ids


def test_both_tables_hold_each_sizes_winner(tuned, db, tmp_path):
    tiletune.export_kernel(tmp_path / "best.json", db=db)
    entries = json.loads((tmp_path / "best.json").read_text())["entries"]
    assert [(e["m"], e["dtype"], e["cublas_us"], e["timed_in"]) for e in entries] == [
        (512, "bf16", 6, "final"),
        (64, "f16", None, "search"),
    ]
    tiletune.export_kernel(tmp_path / "best.hpp", format="table", db=db)
    program = """#include <iostream>
        #include "best.hpp"
        using namespace tiletune_best;
        static_assert(!find(64, 64, 64) && find(64, 64, 64, "f16, B N-major")->tile_n == 256);
        static_assert(find(512, 512, 512)->timed_in == "final" && !find(512, 512, 512)->swap_ab);
        int main() { std::cout << kGpu << " " << find(512, 512, 512)->config_id; }"""
    assert run_host_program(tmp_path, program) == f"{STAND_IN.name} {tuned.id}"


def test_a_table_is_of_one_gpu_model(tuned, db, tmp_path):
    other = replace(STAND_IN, model=replace(STAND_IN.model, name="Another"))
    with made_up_job(db, gpu=other) as job:
        job.measured(tuned, 9)
    with pytest.raises(tiletune.InputError, match="--gpu"):
        tiletune.export_kernel(tmp_path / "best.json", db=db)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["out.txt", "--set=stages=3"], "--format"),
        (["out.cu"], "give --shape"),
        (["out.cu", "--set=stages=30"], "shared memory"),
        (["out.cu", "--set=stages=3", "--shape=8x8x7"], "row pitch"),
        (["out.cu", "--set=stages=3", "--family=sm80", "--dtype=e4m3"], "K-major bf16"),
        (["out.cu", "--set=stages=3", "--config=abc"], "one way"),
        (["out.hpp", "--set=stages=3", "--epilogue=swiglu"], "no swiglu epilogue"),
        (["out.json", "--set=stages=3"], "takes no config"),
    ],
)
def test_bad_input_writes_nothing(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    ran = cli("export", "kernel", *words)
    assert (ran.status, list(tmp_path.iterdir())) == (2, [])
    assert message.lower() in ran.err.lower()
