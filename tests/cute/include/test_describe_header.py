"""describe.hpp, compiled against real CuTe: `check` must judge its output as it does the source."""

import json
import shutil
import subprocess
import tomllib
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import pytest

import tiletune
from tiletune.cute.check.fields import read_description
from tiletune.cute.layout.notation import format_cpp, parse_layout

CASES = Path(__file__).parents[2] / "cases" / "cute_verdicts.jsonl"
ROWS = [json.loads(line)["config"] for line in CASES.read_text().splitlines()]
ROW_NUMBERS = (1, 2, 3, 4, 5, 7)
NOT_IN_TYPES = ("arch", "problem", "predicated", "k_blocks_from")
ELEMENTS = {"f16": "half_t", "bf16": "bfloat16_t", "tf32": "tfloat32_t", "e4m3": "float_e4m3_t"}

HANDWRITTEN = {
    "wgmma": """
        auto shape = Shape<_128, _64, _3>{};
        tiletune::describe(
            Shape<_128, _128, _64>{},
            make_tiled_mma(SM90_64x64x16_F16F16F16_SS<GMMA::Major::MN, GMMA::Major::K>{}),
            tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>{}, shape),
            tile_to_shape(GMMA::Layout_K_SW64_Atom<half_t>{}, shape),
            "arch = 'sm90'\\ncluster = [2, 1]");
    """,
    "wgmma_reordered_and_mismatched": """
        auto shape = Shape<_128, _64, _3>{};
        auto atom = GMMA::Layout_MN_SW128_Atom<half_t>{};
        tiletune::describe(
            Shape<_128, _128, _64>{},
            make_tiled_mma(SM90_64x64x16_F16F16F16_SS<GMMA::Major::MN, GMMA::Major::K>{}),
            tile_to_shape(atom, shape, Step<_2, _1, _3>{}), tile_to_shape(atom, shape));
    """,
    "int8_permuted": """
        auto smem = Layout<Shape<_32, _32, _2>, Stride<_32, _1, _1024>>{};
        auto load = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, int8_t>{},
                                    Layout<Shape<_16, _2>, Stride<_2, _1>>{},
                                    Layout<Shape<_1, _16>>{});
        Copy_Atom<SM75_U32x4_LDSM_N, int8_t> read;
        using Interleave = Layout<Shape<_2, _4, _4>, Stride<_1, _8, _2>>;
        tiletune::describe(
            Shape<_32, _32, _32>{},
            make_tiled_mma(SM80_16x8x32_S32S8S8S32_TN{}, Layout<Shape<_1, _1>>{},
                           Tile<Underscore, Interleave, _32>{}),
            smem, smem, load, load, read, read);
    """,
    "simt": """
        auto smem = Layout<Shape<_128, _8, _1>>{};
        auto load = make_tiled_copy(Copy_Atom<UniversalCopy<uint128_t>, float>{},
                                    Layout<Shape<_32, _8>>{}, Layout<Shape<_4, _1>>{});
        Copy_Atom<UniversalCopy<float>, float> read;
        tiletune::describe(
            Shape<_128, _128, _8>{},
            make_tiled_mma(UniversalFMA<float>{}, Layout<Shape<_16, _16>>{}),
            smem, smem, load, load, read, read, "a_major = 'm'\\nb_major = 'n'");
    """,
    "irregular": """
        using Plain = Copy_Atom<DefaultCopy, half_t>;
        using Interleaved = Layout<Shape<_32, _8>, Stride<_1, _32>>;
        tiletune::describe(
            Shape<_32, _32, _32>{}, make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}),
            Layout<Shape<_32, _32, _2>, Stride<Int<40>, _1, Int<1280>>>{},
            Layout<Shape<_32, _32, _3>, Stride<_96, _1, _32>>{},
            make_tiled_copy(Plain{}, Layout<Shape<_8, _4>>{},
                            Layout<Shape<_2, _4>, Stride<_4, _1>>{}),
            TiledCopy<Plain, Interleaved, Shape<_8, _32>>{},
            Plain{}, Copy_Atom<UniversalCopy<uint32_t>, half_t>{});
    """,
}


