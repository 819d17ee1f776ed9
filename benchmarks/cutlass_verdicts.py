"""Records which UMMA atoms and collective builders CUTLASS compiles. It needs no GPU.

    python -m benchmarks.cutlass_verdicts atoms > tests/cases/umma_verdicts.jsonl
    python -m benchmarks.cutlass_verdicts builders > tests/cases/builder_verdicts.jsonl

An atom takes NVRTC a few seconds. A builder needs nvcc, which stops after its front end, where the
assertions are.
"""

import json
import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cuda.compiling.nvrtc import CompileError, run_nvrtc, usual_options
from tiletune.cuda.compiling.toolchain import cuda_folders, cute_folders, find_nvcc

TYPES = {
    "f16": "half_t",
    "bf16": "bfloat16_t",
    "tf32": "tfloat32_t",
    "e4m3": "cutlass::float_e4m3_t",
    "e5m2": "cutlass::float_e5m2_t",
    "e2m1": "cutlass::float_e2m1_t",
    "i8": "int8_t",
}
K_OF_KIND = {"F16BF16": 16, "TF32": 8, "S8": 32, "F8F6F4": 32, "MXF8F6F4": 32, "MXF4": 64}

ATOM = """
#include <cute/tensor.hpp>
using namespace cute;
using TileShape = Shape<Int<{m}>, Int<{n}>, Int<{k}>>;
template <class Fragment, class Layout>
__device__ auto operand(Layout layout, char* smem) {{
  if constexpr (is_base_of<UMMA::tmem_frg_base, Fragment>::value) return shape(layout);
  else return make_tensor(make_smem_ptr((T*)smem), layout);
}}
__global__ void run() {{
  extern __shared__ char smem[];
  auto mma = make_tiled_mma({mma_atom}{{}});
  auto sA = UMMA::tile_to_mma_shape({a}{{}}, partition_shape_A(mma, select<0, 2>(TileShape{{}})));
  auto sB = UMMA::tile_to_mma_shape({b}{{}}, partition_shape_B(mma, select<1, 2>(TileShape{{}})));
  auto a = mma.make_fragment_A(operand<decltype(mma)::FrgTypeA>(sA, smem));
  auto b = mma.make_fragment_B(operand<decltype(mma)::FrgTypeB>(sB, smem));
  auto c = mma.make_fragment_C(partition_shape_C(mma, select<0, 1>(TileShape{{}})));
  gemm(mma, a(_, _, 0), b(_, _, 0), c);
}}
"""

BUILDER = """
#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
using namespace cute;
using namespace cutlass::gemm;
using namespace cutlass::gemm::collective;
using namespace cutlass::layout;
using TileShape = Shape<Int<{m}>, Int<{n}>, Int<{k}>>;
using Cluster = Shape<Int<{cluster[0]}>, Int<{cluster[1]}>, _1>;
using Arch = cutlass::arch::{tag};
constexpr int alignment = 128 / sizeof_bits_v<{element}>;
using Mainloop = CollectiveBuilder<Arch, cutlass::arch::{op_class}, {operand}, {a}, alignment,
    {operand}, {b}, alignment, {accumulator}, TileShape, Cluster,
    {stages}, {schedule}>::CollectiveOp;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<Arch,
    cutlass::arch::OpClassTensorOp, TileShape, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto,
    {accumulator}, float, void, RowMajor, 4, float, RowMajor, 4,
    cutlass::epilogue::{epilogue}>::CollectiveOp;
using Kernel = kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;
template <int Stages, int Bytes> struct Report;
__global__ void run(const __grid_constant__ Kernel::Params params) {{
  extern __shared__ char smem[];
  Kernel{{}}(params, smem);
  Report<Mainloop::DispatchPolicy::Stages, sizeof(Kernel::SharedStorage)> report;
}}
"""
ERROR = re.compile(r"^\S.*?\berror *: (.*)", re.MULTILINE)


