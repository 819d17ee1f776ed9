"""Values as C++, its compilers and the Python DSL write them."""

import pytest

import tiletune
from tiletune.cute.check.fields import read_description, write_description

HALF = "SM80_16x8x16_F32F16F16F32_TN"
WGMMA = "SM90_64x64x16_F32F16F16_SS"
PAIR = "SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 256, 128>"
K_SW128 = {"swizzle": [3, 3, 3], "smem_atom": "(8,64):(64,1)"}
STAGED = "((_64,_4),(_8,_8),(_1,_3)):((_1,_512),(_64,_2048),(_0,_16384))"


def read(**fields):
    description = read_description(fields)
    assert read_description(write_description(description)) == description
    return write_description(description)


@pytest.mark.parametrize(
    "pasted",
    [
        "S<3,4,3> o 0 o (8,64):(64,1)",
        "S<3,3,3> o 0 o (8,64):(64,1)",
        '!cute.composed_layout<"S<3,4,3> o 0 o (8,64):(64,1)">',
        "tensor<ptr<f16, smem, align<1024>, S<3,4,3>> o (8,64):(64,1)>",
        "warpgroup.SmemLayoutAtomKind.K_SW128",
        "tcgen05.make_smem_layout_atom(tcgen05.SmemLayoutAtomKind.K_SW128, cutlass.Float16)",
        "atom = cute.make_composed_layout(\n  cute.make_swizzle(3, 3, 3),\n  0,\n"
        "  cute.make_layout((8, 64), stride=(64, 1)),\n)",
        "cute.make_composed_layout(cute.make_swizzle(3,4,3), 0, cute.make_ordered_layout((8,64), "
        "order=(1,0)))",
        "Sw<3,4,3>_smem_ptr[16b](0x7f2c00000400) o (_8,_64):(_64,_1):",
        "smem_ptr[16b](0x7f2c00000400) o Sw<3,3,3> o _0 o (_8,_64):(_64,_1)",
        "cute::ComposedLayout<cute::Swizzle<3, 4, 3>, cute::smem_ptr_flag_bits<16>, cute::Layout<"
        "cute::tuple<cute::C<8>, cute::C<64>>, cute::tuple<cute::C<64>, cute::_1>>>",
        "using Atom = decltype(composition(Swizzle<3,3,3>{}, make_layout(Shape<_8,_64>{}, "
        "GenRowMajor{})));",
        "auto atom = UMMA::Layout_K_SW128_Atom<TypeA>{};  // 128 B",
    ],
)
def test_spellings_of_the_128_byte_atom(pasted):
    assert read(dtype="f16", smem_atom=pasted) == {"dtype": "f16", **K_SW128}
    counted = tiletune.banks("ldmatrix.x4", layout=pasted, tile="64x64", dtype="f16")
    assert counted.conflict_ways == 1


@pytest.mark.parametrize(
    ("pasted", "tile", "atom", "expected"),
    [
        (
            f"Sw<3,4,3> o smem_ptr[16b](unset) o {STAGED}",
            [128, 256, 64],
            WGMMA,
            {"smem_atom": {"b": "(64,8):(1,64)"}, "b_major": "n"},
        ),
        (
            "S<3,4,3> o 0 o ((8,16),(64,2),(1,3)):((64,512),(1,8192),(0,16384))",
            [64, 128, 128],
            WGMMA,
            {"smem_atom": {"b": "(8,64):(64,1)"}},
        ),
        (
            "S<3,4,3> o 0 o ((64,16),1,4,3):((64,1),0,16,4096)",
            [256, 128, 64],
            PAIR,
            {"smem_atom": {"b": "(8,64):(64,1)"}},
        ),
        (
            "tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>{}, Shape<_128,_64,_3>{}, "
            "Step<_2,_1,_3>{})",
            [128, 128, 64],
            WGMMA,
            {"smem_atom": {"b": "(64,64):(1,64)"}, "b_major": "n"},
        ),
    ],
)
def test_a_whole_buffer_gives_its_atom_swizzle_and_stages(pasted, tile, atom, expected):
    fields = {"tile": tile, "mma_atom": atom, "smem_atom": {"b": pasted}}
    assert read(**fields) == fields | {"stages": 3, "swizzle": {"b": [3, 3, 3]}, **expected}
    assert tiletune.check(fields).valid
    counted = tiletune.banks("SM75_U16x8_LDSM_T", layout=pasted)
    assert counted.conflict_ways == 1
    assert "The layout has 3 stages, of which this is the first." in counted.notes


