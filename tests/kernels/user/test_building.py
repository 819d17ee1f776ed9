"""Real builds, with the compilers of NVIDIA's wheels."""

import ctypes
import shutil
import tempfile

import pytest

import tiletune
from tiletune.evaluator.backends import compile_kernel
from tiletune.evaluator.backends.host_function import HostFunction
from tiletune.kernels.user.loading import load_family
from tiletune.model.outcomes.outcome import LaunchError

HOST_SOURCE = """\
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
__global__ void idle() {}
extern "C" void launch(int act, double* out, size_t wide, float real) {
  *out = TIME + wide + real;
  assert(act != 1);
  if (act == 2) std::fprintf(stderr, "too wide\\n"), exit(7);
  if (act == 3) throw std::runtime_error("thrown");
  if (act == 4) idle<<<1, 1>>>();
  abort();
}
void in_no_library();
int main() { in_no_library(); }
"""


def build(path, binaries, arch="sm90", **knobs):
    family = load_family(path)
    kernel = family.kernel(family.config(**knobs), arch, family.computation.operation)
    return compile_kernel(kernel, arch, binaries)


def test_source_travels_with_its_includes(kernel_file, binaries, tmp_path):
    (tmp_path / "scale.cu").write_text(
        "#include <factor.h>\n__global__ void scale(float* out) { *out = kFactor; }"
    )
    family = load_family(kernel_file(flags='["-I", "parts", "-std=c++20"]'))
    shutil.rmtree(tmp_path)
    binary = compile_kernel(family.kernel(family.config(), "sm90", None), "sm90", binaries)
    assert (binary.symbol, binary.build.registers > 0) == ("_Z5scalePf", True)


def test_an_assertion_gives_the_users_line(kernel_file, binaries, tmp_path):
    failure = build(kernel_file(), binaries, TIME=13)
    assert failure.reason == 'The assertion "unlucky" failed. scale.cu:4 led there.'
    assert failure.evidence["source"] == f"{tmp_path}/scale.cu:4"
    assert failure.evidence["source_line"] == 'static_assert(TIME != 13, "unlucky");'


def test_a_cute_error_is_cut_down_and_explained(examples, binaries):
    failure = build(examples / "cute_gemm.py", binaries, TILE="(128,128,32)")
    assert failure.cause == "atom-not-dividing-tile"
    assert "does not go a whole number of times" in failure.reason
    assert "tile_to_shape" in failure.evidence["source_line"]
    assert "detected during" in failure.evidence["log"]


def test_the_plain_examples_build(examples, binaries, tmp_path):
    starter, _ = tiletune.init(tmp_path / "starter.py")
    assert build(starter, binaries).symbol == "gemm"
    assert build(examples / "transpose.py", binaries).build.shared_bytes == 32 * 32 * 4


@pytest.mark.parametrize("arch", ["sm100", "sm103", "sm121"])
@pytest.mark.parametrize("compiler", ['"nvrtc"', '"nvcc"'])
def test_a_kernel_builds_for_blackwell(kernel_file, binaries, arch, compiler):
    path = kernel_file(compiler=compiler)
    assert arch in load_family(path).archs
    assert f"-arch sm_{arch[2:]}".encode() in build(path, binaries, arch).cubin


def test_a_tmpdir_that_cannot_be_written_is_the_machines(kernel_file, binaries, monkeypatch):
    path = kernel_file(knobs='{"TIME": [77]}')
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    assert build(path, binaries).cause == "host-fault"


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")
class TestHostFunctions:
    @pytest.mark.parametrize(
        ("flags", "cause", "words"),
        [
            (["-lnot_installed"], "missing-file", "cannot find -lnot_installed"),
            (["-Xlinker=--no-undefined"], "link-error", "undefined reference to `elsewhere()'"),
        ],
    )
    def test_a_link_error_names_its_cause(self, kernel_file, binaries, flags, cause, words):
        path = kernel_file(entry='"launch"', grid=None, block=None, flags=flags)
        path.with_suffix(".cu").write_text("void elsewhere(); void launch() { elsewhere(); }")
        failure = build(path, binaries)
        assert (failure.cause, words in failure.reason) == (cause, True)

    @pytest.mark.slow
    def test_the_hopper_example_builds(self, examples, binaries):
        binary = build(examples / "hopper_gemm.py", binaries)
        assert binary.build.registers > 128
        with pytest.raises(LaunchError) as stop:
            HostFunction(binary.cubin)([0, 0, 0, 100, 100, 64, 0])
        assert f"{examples}/hopper_gemm.cu:" in stop.value.failure.reason

    def test_no_ending_ends_the_process(self, kernel_file, binaries, tmp_path):

        (tmp_path / "scale.cu").write_text(HOST_SOURCE)
        path = kernel_file(entry='"launch"', grid=None, block=None)
        function, out = HostFunction(build(path, binaries).cubin), ctypes.c_double()

        def failure(*arguments):
            with pytest.raises(LaunchError) as stop:
                function(arguments)
            return stop.value.failure

        endings = [failure(act, ctypes.addressof(out), 2**20, 0.5) for act in range(4)]
        assert out.value == 40 + 2**20 + 0.5
        assert [ending.cause for ending in endings] == [
            *("host-abort", "host-assert", "host-exit", "host-exception")
        ]
        assert (
            endings[1].evidence["stderr"] == f"{tmp_path}/scale.cu:8: Assertion `act != 1' failed."
        )
        assert endings[2].reason == "The host function called exit(7): too wide"
        assert "has 4 parameters, and the kernel file gives 1" in failure(0).reason
