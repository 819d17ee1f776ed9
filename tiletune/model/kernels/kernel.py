"""A kernel as plain values: all that a worker needs to compile and launch it."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b
from math import ceil, prod
from typing import Literal, Protocol

from tiletune.model.kernels.tile_fitting import fitted_rows
from tiletune.model.kernels.version import without_defaults
from tiletune.model.problems.problem import Problem

MAX_WORKSPACE_BYTES = 32 * 1024**2
_PAIR_BYTES = 8
_DIGEST_BYTES = 8
DIGEST_LENGTH = 2 * _DIGEST_BYTES
_TMA_SHARED_ALIGNMENT = 128


@dataclass(frozen=True)
class Pointer:
    """An operand's address. It is null if the problem has no such operand."""

    operand: str


@dataclass(frozen=True)
class Extent:
    """One of the problem's sizes, or the launch's splits or tile rows, as a 32-bit integer."""

    axis: Literal["m", "n", "k", "batch", "splits", "tile_rows"]


@dataclass(frozen=True)
class Factor:
    """The epilogue's alpha or beta, or the limit of a clamped gate, as an fp32."""

    name: Literal["alpha", "beta", "limit"]


@dataclass(frozen=True)
class Setting:
    """A knob's value as a 32-bit integer. Configs that differ only in these share a cubin."""

    name: str
    value: int


@dataclass(frozen=True)
class Workspace:
    """Uninitialised global memory for one launch. It is null if the launch needs none."""


@dataclass(frozen=True)
class TensorMap:
    """A 3-D TMA descriptor, by value. It is all zeros where TMA cannot take the row pitch."""

    operand: str
    box_rows: int
    box_columns: int
    # 16 B is a row with nothing to permute: no swizzle.
    swizzle_bytes: int

    def rows_of_box(self, matrix_rows: int, tile_rows: int) -> int:
        return self.box_rows


@dataclass(frozen=True)
class ShrinkingTensorMap(TensorMap):
    """A tensor map whose box is cut down to the matrix's rows."""

    def rows_of_box(self, matrix_rows: int, tile_rows: int) -> int:
        return min(self.box_rows, matrix_rows)


@dataclass(frozen=True)
class FittedTensorMap(TensorMap):
    """A tensor map whose box is one CTA's share of the launch's tile rows."""

    sharers: int

    @property
    def row_step(self) -> int:
        """Each share must start on 128 bytes of shared memory."""
        return _TMA_SHARED_ALIGNMENT // self.swizzle_bytes

    def rows_of_box(self, matrix_rows: int, tile_rows: int) -> int:
        return ceil(tile_rows / (self.row_step * self.sharers)) * self.row_step


Argument = (
    Pointer
    | Extent
    | Factor
    | Setting
    | Workspace
    | TensorMap
    | ShrinkingTensorMap
    | FittedTensorMap
)


@dataclass(frozen=True)
class Reduction:
    """A second kernel, which adds split-K's partial results, two elements of D to a thread."""

    entry: str
    arguments: tuple[Argument, ...]
    threads: int