def test_a_buffer_of_another_tile_is_an_error():
    (finding,) = tiletune.check({"tile": [128, 128, 64], "smem_atom": {"b": STAGED}}).findings
    assert "whose stages are 256x64" in finding.message


def test_banks_takes_the_width_from_the_layout():
    layout = "GMMA::Layout_K_SW128_Atom<float_e4m3_t>"
    assert tiletune.banks("ldmatrix.x4", layout=layout, tile="64x128").conflict_ways == 1
    with pytest.raises(tiletune.InputError, match="8 bits, and f32 has 32"):
        tiletune.banks("ldmatrix.x4", layout=layout, tile="64x128", dtype="f32")


@pytest.mark.parametrize(
    ("pasted", "expected"),
    [
        (f"using Atom = MMA_Atom<MMA_Traits<{HALF}>>;", {"mma_atom": HALF}),
        ("SM80_16x8x32_S32S8U8S32_TN_SATURATE", {"mma_atom": "SM80_16x8x32_S32S8U8S32_TN"}),
        ("UniversalFMA<float>{}", {"mma_atom": "UniversalFMA<float, float, float>"}),
        ("warp.MmaF16BF16Op(cutlass.Float16, cutlass.Float32, (16, 8, 16))", {"mma_atom": HALF}),
        (
            "warp-level F16/BF16 MMA Operation\n  A/B data type = Float16\n"
            "  Accumulator data type = Float32\n  Instruction shape MNK = (16, 8, 16)",
            {"mma_atom": HALF},
        ),
        (
            "warpgroup.MmaI8Op(Int8, Int8, Int32, (64, 64, 32), OperandSource.SMEM, "
            "OperandMajorMode.K, OperandMajorMode.K)",
            {"mma_atom": "SM90_64x64x32_S32S8S8_SS_TN", "a_major": "k", "b_major": "k"},
        ),
        (
            "cute::SM90::GMMA::MMA_64x64x16_F32F16F16_SS<(cute::SM90::GMMA::Major)1, "
            "(cute::SM90::GMMA::Major)0>",
            {"mma_atom": WGMMA, "a_major": "m", "b_major": "k"},
        ),
        (
            "SM100_MMA_F16BF16_2x1SM_SS<cutlass::half_t, cutlass::half_t, float, 256, 128, "
            "UMMA::Major::K, UMMA::Major::MN>",
            {"mma_atom": PAIR, "a_major": "k", "b_major": "n"},
        ),
        (
            "tcgen05.MmaF16BF16Op(acc_dtype=Float32, ab_dtype=Float16, instruction_shape=(256, "
            "128, 16), cta_group=tcgen05.CtaGroup.TWO, b_major_mode=OperandMajorMode.MN, "
            "a_major_mode=OperandMajorMode.K)",
            {"mma_atom": PAIR, "a_major": "k", "b_major": "n"},
        ),
        (
            "MmaF16BF16Op(a_dtype=<class 'cutlass.base_dsl.typing.Float16'>, acc_dtype=<class "
            "'cutlass.base_dsl.typing.Float32'>, shape_mnk=(256, 128, 16), "
            "cta_group=<CtaGroup.TWO>, a_src=<OperandSource.SMEM>)",
            {"mma_atom": PAIR},
        ),
        (
            "tcgen05.MmaMXF4NVF4Op(cutlass.Float8E4M3FN, (128, 256, 64), CtaGroup.ONE, "
            "OperandSource.SMEM)",
            {
                "mma_atom": "SM100_MMA_MXF4_SS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, "
                "128, 256, 16>"
            },
        ),
        (
            f"TiledMMA<MMA_Atom<{HALF}>, Layout<Shape<_4,_1,_1>>, Tile<_64, X, _16>>",
            {"mma_atom": HALF, "atom_layout": [4, 1, 1], "mma_tile": [64, 8, 16]},
        ),
        (
            f"make_tiled_mma({HALF}{{}}, Layout<Shape<_2,_2>>{{}}, Tile<_32, "
            f"Layout<Shape<_2,_4,_4>, Stride<_1,_8,_2>>, Layout<Shape<_2,_8>>>{{}})",
            {"mma_atom": HALF, "atom_layout": [2, 2, 1], "mma_tile": [32, "(2,4,4):(1,8,2)", 16]},
        ),
    ],
)
def test_mma_atoms(pasted, expected):
    assert read(mma_atom=pasted) == expected


