"""cuBLAS's own log, and hipBLASLt's two."""

import pytest

from tiletune import InputError


def cublas(function="cublasGemmEx", math_mode="CUBLAS_DEFAULT_MATH", **changed):
    """The lines are those that cuBLAS 13.1 writes."""
    arguments = {"transa": "CUBLAS_OP_T(1)", "transb": "CUBLAS_OP_N(0)", "m": 64, "n": 8, "k": 32}
    if "Ex" in function:
        arguments |= dict.fromkeys(("Atype", "Btype", "Ctype"), "CUDA_R_16BF(14)")
    arguments |= {"beta": "POINTER (IN HEX:0x0x10)"} | changed
    lines = [
        f"I! cuBLAS (v13.1.2) function cublasStatus_t {function}(cublasHandle_t, int) called:",
        *(f"i!  {name}: type=int; val={value}" for name, value in arguments.items()),
        f"i!Process=1; Thread=2; GPU=0; Handle=POINTER (IN HEX:0x0x20); MathMode={math_mode}",
    ]
    return "\n".join(lines) + "\n"


F32 = dict.fromkeys(("Atype", "Btype", "Ctype"), "CUDA_R_32F(0)")


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (cublas(), "8x64x32 bf16"),
        (cublas("cublasHgemm", transa="CUBLAS_OP_N(0)"), "8x64x32 f16, B N-major"),
        (cublas("cublasGemmEx_64", transb="CUBLAS_OP_T(1)"), "8x64x32 bf16, A M-major"),
        (cublas("cublasGemmStridedBatchedEx", batchCount=12), "8x64x32 bf16, batch of 12"),
        (cublas("cublasSgemm_v2", "CUBLAS_TF32_TENSOR_OP_MATH"), "8x64x32 tf32"),
        (cublas(**F32, computeType="CUBLAS_COMPUTE_32F_FAST_TF32(77)"), "8x64x32 tf32"),
    ],
)
def test_cublas_calls(read, counted, record, problem):
    workload = read(record + cublas("cublasSetStream_v2") + record)
    assert counted(workload) == {problem: 2}
    assert ["alpha and beta" in note for note in workload.notes] == [True]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (cublas("cublasDgemm_v2"), "f64 inputs"),
        (cublas("cublasGemmGroupedBatchedEx"), "no dense GEMM"),
        (cublas("cublasHgemmBatched"), "cut short"),
        (cublas("cublasHgemm").partition("32")[0] + "3", "cut short"),
        (cublas() + cublas(m=16).partition("\n")[2], "mixed with"),
    ],
)
def test_cublas_calls_that_are_left_out(read, counted, record, reason):
    workload = read(cublas(k=16) + record)
    assert counted(workload) == {"8x64x16 bf16": 1}
    assert workload.notes[0].startswith("At line 12, left out") and reason in workload.notes[0]


def test_a_cublas_log_that_starts_within_a_call(read):
    workload = read(cublas().partition("\n")[2] + cublas())
    assert workload.notes[0] == "At line 1, left out: the first line of its call is missing."


def test_a_log_of_f32_alone_names_its_first_call(read):
    with pytest.raises(InputError, match=r"--dtype tf32 .* 8x64x32 in f32"):
        read(cublas("cublasSgemm_v2"))


def hip(dtype="R_16BF", layout="", compute="COMPUTE_32F", epilogue="DEFAULT", alpha=1, out=None):
    def matrix(dtype, rows, columns):
        return f"[type={dtype} rows={rows} cols={columns} ld={rows}{layout}]"

    d = matrix(out or dtype, 64, 8)
    return (
        "[2025-01-01 00:00:00][HIPBLASLT][7][Api][rocblaslt_matmul] handle=0x1 Adesc=0x2\n"
        f"[2025-01-01 00:00:00][HIPBLASLT][7][Trace][rocblaslt_matmul] A=0x1 "
        f"Adesc={matrix(dtype, 32, 64)} B=0x2 Bdesc={matrix(dtype, 32, 8)} Cdesc={d} Ddesc={d} "
        f"computeDesc=[computeType={compute} transA=OP_T transB=OP_N epilogue=EPILOGUE_{epilogue}] "
        f"alpha={alpha} beta=0 stream=0x0\n"
    )


def bench(options="", dtype="bf16_r"):
    return (
        f"hipblaslt-bench --api_method c -m 64 -n 8 -k 32 --alpha 1.000000 --beta 0.000000 "
        f"--transA T --transB N --a_type {dtype} --b_type {dtype} --d_type bf16_r "
        f"--compute_type f32_r --activation_type none {options}\n"
    )


@pytest.mark.parametrize(
    ("line", "problem", "note"),
    [
        (hip(epilogue="BIAS", alpha=0.5), "8x64x32 bf16, alpha+bias", ""),
        (hip(layout=" batch_count=3 batch_stride=2048"), "8x64x32 bf16, batch of 3", ""),
        (hip("R_32F", compute="COMPUTE_32XF"), "8x64x32 tf32", ""),
        (hip("R_8F_E4M3_FNUZ", out="R_16BF"), "8x64x32 e4m3", "e4m3fnuz"),
        (bench("--bias_vector --batch_count 3"), "8x64x32 bf16, bias, batch of 3", ""),
        (bench("--beta -1 --transA N"), "8x64x32 bf16, B N-major, beta", ""),
        (bench("--scaleA 2 --scaleB 2", "f8_r"), "8x64x32 e4m3, row_scales", ""),
        (bench("--activation_type gelu"), "8x64x32 bf16", "gelu"),
    ],
)
def test_hipblaslt_calls(read, counted, line, problem, note):
    workload = read(line * 2)
    assert counted(workload) == {problem: 2}
    assert len(workload.notes) == bool(note) and note in "".join(workload.notes)


def test_bench_lines_that_were_counted_or_cut(read, counted):
    workload = read(f"    120 {bench()}{bench().partition('2')[0]}")
    assert counted(workload) == {"8x64x32 bf16": 120}
    assert "line 2, left out: the last line" in workload.notes[0]