def with_nvrtc(source: str, arch: str, folder: str) -> tuple[bytes, list[str]]:
    """The cubin, or the errors."""
    options = [*usual_options(arch), "-default-device", "-pch", f"--pch-dir={folder}"]
    options += [f"-I{each}" for each in cute_folders() + cuda_folders()]
    try:
        return run_nvrtc(source, options)[0], []
    except CompileError as error:
        return b"", ERROR.findall(error.args[0])


def nvcc_errors(source: str, arch: str, folder: str) -> list[str]:
    path = Path(folder, "builder.cu")
    path.write_text(source)
    command = [find_nvcc("nvcc"), "-std=c++17", "--expt-relaxed-constexpr", "--ptx", path]
    command += [f"-arch={ARCHITECTURES[arch].compiler_target}", "-o", path.with_suffix(".ptx")]
    command += [f"-I{each}" for each in cute_folders()]
    return ERROR.findall(subprocess.run(command, capture_output=True, text=True).stderr)


def atom_case(kind, dtype, m, n, form="SS", majors="KK", smem="SW128", tile=None, arch="sm100"):
    element = TYPES[dtype]
    accumulator = "int32_t" if dtype == "i8" else "float"
    a, b = (f"UMMA::Major::{'K' if major == 'K' else 'MN'}" for major in majors)
    name, types = f"SM100_MMA_{kind}_{form}", f"{element}, {element}, {accumulator}"
    if kind == "F8F6F4" and form.endswith("SS"):
        flags = [f"integral_constant<UMMA::Major, {major}>" for major in (a, b)]
        flags += ["integral_constant<UMMA::ScaleIn, UMMA::ScaleIn::One>"] * 2
        atom = f"MMA_Traits<{name}, {types}, C<{m}>, C<{n}>, {', '.join(flags)}>"
    elif kind.startswith("MX"):
        vector = ", 32" if kind == "MXF4" else ""
        atom = f"{name}<{types}, cutlass::float_ue8m0_t, {m}, {n}{vector}, {a}, {b}>"
    else:
        atom = f"{name}<{types}, {m}, {n}, {a}, {b}>"
    layouts = [
        f"UMMA::Layout_{'K_SW128' if major == 'K' else f'MN_{smem}'}_Atom<{element}>"
        for major in majors
    ]
    return {
        "arch": arch,
        "dtype": dtype,
        "tile": tile or [m, n, 4 * K_OF_KIND[kind]],
        "mma_atom": atom,
        "smem_atom": dict(zip("ab", layouts, strict=True)),
    }


