"""What a GPU worker offers the job."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tiletune.evaluator.backends.backend import Runnable
from tiletune.model.outcomes.outcome import Failure, Final, Timing
from tiletune.model.problems.problem import Problem

# Blocks for a few tenths of a second, and gives the card's mean power meanwhile.
ReadWatts = Callable[[], float]


class Bench(Protocol):
    def prepare(self, problem: Problem, seed: int) -> float:
        """Makes the inputs and references. Returns the microseconds that a good kernel takes."""

    def evaluate(self, runnable: Runnable, best_us: float | None) -> Timing | Failure:
        """Verifies, then times. A kernel far behind `best_us` gets few samples."""

    def recheck(self, runnable: Runnable) -> Timing | Failure:
        """As `evaluate`, but checks the output of every set of matrices that is timed."""

    def final(
        self,
        candidates: Sequence[Runnable],
        back_to_back: bool = True,
        read_watts: ReadWatts | None = None,
    ) -> Final:
        """Times verified kernels in context, interleaved with cuBLAS, and keeps the fastest.

        Those are also timed `back_to_back`, and with `read_watts` their energy is measured.
        """

    def launch_once(self, problem: Problem, runnable: Runnable) -> None:
        """Launches once with no guard bands, which a sanitizer would take for valid memory."""