def call_for(row):
    """The objects of the kernel that the row was recorded with."""

    def static(numbers):
        return ", ".join(f"Int<{number}>" for number in numbers)

    def layout(name):
        given = row[name]
        return format_cpp(parse_layout(given if isinstance(given, str) else str(given))) + "{}"

    (m, n, k), element = row["tile"], ELEMENTS[row["dtype"]]
    more = "\n".join(f"{name} = {json.dumps(row[name])}" for name in NOT_IN_TYPES)
    return f"""
        auto atom = composition(Swizzle<{str(row["swizzle"])[1:-1]}>{{}}, {layout("smem_atom")});
        auto load = make_tiled_copy(
            Copy_Atom<SM80_CP_ASYNC_CACHEALWAYS<uint_bit_t<{row["copy_bits"]}>>, {element}>{{}},
            {layout("copy_threads")}, {layout("copy_values")});
        Copy_Atom<{row["smem_copy_atom"]}, {element}> read;
        tiletune::describe(
            Shape<{static(row["tile"])}>{{}},
            make_tiled_mma({row["mma_atom"]}{{}}, Layout<Shape<{static(row["atom_layout"])}>>{{}},
                           Tile<{static(row["mma_tile"])}>{{}}),
            tile_to_shape(atom, Shape<{static((m, k, row["stages"]))}>{{}}),
            tile_to_shape(atom, Shape<{static((n, k, row["stages"]))}>{{}}),
            load, load, read, read, {json.dumps(more)});
    """


def run_calls(calls, folder):
    """What each call prints. One program holds them all, because CuTe is slow to parse."""
    body = "".join(f'{{ {call} std::puts("---"); }}\n' for call in calls.values())
    source, program = folder / "describe.cpp", folder / "describe"
    source.write_text(
        f"#include <tiletune/describe.hpp>\nusing namespace cute;\nint main() {{\n{body}}}\n"
    )
    cuda = Path(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include"))
    cutlass = Path(find_spec("cutlass_library").origin).parent / "source" / "include"
    command = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", source, "-o", program]
    command += ["-I", Path(tiletune.__file__).parent / "cute/include"]
    for headers in (cutlass, cuda, cuda / "cccl"):
        command += ["-isystem", headers]
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr[:4000]
    texts = subprocess.check_output([program], text=True).split("---\n")[:-1]
    return dict(zip(calls, texts, strict=True))


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    calls = {number: call_for(ROWS[number - 1]) for number in ROW_NUMBERS} | HANDWRITTEN
    return run_calls(calls, tmp_path_factory.mktemp("describe"))


def errors(description):
    return [f.rule for f in tiletune.check(description).findings if f.severity == "error"]


@pytest.mark.parametrize("number", ROW_NUMBERS)
def test_a_recorded_kernel_describes_itself(printed, number):
    row, described = ROWS[number - 1], tomllib.loads(printed[number])
    # CuTe drops a swizzle of no bits.
    expected = row if row["swizzle"][0] else row | {"swizzle": "none"}
    assert read_description(described) == read_description(expected)
    assert errors(described) == errors(row)


def test_wgmma_gives_its_majors_and_swizzles_over_elements(printed, cli, tmp_path):
    assert read_description(tomllib.loads(printed["wgmma"])) == read_description(
        {
            "arch": "sm90",
            "cluster": [2, 1],
            "tile": [128, 128, 64],
            "stages": 3,
            "mma_atom": "SM90_64x64x16_F16F16F16_SS<GMMA::Major::MN, GMMA::Major::K>",
            "atom_layout": [1, 1, 1],
            "smem_atom": {"a": "Layout_MN_SW128_Atom<half_t>", "b": "Layout_K_SW64_Atom<half_t>"},
        }
    )
    path = tmp_path / "kernel.toml"
    path.write_text(printed["wgmma"])
    assert cli("check", path).status == 0


def test_a_stage_in_another_order_is_its_own_atom(printed):
    described = tomllib.loads(printed["wgmma_reordered_and_mismatched"])
    assert described["smem_atom"]["a"] == "((64,2),64):((1,4096),64)"


def test_a_layout_that_lies_across_the_atoms_major_is_found(printed):
    [finding] = tiletune.check(tomllib.loads(printed["wgmma_reordered_and_mismatched"])).findings
    assert finding.rule == "smem-atom-not-wgmma" and "reads B" in finding.message


def test_the_cache_mode_and_the_permutation_are_kept(printed):
    described = tomllib.loads(printed["int8_permuted"])
    assert described["copy_bits"] == "SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>"
    assert (described["dtype"], described["mma_tile"]) == ("i8", [16, "(2,4,4):(1,8,2)", 32])
    assert errors(described) == []


def test_a_simt_kernel_of_one_stage_is_valid(printed):
    described = tomllib.loads(printed["simt"])
    assert (described["mma_atom"], described["stages"]) == ("UniversalFMA<f32, f32>", 1)
    assert errors(described) == []


def test_what_a_description_cannot_say_is_left_out(printed):
    described = tomllib.loads(printed["irregular"])
    assert described["smem_atom"] == {"a": "(32,32):(40,1)"}
    assert described["copy_threads"] == {"a": "(8,4):(1,8)"}
    assert described["copy_values"] == {"a": "(2,4):(4,1)"}
    assert described["smem_copy_atom"] == {"a": "DefaultCopy"}
    assert not {"stages", "copy_bits"} & set(described)
    assert "# smem_atom.b could not be derived" in printed["irregular"]
    assert tiletune.check(described).not_applied
