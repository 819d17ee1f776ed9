"""Which of a size's timed configs enter the heat, the first round of its final.

A search times in bursts, and a final under sustained load, where the power cap limits the clock. A
winner should be good at both, so the candidates are near the best in the search and have varied
tilings.
"""

from collections import Counter
from collections.abc import Hashable, Mapping

from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config
from tiletune.model.problems.problem import Problem
from tiletune.results.ranking import ENTRY_MARGIN
from tiletune.search.job.history import MOST_LEADERS, History, Leader
from tiletune.search.job.running_job import RunningJob

MOST_CANDIDATES = 32
# Beside the last finalists, the faster half of the timed configs may enter, or else this many.
_FEWEST_PLACES = 8
# The cut-off also uses the fourth fastest, since the fastest may have had a higher clock.
_REFERENCE_PLACE, _REFERENCE_MARGIN = 4, 1.05
_PER_TILING = 2
_MOST_LOOKED_AT = 8 * MOST_LEADERS


def candidates_due(history: History, job: RunningJob, problem: Problem) -> list[Config]:
    """The final's candidates. Empty if the last final already covered them."""
    leaders = {
        config: leader
        for config, leader in history.leaders.items()
        if not history.wrong_against(config, leader.version)
    }
    distinct = _without_repeats(leaders, job.families, problem)
    chosen = choose_candidates(distinct, job.families) if leaders else []
    is_due = any(leaders[c].is_new or not leaders[c].in_context for c in chosen)
    is_due |= job.wants_energy and not history.has_energy
    is_due |= not any(leaders[c].was_finalist for c in chosen)
    if history.baseline in leaders and (baseline := history.baseline):
        chosen.append(baseline)
        is_due |= not leaders[baseline].was_finalist
    return list(dict.fromkeys(chosen)) if is_due else []


def _without_repeats(
    leaders: Mapping[Config, Leader], families: Mapping[str, Family], problem: Problem
) -> dict[Config, Leader]:
    """Of the close configs that do the very same at this size, only the first stays."""
    ranked = sorted(leaders, key=lambda config: _place(leaders[config]))
    firsts: dict[Hashable, Config] = {}
    for config in ranked[:_MOST_LOOKED_AT]:
        firsts.setdefault(families[config.family].effect_at(config, problem), config)
    return {config: leaders[config] for config in firsts.values()}


def _place(leader: Leader) -> tuple[bool, bool, float]:
    return not leader.was_finalist, not leader.in_context, leader.time_us


def choose_candidates(
    leaders: Mapping[Config, Leader], families: Mapping[str, Family]
) -> list[Config]:
    """The last finalists and the fastest are always chosen, then a few of each tiling in turn."""
    ranked = sorted(leaders, key=lambda config: _place(leaders[config]))
    # A back-to-back time is too good to set the cut-off for times in context.
    comparable = [leader for leader in leaders.values() if leader.in_context] or leaders.values()
    times_us = sorted(leader.time_us for leader in comparable)
    cutoff_us = min(ENTRY_MARGIN * times_us[0], _REFERENCE_MARGIN * times_us[:_REFERENCE_PLACE][-1])
    seen: Counter[object] = Counter()
    turns = {}
    for config in ranked[:MOST_LEADERS]:
        leader = leaders[config]
        if leader.was_finalist or leader.time_us <= cutoff_us:
            cut = (config.knobs[name] for name in families[config.family].cutting_knobs)
            kind = config.family, *cut
            always = leader.was_finalist or leader.time_us == times_us[0]
            turns[config] = 0 if always else seen[kind] // _PER_TILING
            seen[kind] += 1
    returning = sum(leader.was_finalist for leader in leaders.values())
    places = min(MOST_CANDIDATES, returning + max(_FEWEST_PLACES, len(leaders) // 2))
    return sorted(turns, key=turns.__getitem__)[:places]
