"""Compiles CUDA source through the cache, and reads what the compiler says of it."""

import re
from dataclasses import dataclass

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.nvrtc import compiler_version, run_nvrtc, usual_options
from tiletune.evaluator.sass import integer_instructions_per_mma
from tiletune.model.kernels.version import version_of
from tiletune.model.outcomes.outcome import Build


@dataclass(frozen=True)
class Binary:
    # The cubin, or whatever else its backend loads, such as a shared library.
    cubin: bytes
    build: Build
    # The source's fingerprint.
    fingerprint: str
    # The kernel's name in the binary, where the launch does not give it.
    symbol: str = ""
    backend: str = ""
    # Only where configs with other launches may share the cubin.
    cubin_hash: str = ""

    @property
    def version(self) -> str:
        """The version under which outcomes of running it are stored."""
        return version_of(self.fingerprint, self.cubin_hash, self.build.binary_hash)


def compile_source(
    source: str, arch: str, binaries: BinaryCache, *more_options: str
) -> tuple[bytes, str]:
    """The cubin and the compiler's log."""
    options = [*usual_options(arch), *more_options]
    key = binaries.key(source, *options, compiler_version())
    if cached := binaries.read(key):
        return cached["cubin"], cached["log"].decode()
    cubin, log = run_nvrtc(source, options)
    binaries.write(key, {"cubin": cubin, "log": log.encode()})
    return cubin, log


def reports_in(log: str) -> dict[str, str]:
    """Splits ptxas's log into the section of each entry function."""
    _, *parts = re.split(r"Compiling entry function '(\w+)'", log)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def read_build(
    compiler: str, hashed: str, kernels: list[tuple[str, int]], per_mma: float | None
) -> Build:
    """Each kernel is its ptxas report and its dynamic shared memory. The largest figures count."""

    def figure(pattern: str, report: str) -> int:
        return int(match[1]) if (match := re.search(pattern, report)) else 0

    def most(pattern: str) -> int:
        return max((figure(pattern, report) for report, _ in kernels), default=0)

    shared = (figure(r"(\d+) bytes smem", report) + dynamic for report, dynamic in kernels)
    return Build(
        compiler=compiler,
        registers=most(r"Used (\d+) registers"),
        spill_bytes=most(r"(\d+) bytes spill stores"),
        shared_bytes=max(shared, default=0),
        binary_hash=hashed,
        integer_ops_per_mma=per_mma,
    )


def integer_ops(cubin: bytes, binaries: BinaryCache) -> float | None:
    """Cached, because disassembling takes nearly as long as compiling."""
    key = binaries.key("integer ops", cubin.hex())
    if cached := binaries.read(key):
        return float(cached["per_mma"])
    per_mma = integer_instructions_per_mma(cubin)
    if per_mma is not None:
        binaries.write(key, {"per_mma": str(per_mma).encode()})
    return per_mma
