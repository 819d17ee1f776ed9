from importlib.resources import files

import pytest
from cuda.bindings import nvrtc

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator import compiler
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.compile_errors import explain_compile_error
from tiletune.evaluator.compiler import compile_source
from tiletune.model.kernels.kernel import Launch, SourceKernel

SOURCE = """
extern "C" __global__ void first(int* out) { __shared__ int s[64]; s[*out] = 1; *out = s[3]; }
extern "C" __global__ void second(int* out) { BODY }
"""


def kernel(body="*out = 1;", entry="second"):
    return SourceKernel(
        SOURCE.replace("BODY", body), Launch(entry, (), 32, (1, 1), shared_bytes=1000)
    )


@pytest.fixture
def cache(tmp_path):
    return BinaryCache(tmp_path)


def test_a_build_reports_its_own_entry(cache):
    first, second = (compile_kernel(kernel(entry=e), "sm90", cache) for e in ("first", "second"))
    assert first.cubin.startswith(b"\x7fELF")
    assert (first.build.shared_bytes, second.build.shared_bytes) == (1256, 1000)
    assert second.build.registers > 0


@pytest.mark.parametrize(
    ("body", "cause", "line"),
    [
        (
            "int unused_error; *out = missing;",
            "source-error",
            'kernel.cu(3): error: identifier "missing"',
        ),
        ('asm("no.such.instruction;");', "ptxas", "error"),
    ],
)
def test_an_error_keeps_the_line_that_matters_and_the_log(cache, body, cause, line):
    failure = compile_kernel(kernel(body), "sm90", cache)
    assert (failure.status, failure.cause) == ("compile_error", cause)
    assert line in failure.reason
    assert len(failure.evidence["log"]) > len(failure.reason)


def test_the_cache_serves_repeats_and_heals(cache, monkeypatch):
    compiles = []
    run_nvrtc = compiler.run_nvrtc
    monkeypatch.setattr(compiler, "run_nvrtc", lambda *a: compiles.append(a) or run_nvrtc(*a))
    built = compile_kernel(kernel(), "sm90", cache)
    assert (compile_kernel(kernel(), "sm90", cache), len(compiles)) == (built, 1)

    (entry,) = cache.folder.iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"\x7fELF", b"junk"))
    assert (compile_kernel(kernel(), "sm90", cache), len(compiles)) == (built, 2)

    assert compile_kernel(kernel(), "sm80", cache).cubin != built.cubin


def test_the_harness_compiles(cache):
    source = files("tiletune.evaluator.bench.inputs").joinpath("harness.cu").read_text()
    assert "Compiling entry function 'compare'" in compile_source(source, "sm90", cache)[1]


def test_any_damage_to_an_entry_makes_it_missing(cache):
    parts = {"cubin": b"\x7fELF", "log": b"Used 8 registers"}
    cache.write("key", parts)
    (entry,) = cache.folder.iterdir()
    whole = entry.read_bytes()
    assert cache.read("key") == parts
    for at, byte in enumerate(whole):
        flipped = (whole[:at] + bytes([byte ^ 1 << bit]) + whole[at + 1 :] for bit in range(8))
        for damaged in (*flipped, whole[:at]):
            entry.write_bytes(damaged)
            assert cache.read("key") is None


# Lines of nvcc 13.0 and gcc 12, with a full disk, too little memory, or a tool killed.
@pytest.mark.parametrize(
    "line",
    [
        "<built-in>: fatal error: when writing output to k.cpp4.ii: No space left on device",
        "k.cu(3): catastrophic error: error while writing generated C++ file: No space left on device",  # noqa: E501
        "nvcc fatal   : Failed to preprocess host compiler properties.",
        "nvcc fatal   : Could not open output file '/none/tmpxft_000026b6_0000000a'",
        "/usr/include/stdio.h(681): catastrophic error: out of memory",
        "gcc: fatal error: Killed signal terminated program cc1plus",
        "collect2: fatal error: ld terminated with signal 9 [Killed]",
        "Killed",
        "Terminated",
    ],
)
def test_a_fault_of_the_machine_is_not_the_sources(line):
    failure = explain_compile_error(f"k.cu(1): warning #177-D: unused\n{line}\n", {})
    assert (failure.cause, failure.may_be_the_machines) == ("host-fault", True)
    assert failure.reason.endswith(line)


def test_a_cccl_that_clashes_with_cute_is_the_machines():
    log = (
        "/include/cute/container/array.hpp(451): error: declaration is incompatible with template "
        'parameter "_Tp" (declared at line 68 of /cccl/cuda/std/__tuple_dir/tuple_size.h)'
    )
    failure = explain_compile_error(log, {})
    assert (failure.cause, "nvidia-cuda-cccl below 13.2" in failure.fix) == ("host-fault", True)


def test_an_nvvm_that_is_newer_than_ptxas_is_not_blamed_on_the_source():
    log = (
        "ptxas gemm.ptx, line 9; fatal   : Unsupported .version 9.5; current version is '9.0'\n"
        "ptxas fatal   : Ptx assembly aborted due to errors\n"
    )
    failure = explain_compile_error(log, {})
    assert (failure.cause, "nvidia-nvvm" in failure.fix) == ("host-fault", True)


def test_nvrtc_out_of_memory_is_the_machines(cache, monkeypatch):
    result = nvrtc.nvrtcResult.NVRTC_ERROR_OUT_OF_MEMORY
    monkeypatch.setattr(nvrtc, "nvrtcCompileProgram", lambda *_: (result,))
    assert compile_kernel(kernel(), "sm90", cache).cause == "host-fault"


@pytest.mark.parametrize(
    "body", ['static_assert(false, "out of memory");', "\n#error No space left\n", "out_of_memory;"]
)
def test_a_sources_own_words_are_not_taken_for_the_machines(cache, body):
    assert not compile_kernel(kernel(body), "sm90", cache).may_be_the_machines
