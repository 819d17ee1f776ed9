"""Inductor's autotuning output, and the profiler's traces."""

import gzip
import json

import pytest

import tiletune
from tiletune import InputError

E4M3 = "float8_e4m3fn float8_e4m3fn float32 float32"


def autotune(call, strides, dtypes="bfloat16 bfloat16", prefix=""):
    types = ", ".join(f"torch.{name}" for name in dtypes.split())
    lines = f"AUTOTUNE {call}", f"strides: {strides}", f"dtypes: {types}", "  mm 0.01 ms 100.0%"
    return "".join(f"{prefix}{line}\n" for line in lines)


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        (autotune("mm(8x32, 32x64)", "[32, 1], [1, 32]", prefix="[rank0]: "), "8x64x32 bf16"),
        (
            autotune("mm(8x32, 32x64)", "(1, Max(1, s0)), (64, 1)"),
            "8x64x32 bf16, A M-major, B N-major",
        ),
        (
            autotune("bmm(3x8x32, 3x32x64)", "[256, 32, 1], [2048, 1, 32]"),
            "8x64x32 bf16, batch of 3",
        ),
        (
            autotune("addmm(8x64, 8x32, 32x64)", "[0, 1], [32, 1], [1, 32]", "float16 " * 3),
            "8x64x32 f16, bias",
        ),
        (
            autotune("addmm(8x64, 8x32, 32x64)", "[64, 1], [32, 1], [1, 32]", "float16 " * 3),
            "8x64x32 f16, beta",
        ),
        (autotune("scaled_mm(8x32, 32x64, , )", "[32, 1], [1, 32], [], []", E4M3), "8x64x32 e4m3"),
        (
            autotune(
                "scaled_mm(8x32, 32x64, 8x1, 1x64)", "[32, 1], [1, 32], [1, 1], [64, 1]", E4M3
            ),
            "8x64x32 e4m3, row_scales",
        ),
        (
            autotune(
                "scaled_mm(8x256, 256x384, 8x2, 2x3)", "[256, 1], [1, 256], [1, 8], [1, 2]", E4M3
            ),
            "8x384x256 e4m3, block_scales",
        ),
    ],
)
def test_inductors_records(read, counted, record, problem):
    workload = read(f'{{"num_choices": 3}}\n{record}step 1\n{record}')
    assert (counted(workload), workload.notes) == ({problem: 1}, ())


def test_an_older_inductor_gives_no_types_or_strides(read, counted):
    workload = read("AUTOTUNE addmm(8x64, 8x32, 32x64)\n", dtype="f16", b_major="n")
    assert counted(workload) == {"8x64x32 f16, B N-major, bias": 1}
    assert "no types" in workload.notes[0] and "no strides" in workload.notes[1]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ("AUTOTUNE convolution(1x3x8x8, 4x3x3x3)\n", "no dense GEMM"),
        ("AUTOTUNE int_mm(8x32, 32x64)\n", "int8 inputs"),
        ("AUTOTUNE mm(8x32, 32x6", "cut short"),
        ("AUTOTUNE mm(8x32, 16x64)\n", "do not agree"),
        (autotune("mm(8x32, 32x64)", "[32, 1], [1, 32]") + "dtypes: torch.half\n", "mixed with"),
    ],
)
def test_inductors_records_that_are_left_out(read, counted, record, reason):
    workload = read(autotune("mm(8x8, 8x8)", "[8, 1], [1, 8]") + record)
    assert counted(workload) == {"8x8x8 bf16": 1}
    assert workload.notes[0].startswith("At line 5, left out") and reason in workload.notes[0]


def test_a_real_trace_counts_each_matmul_once_in_the_type_that_ran(tmp_path, counted):
    torch = pytest.importorskip("torch")
    x, layer = torch.ones(2, 8, 32), torch.nn.Linear(32, 48)
    # PyTorch 2.11 has no row scales on the CPU.
    with torch.device("meta"):
        a, b = (torch.empty(rows, 32, dtype=torch.float8_e4m3fn) for rows in (16, 48))
        scales = torch.empty(16, 1), torch.empty(1, 48)
    with torch.profiler.profile(record_shapes=True) as profile:
        with torch.autocast("cpu", torch.bfloat16):
            layer(x), layer(x), torch.bmm(x, x.mT)
            torch.addmm(torch.ones(8, 8), x[0], x[1].T.contiguous(), alpha=2, beta=0.5)
        torch._scaled_mm(a, b.T, *scales, out_dtype=torch.bfloat16)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    (tmp_path / "packed").write_bytes(gzip.compress((tmp_path / "trace.json").read_bytes()))
    for name in "trace.json", "packed":
        workload = tiletune.shapes(tmp_path / name)
        assert not workload.notes
        assert counted(workload) == {
            "16x48x32 bf16, bias": 2,
            "8x8x32 bf16, batch of 2": 1,
            "8x8x32 bf16, B N-major, alpha+beta": 1,
            "16x48x32 e4m3, row_scales": 1,
        }


def trace(*events):
    listed = [
        {"ph": "X", "name": name, "ts": 10 * index, "dur": 5, "args": arguments}
        for index, (name, arguments) in enumerate(events)
    ]
    return json.dumps({"traceEvents": listed})


MM = "aten::mm", {"Input Dims": [[8, 32], [32, 64]], "Input type": ["c10::Half"] * 2}


def test_events_that_are_left_out_are_named(read, counted):
    workload = read(trace(MM, ("aten::_grouped_mm", {}), ("aten::mm", {"Input Dims": 3}), MM))
    assert counted(workload) == {"8x64x32 f16": 2}
    assert [note.partition(" are")[0] for note in workload.notes] == [
        "At events 1, 4, no strides",
        "At event 2, left out: the operator 'grouped_mm' cannot be tuned.",
        "At event 3, left out: its inputs",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (trace(("aten::mm", {})), "record_shapes=True"),
        (trace(("gemm_kernel", {})), "record CPU activity"),
        (trace(MM)[:-5], "damaged or cut short"),
        (trace(*[MM] * 20), "limit of 1,000 characters"),
    ],
)
def test_a_trace_that_cannot_be_read(read, monkeypatch, text, cause):
    monkeypatch.setattr("tiletune.workloads.logs.profiler_trace.MAX_TRACE_CHARACTERS", 1000)
    monkeypatch.setattr("tiletune.workloads.reading.MAX_LIST_CHARACTERS", 100)
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_gzip_file_that_is_cut_short(tmp_path):
    (tmp_path / "cut").write_bytes(gzip.compress(trace(MM).encode())[:-12])
    with pytest.raises(InputError, match="gzip file is damaged"):
        tiletune.shapes(tmp_path / "cut")
