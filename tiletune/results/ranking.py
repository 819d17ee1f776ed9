"""Orders the measured configs of one problem on one GPU model. Only this module says who won.

Clocks drift during a search, and sink under the steady load of a final. So the two kinds of time
are never compared with each other: finalists lead, in the order of the final. Nor is a time in
context compared with an earlier version's, which was back to back: those come last.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import hypot, inf, sqrt
from typing import Literal

from tiletune.cute.hardware.roofline import roofline_us
from tiletune.db.queries.finals import LatestFinal
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, StoredMeasurement
from tiletune.kernels import family_of
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.outcomes.outcome import OWN_VIOLATIONS, Timing
from tiletune.results.selection import Where
from tiletune.results.validity.versions import current_by_job, is_current
from tiletune.results.validity.wrong_results import has_failed, is_voided

# Clock drift can change a time in the search by about this factor.
ENTRY_MARGIN = 1.3
# Medians closer than this have been seen to swap order between runs.
_LEAST_NOISE = 0.01

Verdict = Literal["faster", "within noise", "slower"]


@dataclass(frozen=True)
class Result(Where):
    """A config that was verified and timed.

    Attributes:
        config_id: The config's id.
        family: Its kernel family, or the name of your kernel.
        config: Its knobs.
        match: "measured", or "stale" if the current source no longer gives the binary that was
            timed.
        time_us: The median time of one call, in microseconds.
        spread_us: The interquartile range of the samples.
        samples: The number of samples.
        tflops: The throughput. None for a kernel that is not a GEMM.
        vs_roofline: The roofline's time over this time, so at most about 1. None likewise.
        timed_in: "final" if it was timed beside cuBLAS under sustained load, or else "search".
        cublas_us: cuBLAS's time in the same final, or None.
        vs_cublas: `cublas_us` over `time_us`. Above 1, the config is faster.
        verdict: "faster", "within noise" or "slower" than cuBLAS, or None.
        clock_mhz: The SM clock just after the timing, if the driver reported it.
        power_limit_w: The GPU's power limit, if the driver reported it.
        shipped: Whether it came with the package, and so was measured on another GPU of the model.
        command: If this timing or the last winner's is stale, the command that times it again.
        in_context: Whether a small kernel ran between the timed launches, as a norm does in a
            model. If not, an earlier tiletune timed them back to back.
        search_us: Its time in the search, which compares with that of any config of the size.
        back_to_back_us: Its time in the same final with nothing between the launches, or None.
        cublas_back_to_back_us: The same of cuBLAS.
        energy_j: The joules of one call, if its final had the objective "energy". Else None.
        cublas_energy_j: The same of cuBLAS.
    """

    config_id: str
    family: str
    config: Mapping[str, KnobValue]
    match: Literal["measured", "stale"]
    time_us: float
    spread_us: float
    samples: int
    tflops: float | None
    vs_roofline: float | None
    timed_in: Literal["final", "search"]
    cublas_us: float | None
    vs_cublas: float | None
    verdict: Verdict | None
    clock_mhz: float | None
    power_limit_w: float | None
    shipped: bool = False
    command: str | None = None
    in_context: bool = True
    search_us: float | None = None
    back_to_back_us: float | None = None
    cublas_back_to_back_us: float | None = None
    energy_j: float | None = None
    cublas_energy_j: float | None = None


@dataclass(frozen=True)
class RankedTiming:
    measurement: StoredMeasurement
    timing: Timing
    final: LatestFinal | None = None
    is_stale: bool = False

    @property
    def config(self) -> Config:
        return self.measurement.config

    def result(self) -> Result:
        config, scope, timing = self.config, self.measurement.scope, self.timing
        assert scope.problem and scope.gpu
        cublas = self.final.cublas if self.final else None
        least_us = roofline_us(scope.problem, scope.arch, scope.gpu)
        time_us, conditions = timing.median_us, timing.conditions
        cublas_us = cublas.median_us if cublas else None
        return Result(
            **vars(Where.of(scope)),
            config_id=config.id,
            family=config.family,
            config=config.knobs,
            match="stale" if self.is_stale else "measured",
            time_us=time_us,
            spread_us=timing.spread_us,
            samples=len(timing.samples_us),
            tflops=scope.problem.tflops(time_us),
            timed_in="final" if self.final else "search",
            cublas_us=cublas_us,
            vs_cublas=cublas_us / time_us if cublas_us else None,
            verdict=_verdict(timing, cublas) if cublas else None,
            vs_roofline=least_us / time_us if least_us else None,
            clock_mhz=conditions.clock_mhz if conditions else None,
            power_limit_w=conditions.power_limit_w if conditions else None,
            in_context=timing.in_context,
            search_us=self.measurement.time_us,
            back_to_back_us=timing.back_to_back_us,
            cublas_back_to_back_us=cublas.back_to_back_us if cublas else None,
            energy_j=timing.energy_j,
            cublas_energy_j=cublas.energy_j if cublas else None,
        )


def _verdict(ours: Timing, cublas: Timing) -> Verdict:
    # A median's standard error is about the interquartile range over the root of the count.
    errors = (each.spread_us / sqrt(len(each.samples_us)) for each in (ours, cublas))
    noise_us = max(2 * hypot(*errors), _LEAST_NOISE * cublas.median_us)
    lead_us = cublas.median_us - ours.median_us
    return "within noise" if abs(lead_us) <= noise_us else "faster" if lead_us > 0 else "slower"


def ranking(outcomes: Outcomes, scope: Scope, confirm: bool = False) -> Iterator[RankedTiming]:
    """The current timings, best first. It is lazy, as each place costs a check of its source."""
    return _ranking_among(outcomes, scope, partial(is_current, outcomes, confirm=confirm))


def ranking_with_stale(
    outcomes: Outcomes, scope: Scope, confirm: bool = False
) -> Iterator[RankedTiming]:
    """The current timings, and then the stale ones of configs that have not been run since."""
    listed = set()
    for entry in ranking(outcomes, scope, confirm):
        listed.add(entry.config)
        yield entry
    for entry in ranking_of_any_age(outcomes, scope):
        if entry.config not in listed and not has_failed(outcomes, entry.config, scope):
            yield replace(entry, is_stale=True)


def ranking_of_any_age(outcomes: Outcomes, scope: Scope) -> Iterator[RankedTiming]:
    """The ranking as if no binary had changed: the configs likeliest to do well again."""
    return _ranking_among(outcomes, scope, lambda _: True)


def finalists(outcomes: Outcomes, scope: Scope, confirm: bool = False) -> list[RankedTiming]:
    """Those of the latest final, best first, and each marked if it is stale."""
    return [
        replace(entry, is_stale=not is_current(outcomes, entry.measurement, confirm=confirm))
        for entry in _leaders(outcomes, scope)
        if entry.final and not is_voided(outcomes, entry.measurement)
    ]


def ranking_down_to(outcomes: Outcomes, measurement: StoredMeasurement) -> list[RankedTiming]:
    """From the winner to this timing's own entry, which is the last."""
    scope, ranked = measurement.scope, ranking_with_stale(outcomes, measurement.scope)
    if is_current(outcomes, measurement):
        current = {measurement, *current_by_job(outcomes, list(outcomes.measurements([scope])))}
        ranked = _ranking_among(outcomes, scope, current.__contains__)
    entries = []
    for entry in ranked:
        entries.append(entry)
        if entry.config == measurement.config:
            return entries
    return [*entries, RankedTiming(measurement, measurement.timing)]


