"""Which kernel serves each M of a layer, worked out from the finals at some values of M.

At a measured M it is the final's winner. Between two that are close, a kernel must have been timed
on both sides. Its time rises in steps, a wave of tiles at a time, which the family's cost model
knows. The model is corrected to the two measurements, and cuBLAS's times are joined by a line.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import NamedTuple

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.kernels import FAMILIES
from tiletune.kernels.family import Family
from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import Config
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.model.problems.token_counts import FEWEST_DISTINCT_TOKENS
from tiletune.results.ranking import RankedTiming, finalists
from tiletune.results.validity.versions import is_current
from tiletune.results.validity.wrong_results import wrong_result

_STEPS_PER_DOUBLING = 16
# Wider than a gap, because the latest final at some M may have had other kernels.
_WIDEST_BRACKET = 4
# An estimate is no better than this, so a smaller lead starts no new span.
_LEAST_LEAD = 1.01
# Between two sizes, cuBLAS's padding and wave quantization put it above the line that joins them.
_CUBLAS_ABOVE_LINE = 1.01


class FinalTimes(NamedTuple):
    """A final's microseconds. cuBLAS has none where it cannot do the problem."""

    times_us: Mapping[Config, float]
    cublas_us: float | None


@dataclass(frozen=True)
class KernelRangeReport:
    """The values of M that one kernel serves, and how it measured there.

    Attributes:
        first: The lowest M.
        last: The highest M, inclusive.
        config_id: The config that runs, or None for cuBLAS.
        measured: The values of M in the range that were timed.
        vs_cublas: The lowest ratio of cuBLAS's time to our best at those values, or None.
    """

    first: int
    last: int
    config_id: str | None
    measured: Sequence[int]
    vs_cublas: float | None


@dataclass(frozen=True)
class LayerReport:
    """The dispatch table of one layer: which kernel runs at each M.

    Attributes:
        layer: Its N, K and type, as text.
        gpu: The GPU model's name.
        spans: The ranges of M, in order. cuBLAS runs at any M outside them.
        baseline: The library that cuBLAS stands for here, such as PyTorch for an expert layer.
    """

    layer: str
    gpu: str
    spans: Sequence[KernelRangeReport]
    baseline: str = "cuBLAS"


