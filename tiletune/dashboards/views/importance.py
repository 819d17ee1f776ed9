"""Which knobs matter on one problem, among the configs that were tried."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log
from statistics import fmean

from tiletune.db.records import Stored
from tiletune.model.kernels.config import KnobValue


@dataclass(frozen=True)
class ValueEffect:
    value: KnobValue
    timed: int
    failed: int
    # The fastest config with this value, and how much longer it took than the fastest of all.
    config_id: str | None
    slower: float | None


@dataclass(frozen=True)
class KnobEffect:
    knob: str
    # The share of the variance of log time that this knob explains on its own. None if fewer than
    # two of its values were timed, which says nothing of whether it matters.
    share: float | None
    values: list[ValueEffect]


def knob_effects(
    trials: Sequence[Stored], values: Mapping[str, Sequence[KnobValue]]
) -> list[KnobEffect]:
    """The effect of each knob that has more than one value, the largest first."""
    effects = [_effect(trials, knob, listed) for knob, listed in values.items() if len(listed) > 1]
    return sorted(effects, key=lambda effect: 1 if effect.share is None else -effect.share)


def _effect(trials: Sequence[Stored], knob: str, values: Sequence[KnobValue]) -> KnobEffect:
    timed: defaultdict[object, list[tuple[float, str]]] = defaultdict(list)
    for trial in trials:
        if trial.time_us:
            timed[trial.config.knobs.get(knob)].append((trial.time_us, trial.config.id))
    failed = Counter(trial.config.knobs.get(knob) for trial in trials if not trial.time_us)
    fastest = {value: min(group) for value, group in timed.items()}
    share = explained_share([[log(time_us) for time_us, _ in group] for group in timed.values()])

    def of_value(value: KnobValue) -> ValueEffect:
        if value not in fastest:
            return ValueEffect(value, 0, failed[value], None, None)
        time_us, config_id = fastest[value]
        slower = time_us / min(fastest.values())[0] - 1
        return ValueEffect(value, len(timed[value]), failed[value], config_id, slower)

    return KnobEffect(knob, share if len(timed) > 1 else None, list(map(of_value, values)))


def explained_share(groups: Sequence[Sequence[float]]) -> float:
    """The effect size epsilon squared, which discounts what many groups explain by chance."""
    every = [each for group in groups for each in group]
    if len(every) <= len(groups) or min(every) == max(every):
        return 0.0
    within = sum(map(_squares, groups)) / (len(every) - len(groups))
    return max(0.0, 1 - within / (_squares(every) / (len(every) - 1)))


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)
