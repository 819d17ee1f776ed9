"""Finds the exact binary that was verified, which is the only one that may run for a user."""

import tarfile
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.db.engine import location
from tiletune.evaluator.binary_hash import binary_hash
from tiletune.evaluator.compiler import compile_source
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.kernels.version import binary_of, names_binary

# Beside the shipped results: their winners' cubins, each named by its binary hash.
SHIPPED_CUBINS = "shipped_cubins.tar.xz"


def verified_cubin(kernel: SourceKernel, arch: str, versions: Collection[str]) -> bytes | None:
    """The cubin of one of these versions. None if it is not shipped, and NVRTC gives another."""
    verified = set(map(binary_of, versions))
    shipped = _read_cubins(location.SHIPPED_FILE.with_name(SHIPPED_CUBINS))
    for hashed in sorted(verified & shipped.keys()):
        # The hash also covers the launch, which is today's.
        if binary_hash(shipped[hashed], kernel) == hashed:
            return shipped[hashed]
    cubin, _ = compile_source(kernel.source, arch, BinaryCache.from_environment())
    # Release 0.1.0 named only the source, and allowed only one version of NVRTC.
    is_verified = binary_hash(cubin, kernel) in verified or not all(map(names_binary, versions))
    return cubin if is_verified else None


@cache
def _read_cubins(path: Path) -> Mapping[str, bytes]:
    if not path.exists():
        return {}
    with tarfile.open(path) as archive:
        return {each.name: file.read() for each in archive if (file := archive.extractfile(each))}