@dataclass
class DispatchTable:
    layer: Layer
    arch: str
    gpu: GpuModel
    families: Mapping[str, Family] = field(default_factory=lambda: FAMILIES)
    finals: dict[int, FinalTimes] = field(default_factory=dict)
    # A kernel that has failed at one M is trusted at none.
    failed: set[Config] = field(default_factory=set)
    # The versions in which each kernel was verified.
    versions: dict[Config, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The values of M at which a finalist's binary has changed.
    stale: set[int] = field(default_factory=set)

    def read(self, outcomes: Outcomes) -> "DispatchTable":
        """What it reads replaces what it knew of the same M."""
        scopes = layers_on(outcomes, self.gpu).get(self.layer, [])
        self.failed |= {
            each.config
            for each in outcomes.failures(scopes)
            if not each.failure.may_be_the_machines and is_current(outcomes, each)
        }
        outcomes.prefetch_finals(scopes)
        for scope in scopes:
            assert scope.problem
            self._add_final(scope.problem.m, finalists(outcomes, scope))
        for config, versions in self.versions.items():
            if any(wrong_result(outcomes, config, self.layer.operation, v) for v in versions):
                self.failed.add(config)
        return self

    def _add_final(self, m: int, entries: Sequence[RankedTiming]) -> None:
        if any(entry.is_stale for entry in entries):
            self.stale.add(m)
        current = [e for e in entries if not e.is_stale and e.config.family in self.families]
        for entry in current:
            self.versions[entry.config].add(entry.measurement.version)
        if current:
            times_us = {entry.config: entry.timing.median_us for entry in current}
            self.finals[m] = FinalTimes(times_us, current[0].result().cublas_us)

    @property
    def configs(self) -> dict[str, Config]:
        return {config.id: config for final in self.finals.values() for config in final.times_us}

    def winner(self, m: int) -> Config | None:
        """Of ours, at a measured M."""
        times_us = self._trusted(self.finals[m]) if m in self.finals else {}
        return min(times_us, key=times_us.__getitem__, default=None)

    def gaps(self) -> list[tuple[int, int]]:
        """Measured neighbours that are close enough to speak for the sizes between them."""
        if not self.layer.operation.takes_any_m:
            return []
        return [
            (low, high)
            for low, high in pairwise(sorted(self.finals))
            if low + 1 < high <= max(2 * low, FEWEST_DISTINCT_TOKENS)
        ]

    def spans(self) -> list[KernelRange]:
        """In order. An M that is in none has no measurement near it."""
        pieces = [KernelRange(m, m, self._choose(final)) for m, final in self.finals.items()]
        for gap in self.gaps():
            before = self._choose(self.finals[gap[0]])
            for (first, last), estimate in self._estimates(gap):
                before = self._choose(estimate, before)
                pieces.append(KernelRange(first, last, before))
        joined: list[KernelRange] = []
        for piece in sorted(pieces, key=lambda each: each.first):
            if joined and joined[-1][1:] == (piece.first - 1, piece.config_id):
                joined[-1] = joined[-1]._replace(last=piece.last)
            else:
                joined.append(piece)
        return joined

    def contenders(self, gap: tuple[int, int], margin: float) -> list[Config]:
        """The kernels that are estimated within `margin` of our best somewhere in a gap."""
        close = (
            config
            for _, (times_us, _) in self._estimates(gap)
            for config, time_us in times_us.items()
            if time_us <= margin * min(times_us.values())
        )
        return list(dict.fromkeys(close))

    def report(self) -> LayerReport:
        spans = []
        for span in self.spans():
            measured = [m for m in sorted(self.finals) if span.first <= m <= span.last]
            ratios = [
                cublas_us / self.finals[m].times_us[winner]
                for m in measured
                if (cublas_us := self.finals[m].cublas_us) and (winner := self.winner(m))
            ]
            spans.append(KernelRangeReport(*span, measured, min(ratios, default=None)))
        return LayerReport(str(self.layer), self.gpu.name, spans, self.layer.operation.baseline)

    def _trusted(self, final: FinalTimes) -> dict[Config, float]:
        return {config: us for config, us in final.times_us.items() if config not in self.failed}

    def _choose(self, final: FinalTimes, incumbent: str | None = None) -> str | None:
        ahead = {
            config.id: time_us / (_LEAST_LEAD if config.id == incumbent else 1)
            for config, time_us in self._trusted(final).items()
            if time_us <= (final.cublas_us or inf)
        }
        return min(ahead, key=ahead.__getitem__, default=None)

    def _estimates(self, gap: tuple[int, int]) -> Iterator[tuple[tuple[int, int], FinalTimes]]:
        """Each step of a gap, with the times at its last M."""
        brackets = self._brackets(*gap)
        for first, last in steps_between(*gap) if brackets else ():
            ours = {c: self._estimate_us(c, bracket, last) for c, bracket in brackets.items()}
            yield (first, last), FinalTimes(ours, self._estimate_cublas_us(gap, last))

    def _brackets(self, low: int, high: int) -> dict[Config, tuple[int, int]]:
        """For each kernel that may serve a gap, the nearest sizes around it where it was timed."""
        timed_at: dict[Config, list[int]] = {}
        for m in sorted(self.finals):
            for config in self._trusted(self.finals[m]):
                timed_at.setdefault(config, []).append(m)
        return {
            config: (below, above)
            for config, sizes in timed_at.items()
            if high <= FEWEST_DISTINCT_TOKENS or self._suits_ragged_sizes(config)
            for below, above in pairwise(sizes)
            if below <= low
            and high <= above <= _WIDEST_BRACKET * max(below, FEWEST_DISTINCT_TOKENS)
        }

    def _suits_ragged_sizes(self, config: Config) -> bool:
        wanted = self.families[config.family].for_ragged_sizes
        return all(config.knobs[name] in values for name, values in wanted.items())

    def _estimate_us(self, config: Config, bracket: tuple[int, int], m: int) -> float:
        family = self.families[config.family]

        def predict_us(size: int) -> float:
            return family.predict_us(config, self.layer.at(size), self.arch) or 1

        errors = [self.finals[end].times_us[config] / predict_us(end) for end in bracket]
        # Where the two ends disagree, the model does not know this kernel well: lean to the worse.
        modelled_us = predict_us(m) * (_between(errors, bracket, m) + max(errors)) / 2
        # A kernel that was slower at a smaller M is erratic, and may be as slow again.
        below = (each for size, each in self.finals.items() if m < 2 * size <= 2 * m)
        return max([modelled_us, *(each.times_us.get(config, 0) for each in below)])

    def _estimate_cublas_us(self, gap: tuple[int, int], m: int) -> float | None:
        ends = [time_us for end in gap if (time_us := self.finals[end].cublas_us)]
        if not ends:
            return None
        # At some sizes cuBLAS picks a far slower kernel, which says nothing of their neighbours.
        most_us = min(ends[0] * m / gap[0], ends[-1])
        return _CUBLAS_ABOVE_LINE * min(_between(ends, gap, m), most_us)


def _between(values: Sequence[float], ends: tuple[int, int], m: int) -> float:
    return values[0] + (m - ends[0]) / (ends[1] - ends[0]) * (values[-1] - values[0])


def steps_between(low: int, high: int) -> Iterator[tuple[int, int]]:
    """Runs of M, ends included, within which a kernel has about the same count of tiles."""
    step = max(FEWEST_DISTINCT_TOKENS, (1 << low.bit_length() - 1) // _STEPS_PER_DOUBLING)
    first = low + 1
    while first < high:
        last = min(high - 1, first + -first % step)
        yield first, last
        first = last + 1


def layers_on(outcomes: Outcomes, gpu: GpuModel) -> dict[Layer, list[Scope]]:
    found: dict[Layer, list[Scope]] = {}
    for scope in outcomes.scopes:
        if scope.gpu == gpu and scope.problem and (layer := Layer.of(scope.problem)):
            found.setdefault(layer, []).append(scope)
    return found
