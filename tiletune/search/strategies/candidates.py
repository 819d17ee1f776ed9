"""The valid configs of one problem that are still to be tried."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config, KnobValue


class Candidates:
    """Each candidate is a row that holds, for each knob, the index of its value."""

    def __init__(self, space: Space, passed: Sequence[int], warned: Sequence[int]) -> None:
        self.space = space
        self.indices = np.sort(np.asarray(passed, dtype=np.int64))
        self.warned = np.isin(self.indices, warned)
        # Those that are expected to run out of shared memory. It is a guess, so they only go last.
        self.too_large = np.zeros(len(self.indices), dtype=bool)
        # Those that are known to do the very same as one that was tried. They go last too.
        self.repeats = np.zeros(len(self.indices), dtype=bool)
        self.untried = np.ones(len(self.indices), dtype=bool)
        self.left = len(self.indices)
        self._preferred: deque[int] = deque()

    @cached_property
    def rows(self) -> NDArray[np.int32]:
        return np.stack(np.unravel_index(self.indices, self.space.radices), dtype=np.int32).T

    @cached_property
    def sources(self) -> NDArray[np.intp]:
        """A number for each candidate, which is equal for those that share a compile."""
        shared = self.space.family.launch_knobs
        radices = [1 if name in shared else len(v) for name, v in self.space.values.items()]
        return np.asarray(np.ravel_multi_index(self.rows.T, radices, mode="clip"))

    def __contains__(self, config: Config) -> bool:
        return self.position(config) is not None

    def is_clean(self, config: Config) -> bool:
        """Whether it is a candidate, and drew no warning."""
        return (position := self.position(config)) is not None and not self.warned[position]

    def position(self, config: Config) -> int | None:
        """Where a config is among the candidates, if it is one."""
        if (index := self.space.index(config)) is None:
            return None
        position = int(np.searchsorted(self.indices, index))
        return (
            position if position < len(self.indices) and self.indices[position] == index else None
        )

    def knobs(self, position: int) -> dict[str, KnobValue]:
        digits = zip(self.space.values.items(), self.rows[position].tolist(), strict=True)
        return {name: values[digit] for (name, values), digit in digits}

    def position_of(self, knobs: Mapping[str, KnobValue]) -> int:
        """The inverse of `knobs`."""
        row = [values.index(knobs[name]) for name, values in self.space.values.items()]
        return int(np.searchsorted(self.indices, np.ravel_multi_index(row, self.space.radices)))

    def positions_of(self, rows: NDArray[np.int32]) -> NDArray[np.intp]:
        """The positions of those rows that are candidates."""
        indices = np.ravel_multi_index(rows.T, self.space.radices)
        positions = np.searchsorted(self.indices[:-1], indices)
        return np.extract(self.indices[positions] == indices, positions)

    def cross_out(self, config: Config) -> None:
        if (position := self.position(config)) is not None:
            self.cross_out_at(position)

    def cross_out_at(self, position: int) -> None:
        if self.untried[position]:
            self.untried[position] = False
            self.left -= 1

    def prefer(self, configs: Iterable[Config]) -> None:
        """Queues configs ahead of a sampler's own choices."""
        self._preferred.extend(p for p in map(self.position, configs) if p is not None)

    def next_preferred(self) -> int | None:
        while self._preferred:
            if self.untried[position := self._preferred.popleft()]:
                return position
        return None

    def worth_trying(self) -> NDArray[np.bool_]:
        """A mask of the untried candidates that do not go last or, with none left, of all."""
        fitting = self.untried & ~(self.too_large | self.repeats)
        return fitting if fitting.any() else self.untried

    def promising(self) -> NDArray[np.intp]:
        """The untried positions with no warning or, once those run out, the others."""
        worth_trying = self.worth_trying()
        clean = np.flatnonzero(worth_trying & ~self.warned)
        return clean if len(clean) else np.flatnonzero(worth_trying)
