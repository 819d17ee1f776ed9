"""Every stored outcome of one config."""

from typing import NamedTuple

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Stored
from tiletune.model.kernels.config import Config
from tiletune.results.failures.rejections import rejections_of
from tiletune.results.validity.versions import is_current
from tiletune.results.validity.wrong_results import wrong_result_against

MAX_EVENTS = 200


class HistoryEntry(NamedTuple):
    outcome: Stored
    # Why the outcome is no longer current. None if it is current.
    lapsed: str | None


def config_history(outcomes: Outcomes, config: Config) -> list[HistoryEntry]:
    """The config's outcomes, the latest job's first."""
    tried: list[Stored] = []
    for superseded in (False, True):
        tried += outcomes.measurements(None, config.id, superseded=superseded)
        tried += outcomes.failures(None, config_id=config.id, superseded=superseded)
    tried += outcomes.builds(None, config.id)
    tried.sort(key=lambda each: -each.job)
    rejected, lapsed = rejections_of(outcomes, config)
    entries = [HistoryEntry(each, _why_lapsed(outcomes, each)) for each in tried[:MAX_EVENTS]]
    entries += [HistoryEntry(each, None) for each in rejected]
    entries += [HistoryEntry(each, "older rules") for each in lapsed]
    return sorted(entries, key=lambda entry: -entry.outcome.job)[:MAX_EVENTS]


def _why_lapsed(outcomes: Outcomes, stored: Stored) -> str | None:
    if stored.superseded:
        return "replaced or withdrawn"
    if stored.time_us and wrong_result_against(outcomes, stored):
        return "its binary gave a wrong result"
    return None if is_current(outcomes, stored) else "older source"
