from itertools import product

import pytest

from tiletune.cute.hardware.copy_atoms import parse_smem_copy_atom
from tiletune.cute.hardware.mma_atoms import parse_mma_atom, wgmma_name
from tiletune.cute.layout.notation import parse_layout
from tiletune.model.errors import InputError

HALF = "SM80_16x8x16_F32F16F16F32_TN"


@pytest.mark.parametrize(
    ("name", "matrix", "in_cute"),
    [
        (HALF, "A", "((4,8),(2,2,2)):((32,1),(16,8,128))"),
        (HALF, "B", "((4,8),(2,2)):((16,1),(8,64))"),
        (HALF, "C", "((4,8),(2,2)):((32,1),(16,8))"),
        ("SM80_16x8x8_F32F16F16F32_TN", "A", "((4,8),(2,2)):((32,1),(16,8))"),
        ("SM80_16x8x8_F32F16F16F32_TN", "B", "((4,8),2):((16,1),8)"),
        ("SM80_16x8x4_F32TF32TF32F32_TN", "A", "((4,8),2):((16,1),8)"),
        ("SM80_16x8x8_F32TF32TF32F32_TN", "A", "((4,8),(2,2)):((16,1),(8,64))"),
        ("SM80_16x8x8_F32TF32TF32F32_TN", "B", "((4,8),2):((8,1),32)"),
        ("SM89_16x8x32_F32E4M3E4M3F32_TN", "A", "((4,8),(4,2,2)):((64,1),(16,8,256))"),
        ("SM89_16x8x32_F32E4M3E4M3F32_TN", "B", "((4,8),(4,2)):((32,1),(8,128))"),
        ("SM80_8x8x16_S32S8S8S32_TN", "A", "((4,8),4):((32,1),8)"),
        ("SM80_8x8x16_S32S8S8S32_TN", "C", "((4,8),2):((16,1),8)"),
        ("SM80_16x8x16_S32S8S8S32_TN", "A", "((4,8),(4,2)):((64,1),(16,8))"),
        ("SM80_8x8x4_F64F64F64F64_TN", "A", "((4,8),1):((8,1),0)"),
        ("UniversalFMA<float>", "A", "(1,1):(0,0)"),
        ("SM90_64x24x16_F32F16F16_SS", "C", "((4,8,4),(2,2,3)):((128,1,16),(64,8,512))"),
        ("SM90_64x24x16_F32F16F16_SS", "B", "(128,(24,16)):(0,(1,24))"),
        ("SM90_64x24x16_F32F16F16_RS", "A", "((4,8,4),(2,2,2)):((128,1,16),(64,8,512))"),
    ],
)
def test_fragments_are_those_of_the_mma_traits(name, matrix, in_cute):
    ours, theirs = parse_mma_atom(name).tiling(matrix).layout_tv, parse_layout(in_cute)
    assert (ours.extents, ours.offsets()) == (theirs.extents, theirs.offsets())


@pytest.mark.parametrize(
    ("name", "matrix"),
    list(product(["SM75_U32x4_LDSM_N", "SM75_U32x2_LDSM_N", "SM75_U16x8_LDSM_T"], "AB")),
)
def test_ldmatrix_delivers_each_thread_its_fragment(name, matrix):
    atom = parse_smem_copy_atom(name)
    fragments = parse_mma_atom(HALF).tiled(matrix, (2, 2, 1), (32, 32, 16))
    rows = atom.source(fragments, 2)
    for thread, value in product(range(fragments.threads), range(fragments.values)):
        lane = thread % 32
        instruction, register = divmod(value // 2, atom.matrices)
        row, column = lane // 4, lane % 4 * 2 + value % 2
        if atom.transposes:
            row, column = column, row
        pointer = thread - lane + 8 * register + row
        received = rows.coordinate(pointer, 8 * instruction + column)
        assert received == fragments.coordinate(thread, value)


@pytest.mark.parametrize(
    ("pasted", "name"),
    [
        (f"cute::MMA_Atom<cute::{HALF}>{{}}", HALF),
        (f" {HALF.lower()} ", HALF),
        ("SM90_64x8x16_F32BF16BF16_SS<GMMA::Major::K, GMMA::Major::K>{}", wgmma_name(8, "bf16")),
        ("SM90::GMMA::MMA_64x128x32_F32E4M3E4M3_SS_TN<>", wgmma_name(128, "e4m3")),
    ],
)
def test_names_may_be_pasted(pasted, name):
    assert parse_mma_atom(pasted).name == name


def test_copy_atoms_may_be_pasted():
    assert parse_smem_copy_atom("Copy_Atom<SM75_U32x2_LDSM_N, half_t>{}").matrices == 2
    assert parse_smem_copy_atom("AutoVectorizingCopyWithAssumedAlignment<128>").matrices == 0


def test_unknown_names_are_bad_input():
    with pytest.raises(InputError, match="not an MMA atom"):
        parse_mma_atom("SM80_8x8x4_C64C64C64C64_TN")
    with pytest.raises(InputError, match="did you mean SM75_U32x4_LDSM_N"):
        parse_smem_copy_atom("SM75_U32x4_LDSM")
