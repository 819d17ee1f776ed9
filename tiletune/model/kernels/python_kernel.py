"""A kernel that is written in Python, as plain values: all that a worker needs to run it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tiletune.model.kernels.kernel import ExplicitLaunch

TRITON, CUTE_DSL = "triton", "cute-dsl"
# Triton's launch options that can be knobs.
TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass(frozen=True)
class Program:
    """A user's modules. It holds the files' contents, so that a worker needs no shared disk."""

    # By absolute path. The first is the source, and the rest are its own imports.
    files: Mapping[str, bytes]
    # The folders that they are imported from.
    roots: tuple[str, ...]
    # The package that the source belongs to, if any.
    package: str
    # Expressions in the source's namespace.
    entry: str
    setup: str = ""
    # The name of the one Triton kernel that the knobs are for. Empty for any that takes them.
    tuned_kernel: str = ""
    # The knobs that only the kernel file or `setup` reads, and no Triton kernel.
    host_knobs: tuple[str, ...] = ()

    @property
    def source_path(self) -> str:
        return next(iter(self.files))


@dataclass(frozen=True, kw_only=True)
class PythonLaunch(ExplicitLaunch):
    """A call of the entry. `arguments` are its first ones, and the rest are passed by name."""

    program: Program
    knobs: Mapping[str, Any]
    numbers: Mapping[str, int]
    # The type and shape of each array that can be passed.
    layouts: Mapping[str, tuple[str, tuple[int, ...]]]
    # Those that are not passed must be returned, in this order.
    outputs: tuple[str, ...]


class Card(NamedTuple):
    """What a launcher is told of the GPU, where it is traced without one."""

    arch: str
    sm_count: int
    name: str


@dataclass(frozen=True)
class PythonKernel:
    backend: str
    compiler: str
    program: Program
    fingerprint: str
    launch_digest: str
    # Both are None where no problem is given, and then it cannot be compiled.
    launch: PythonLaunch | None = None
    card: Card | None = None
    # Whether a GPU will run it, and can compile whatever the trace could not reach.
    will_run: bool = False