def atom_cases():
    dense = [("F16BF16", "f16"), ("TF32", "tf32"), ("S8", "i8"), ("F8F6F4", "e4m3")]
    for (kind, dtype), source in product(dense, ("SS", "TS")):
        single, paired = [(64, 24), (128, 24)], [(128, 48)]
        if kind == "F16BF16":
            single += [(64, 8), (128, 8), (128, 48), (256, 64)]
            paired += [(64, 64), (128, 24), (256, 96)]
        for m, n in single:
            yield atom_case(kind, dtype, m, n, source)
        for m, n in paired:
            yield atom_case(kind, dtype, m, n, f"2x1SM_{source}")
    for kind, dtype in (("MXF8F6F4", "e4m3"), ("MXF4", "e2m1")):
        for form, m, n in (
            ("SS", 128, 24),
            ("SS", 64, 128),
            ("2x1SM_SS", 128, 128),
            ("2x1SM_SS", 256, 48),
        ):
            yield atom_case(kind, dtype, m, n, form)
    for kind, dtype in dense:
        yield atom_case(kind, dtype, 128, 128, majors="MN")
    yield atom_case("F16BF16", "f16", 128, 128, "TS", majors="MK")
    yield atom_case("F16BF16", "f16", 256, 64, "2x1SM_SS", majors="KN")
    yield atom_case("S8", "i8", 128, 128, arch="sm103")
    for arch in ("sm90", "sm103", "sm120"):
        yield atom_case("F16BF16", "f16", 128, 128, arch=arch)
    yield atom_case("F16BF16", "bf16", 128, 264)
    yield atom_case("F16BF16", "bf16", 64, 12)
    yield atom_case("F16BF16", "e4m3", 128, 128)
    yield atom_case("TF32", "f16", 128, 128)
    yield atom_case("F8F6F4", "e5m2", 128, 24, majors="KN", smem="INTER")
    yield atom_case("F8F6F4", "e5m2", 128, 48, majors="KN", smem="INTER")
    yield atom_case("F16BF16", "f16", 128, 48, majors="KN", smem="SW32")
    yield atom_case("F16BF16", "f16", 128, 48, majors="KN", smem="SW64")
    yield atom_case("TF32", "tf32", 128, 128, majors="MN", smem="SW128_32B")
    yield atom_case("F16BF16", "f16", 128, 128, tile=[128, 128, 32])
    for m, form, tiles in (
        (128, "SS", ([256, 256], [384, 256])),
        (256, "2x1SM_SS", ([512, 512],)),
        (128, "2x1SM_SS", ([512, 256], [640, 256])),
    ):
        for tile in tiles:
            yield atom_case("F16BF16", "f16", m, 256, form, tile=[*tile, 64])


def judge_atom(config: dict, folder: str) -> dict:
    m, n, k = config["tile"]
    source = ATOM.format(m=m, n=n, k=k, mma_atom=config["mma_atom"], **config["smem_atom"])
    source = source.replace("(T*)", f"({TYPES[config['dtype']]}*)")
    cubin, errors = with_nvrtc(source, config["arch"], folder)
    # Where the architecture lacks the instruction, CuTe compiles a message and a trap instead.
    if b"Attempting to use" in cubin:
        errors = ["the instruction is compiled out"]
    return {"observed": "compile_error", "error": errors[0][:120]} if errors else {"observed": "ok"}


def builder_case(arch, schedule, tile, dtype="f16", cluster=(1, 1), stages=None, majors="kk"):
    return {
        "arch": arch,
        "dtype": dtype,
        "tile": list(tile),
        "cluster": list(cluster),
        "stages": stages or "StageCountAuto",
        "schedule": f"Kernel{schedule}",
        "a_major": majors[0],
        "b_major": majors[1],
    }


