"""The values of M at which a job on a range of tokens works. Each kind of problem has its own."""

from typing import NamedTuple

# Up to this M, every dense problem is one tile tall and takes about the same time.
FEWEST_DISTINCT_TOKENS = 16


class TokenCounts(NamedTuple):
    """The defaults are a dense GEMM's.

    Attributes:
        searched: Each of these favours a different kind of kernel. All M below the first are alike.
        between_powers: Where there are few waves, so that the best tile changes more than once
            between powers of two.
        has_steps: Whether a kernel's time rises in steps, so that the ladder's gaps are timed too.
    """

    searched: tuple[int, ...] = (FEWEST_DISTINCT_TOKENS, 32, 64, 128, 256, 512, 1024, 4096)
    between_powers: tuple[int, ...] = (96, 192, 384, 768, 1536)
    has_steps: bool = True

    def searched_in(self, first: int, last: int) -> list[int]:
        """The counts at which a job searches for kernels.

        Args:
            first: The range's lowest count.
            last: Its highest.
        """
        return sorted({min(max(m, first), last) for m in self.searched})

    def ladder_in(self, first: int, last: int) -> list[int]:
        """The counts at which the winners are benchmarked. None is over twice the one before.

        Args:
            first: The range's lowest count.
            last: Its highest.
        """
        powers = (self.searched[0] << doublings for doublings in range(last.bit_length()))
        inside = (m for m in (*powers, *self.between_powers) if first < m < last)
        return sorted({first, last, *self.searched_in(first, last), *inside})
