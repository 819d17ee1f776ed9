"""Real CuTe DSL compiles, with no GPU."""

import pickle
import struct

import pytest

import tiletune
from tiletune.evaluator.backends.python import cute_dsl
from tiletune.evaluator.backends.python.recording import Address, Clearing
from tiletune.kernels.user.loading import load_family
from tiletune.kernels.user.python import reading

pytest.importorskip("nvidia_cutlass_dsl")

MATRIX = ("f32", lambda m, n: (m, n))


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    path, _ = tiletune.init(tmp_path_factory.mktemp("dsl") / "mine.py", language="cute-dsl")
    return load_family(path)


def test_sizes_that_are_dynamic_are_arguments_of_one_binary(starter, build):
    small, large = build(starter, "128x256x64"), build(starter, "512x384x4096")
    assert small.build == large.build
    assert small.build.shared_bytes == 3 * (256 * 64 * 2 + 8)
    [call] = pickle.loads(large.cubin).steps
    a, _, d, _ = call.arguments
    assert (a.address, struct.unpack("<8xiiq", a.data)) == (Address("a", 0), (512, 4096, 4096))
    assert (d.address, struct.unpack("<8xiiq", d.data)) == (Address("d", 0), (512, 384, 384))


def test_failures_have_the_compilers_figure_or_the_users_line(starter, build):
    deep = build(starter, "128x128x64", STAGES=9)
    assert (deep.cause, deep.evidence["required"]) == ("out-of-shared-memory", 9 * (32768 + 8))
    wide = build(starter, "128x512x64", TILE="(128,512,64)")
    assert wide.status == "compile_error" and "N <= 256" in wide.reason
    assert "MmaF16BF16Op" in wide.evidence["source_line"]


def test_a_machine_without_the_compiler_takes_binaries_from_the_cache(starter, build, monkeypatch):
    built = build(starter, "128x256x64")
    for module in (cute_dsl, reading):
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    monkeypatch.setattr(reading, "Tracer", None)
    assert build(starter, "128x256x64") == built
    assert build(starter, "256x256x64").may_be_the_machines
    assert reading._inspect(starter.program).compiler == built.build.compiler


def family_of(kernels, entry):
    computes = tiletune.Reference(lambda x: 2 * x, inputs={"x": MATRIX}, out_dtype="f32")
    source, knobs = kernels / "dsl_launchers.py", {"THREADS": [64]}
    return load_family(tiletune.Kernel(source=source, entry=entry, computes=computes, knobs=knobs))


def test_a_function_compiled_for_tvm_ffi_with_temporaries_and_a_returned_output(kernels, build):
    recording = pickle.loads(build(family_of(kernels, "twice"), "10x20").cubin)
    cleared, first, second = recording.steps
    temporary = Address("workspace", 0)
    assert (cleared, recording.workspace_bytes) == (Clearing(temporary, 800), 800)
    assert [each.address for each in first.arguments] == [Address("x", 0), temporary, None, None]
    assert [each.address for each in second.arguments[:2]] == [temporary, Address("out", 0)]
    assert struct.unpack("<8xi", first.arguments[0].data) == (200,)
    assert struct.unpack("<f", first.arguments[2].data) == (4,)


def test_work_by_pytorch_is_refused_since_it_would_not_be_replayed(kernels, build):
    failure = build(family_of(kernels, "partly_in_pytorch"), "10x20")
    assert failure.status == "launch_error" and "PyTorch's mul" in failure.reason