@pytest.mark.parametrize(
    ("pasted", "expected"),
    [
        ("SM80_CP_ASYNC_CACHEALWAYS<cute::uint_bit_t<64>>", {"copy_bits": 64}),
        ("SM80_CP_ASYNC_CACHEALWAYS_ZFILL<uint_byte_t<16>, uint4>", {"copy_bits": 128}),
        ("UniversalCopy<AlignedArray<half_t, 4>>", {"copy_bits": "UniversalCopy<uint64_t>"}),
        (
            "Copy_Atom<Copy_Traits<SM80_CP_ASYNC_CACHEGLOBAL<float2>>, cutlass::bfloat16_t>",
            {"dtype": "bf16", "copy_bits": "SM80_CP_ASYNC_CACHEGLOBAL<uint64_t>"},
        ),
        (
            "cute.make_copy_atom(cpasync.CopyG2SOp(cache_mode=cpasync.LoadCacheMode.GLOBAL), "
            "cutlass.Float16, num_bits_per_copy=64)",
            {"dtype": "f16", "copy_bits": "SM80_CP_ASYNC_CACHEGLOBAL<uint64_t>"},
        ),
        (
            "make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEALWAYS<uint128_t>, TA>{}, "
            "Layout<Shape<_16,_8>, Stride<_8,_1>>{}, Layout<Shape<_1,_8>>{})",
            {"copy_bits": 128, "copy_threads": "(16,8):(8,1)", "copy_values": [1, 8]},
        ),
    ],
)
def test_copy_atoms(pasted, expected):
    assert read(copy_bits=pasted) == expected


