"""For each rule, a change to a sound kernel that makes it the root cause, and its numbers."""

import pytest

import tiletune
from tiletune.cute.rules import RULES, SIZE_RULES

X2, X4 = "SM75_U32x2_LDSM_N", "SM75_U32x4_LDSM_N"
K8 = "SM80_16x8x8_F32F16F16F32_TN"
AMPERE = {
    "arch": "sm80",
    "dtype": "f16",
    "problem": [6144, 6144, 6144],
    "predicated": False,
    "tile": [128, 128, 64],
    "stages": 3,
    "mma_atom": "SM80_16x8x16_F32F16F16F32_TN",
    "atom_layout": [2, 2, 1],
    "mma_tile": [32, 32, 16],
    "swizzle": [3, 3, 3],
    "smem_atom": "(8,64):(64,1)",
    "copy_bits": 128,
    "copy_threads": "(16,8):(8,1)",
    "copy_values": [1, 8],
    "smem_copy_atom": X4,
    "k_blocks_from": "mma",
}
HOPPER = {
    "arch": "sm90",
    "dtype": "bf16",
    "problem": [6144, 6144, 6144],
    "predicated": True,
    "tile": [128, 128, 64],
    "stages": 4,
    "mma_atom": "SM90_64x128x16_F32BF16BF16_SS",
    "atom_layout": [2, 1, 1],
    "swizzle": [3, 3, 3],
    "cluster": [2, 1],
    "producer_threads": 128,
}
PADDED = AMPERE | {"swizzle": "none", "smem_atom": "(8,64):(72,1)", "k_blocks_from": "each"}
NARROW = AMPERE | {"smem_atom": "(8,16):(16,1)"}
ONE_WARP = NARROW | {
    "atom_layout": [1, 1, 1],
    "mma_tile": [16, 16, 16],
    "copy_threads": "(16,2):(2,1)",
}
M_MAJOR_A = AMPERE | {
    "a_major": "m",
    "smem_atom": {"a": "(64,8):(1,64)", "b": "(8,64):(64,1)"},
    "copy_threads": {"a": "(16,8):(1,16)", "b": "(16,8):(8,1)"},
    "copy_values": {"a": [8, 1], "b": [1, 8]},
    "smem_copy_atom": {"a": "SM75_U16x8_LDSM_T", "b": X4},
}
SHORT = HOPPER | {"tile": [32, 128, 64], "atom_layout": [1, 1, 1]}
FP8 = {"dtype": "e4m3", "mma_atom": "SM90_64x128x32_F32E4M3E4M3_SS_TN", "swizzle": "64B"}
UMMA = "SM100_MMA_F16BF16{}<bfloat16_t, bfloat16_t, float, {}, {}>".format
BLACKWELL = {
    "arch": "sm100",
    "problem": [6144, 6144, 6144],
    "predicated": True,
    "tile": [256, 128, 64],
    "stages": 6,
    "mma_atom": UMMA("_2x1SM_SS", 256, 128),
    "atom_layout": [1, 1, 1],
    "swizzle": "128B",
    "cluster": [2, 1],
    "accumulator_stages": 2,
}
BUILDER = {
    "arch": "sm90",
    "dtype": "f16",
    "problem": [6144, 6144, 6144],
    "predicated": True,
    "tile": [128, 128, 64],
    "cluster": [2, 1],
    "stages": "StageCountAuto",
    "schedule": "KernelTmaWarpSpecializedCooperative",
}
PAIR_BUILDER = BUILDER | {"arch": "sm100", "schedule": "KernelTmaWarpSpecialized2SmSm100"}
TRITON = {"language": "triton", "arch": "sm89", "dtype": "f16", "tile": [128, 128, 64], "stages": 4}
SIMT = {
    "arch": "sm80",
    "a_major": "m",
    "b_major": "n",
    "tile": [128, 128, 8],
    "stages": 1,
    "mma_atom": "UniversalFMA<float, float, float>",
    "atom_layout": [16, 16, 1],
    "smem_atom": "(128,8):(1,128)",
    "copy_bits": "UniversalCopy<uint128_t>",
    "copy_threads": "(32,8):(1,32)",
    "copy_values": [4, 1],
    "smem_copy_atom": "DefaultCopy",
}
INT8 = AMPERE | {
    "dtype": "int8",
    "tile": [128, 128, 128],
    "mma_atom": "SM80_16x8x32_S32S8S8S32_TN",
    "mma_tile": [32, 32, 32],
    "swizzle": [3, 4, 3],
    "smem_atom": "(8,128):(128,1)",
    "copy_values": [1, 16],
}
CG = "SM80_CP_ASYNC_CACHEGLOBAL<uint{}_t>".format


