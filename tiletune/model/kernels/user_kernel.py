"""A user's kernel as plain values: all that a worker needs to build, launch and verify it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tiletune.model.problems.problem import Problem

SIZES = ("m", "n", "k")
BATCH, STREAM, WORKSPACE, RNG = "batch", "stream", "workspace", "rng"
ARRAY_OUTPUT = "out"


@dataclass(frozen=True)
class Project:
    """A user's sources. It holds the files' contents, so that a worker needs no shared disk."""

    # By absolute path. The first is the source, and the rest are what it includes.
    files: Mapping[str, bytes]
    include_folders: tuple[str, ...]
    flags: tuple[str, ...]
    # "nvrtc", "nvcc", or the path of an nvcc.
    compiler: str
    entry: str
    entry_is_host_function: bool
    # A host function that is called before the entry, with the same arguments.
    setup: str = ""

    @property
    def source_path(self) -> str:
        return next(iter(self.files))


@dataclass(frozen=True)
class UserKernel:
    backend = "project"

    project: Project
    macros: str
    fingerprint: str
    # A hash of everything but the cubin that decides what a launch does.
    launch_digest: str


@dataclass(frozen=True)
class GemmContract:
    """What a problem does not say of a GEMM. The defaults are those of the built-in kernels."""

    d_major: str = "n"
    accumulator: str = "f32"
    # Relative, then absolute. None derives them from the types and K.
    tolerance: tuple[float, float] | None = None


class ArraySpec(NamedTuple):
    dtype: str
    # None for an output whose shape only the reference knows.
    shape: Callable[[Problem], tuple[int, ...]] | None
    # From the sizes, `rng` and the earlier inputs, by name, to an input's values.
    make: Callable[[Mapping[str, Any]], Any] | None = None


@dataclass(frozen=True)
class ArrayContract:
    """The arrays and the reference of a kernel that is no GEMM."""

    inputs: Mapping[str, ArraySpec]
    # One that is among the inputs too is updated in place.
    outputs: Mapping[str, ArraySpec]
    # From the inputs and the sizes to the outputs, all by name.
    function: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    tolerance: tuple[float, float] | None = None
    # Whose arrays the functions take: "numpy", "cupy" or "torch".
    library: str = "numpy"
    # The bytes that one launch touches, if that is far less than all of its arrays.
    touched_bytes: Callable[[Problem], int] | None = None

    def shapes(self, problem: Problem) -> dict[str, tuple[int, ...]]:
        """Those that are known without running the reference."""
        arrays = {**self.outputs, **self.inputs}
        return {name: each.shape(problem) for name, each in arrays.items() if each.shape}


Contract = GemmContract | ArrayContract


def sizes_of(problem: Problem) -> dict[str, int]:
    return {**dict(zip(SIZES, problem.extents, strict=True)), BATCH: problem.batch}
