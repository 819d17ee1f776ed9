"""Builds an exported kernel as its user would, and calls it on a bench's matrices."""

import ctypes
import subprocess
from pathlib import Path

from tiletune.cuda.compiling.toolchain import cute_folders, find_nvcc


def build_library(library, sources, flags=()):
    nvcc = find_nvcc("nvcc")
    options = ["-std=c++17", "-O3", "-gencode=arch=compute_90a,code=sm_90a", *flags]
    linking = ["-shared", "-Xcompiler=-fPIC", f"-L{Path(nvcc).parents[1] / 'lib'}"]
    subprocess.run([nvcc, *options, *linking, *sources, "-o", library], check=True)
    return library


def build_cutlass_library(header, terms=()):
    """From an export named winner.hpp. Its entry is `run_cutlass`."""
    flags = ["--expt-relaxed-constexpr", "-DNDEBUG", "-DCUTLASS_ENABLE_GDC_FOR_SM90"]
    flags += [f"-I{header.parent}", f"-I{cute_folders()[0]}", *(f"-D{t.upper()}" for t in terms)]
    launcher = Path(__file__).with_name("cutlass_launcher.cu")
    return build_library(header.with_name("cutlass.so"), [launcher], flags)


class ExportedLauncher:
    def __init__(self, bench, library, entry, name=None):
        self.bench = bench
        loaded, size = ctypes.CDLL(str(library)), ctypes.c_size_t()
        self.function = loaded[entry]
        assert loaded[f"{name or entry}_workspace_bytes"](ctypes.byref(size)) == 0
        self.workspace = bench.harness.matrix(1, size.value // 4 + 1, "f32")

    def bind(self, operands):
        from tiletune.evaluator.factors import FACTORS

        problem = self.bench.workload.problem
        has, arguments = problem.operation.has, []
        for name in ("a", "b", "d", "a_scale", "b_scale", "alpha", "beta", "c", "bias"):
            if name in FACTORS:
                arguments += [ctypes.c_float(FACTORS[name])] * has(name)
            elif matrix := getattr(operands, name):
                arguments.append(ctypes.c_void_p(matrix.address))
        arguments += [*problem.extents, problem.batch]
        arguments += map(ctypes.c_void_p, (self.workspace.address, self.bench.stream.ptr))

        def call():
            status = self.function(*arguments)
            assert status == 0, f"CUDA error {status}"

        return call

    def failure(self):
        from tiletune.evaluator.bench.verifier import check_output, check_workspace

        for case in self.bench.workload.cases:
            case.operands.d.poison()
            self.bind(case.operands)()
            if failure := check_output(self.bench.harness, case, (1, 1)):
                return failure
        return check_workspace(self.bench.harness, self.workspace)
