"""DeepGEMM's block-scaled FP8 GEMM, as a peer on tiletune's bench.

Usage: python -m benchmarks.deep_gemm_peer MxNxK... compiles its kernels for those sizes.

DeepGEMM is no dependency. It is loaded from a built `deep_gemm` package, such as the one in vLLM's
wheel: either that folder, or an archive that holds it.
"""

import ctypes
import os
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from types import ModuleType

import psutil
import torch

from benchmarks.torch_calls import bind_rotation, tensor, verified
from tiletune.cuda.compiling.toolchain import find_nvcc
from tiletune.evaluator.backends.backend import Call
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.inputs.matrix import Operands
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.problem import Problem

DEFAULT_SOURCE = Path(".peers/deep_gemm.txz")
_CACHE = Path(tempfile.gettempdir(), f"tiletune-deep-gemm-{os.getuid()}")
_TOOLKIT = Path("/usr/local/cuda")
# TMA reads A's scales, so their pitch must be a multiple of 16 bytes.
_SCALE_PITCH = 4


@cache
def load(source: Path = DEFAULT_SOURCE) -> ModuleType:
    """The `deep_gemm` module, with programmatic dependent launch on, as servers run it."""
    sys.path.append(str(_import_folder(source)))
    if "CUDA_HOME" not in os.environ:
        home = _TOOLKIT if (_TOOLKIT / "bin/nvcc").exists() else Path(find_nvcc("nvcc")).parents[1]
        os.environ["CUDA_HOME"] = str(home)
    os.environ.setdefault("DG_JIT_CACHE_DIR", str(_CACHE / "jit"))
    # Its extension calls cuBLAS without linking to it, and PyTorch loads that library privately.
    for mapped in psutil.Process().memory_maps():
        if Path(mapped.path).name.startswith("libcublas"):
            ctypes.CDLL(mapped.path, ctypes.RTLD_GLOBAL)
    deep_gemm = import_module("deep_gemm")
    deep_gemm.set_pdl(True)
    return deep_gemm


def warm(shapes: Iterable[str], source: Path = DEFAULT_SOURCE) -> None:
    """Fills its cache, with a process for each MxNxK, since nvcc takes seconds for a kernel.

    Each process also launches its kernel once, so do not time anything meanwhile.
    """
    _import_folder(source)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn")) as processes:
        compiling = {shape: processes.submit(_compile, shape, source) for shape in shapes}
        for shape, done in compiling.items():
            if error := done.exception():
                print(f"DeepGEMM failed to compile {shape}: {error!r}", flush=True)


def calls(bench: CupyBench, source: Path = DEFAULT_SOURCE) -> Sequence[Call]:
    """One verified call for each set of the rotation of a block-scaled problem."""
    gemm = load(source).fp8_gemm_nt

    def bind(operands: Operands) -> Call:
        a, b = (tensor(operands.a), _m_major(tensor(operands.a_scale))), tensor(operands.b)
        return partial(gemm, a, (b, tensor(operands.b_scale)), tensor(operands.d))

    # PyTorch's default stream may copy the scales, after the bench's own has filled them.
    bench.stream.synchronize()
    return verified(bench, bind_rotation(bench, bind))


def _m_major(stored: torch.Tensor) -> torch.Tensor:
    """A's scales as [M, K / 128], in the one layout for which DeepGEMM launches no transpose."""
    m = stored.shape[1]
    if m % _SCALE_PITCH:
        stored = torch.nn.functional.pad(stored, (0, -m % _SCALE_PITCH))
        torch.cuda.synchronize()
    return stored[:, :m].T


def _compile(shape: str, source: Path) -> None:
    m, n, k = Problem.parse(shape).extents
    empty = partial(torch.empty, device="cuda")
    a, b = (empty(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    n_blocks, k_blocks = (-(-extent // SCALE_BLOCK) for extent in (n, k))
    a_scale, b_scale = _m_major(empty(k_blocks, m)), empty(n_blocks, k_blocks)
    load(source).fp8_gemm_nt((a, a_scale), (b, b_scale), empty(m, n, dtype=torch.bfloat16))
    torch.cuda.synchronize()


def _import_folder(source: Path) -> Path:
    """The folder that holds the package. An archive is unpacked on first use."""
    if source.is_dir():
        return source.resolve() if (source / "deep_gemm").is_dir() else source.resolve().parent
    unpacked = _CACHE / f"{source.stem}-{source.stat().st_size}"
    if not unpacked.exists():
        _CACHE.mkdir(mode=0o700, exist_ok=True)
        # The rename keeps another process from importing half a package.
        staging = Path(tempfile.mkdtemp(dir=_CACHE))
        with tarfile.open(source) as archive:
            archive.extractall(staging, filter="data")
        try:
            staging.rename(unpacked)
        except OSError:
            if not unpacked.exists():
                raise
    return unpacked


if __name__ == "__main__":
    warm(sys.argv[1:])