@dataclass(frozen=True)
class Launch:
    """The grid has clusters of tiles along x, and the splits of K along y."""

    entry: str
    arguments: tuple[Argument, ...]
    threads: int
    tile: tuple[int, int]
    shared_bytes: int = 0
    cluster: tuple[int, int] = (1, 1)
    splits: int = 1
    # A persistent kernel gets no more CTAs than run at once, and loops over the tiles.
    persistent: bool = False
    # Programmatic dependent launch (PDL): the kernel itself waits for the one before it.
    dependent: bool = False
    reduction: Reduction | None = None
    # If set, each launch fits the tile's rows to M: from this many up to those of `tile`.
    least_tile_rows: int | None = None

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1]

    def splits_at(self, problem: Problem) -> int:
        """The splits to launch: fewer than `splits` if the workspace would pass its limit."""
        fitting = MAX_WORKSPACE_BYTES // (_PAIR_BYTES * output_pairs(problem))
        return max(1, min(self.splits, fitting))

    def workspace_bytes(self, problem: Problem) -> int:
        splits = self.splits_at(problem)
        return splits * _PAIR_BYTES * output_pairs(problem) if splits > 1 else 0

    def tile_rows_at(self, problem: Problem, clusters_at_once: int) -> int:
        """`clusters_at_once` is how many of one split the GPU holds."""
        if self.least_tile_rows is None:
            return self.tile[0]
        across = problem.batch * ceil(problem.n / (self.tile[1] * self.cluster[1]))
        rows = ceil(problem.m / self.cluster[0])
        return fitted_rows(rows, self.least_tile_rows, self.tile[0], across, clusters_at_once)

    def ctas_to_cover(self, problem: Problem, tile_rows: int | None = None) -> int:
        rows, columns = (
            (tile_rows or self.tile[0]) * self.cluster[0],
            self.tile[1] * self.cluster[1],
        )
        clusters = problem.batch * ceil(problem.m / rows) * ceil(problem.n / columns)
        return clusters * self.splits_at(problem) * self.cluster_size


def output_pairs(problem: Problem) -> int:
    return problem.batch * problem.m * -(-problem.n // 2)


@dataclass(frozen=True)
class ExplicitLaunch:
    """A launch for one problem. With no grid, the kernel's host code chooses one."""

    # Numbers, names of operands, "workspace" and "stream".
    arguments: tuple[int | float | str, ...]
    tile: tuple[int, int]
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared_bytes: int = 0
    workspace_bytes: int = 0

    @property
    def threads(self) -> int:
        return prod(self.block or (0,))

    @property
    def ctas(self) -> int:
        return prod(self.grid or (0,))

    def ctas_to_cover(self, problem: Problem) -> int:
        return self.ctas


AnyLaunch = Launch | ExplicitLaunch

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


@lru_cache(maxsize=1024)
def without_comments(source: str) -> str:
    """The source with its comments removed, on one line."""
    return " ".join(_STRING_OR_COMMENT.sub(lambda match: match[1] or " ", source).split())


class DigestStart:
    """`digest` of these texts and one more, which hashes only the last one anew."""

    def __init__(self, *texts: str) -> None:
        self._state = blake2b(_encoded(*texts, ""), digest_size=_DIGEST_BYTES)

    def ended_by(self, text: str) -> str:
        state = self._state.copy()
        state.update(_encoded(text))
        return state.hexdigest()


def _encoded(*texts: str) -> bytes:
    return " ".join(texts).encode(errors="backslashreplace")


@lru_cache(maxsize=256)
def _digest_of_code(source: str) -> DigestStart:
    # File by file, because configs share most of theirs.
    return DigestStart(*map(without_comments, source.split("\n#line ")))


def digest(*texts: str) -> str:
    return blake2b(_encoded(*texts), digest_size=_DIGEST_BYTES).hexdigest()


def code_digest(path: str, source: bytes) -> str:
    """Comments and layout do not change it. In C++ a line break does, as it can end a macro."""
    if path.lower().endswith(".py"):
        with suppress(SyntaxError, ValueError):
            return digest(ast.unparse(ast.parse(source)))
    code = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", source.decode("latin-1"))
    return digest("\n".join(filter(None, map(str.strip, code.split("\n")))))


class Compilable(Protocol):
    """What a family hands to its backend. It is pickled, and travels to a CPU worker."""

    @property
    def backend(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """It changes with any edit that may change the binary or its launch."""

    @property
    def launch_digest(self) -> str:
        """A hash of everything but the binary that decides what a launch does."""


@dataclass(frozen=True)
class SourceKernel:
    backend = "nvrtc"

    source: str
    launch: Launch

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the source and the launch. Comments and whitespace do not change it."""
        return _digest_of_code(self.source).ended_by(self.launch_digest)

    @cached_property
    def launch_digest(self) -> str:
        return without_defaults(self.launch)
