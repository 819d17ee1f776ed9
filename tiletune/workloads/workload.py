"""The GEMMs of a workload, each once, with how often it is called."""

from dataclasses import dataclass

from tiletune.model.layer import TokenRange
from tiletune.model.operation import Operation
from tiletune.model.problem import Problem


@dataclass(frozen=True)
class Entry:
    m: int
    n: int
    k: int
    batch: int
    dtype: str
    a_major: str
    b_major: str
    epilogue: str
    count: int
    names: tuple[str, ...]

    @property
    def problem(self) -> Problem:
        operation = Operation.parse(self.dtype, self.a_major, self.b_major, self.epilogue)
        return Problem(self.m, self.n, self.k, self.batch, operation)


@dataclass(frozen=True)
class Workload:
    # In the order of their first appearance.
    entries: tuple[Entry, ...]
    # What was left out, and what is listed only as the nearest GEMM that we have.
    notes: tuple[str, ...]
    # With a range, the entries are the sizes that a job searches for it.
    tokens: TokenRange | None = None