def _leaders(outcomes: Outcomes, scope: Scope) -> Iterator[RankedTiming]:
    """The finalists, behind anything faster that a stopped job or an import has brought."""
    if final := outcomes.latest_final(scope):
        for each in final.challengers:
            # Skip an earlier winner that was in this final too, or whose binary has changed.
            is_new = each.measured_at > final.measured_at
            in_final = (finalist.config for finalist, _ in final.finalists)
            if is_new or (each.config not in in_final and is_current(outcomes, each)):
                yield RankedTiming(each, each.timing)
        yield from (RankedTiming(each, timing, final) for each, timing in final.finalists)


def _ranking_among(
    outcomes: Outcomes, scope: Scope, is_wanted: Callable[[StoredMeasurement], bool]
) -> Iterator[RankedTiming]:
    """Ranks each config once, and leaves out any that gave a wrong result."""
    forbidden = forbidden_configs(outcomes, scope)
    placed = set(forbidden)

    def is_due(measurement: StoredMeasurement, left_out: set[str] = placed) -> bool:
        return (
            measurement.config.id not in left_out
            and not is_voided(outcomes, measurement)
            and is_wanted(measurement)
        )

    def by_search_time(left_out: set[str]) -> Iterator[StoredMeasurement]:
        return (each for each in outcomes.measurements_by_method(scope) if is_due(each, left_out))

    leaders, cutoff_us = [], None
    for entry in _leaders(outcomes, scope):
        leaders.append(entry)
        # A baseline is in the final however slow it is, so that alone must not rank it high.
        if cutoff_us is None and family_of(outcomes, entry.config.family, scope).has_baseline:
            fastest = next(by_search_time(forbidden), None)
            cutoff_us = ENTRY_MARGIN * fastest.time_us if fastest else inf
        is_too_slow = cutoff_us is not None and entry.measurement.time_us > cutoff_us
        if not is_too_slow and is_due(entry.measurement):
            placed.add(entry.config.id)
            yield entry
    in_final = {entry.measurement: entry for entry in leaders}
    for measurement in by_search_time(placed):
        placed.add(measurement.config.id)
        yield in_final.get(measurement) or RankedTiming(measurement, measurement.timing)


def forbidden_configs(outcomes: Outcomes, scope: Scope) -> set[str]:
    """The timed configs that a constraint added later now forbids."""
    if not scope.operation.kernel:
        return set()
    # Imported here, so that `best` of a built-in kernel does not wait for NumPy.
    from tiletune.db.queries.screenings import read_screenings

    scopes = scope.of_builds
    known = family_of(outcomes, scope.operation.kernel, scope)
    forbidding = [
        each.rejections.by_rules(OWN_VIOLATIONS)
        for each in read_screenings(outcomes, scopes)
        if each.rules_edition == known.rules_edition
    ]
    return {
        timed.config.id
        for rejections in filter(None, forbidding)
        for timed in outcomes.measurements([scope])
        if rejections.of_config(timed.config)
    }