def wgmma(n):
    return {"mma_atom": f"SM90_64x{n}x16_F32BF16BF16_SS"}


CASES = [
    ("atom-not-on-arch", HOPPER | {"arch": "sm120"}, "the target is sm120"),
    ("atom-not-on-arch", {"arch": "sm86", "mma_atom": "SM89_16x8x32_F32E4M3E4M3F32_TN"}, "sm89"),
    ("no-such-atom", HOPPER | wgmma(100), "atom N = 96"),
    ("no-such-atom", HOPPER | wgmma(512), "atom N = 256"),
    ("no-such-atom", HOPPER | {"mma_atom": "SM90_128x128x16_F32BF16BF16_SS"}, "M = 64"),
    ("no-such-atom", AMPERE | {"mma_atom": "SM80_16x16x16_F32F16F16F32_TN"}, "16x8x16"),
    ("atom-type-differs", AMPERE | {"dtype": "bf16"}, "SM80_16x8x16_F32BF16BF16F32_TN"),
    ("no-such-copy", AMPERE | {"copy_bits": 256}, "copy_bits = 128"),
    ("ldmatrix-cannot-transpose", {"dtype": "tf32", "smem_copy_atom": "SM75_U16x8_LDSM_T"}, "32 b"),
    ("no-such-swizzle", AMPERE | {"swizzle": [3, 3, 2]}, "swizzle = [3, 3, 3]"),
    ("tile-not-divisible", HOPPER | {"tile": [192, 128, 64]}, "2 warpgroups cover 128"),
    ("tile-not-divisible", SHORT, "idle_rows = true"),
    ("tile-not-divisible", SHORT | {"tile": [24, 128, 64], "idle_rows": True}, "tile M = 32"),
    ("tile-splits-atom", wgmma(128) | {"tile": [128, 200, 64]}, "tile N = 256"),
    ("too-many-threads", HOPPER | {"producer_threads": 2048}, "fewer producer_threads"),
    ("too-many-threads", HOPPER | {"consumer_teams": 16}, "fewer consumer_teams"),
    ("mma-tile-splits-atoms", AMPERE | {"mma_tile": [16, 32, 16]}, "mma_tile = [32, 32, 16]"),
    ("mma-tile-exceeds-tile", AMPERE | {"mma_tile": [96, 32, 16]}, "Whole steps cover 192"),
    ("k-not-reduced", HOPPER | {"atom_layout": [1, 1, 2]}, "2 atoms along K"),
    ("too-many-threads", HOPPER | wgmma(32) | {"atom_layout": [2, 4, 1]}, "1,152 threads"),
    ("smem-atom-overlaps", AMPERE | {"smem_atom": "(8,64):(32,1)"}, "at least 64 apart"),
    ("smem-atom-overlaps", AMPERE | {"smem_atom": "(8,64):(0,1)"}, "run into each other"),
    (
        "smem-atom-not-divisible",
        AMPERE | {"smem_atom": "(8,128):(128,1)", "stages": 2},
        "tile K = 128",
    ),
    ("smem-atom-not-divisible", AMPERE | {"smem_atom": "(8,8,8)"}, "cannot repeat"),
    ("ldmatrix-too-wide", AMPERE | {"mma_tile": [32, 16, 16]}, "4 values a thread"),
    ("k-blocks-differ", AMPERE | {"mma_atom": K8}, "counts 8 K blocks"),
    ("copy-layout-not-compact", AMPERE | {"copy_threads": "(16,8):(16,1)"}, '"(16,8):(8,1)"'),
    ("values-break-vector", AMPERE | {"copy_values": [1, 4]}, "each thread has 4 values"),
    ("values-break-vector", AMPERE | {"copy_values": [2, 8]}, "runs of 8 along K"),
    ("values-break-vector", AMPERE | {"b_major": "n"}, "along N in B"),
    ("thread-counts-differ", AMPERE | {"copy_threads": "(32,8):(8,1)"}, "128 do not exist"),
    ("thread-counts-differ", AMPERE | {"copy_threads": "(8,8):(8,1)"}, "64 run past"),
    ("copy-exceeds-tile", AMPERE | {"copy_threads": "(8,16):(16,1)"}, "covers 8x128"),
    (
        "copy-exceeds-tile",
        AMPERE | {"copy_threads": {"a": "(16,8):(8,1)", "b": "(8,16):(16,1)"}},
        'copy_threads.b = "(16,8):(8,1)"',
    ),
    ("too-few-stages", AMPERE | {"stages": 1}, "stages = 2"),
    ("smem-atom-breaks-vector", AMPERE | {"smem_atom": "(64,8):(1,64)"}, "64 elements apart"),
    ("smem-atom-breaks-vector", PADDED | {"smem_atom": "(8,64):(68,1)"}, "element 68"),
    ("smem-atom-breaks-vector", AMPERE | {"smem_atom": "(8,4):(4,1)"}, "runs of 4"),
    ("smem-atom-breaks-vector", M_MAJOR_A | {"smem_copy_atom": X4}, "LDSM_T"),
    ("swizzle-breaks-vector", AMPERE | {"swizzle": [3, 2, 3]}, "36, 37, 38, 39, 32, 33, 34, 35"),
    ("padding-not-allocated", PADDED | {"k_blocks_from": "mma"}, "spans 9,216"),
    ("wgmma-needs-k-major", HOPPER | FP8 | {"b_major": "n"}, "B is N-major"),
    ("no-such-tma-swizzle", HOPPER | {"swizzle": [3, 4, 3]}, "over bytes"),
    ("swizzle-exceeds-tile", HOPPER | {"tile": [128, 128, 32]}, "swizzle = 64B, or tile K = 64"),
    ("smem-atom-not-wgmma", HOPPER | {"smem_atom": "(8,32):(32,1)"}, "(8,64):(64,1)"),
    ("cluster-too-large", HOPPER | {"cluster": [4, 4]}, "16 CTAs, and sm90 allows 8"),
    ("cluster-too-large", AMPERE | {"cluster": [2, 1]}, "cluster = 1x1"),
    ("multicast-splits-atom", HOPPER | wgmma(24) | {"tile": [128, 24, 64]}, "12 of B's 24"),
    ("tma-box-too-large", HOPPER | wgmma(16) | {"tile": [384, 16, 64]}, "384 rows of A"),
    ("smem-misaligned", HOPPER | {"swizzle": "none", "smem_offset": 64}, "aligned to 128 B"),
    ("smem-misaligned", AMPERE | {"smem_offset": 8}, "aligned to 16 B"),
    ("swizzle-leaves-buffer", AMPERE | {"swizzle": [1, 3, -10]}, "past their end"),
    ("copy-not-sliceable", NARROW | {"tile": [96, 64, 64], "swizzle": [3, 4, 3]}, "every 1,024"),
    (
        "ldmatrix-not-sliceable",
        NARROW | {"tile": [96, 64, 64], "swizzle": [3, 4, 3], "copy_threads": None},
        "every 1,024",
    ),
    ("stages-not-sliceable", ONE_WARP | {"tile": [16, 16, 16]}, "3 steps of 256"),
    (
        "atom-exceeds-registers",
        HOPPER | wgmma(256) | {"tile": [256, 256, 64], "atom_layout": [4, 1, 1], "stages": 2},
        "each of 640 threads starts with at most 96",
    ),
    ("shared-memory", HOPPER | {"stages": 7, "epilogue_bytes": 4096}, "needs 233,584 B"),
    ("shared-memory", PADDED | {"stages": 5}, "5 stages x (A 18,432 + B 18,432)"),
    ("problem-not-divisible", AMPERE | {"problem": [6144, 6100, 6144]}, "pad N to 6,144"),
    ("copy-row-pitch", AMPERE | {"problem": [9, 9, 62], "predicated": True}, "copy_bits = 32"),
    ("copy-row-pitch", M_MAJOR_A | {"problem": [9, 8, 8], "predicated": True}, "pad M to 16"),
    (
        "atom-splits-swizzle",
        HOPPER | wgmma(32) | {"tile": [64, 64, 64], "atom_layout": [1, 2, 1], "b_major": "n"},
        "at column 32",
    ),
    ("split-exceeds-k", HOPPER | {"split_k": 4, "problem": [64, 64, 136]}, "split_k = 3"),
    ("tma-row-pitch", HOPPER | {"problem": [64, 64, 60]}, "pad K to 64"),
    ("register-spill", AMPERE | {"tile": [256, 128, 64]}, "256 accumulators"),
    ("read-bank-conflicts", AMPERE | {"swizzle": "none"}, "8-way"),
    ("read-bank-conflicts", AMPERE | {"swizzle": [2, 3, 3]}, "2-way"),
    ("read-bank-conflicts", AMPERE | {"swizzle": [1, 3, 3]}, "swizzle = [3, 3, 3]"),
    ("write-bank-conflicts", AMPERE | {"copy_threads": "(32,4):(4,1)"}, "2-way"),
    (
        "copy-has-spare-threads",
        AMPERE | {"copy_threads": "(256,1):(1,1)", "copy_values": [1, 64]},
        "128 exist",
    ),
    ("k-block-reloaded", AMPERE | {"mma_tile": [32, 32, 64]}, "loaded 4 times"),
    ("wasted-waves", HOPPER | {"problem": [1536, 1536, 64]}, "2 waves, with 12 in the last"),
    ("wasted-waves", AMPERE | {"problem": [256, 256, 64], "sm_count": 8}, "50%"),
    ("wasted-waves", HOPPER | {"problem": [256, 256, 4096], "split_k": 16}, "48%"),
    ("no-such-cp-async", AMPERE | {"copy_bits": CG(64)}, "cp.async.cg moves only 16 bytes"),
    ("no-such-cp-async", AMPERE | {"copy_bits": {"a": 128, "b": CG(32)}}, "copy_bits.b = "),
    ("no-such-cp-async", {"copy_bits": "SM80_CP_ASYNC_CACHEALWAYS<half_t>"}, "UniversalCopy"),
    ("ldmatrix-cannot-transpose", INT8 | {"smem_copy_atom": "SM75_U16x4_LDSM_T"}, "have 8 bits"),
    ("ldmatrix-misfits-atom", SIMT | {"smem_copy_atom": X4}, "DefaultCopy"),
    (
        "permutation-breaks-ldmatrix",
        AMPERE | {"mma_tile": [32, 32, "(2,4,2):(1,4,2)"]},
        "K = 0, 1, 4, 5, 8, 9, 12, 13",
    ),
    ("read-bank-conflicts", AMPERE | {"mma_tile": [32, "(2,4,4):(1,8,2)", 16]}, "4-way"),
    ("no-such-atom", {"mma_atom": "SM90_64x40x32_S32S8S8_SS_TN"}, "atom N = 32"),
    ("no-such-atom", BLACKWELL | {"mma_atom": UMMA("_2x1SM_SS", 256, 120)}, "multiple of 16"),
    ("atom-not-on-arch", BLACKWELL | {"arch": "sm120"}, "Only sm100 and sm103"),
    ("tile-not-divisible", BLACKWELL | {"tile": [128, 128, 64]}, "1 CTA pair covers 256"),
    ("too-many-threads", SIMT | {"atom_layout": [64, 32, 1]}, "2,048 threads"),
    (
        "umma-needs-k-major",
        BLACKWELL | {"mma_atom": UMMA("_2x1SM_TS", 256, 128), "a_major": "m"},
        "tensor memory",
    ),
    ("cluster-splits-pair", BLACKWELL | {"cluster": [1, 2]}, "cluster = [2, 2]"),
    ("cluster-too-large", BLACKWELL | {"cluster": [8, 4]}, "allows 16"),
    ("tensor-memory", BLACKWELL | {"accumulator_stages": 5}, "640 columns"),
    ("shared-memory", BLACKWELL | {"stages": 10}, "10 stages x (A 16,384 + B 8,192"),
    ("tma-row-pitch", BLACKWELL | {"problem": [64, 64, 60]}, "pad K to 64"),
    ("schedule-not-on-arch", BUILDER | {"arch": "sm100"}, "KernelScheduleAuto"),
    ("schedule-refuses-type", BUILDER | {"schedule": "TmaWarpSpecializedFP8FastAccum"}, "are f16"),
    ("schedule-refuses-tile", BUILDER | {"tile": [64, 128, 64]}, "tile M of 128 or more"),
    ("schedule-refuses-tile", PAIR_BUILDER | {"tile": [256, 24, 64]}, "tile N = 32"),
    ("schedule-threads-differ", HOPPER | {"schedule": "pingpong"}, "atom_layout = [1, 1, 1]"),
    ("builder-needs-stages", BUILDER | {"tile": [256, 128, 256]}, "finds room for 1"),
    ("builder-stages-not-sliceable", BUILDER | {"tile": [128, 40, 64]}, "tile N = 48"),
    ("shared-memory", BUILDER | {"epilogue_bytes": 32768}, "StageCountAuto leaves too little"),
    ("register-spill", BUILDER | {"schedule": "pingpong", "tile": [128, 256, 64]}, "256 acc"),
    ("triton-refuses-shape", TRITON | {"tile": [96, 128, 64]}, "tile = [128, 128, 64]"),
    ("triton-refuses-shape", TRITON | {"num_warps": 6}, "num_warps = 8"),
    ("shared-memory", TRITON | {"stages": 5}, "131,072 B"),
    ("shared-bytes-exceed-limit", TRITON | {"shared_bytes": 110_592}, "110,592 B"),
    ("val-layout-ignored", AMPERE | {"val_layout": [1, 2, 1]}, "does not change the partitioning"),
]


