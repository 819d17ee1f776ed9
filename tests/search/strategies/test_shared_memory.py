"""The figures here follow a formula that stands in for a compiler."""

import random

import numpy as np

from tests.support.stand_in import ScriptedFamily
from tiletune.evaluator.backends.python.errors import out_of_shared_memory
from tiletune.kernels.knobs import count_knob
from tiletune.kernels.space import Space
from tiletune.model.outcomes.outcome import Build
from tiletune.search.strategies.candidates import Candidates
from tiletune.search.strategies.shared_memory import SharedMemoryModel
from tiletune.search.strategies.study import ConfigStudy

LIMIT = 227 * 1024


class Tiled(ScriptedFamily):
    knobs = (
        *(count_knob(name, "", 64, (32, 64, 128, 256)) for name in "xyz"),
        count_knob("stages", "", 2, (2, 3, 4, 5, 6)),
    )


def outcome_of(config):
    x, y, z, stages = config.knobs.values()
    size = 2 * (x + y) * z * stages
    return out_of_shared_memory(size, LIMIT) if size > LIMIT else Build("", 0, 0, size, "")


def test_most_configs_that_cannot_fit_are_marked_and_hardly_any_that_can():
    space = Space.of(Tiled(), {})
    candidates, model = Candidates(space, range(space.size), []), SharedMemoryModel()
    configs = list(map(space.config, range(space.size)))
    for config in random.Random(0).sample(configs, 20):
        model.learn(config, outcome_of(config))
    model.mark(candidates)
    fits = np.array([isinstance(outcome_of(each), Build) for each in configs])
    assert candidates.too_large[~fits].mean() > 0.6 and candidates.too_large[fits].mean() < 0.01


def test_a_guided_search_tries_the_marked_ones_last():
    space = Space.of(Tiled(), {"x": 64, "y": 64})
    candidates = Candidates(space, range(space.size), [])
    candidates.too_large[5:] = True
    study, order = ConfigStudy(candidates, "guided", 0, None, "sm90", {}), []
    while candidates.left:
        order.append(space.index(config := study.ask()))
        study.tell(config, 10.0 + order[-1])
    assert sorted(order[:5]) == list(range(5)) and sorted(order) == list(range(space.size))
