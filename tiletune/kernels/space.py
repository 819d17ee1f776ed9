"""The configs that a job may try: every combination of some values of a family's knobs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import product
from math import prod
from typing import TYPE_CHECKING

from tiletune.kernels.family import Family
from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.config import Config, Knob, KnobValue, index_of, knobs_at
from tiletune.model.problems.problem import Problem

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_CONFIGS = 2_000_000

KnobChoices = Mapping[str, KnobValue | Iterable[KnobValue]]


def chosen_values(
    family: str, knobs: Sequence[Knob], choices: KnobChoices
) -> dict[str, tuple[KnobValue, ...]]:
    """Parses the chosen values of each knob into canonical form, sorted."""
    by_name = {knob.name: knob for knob in knobs}
    chosen: dict[str, set[KnobValue]] = {}
    for spelling, given in choices.items():
        knob = by_name[one_of(f"{family} knob", spelling.replace("-", "_"), by_name)]
        listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        chosen.setdefault(knob.name, set()).update(knob.parse(str(value)) for value in listed)
        if not chosen[knob.name]:
            raise InputError(f"no value is given for {knob.name}")
    return {
        name: tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))
        for name, values in chosen.items()
    }


@dataclass(frozen=True)
class Space:
    """Its configs are numbered as `knobs_at` does."""

    family: Family
    values: Mapping[str, tuple[KnobValue, ...]]

    @classmethod
    def of(cls, family: Family, choices: KnobChoices, problem: Problem | None = None) -> "Space":
        """Knobs that `choices` leaves out take the values that the family searches."""
        values = {knob.name: knob.values for knob in family.knobs}
        values |= family.values_for(problem) if problem else {}
        space = cls(family, values | chosen_values(family.name, family.knobs, choices))
        if space.size > MAX_CONFIGS:
            raise InputError(
                f"the space has {space.size:,} configs, and a job takes at most {MAX_CONFIGS:,}: "
                "give fewer values"
            )
        return space

    @classmethod
    def around(cls, family: Family, config: Config) -> "Space":
        """The space that holds only this config."""
        return cls(family, {name: (value,) for name, value in config.knobs.items()})

    @property
    def radices(self) -> tuple[int, ...]:
        return tuple(map(len, self.values.values()))

    @property
    def size(self) -> int:
        return prod(self.radices)

    def config(self, index: int) -> Config:
        return self.family.config(**knobs_at(self.values, index))

    def id_bytes(self, indices: "NDArray[np.intp]") -> "NDArray[np.uint8]":
        """The first byte of each config's id. It hashes the text that `make_config` does.

        The text is joined from two halves that many configs share, which is ten times faster.
        """
        # `check` imports this module, and a description does not need NumPy.
        import numpy as np

        defaults = self.family.fixed_defaults
        values = {
            knob.name: self.values.get(knob.name, (knob.default,)) for knob in self.family.knobs
        }
        digits = dict(zip(self.values, np.unravel_index(indices, self.radices), strict=True))
        names = sorted(values, key=lambda name: f"{name}=")
        middle, halves = len(names) // 2, []
        for start, half in ((self.family.name, names[:middle]), ("", names[middle:])):
            settings = (
                [f" {name}={v}" if v != defaults.get(name) else "" for v in values[name]]
                for name in half
            )
            texts = ["".join(parts).encode() for parts in product([start], *settings)]
            places = np.zeros(len(indices), np.intp)
            for name in half:
                places = places * len(values[name]) + digits.get(name, 0)
            halves.append(map(texts.__getitem__, places.tolist()))
        digests = (blake2b(a + b, digest_size=6).digest() for a, b in zip(*halves, strict=True))
        return np.fromiter((digest[0] for digest in digests), np.uint8, len(indices))

    def adopt(self, config: Config) -> Config:
        """Another size's config, with this space's values of the knobs that a size settles."""
        if config.family != self.family.name:
            return config
        settled = {name: self.values[name][0] for name in self.family.for_ragged_sizes}
        return self.family.config(**{**config.knobs, **settled})

    def index(self, config: Config) -> int | None:
        """None for a config that is not in the space."""
        if config.family != self.family.name:
            return None
        return index_of(self.values, {**self._defaults, **config.knobs})

    @cached_property
    def _defaults(self) -> Mapping[str, KnobValue]:
        return self.family.defaults
