import pytest

import tiletune
from tiletune.cute.check.fields import read_description, write_description
from tiletune.model.kernels.description import PerOperand

WGMMA = "SM90_64x64x16_F32F16F16_SS"
MN_MAJOR_B = f"{WGMMA}<GMMA::Major::K, GMMA::Major::MN>"


@pytest.mark.parametrize(
    ("field", "spellings", "value"),
    [
        ("arch", ["SM_90a", " sm90 "], "sm90"),
        ("dtype", ["cutlass::half_t", "FP16", "torch.float16"], "f16"),
        (
            "tile",
            ["128 x 64 x 32", "Shape<_128,_64,Int<32>>{}", [128.0, "64", "_32"]],
            (128, 64, 32),
        ),
        ("mma_tile", ["Tile<_32,_32,_16>", "(_32,_32,_16)"], (32, 32, 16)),
        ("atom_layout", ["Layout<Shape<_4,_2,_1>>", "(_4,_2,_1):(_2,_1,_0)", "4x2"], (4, 2, 1)),
        ("cluster", ["Shape<_2,_1,_1>", "2x1", [2, 1]], (2, 1)),
        ("swizzle", ["Swizzle<2,3,3>{}", "Sw<2, 3, 3>", "64B", [2, 3, 3]], (2, 3, 3)),
        ("copy_values", ["Layout<Shape<_1,_8>>", "(_1,_8):(_8,_1)", "1x8"], (1, 8)),
        ("copy_threads", ["Layout<Shape<_16,_8>,Stride<_8,_1>>{}"], "(16,8):(8,1)"),
        ("copy_bits", [{"A": 128, "b": "64"}], PerOperand(128, 64)),
        ("stages", ["Int<3>{}", "cute::_3", "3"], 3),
        ("copy_bits", ["Copy_Atom<SM80_CP_ASYNC_CACHEALWAYS<cute::uint128_t>, half_t>{}"], 128),
        ("copy_bits", ["UniversalCopy<uint16_t>", "UniversalCopy<cutlass::half_t>"], 16),
        ("smem_copy_atom", ["Copy_Atom<UniversalCopy<half_t>, half_t>"], "DefaultCopy"),
        ("predicated", [False, "False"], False),
        ("k_blocks_from", ["MMA"], "mma"),
    ],
)
def test_spellings_of_one_value(field, spellings, value):
    for spelling in spellings:
        read = read_description({"mma_atom": WGMMA, field.upper().replace("_", "-"): spelling})
        assert getattr(read, field) == value
        assert read_description(write_description(read)) == read


@pytest.mark.parametrize(
    "pasted",
    [
        "composition(Swizzle<3,3,3>{}, Layout<Shape<_8,_64>,Stride<_64,_1>>{})",
        "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)",
        "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)",
        "GMMA::Layout_K_SW128_Atom<half_t>{}",
    ],
)
def test_an_smem_atom_may_bring_its_swizzle(pasted):
    read = read_description({"dtype": "f16", "smem_atom": pasted})
    assert (read.swizzle, read.smem_atom) == ((3, 3, 3), "(8,64):(64,1)")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "no fields"),
        ([1], "a table of fields"),
        ({"tiles": [1, 1, 1]}, "did you mean tile"),
        ({"tile": "8x8x8", "TILE": "8x8x8"}, "tile is given twice"),
        ({"config": {"stages": 2}, "tile": "8x8x8"}, "tile is outside config"),
        ({"tile": [128, 128]}, r"tile: .* not 3 integers \(M, N, K\)"),
        ({"tile": [128, 0, 64]}, "tile: 0 is outside the limits, 1 to 4,096"),
        ({"tile": [10**40, 8, 8]}, "tile: .* outside the limits"),
        ({"stages": True}, "stages: True is not a whole number"),
        ({"stages": 2.5}, "stages: 2.5 is not a whole number"),
        ({"stages": {"a": 2}}, "stages: .* not a whole number"),
        ({"arch": "sm61"}, "arch: unknown architecture"),
        ({"predicated": 1}, "predicated: 1 is neither"),
        ({"mma_atom": "wgmma"}, "mma_atom: .* not an MMA atom"),
        ({"smem_atom": "(8,64:(64,1)"}, "smem_atom: .* not a layout"),
        ({"smem_atom": "(" * 2000}, "smem_atom: 2,000 characters"),
        ({"copy_threads": {"b": "(4096,8)"}}, "copy_threads.b: .* limit of 4,096"),
        ({"copy_bits": {"c": 128}}, "unknown operand of copy_bits 'c'"),
        ({"copy_values": [64, 64]}, "copy_values: .* limit of 1,024"),
        ({"mma_atom": MN_MAJOR_B, "b_major": "k"}, "b_major: k is not the Major::MN"),
        ({"smem_copy_atom": "UniversalCopy<uint128_t>"}, "smem_copy_atom: unknown"),
        ({"cluster": [2, 1, 2]}, "cluster: .* not 2 integers"),
        ({"swizzle": "128B"}, "swizzle: .* needs dtype"),
        ({"swizzle": [-1, 3, 3]}, "swizzle: .* negative"),
        ({"swizzle": [2, 3, 3], "smem_atom": "Sw<3,3,3> o (8,64):(64,1)"}, "in smem_atom"),
    ],
)
def test_bad_input_names_the_field(fields, message):
    with pytest.raises(tiletune.InputError, match=message):
        tiletune.check(fields)


def test_a_wgmma_atom_may_bring_its_majors():
    read = read_description({"mma_atom": MN_MAJOR_B})
    assert (read.mma_atom, read.a_major, read.b_major) == (WGMMA, "k", "n")


def test_a_number_too_long_for_python_is_refused_by_name(tmp_path):
    path = tmp_path / "kernel.json"
    path.write_text(f'{{"stages": {"9" * 5000}}}')
    with pytest.raises(tiletune.InputError, match="stages: 5,000 characters"):
        tiletune.check_file(path)
