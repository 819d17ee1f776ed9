"""One GEMM as a file states it."""

from typing import NamedTuple

from tiletune.model.problems.operation import OUTPUT_DTYPES


class Call(NamedTuple):
    """A field is None where the file leaves it out."""

    m: int
    n: int
    k: int
    batch: int | None = None
    dtype: str | None = None
    a_major: str | None = None
    b_major: str | None = None
    epilogue: str | None = None
    # A scale term that the file states separately. It is added to the epilogue.
    scales: str | None = None
    # How the real call differs from what would be tuned.
    caveats: tuple[str, ...] = ()


class LeftOutError(Exception):
    """A line holds no GEMM that can be tuned. The message gives the reason."""


def matmul(
    m: int, n: int, k: int, *, a_k_major: bool, b_k_major: bool, column_major_output: bool
) -> Call:
    """The product of an m x k and a k x n matrix.

    Our D is row-major. A column-major D is the row-major Dᵀ = Bᵀ Aᵀ, so the operands swap.
    """
    if column_major_output:
        m, n, a_k_major, b_k_major = n, m, b_k_major, a_k_major
    return Call(m, n, k, a_major="k" if a_k_major else "m", b_major="k" if b_k_major else "n")


def input_type(a: str, b: str) -> str:
    return a if a == b else f"{a} by {b}"


def output_caveats(dtype: str, output: str) -> tuple[str, ...]:
    ours = OUTPUT_DTYPES.get(dtype, output)
    if output.replace("tf32", "f32") == ours:
        return ()
    return (f"{dtype} with {output:.30} output is listed with {ours} output",)