@pytest.mark.parametrize(
    ("field", "pasted", "value"),
    [
        ("arch", "cutlass::arch::Sm100", "sm100"),
        ("dtype", "cutlass.Float8E5M2", "e5m2"),
        ("dtype", "int8_t", "i8"),
        ("tile", "using TileShape = Shape<_128, _64, Int<32>>;", [128, 64, 32]),
        ("tile", "cutlass::gemm::GemmShape<128, 64, 32>", [128, 64, 32]),
        ("stages", "cutlass::gemm::collective::StageCount<4>", 4),
        ("stages", "cutlass::gemm::collective::StageCountAuto", "StageCountAuto"),
        ("stages", "StageCountAutoCarveout<4096>", "StageCountAutoCarveout<4096>"),
        (
            "stages",
            "StageCountAutoCarveout<static_cast<int>(sizeof(typename "
            "CollectiveEpilogue::SharedStorage))>",
            "StageCountAutoCarveout<sizeof(CollectiveEpilogue::SharedStorage)>",
        ),
        (
            "schedule",
            "cutlass::gemm::KernelTmaWarpSpecialized2SmSm100",
            "KernelTmaWarpSpecialized2SmSm100",
        ),
        ("schedule", "ping-pong", "KernelTmaWarpSpecializedPingpong"),
        ("smem_copy_atom", "warp.LdMatrix8x8x16bOp(True, 4)", "SM75_U16x8_LDSM_T"),
        (
            "smem_copy_atom",
            "LdMatrix8x8x16bOp(transpose=False, num_matrices=2)",
            "SM75_U32x2_LDSM_N",
        ),
    ],
)
def test_other_values(field, pasted, value):
    assert read(**{field: pasted}) == {field: value}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"smem_atom": STAGED, "stages": 4}, "stages: 4 is not the 3 in smem_atom"),
        ({"smem_atom": "(32,32,3):(96,1,32)"}, "its stages are 3:32"),
        ({"smem_atom": "Sw<3,3,3> o _64 o (_8,_64):(_64,_1)"}, "offset .* is 64"),
        (
            {"smem_atom": "Sw<3,4,3> o smem_ptr[8b](unset) o (8,128):(128,1)", "dtype": "f16"},
            "8 bits",
        ),
        ({"smem_atom": "S<3,4,3> o 0 o (8,64):(64,1)"}, "needs dtype"),
        (
            {"smem_copy_atom": "Copy_Atom<SM75_U32x4_LDSM_N, float>", "dtype": "f16"},
            "f32 in smem_c",
        ),
        ({"smem_copy_atom": "LdMatrix8x8x16bOp(is_transposed, 4)"}, "in place of variables"),
        ({"copy_bits": "SM80_CP_ASYNC_CACHEGLOBAL<Vector>"}, "known width"),
        ({"mma_atom": "SM100_MMA_F16BF16_SS<TA, TB, TC, 128, 256>"}, "in place of aliases"),
        (
            {"mma_atom": "SM100_MMA_F16BF16_SS_SPARSE<half_t, half_t, float, 128, 256>"},
            "a dense one",
        ),
        (
            {"mma_atom": f"TiledMMA<{HALF}, Layout<Shape<_2,_2>>>", "atom_layout": "4x1"},
            "in mma_atom",
        ),
        ({"mma_atom": "SM90_64x64x16_F32F16F16_RS<Major::MN, Major::K>"}, "A in registers"),
        ({"mma_tile": "Tile<_32, Layout<_16, _2>, _16>"}, "no permutation"),
        ({"mma_tile": "Tile<_32, _, _16>"}, "needs mma_atom and atom_layout"),
        ({"stages": "StageCountAutoCarveout<kBytes>"}, "'kBytes' is not a whole number"),
        ({"schedule": "KernelSparseTmaWarpSpecialized1SmSm100"}, "not a dense schedule"),
    ],
)
def test_what_cannot_be_kept_is_refused(fields, message):
    with pytest.raises(tiletune.InputError, match=message):
        tiletune.check(fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"arch": "sm110"},
        {"arch": "sm87"},
        {"dtype": "e4m3fnuz"},
        {"dtype": "tf16"},
        {"smem_copy_atom": "SM100_U8x8_LDSM_T"},
    ],
)
def test_another_type_or_architecture_is_never_suggested(fields):
    with pytest.raises(tiletune.InputError, match="choose from") as refusal:
        tiletune.check(fields)
    assert "did you mean" not in str(refusal.value)


def test_a_permutation_moves_the_values_in_a_picture():
    plain, permuted = (
        tiletune.draw_mma(HALF, mma_tile=tile, matrix="B").panels[0].title
        for tile in ("16x8x16", "Tile<_16, _8, Layout<Shape<_2,_4,_2>, Stride<_1,_4,_2>>>")
    )
    # Each lane's two pairs along K become one run of four.
    assert (plain, permuted) == ("B: 8x16, 1x2 a cell", "B: 8x16, 1x4 a cell")
