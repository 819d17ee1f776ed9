"""Reads the recorded sweeps."""

import math
from collections.abc import Iterable
from pathlib import Path

from tiletune.results.prediction.prediction import CONFIGS_PER_SIZE, SIZES_DRAWN_ON, Known, likeness
from tiletune.search.replay.recorded_space import RecordedSpace

SUFFIX = ".T4.json.gz"
_RESULTS = Path(__file__).with_name("results")
# The cost model is fitted to these two, and judged on the third.
IN_CONTEXT, BACK_TO_BACK = _RESULTS / "sweeps/in_context", _RESULTS / "sweeps/back_to_back"
WHOLE_SPACES = _RESULTS / "whole_spaces"


def read_records(folder: Path) -> list[RecordedSpace]:
    return [RecordedSpace.read(path) for path in sorted(folder.glob(f"*{SUFFIX}"))]


def known_of_others(judged: RecordedSpace, records: Iterable[RecordedSpace]) -> Known:
    """What a job would find in a store that held every other size."""
    others = [each for each in records if each.problem != judged.problem]
    others.sort(key=lambda each: -likeness(judged.problem, each.problem))
    known = {}
    for other in others[:SIZES_DRAWN_ON]:
        fastest = sorted(other.times_us.items(), key=lambda item: item[1])[:CONFIGS_PER_SIZE]
        known[other.problem] = [(other.space.config(i), us) for i, us in fastest if us < math.inf]
    return known
