"""The configs that were tried on one problem, and their heat map over two knobs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

from tiletune.db.queries.jobs import compact_copies, requests_of
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, Stored
from tiletune.kernels import family_of
from tiletune.kernels.space import Space
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config, KnobValue, make_config
from tiletune.model.outcomes.outcome import Status
from tiletune.results.failures.rejections import rejected_in
from tiletune.results.validity.versions import current_by_job
from tiletune.results.validity.wrong_results import without_voided

# The limit applies to timings and to failures separately.
MAX_TRIALS = 10_000

_MOST_JOBS_READ = 20


@dataclass(frozen=True)
class HeatCell:
    x: KnobValue
    y: KnobValue
    # ok, the commonest failure, rejected, or None if nothing is known.
    status: str | None = None
    # The fastest, or else one that failed.
    config_id: str | None = None
    time_us: float | None = None
    timed: int = 0
    failed: int = 0
    # Of a rejection.
    rule: str | None = None


@dataclass(frozen=True)
class HeatMap:
    x: str
    y: str
    columns: list[KnobValue]
    rows: list[KnobValue]
    cells: list[HeatCell]


@dataclass(frozen=True)
class Trials:
    current: list[Stored]
    # Whether there are more than were read.
    is_cut: bool
    # Whether most timings are here for being fast. What makes a config slow is then unseen.
    only_fastest: bool


def read_trials(outcomes: Outcomes, scope: Scope) -> Trials:
    """The current trials: timed ones, fastest first, and then failed ones."""
    timed = list(islice(outcomes.measurements([scope]), MAX_TRIALS))
    failed = list(islice(outcomes.failures([scope, *scope.of_builds]), MAX_TRIALS))
    trials: list[Stored] = [*without_voided(outcomes, timed), *failed]
    current = current_by_job(outcomes, trials)
    is_cut = len(timed) == MAX_TRIALS
    return Trials(
        current,
        is_cut=is_cut or len(failed) == MAX_TRIALS,
        only_fastest=is_cut or _is_from_compact_copies(outcomes, current),
    )


def _is_from_compact_copies(outcomes: Outcomes, trials: Sequence[Stored]) -> bool:
    jobs = [trial.job for trial in trials if trial.time_us]
    copies = compact_copies(outcomes.connection, set(jobs))
    return 2 * sum(job in copies for job in jobs) > len(jobs)


def in_order(values: Iterable[KnobValue]) -> list[KnobValue]:
    """Sorts naturally, so that 64B comes before 128B, and (64,64) before (128,64)."""

    def key(value: KnobValue) -> list[tuple[int, str]]:
        parts = re.findall(r"(-?[0-9]+)|([^0-9])", str(value))
        return [(int(number or 0), letter) for number, letter in parts]

    return sorted(set(values), key=key)


def of_family(
    outcomes: Outcomes, scope: Scope, every: Sequence[Stored], family: str
) -> tuple[list[Stored], dict[str, list[KnobValue]]]:
    """A family's trials, and each knob's values, including those searched but never run."""
    trials = [trial for trial in every if trial.config.family == family]
    own = [trial for trial in trials if trial.scope == scope] or trials
    known = family_of(outcomes, family, scope)
    names = own[0].config.knobs if own else {}
    values = {name: {trial.config.knobs.get(name) for trial in own} for name in names}
    jobs = sorted({trial.job for trial in own})[-_MOST_JOBS_READ:]
    for request in requests_of(outcomes.connection, jobs):
        if order := request.get("order"):
            # The family's knobs may have changed since.
            with suppress(InputError):
                searched = Space.of(known, order["knobs"] or {}, scope.problem).values
                for name in values.keys() & searched.keys():
                    values[name].update(searched[name])
    # A compile error applies to every size, but may come from another size's search space.
    within = [
        trial
        for trial in trials
        if trial.scope == scope or all(trial.config.knobs.get(n) in values[n] for n in values)
    ]
    return within, {n: in_order(v for v in seen if v is not None) for n, seen in values.items()}


def heat_map(
    outcomes: Outcomes,
    scope: Scope,
    trials: Sequence[Stored],
    axes: Mapping[str, list[KnobValue]],
    centre: Config,
    hold: bool,
) -> HeatMap:
    """A cell shows the best over all other knobs or, with `hold`, has them as `centre` does.

    Where nothing ran, a cell is rejected if the rules rejected `centre` with that cell's values.
    """
    (x, columns), (y, rows) = axes.items()
    held = [name for name in centre.knobs if hold and name not in axes]
    places: defaultdict[object, list[Stored]] = defaultdict(list)
    for trial in trials:
        knobs = trial.config.knobs
        if all(knobs.get(name) == centre.knobs[name] for name in held):
            places[knobs.get(x), knobs.get(y)].append(trial)
    judged_in = scope.of_builds
    rejected = [each.rejections for each in rejected_in(outcomes, judged_in)]

    def cell(at: tuple[KnobValue, KnobValue]) -> HeatCell:
        if at in places:
            return _cell_of(at, places[at])
        knobs = {**centre.knobs, x: at[0], y: at[1]}
        for each in rejected:
            for config, failure in each.of_config(make_config(centre.family, knobs, each.defaults)):
                return HeatCell(*at, Status.REJECTED.value, config.id, rule=failure.cause)
        return HeatCell(*at)

    return HeatMap(x, y, columns, rows, list(map(cell, product(columns, rows))))


def _cell_of(at: tuple[KnobValue, KnobValue], trials: Sequence[Stored]) -> HeatCell:
    statuses = Counter(trial.status for trial in trials)
    timed = statuses[Status.OK]
    status = Status.OK.value if timed else statuses.most_common(1)[0][0].value
    shown = next(trial for trial in trials if trial.status == status)
    return HeatCell(*at, status, shown.config.id, shown.time_us, timed, len(trials) - timed)
