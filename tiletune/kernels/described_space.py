"""A space's descriptions, each built once for all the configs that share it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.family import Family
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.kernels.description import Description
from tiletune.model.problems.operation import Operation

# About two seconds of one core.
MOST_DESCRIPTIONS = 100_000


class DescribedSpace(NamedTuple):
    descriptions: Sequence[Description]
    # For each config of the space, the position of its description.
    positions: NDArray[np.intp]


def describe_space(space: Space, arch: str, operation: Operation) -> DescribedSpace | None:
    """Describes each setting of the knobs that `describe` reads. None if there are too many."""
    family, knobs = space.family, _WatchedKnobs(space.config(0).knobs)
    config = _WatchedConfig(family, knobs)
    while True:
        read = [name for name in space.values if name in knobs.read]
        if prod(len(space.values[name]) for name in read) > MOST_DESCRIPTIONS:
            return None
        known, descriptions = len(knobs.read), []
        for setting in product(*(space.values[name] for name in read)):
            knobs.setting.update(zip(read, setting, strict=True))
            descriptions.append(family.describe(config, arch, operation))
            if len(knobs.read) > known:
                # It read a further knob, so start again with that one varied too.
                break
        else:
            shape = [len(values) if name in read else 1 for name, values in space.values.items()]
            positions = np.arange(len(descriptions)).reshape(shape)
            return DescribedSpace(descriptions, np.broadcast_to(positions, space.radices).ravel())


class _WatchedKnobs(Mapping[str, KnobValue]):
    def __init__(self, setting: Mapping[str, KnobValue]) -> None:
        self.setting = dict(setting)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> KnobValue:
        self.read.add(name)
        return self.setting[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.setting)

    def __len__(self) -> int:
        return len(self.setting)


class _WatchedConfig(Config):
    """Its id is hashed on demand, so that to use the id is to read every knob."""

    _owner: Family

    def __init__(self, family: Family, knobs: _WatchedKnobs) -> None:
        vars(self).update(family=family.name, knobs=knobs, _owner=family)

    @property
    def id(self) -> str:
        return self._owner.config(**self.knobs).id
