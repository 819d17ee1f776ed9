import pytest

import tiletune
from tiletune.model.errors import InputError

COLUMN = [128 * lane for lane in range(32)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tile": "128x64"}, 32),
        ({"tile": "128x64", "swizzle": "3,3,3"}, 4),
        ({"tile": "128x64", "swizzle": "Swizzle<2,3,3>"}, 8),
        ({"tile": "128x64", "swizzle": "64B", "dtype": "cutlass::half_t"}, 8),
        ({"tile": "128x32", "swizzle": "128B", "dtype": "tf32"}, 4),
        ({"layout": "Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", "tile": "64x64"}, 4),
        ({"layout": "GMMA::Layout_MN_SW128_Atom<half_t>{}", "tile": "128x64"}, 4),
        ({"layout": "(16,64):(72,1)"}, 4),
        ({"layout": "Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", "tile": "128x128"}, 4),
        ({"layout": "(8,(8,8)):(8,(1,64))", "tile": (32, 64)}, 4),
        # M-major, as ldmatrix.trans reads it.
        ({"layout": "Layout<Shape<_32,_16>,Stride<_1,_32>>"}, 16),
        ({"layout": "32:16"}, 8),
        ({"layout": "((16,2)):((64,8))", "swizzle": "3,3,3"}, 4),
        ({"tile": "32x32", "dtype": "e4m3"}, 8),
    ],
)
def test_ldmatrix_over_a_layout(options, expected):
    assert tiletune.banks("ldmatrix.x4", **options).wavefronts == expected


def test_a_sweep_reports_its_worst_instruction_and_its_total():
    # The swizzle reads bits 2 and 3 of the row, and only the first varies inside a matrix.
    answer = tiletune.banks("ldmatrix.x2", tile="32x64", swizzle="2,3,5")
    assert (answer.conflict_ways, answer.sweep.instructions) == (4, 16)
    assert answer.sweep.total_wavefronts == 16 * 8
    assert tiletune.banks("ldmatrix.x2", answer.addresses).phases == answer.phases


def test_each_instruction_has_a_natural_access():
    def found(instruction, arch):
        answer = tiletune.banks(instruction, arch=arch, tile="64x64", dtype="f16")
        return answer.sweep.access, answer.conflict_ways, answer.modelled

    assert found("st.shared.b128", "sm80") == ("row", 1, False)
    assert found("ld.shared.b32", "sm80") == ("column", 32, False)
    assert found("ds_read_b128", "gfx942") == ("mfma_16x16x16", 4, True)


def test_addresses_may_be_hex_listed_or_idle():
    assert tiletune.banks("ld.shared.b32", str(COLUMN)).wavefronts == 32
    assert tiletune.banks("st.shared.b128", "0x80 0 " + "- " * 30).wavefronts == 2


def test_ldmatrix_x1_ignores_the_other_lanes():
    assert tiletune.banks("ldmatrix.x1", COLUMN[:8]).wavefronts == 8
    assert tiletune.banks("ldmatrix.x1", COLUMN[:8] + [1] * 24).wavefronts == 8


def test_merged_phases_are_explained():
    answer = tiletune.banks("ld.shared.b128", [0] * 32)
    assert (answer.wavefronts, answer.conflict_ways) == (2, 1)
    assert "merge" in answer.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to count"),
        ({"addresses": ""}, "takes 32 addresses, one for each lane, but got 0"),
        ({"addresses": COLUMN * 2}, "but got 64"),
        ({"addresses": [8, *COLUMN[1:]]}, "lane 0's address 8 is misaligned"),
        ({"addresses": [*COLUMN[1:], -16]}, "lane 31's address -16 is not an integer from 0"),
        ({"addresses": "1.5," * 32}, "lane 0's address '1.5'"),
        ({"addresses": "9" * 5000 + ",0" * 31}, "lane 0's address '999"),
        ({"addresses": [None] * 32}, "lane 0 is idle"),
        ({"addresses": COLUMN, "tile": "8x8"}, "addresses take no layout"),
        ({"tile": "64x64", "swizzle": "3,2,3"}, r"breaks a vector.*\(0,32\) lie at 36, 37"),
        ({"layout": "(64,64):(68,1)"}, "breaks a vector"),
        ({"layout": "(8,64,2,2)"}, "has 4 modes"),
        ({"layout": "(4096,4096)"}, "past the limit"),
        ({"layout": "1000000:8"}, "but got 1,000,000"),
        ({"layout": "32:8", "access": "row"}, "takes no access"),
        ({"layout": "Sw<3,3,3> o (8,64):(64,1)", "swizzle": "1,3,3"}, "has a swizzle already"),
        ({"tile": "64x64", "access": "row"}, "cannot be made with ldmatrix.x4"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        tiletune.banks("ldmatrix.x4", **options)


def test_a_copy_atom_stands_for_its_instruction():
    answer = tiletune.banks("Copy_Atom<SM75_U16x4_LDSM_T, half_t>", tile="64x64")
    assert (answer.instruction, answer.wavefronts) == ("ldmatrix.x2", 16)