@pytest.mark.parametrize(("rule", "kernel", "numbers"), CASES, ids=[case[0] for case in CASES])
def test_a_fault_is_named_first_and_repaired(rule, kernel, numbers):
    verdict = tiletune.check(kernel)
    first = verdict.findings[0]
    assert first.rule == rule
    assert numbers in f"{first.message} {first.fix}"
    assert verdict.valid == (first.severity == "warning")
    # No edit gives sm86 an fp8 MMA, or changes what a compiler reported.
    if not verdict.valid and kernel.get("arch") != "sm86" and "shared_bytes" not in kernel:
        assert tiletune.check(verdict.nearest).valid


def test_a_fix_is_not_what_was_given():
    (finding,) = tiletune.check({"tile": [100, 128, 32], "smem_atom": "(8,32):(32,1)"}).findings
    assert finding.fix == "tile M = 104"


def test_every_rule_has_a_case():
    # No user's description can break the others: tests/kernels/test_sm90_limits.py has their cases.
    assert {case[0] for case in CASES} == {rule.name for rule in RULES if rule.topic != "built_in"}


@pytest.mark.parametrize(
    ("swizzle_bits", "rows", "is_valid"),
    [
        (3, 4, True),
        (3, 3, True),
        (2, 2, True),
        (2, 3, False),
        (1, 4, True),
        (1, 6, False),
        (0, 4, False),
    ],
)
def test_without_cute_a_multicast_slice_need_only_start_on_128_bytes(swizzle_bits, rows, is_valid):
    kernel = HOPPER | {"tile": [128, 8 * rows, 64], "mma_atom": "SM90_64x8x16_F32BF16BF16_SS"}
    kernel |= {"cluster": [8, 1], "swizzle": [swizzle_bits, 3, 3]}
    plain, cute = (tiletune.check(kernel | {"uses_cute": each}) for each in (False, True))
    assert [each.rule for each in plain.findings] == ([] if is_valid else ["multicast-splits-atom"])
    assert cute.findings[0].rule == "multicast-splits-atom"


