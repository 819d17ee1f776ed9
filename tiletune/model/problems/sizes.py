"""The sizes of a problem, which are run-time arguments of its kernels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """A problem's sizes. Its kind says what they mean, and those that it lacks are 0.

    Attributes:
        m: For a GEMM, the rows of A and D.
        n: For a GEMM, the rows of B. They are the columns of D, or twice those with a gate.
        k: For a GEMM, the length of the reduction.
        batch: The problems in one call.
    """

    m: int
    n: int
    k: int
    batch: int = 1

    @property
    def extents(self) -> tuple[int, int, int]:
        """The tuple (m, n, k)."""
        return self.m, self.n, self.k

    @property
    def shape(self) -> str:
        """The sizes as text, such as "16x6144x4096"."""
        return "x".join(str(extent) for extent in self.extents if extent)
