"""A recording as a space that a study can search."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tiletune.cuda.architectures import parse_arch
from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.family import Family, Knobs
from tiletune.kernels.space import Space, chosen_values
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config, Knob, KnobValue
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem
from tiletune.search.replay.reading import read_recording
from tiletune.search.replay.recording import Origin, Recording
from tiletune.search.strategies.candidates import Candidates

# A config's index in the space must fit in 64 bits, with room to spare.
_MOST_COMBINATIONS = 2**53


class KnobsOnly(Family):
    """A kernel of which nothing is known but its knobs."""

    name = "recorded"
    archs = ()

    def __init__(self, values: Mapping[str, Iterable[KnobValue]]) -> None:
        ordered = {name: _in_order(each) for name, each in values.items()}
        self.knobs = tuple(Knob(name, "", each[0], each, str) for name, each in ordered.items())

    def describe(self, config: Config, arch: str, operation: Operation) -> NoReturn:
        raise TypeError("a recording has no description")

    def kernel(self, config: Config, arch: str, operation: Operation) -> NoReturn:
        raise TypeError("a recording has no source")

    @property
    def space(self) -> Space:
        return Space(self, {knob.name: knob.values for knob in self.knobs})


def _in_order(
    values: Iterable[KnobValue], usual: Sequence[KnobValue] = ()
) -> tuple[KnobValue, ...]:
    """Sorts numbers in rising order, and texts in the `usual` order followed by any others."""

    def place(value: KnobValue) -> tuple[int, KnobValue]:
        if isinstance(value, int):
            return -1, value
        return usual.index(value) if value in usual else len(usual), value

    return tuple(sorted(set(values), key=place))


@dataclass(frozen=True)
class RecordedSpace:
    space: Space
    # By index in the space. Infinite for a failure.
    times_us: Mapping[int, float]
    warned: Sequence[int] = ()
    problem: Problem | None = None
    arch: str = ""

    @classmethod
    def read(cls, path: Path) -> "RecordedSpace":
        recording = read_recording(path, tuple(FAMILIES))
        try:
            return _own(recording, recording.origin) if recording.origin else _foreign(recording)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def candidates(self) -> Candidates:
        return Candidates(self.space, list(self.times_us), self.warned)

    def time_us(self, config: Config) -> float | None:
        index = self.space.index(config)
        return None if index is None else self.times_us.get(index)


def _foreign(recording: Recording) -> RecordedSpace:
    columns = zip(*recording.times_us, strict=True)
    space = KnobsOnly(dict(zip(recording.knobs, columns, strict=True))).space
    configs = (dict(zip(recording.knobs, row, strict=True)) for row in recording.times_us)
    return RecordedSpace(space, _by_index(space, configs, recording))


def _own(recording: Recording, origin: Origin) -> RecordedSpace:
    """For tiletune's own recordings, which use the cost model and seed configs as a job does."""
    family, problem, arch = FAMILIES[origin.family], origin.problem, parse_arch(origin.arch)
    configs = []
    for row in recording.times_us:
        given = chosen_values(
            family.name, family.knobs, dict(zip(recording.knobs, row, strict=True))
        )
        configs.append(family.config(**{name: each[0] for name, each in given.items()}).knobs)
    usual = Space.of(family, {}, problem).values
    space = Space(family, {n: _in_order((c[n] for c in configs), usual[n]) for n in usual})
    times_us = _by_index(space, configs, recording)
    warned: list[int] = []
    for size in (None, problem.extents):
        warned += screen(space, times_us, arch, problem.operation, size, enforce=False).warned
    return RecordedSpace(space, times_us, warned, problem, arch)


def _by_index(space: Space, configs: Iterable[Knobs], recording: Recording) -> dict[int, float]:
    if space.size > _MOST_COMBINATIONS:
        raise InputError("its knobs' values make more than 2⁵³ combinations")
    digits = {n: {value: i for i, value in enumerate(each)} for n, each in space.values.items()}
    times_us = {}
    for knobs, time_us in zip(configs, recording.times_us.values(), strict=True):
        index = 0
        for name, digit_of in digits.items():
            index = index * len(digit_of) + digit_of[knobs[name]]
        times_us[index] = time_us
    return times_us