@pytest.mark.parametrize(
    "kernel",
    [AMPERE, HOPPER, PADDED, M_MAJOR_A, HOPPER | FP8, INT8, BLACKWELL, BUILDER, PAIR_BUILDER],
)
def test_sound_kernels_have_no_findings(kernel):
    verdict = tiletune.check(kernel)
    assert (verdict.findings, verdict.not_applied) == ([], {})


@pytest.mark.parametrize(
    "kernel",
    [
        SIMT,
        SIMT
        | {"dtype": "f16", "copy_values": [8, 1], "copy_threads": "(16,16)", "tile": "128x128x16"},
        BUILDER | {"tile": [128, 96, 64], "b_major": "n"},
        TRITON,
        TRITON | {"stages": 9, "shared_bytes": 32768},
        AMPERE | {"copy_bits": CG(128)},
        AMPERE
        | {
            "mma_tile": "Tile<_32, _32, Layout<Shape<_8,_2,_2>, Stride<_1,_16,_8>>>",
            "k_blocks_from": "each",
        },
        BLACKWELL | {"cluster": [4, 4], "accumulator_stages": 4},
        BUILDER
        | {
            "epilogue_bytes": 32768,
            "stages": "StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>",
        },
        BUILDER | {"schedule": "KernelCpAsyncWarpSpecialized", "problem": [64, 64, 62]},
        HOPPER | {"stages": 1, "swizzle": [0, 3, 3], "problem": [1, 33, 8]},
        HOPPER | {"predicated": False, "problem": [128, 128, 72]},
        HOPPER | {"atom_layout": [1, 1, 2], "reduces_k": True},
        AMPERE | {"mma_atom": K8, "k_blocks_from": "each"},
        AMPERE | {"mma_tile": [32, 16, 16], "smem_copy_atom": {"a": X4, "b": X2}},
        AMPERE | {"copy_values": "(2,8):(8,1)"},
        AMPERE | {"problem": [1, 1, 63], "predicated": True, "copy_bits": 16},
        NARROW | {"tile": [96, 64, 64], "swizzle": [3, 4, 3], "uses_cute": False},
    ],
)
def test_unusual_kernels_that_work_are_valid(kernel):
    assert tiletune.check(kernel).valid


def test_only_size_rules_read_the_problem():
    others = [rule.name for rule in SIZE_RULES if rule.topic != "sizes"]
    assert others == ["gate-splits-scale-block"]
