import pytest

import tiletune
from tests.support.store import made_up_job
from tiletune.evaluator import sass
from tiletune.evaluator.backends import compile_kernel
from tiletune.kernels import FAMILIES
from tiletune.model.problems.kinds.dense import Dense

SM80 = FAMILIES["sm80"]
PLAIN, SWIZZLED_PADDING = SM80.config(), SM80.config(smem_atom="8x64+8")

LISTING = """
.L_x_0:
        /*0000*/                   LDGSTS.E.128 [R1], [R2.64] ;
        /*0010*/               @P0 BRA `(.L_x_0) ;
.L_x_1:
        /*0020*/                   MOV R4, RZ ;
.L_x_2:
        /*0030*/                   HMMA.16816.F32 R4, R8, R12, R4 ;
        /*0040*/               @P2 BRA `(.L_x_3) ;
        /*0050*/              @!P1 IADD3 R0, R0, 0x1, RZ ;
.L_x_3:
        /*0060*/                   HMMA.16816.F32 R4, R8, R12, R4 ;
        /*0070*/             @!UP0 BRA.U `(.L_x_2) ;
        /*0080*/               @P0 BRA `(.L_x_1) ;
.L_x_4:
        /*0090*/                   HMMA.16816.F32 R4, R8, R12, R4 ;
        /*00a0*/               @P0 BRA `(.L_x_4) ;
"""


def compiled(config, binaries):
    kernel = SM80.kernel(config, "sm90", Dense())
    return kernel, compile_kernel(kernel, "sm90", binaries)


def test_the_main_loop_is_the_innermost_with_the_most_mmas():
    assert sass.main_loop(LISTING) == ["HMMA.16816.F32", "BRA", "IADD3", "HMMA.16816.F32", "BRA.U"]
    assert sass.main_loop(LISTING.replace("HMMA", "FFMA")) == []


def test_the_main_loop_of_a_real_kernel_is_one_tile(binaries):
    loop = sass.main_loop(sass.disassemble(compiled(PLAIN, binaries)[1].cubin))
    # A warp has 64x64x64 of the tile, in atoms of 16x8x16, and reads both in matrices of 16x16.
    assert sum(opcode.startswith("HMMA") for opcode in loop) == 4 * 8 * 4
    assert sum(opcode.startswith("LDSM") for opcode in loop) == (4 + 4) * 4


def test_a_swizzle_over_padding_costs_arithmetic_and_why_says_so(binaries, db):
    with made_up_job(db) as job:
        for config in (PLAIN, SWIZZLED_PADDING):
            kernel, binary = compiled(config, binaries)
            job.writer.add_build(job.any_problem, config, kernel.fingerprint, binary.build)
    plain, padded = (tiletune.why(config.id, db=db) for config in (PLAIN, SWIZZLED_PADDING))
    assert 0 < plain.build["integer_ops_per_mma"] < padded.build["integer_ops_per_mma"]
    assert plain.findings == []
    assert "index-arithmetic" in [finding["rule"] for finding in padded.findings]


@pytest.mark.parametrize("has_nvdisasm", [True, False])
def test_without_a_listing_there_is_no_figure(monkeypatch, has_nvdisasm):
    if not has_nvdisasm:
        monkeypatch.setattr(sass, "find_nvidia_binary_utility", lambda name: None)
    assert sass.integer_instructions_per_mma(b"no cubin") is None
