"""Builds and caches the layouts that a description's fields stand for.

Fields that make no layout give None. One rule then reports that, and the others skip the check.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import NamedTuple, ParamSpec, TypeVar, cast

from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.copy_atoms import COPY_BITS, parse_smem_copy_atom
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.hardware.shared_memory import MATRIX_ROW_BYTES
from tiletune.cute.layout.layout import Layout, LayoutError, make_layout
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.layout.partition import Matrix, TvTiling, make_tiled_copy
from tiletune.cute.layout.stage import SmemStage, make_stage
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.cute.rules.rule import OPERANDS, Pair, Triple

P = ParamSpec("P")
T = TypeVar("T")

ROW_AXIS, K_AXIS = 0, 1
Permutation = tuple[str, str, str]


def _memoised_or_none(build: Callable[P, T]) -> Callable[P, T | None]:
    @wraps(build)
    def attempt(*arguments: P.args, **keywords: P.kwargs) -> T | None:
        try:
            return build(*arguments, **keywords)
        except LayoutError:
            return None

    return cast(Callable[P, T | None], lru_cache(maxsize=1 << 14)(attempt))


class Vector(NamedTuple):
    """Contiguous elements along one axis, which a single access moves."""

    instruction: str
    axis: int
    elements: int


@_memoised_or_none
def swizzle_of(swizzle: Triple) -> Swizzle:
    return Swizzle(*swizzle)


@_memoised_or_none
def stage_of(smem_atom: str, extents: Pair) -> SmemStage:
    return make_stage(parse_layout(smem_atom), extents)


def value_layout(copy_values: Pair | str) -> Layout:
    return parse_layout(copy_values) if isinstance(copy_values, str) else make_layout(copy_values)


@_memoised_or_none
def tiled_copy_of(copy_threads: str, copy_values: Pair | str) -> TvTiling:
    return make_tiled_copy(parse_layout(copy_threads), value_layout(copy_values))


@_memoised_or_none
def fragments_of(operand: str, mma_atom: str, atom_layout: Triple, mma_tile: Triple) -> TvTiling:
    return parse_mma_atom(mma_atom).tiled(cast(Matrix, operand), atom_layout, mma_tile)


@_memoised_or_none
def smem_reads_of(fragments: TvTiling, smem_copy_atom: str, dtype: str) -> TvTiling:
    return parse_smem_copy_atom(smem_copy_atom).source(fragments, ELEMENT_BYTES[dtype])


def permutation_of(
    operand: str, axis: int, mma_tile: Triple | None, mma_permutation: Permutation | None
) -> Layout | None:
    """The MMA tile's permutation along an operand's rows or K. It lapses with a new extent."""
    mode = 2 if axis == K_AXIS else OPERANDS.index(operand)
    layout = (
        parse_layout(mma_permutation[mode]) if mma_permutation and mma_permutation[mode] else None
    )
    return layout if layout and mma_tile and layout.size == mma_tile[mode] else None


def copy_vector(dtype: str, copy_bits: int, major: str) -> Vector:
    elements = max(1, copy_bits // (8 * ELEMENT_BYTES[dtype])) if copy_bits in COPY_BITS else 1
    return Vector(f"a {copy_bits}-bit copy", K_AXIS if major == "k" else ROW_AXIS, elements)


def ldmatrix_vector(dtype: str, transposes: bool) -> Vector:
    elements = MATRIX_ROW_BYTES // ELEMENT_BYTES[dtype]
    return Vector("a row of ldmatrix", ROW_AXIS if transposes else K_AXIS, elements)


def smem_vectors(dtype: str, copy_bits: int, smem_copy_atom: str, major: str) -> list[Vector]:
    """The vectors that write and read shared memory, as far as the description gives them."""
    vectors = [copy_vector(dtype, copy_bits, major)]
    if smem_copy_atom and (atom := parse_smem_copy_atom(smem_copy_atom)).matrices:
        vectors.append(ldmatrix_vector(dtype, atom.transposes))
    return [vector for vector in vectors if vector.elements > 1]


def plain_smem_atom(axis: int, width: int) -> str:
    """Eight lines of `width` elements that are contiguous along the axis."""
    return f"(8,{width}):({width},1)" if axis == K_AXIS else f"({width},8):(1,{width})"


def plain_copy_threads(axis: int, threads: int, along: int) -> str:
    """Threads that are neighbours along the axis, `along` to a line."""
    lines = threads // along
    return f"({lines},{along}):({along},1)" if axis == K_AXIS else f"({along},{lines}):(1,{along})"


def chunk_base(dtype: str) -> int:
    """The M of a swizzle that moves whole 16-byte chunks."""
    return (MATRIX_ROW_BYTES // ELEMENT_BYTES[dtype]).bit_length() - 1