def builder_cases():
    special = "TmaWarpSpecialized"
    cooperative, pingpong, auto = f"{special}Cooperative", f"{special}Pingpong", "ScheduleAuto"
    usual = (128, 128, 64)
    for schedule, m in product((special, cooperative, pingpong), (64, 128, 192)):
        yield builder_case("sm90", schedule, (m, 128, 64))
    yield builder_case("sm90", auto, (64, 128, 64))
    for tile in (
        (32, 128, 64),
        (128, 40, 64),
        (128, 40, 128),
        (128, 20, 64),
        (128, 128, 24),
        (256, 256, 128),
    ):
        yield builder_case("sm90", cooperative, tile)
    for stages in ("StageCount<1>", "StageCount<8>", "StageCountAutoCarveout<40000>"):
        yield builder_case("sm90", cooperative, usual, cluster=(2, 1), stages=stages)
        yield builder_case("sm100", f"{special}1SmSm100", usual, stages=stages)
    for dtype, majors in (("f16", "kk"), ("e4m3", "kk"), ("e4m3", "kn")):
        yield builder_case("sm90", f"{pingpong}FP8FastAccum", (64, 128, 128), dtype, majors=majors)
    for dtype, majors in (("i8", "kk"), ("tf32", "mk")):
        yield builder_case("sm90", cooperative, usual, dtype, majors=majors)
    yield builder_case("sm90", cooperative, (128, 128, 16), "e4m3")
    yield builder_case("sm90", "CpAsyncWarpSpecializedCooperative", (128, 256, 64))
    yield builder_case("sm90", f"{special}1SmSm100", usual)
    yield builder_case("sm100", cooperative, usual)
    one, two = f"{special}1SmSm100", f"{special}2SmSm100"
    for schedule, m in product((one, two, auto), (64, 128, 256)):
        yield builder_case("sm100", schedule, (m, 128, 64), cluster=(2, 1))
    for schedule, n in product((one, two), (24, 48, 512)):
        yield builder_case("sm100", schedule, (128, n, 64), cluster=(2, 1))
    for schedule, cluster in ((two, (1, 1)), (two, (4, 4)), (auto, (1, 2))):
        yield builder_case("sm100", schedule, (256, 128, 64), cluster=cluster)
    for dtype, n, majors in (
        ("i8", 128, "kk"),
        ("i8", 24, "kk"),
        ("e4m3", 128, "mn"),
        ("e4m3", 24, "kn"),
        ("tf32", 64, "mn"),
        ("tf32", 48, "kn"),
    ):
        yield builder_case("sm100", one, (128, n, 64), dtype, majors=majors)
    yield builder_case("sm100", one, (128, 128, 24))
    yield builder_case("sm100", one, (128, 256, 256))
    yield builder_case("sm103", two, (256, 256, 64), "bf16", (2, 2))
    for kind, dtype, k in (("Nvf4", "e2m1", 256), ("Mxf8f6f4", "e4m3", 128)):
        for ctas, m, n in ((1, 128, 128), (1, 128, 32), (2, 256, 192), (2, 128, 128)):
            schedule = f"{special}{ctas}Sm{kind}Sm100"
            yield builder_case("sm100", schedule, (m, n, k), dtype, (2, 1))
    yield builder_case("sm100", f"{special}1SmMxf4Sm100", (128, 256, 256), "e2m1")


def judge_builder(config: dict, folder: str) -> dict:
    schedule, (m, n, k), cluster = config["schedule"], config["tile"], config["cluster"]
    element = operand = TYPES[config["dtype"]]
    if scaled := re.search("Nvf4|Mxf", schedule):
        wrapper = "nv_float4_t" if scaled[0] == "Nvf4" else f"mx_float{8 if k == 128 else 4}_t"
        operand = f"cutlass::{wrapper}<{element}>"
    epilogue = "NoSmemWarpSpecialized"
    if config["arch"] != "sm90":
        is_pair = "2Sm" in schedule or ("Auto" in schedule and cluster[0] % 2 == m % 128 == 0)
        epilogue += "2Sm" if is_pair else "1Sm"
    source = BUILDER.format(
        **config,
        m=m,
        n=n,
        k=k,
        tag="Sm90" if config["arch"] == "sm90" else "Sm100",
        op_class="OpClassBlockScaledTensorOp" if scaled else "OpClassTensorOp",
        element=element,
        operand=operand,
        a="RowMajor" if config["a_major"] == "k" else "ColumnMajor",
        b="ColumnMajor" if config["b_major"] == "k" else "RowMajor",
        accumulator="int32_t" if config["dtype"] == "i8" else "float",
        epilogue=epilogue,
    )
    errors = nvcc_errors(source, config["arch"], folder)
    if others := [error for error in errors if "Report<" not in error]:
        return {"observed": "compile_error", "error": others[0][:120]}
    stages, size = re.search(r"Report<(\d+), (\d+)>", errors[0]).groups()
    return {"observed": "ok", "picked_stages": int(stages), "shared_storage": int(size)}


if __name__ == "__main__":
    cases, judge = {"atoms": (atom_cases, judge_atom), "builders": (builder_cases, judge_builder)}[
        sys.argv[1]
    ]
    with TemporaryDirectory() as scratch:
        for case in cases():
            print(json.dumps({"config": case, **judge(case, scratch)}), flush=True)
