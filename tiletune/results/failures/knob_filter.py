"""Picks failures by their configs' family and knobs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.settings import parse_settings
from tiletune.model.outcomes.rejections import Rejections


@dataclass(frozen=True)
class KnobFilter:
    family: str | None
    # The values that each knob may have, as `_spelling` gives them.
    values: Mapping[str, Collection[str]]

    @classmethod
    def parse(cls, family: str | None, text: str | None) -> Self:
        """Reads settings such as "stages=3,4; tile_n=128"."""
        settings = [each for each in (text or "").split(";") if each.strip()]
        chosen = parse_settings(settings) if all("=" in each for each in settings) else {}
        if settings and not (chosen and all(chosen.values())):
            raise InputError(f"give a knob and its values, as in stages=3,4, not {text!r}")
        return cls(family, {name: set(map(_spelling, each)) for name, each in chosen.items()})

    def __bool__(self) -> bool:
        return bool(self.family or self.values)

    def takes(self, config: Config) -> bool:
        return self.family in (None, config.family) and all(
            name in config.knobs and _spelling(config.knobs[name]) in wanted
            for name, wanted in self.values.items()
        )

    def mask(self, rejections: Rejections) -> NDArray[np.bool_]:
        """As `takes`, for a whole space at once. The last knob is an index's lowest digit."""
        has_knobs = self.values.keys() <= rejections.values.keys()
        mask = np.full(len(rejections), has_knobs and self.family in (None, rejections.family))
        stride = 1
        for name, values in reversed(list(rejections.values.items())):
            if name in self.values:
                is_wanted = np.array([_spelling(each) in self.values[name] for each in values])
                mask &= is_wanted[rejections.entries["index"] // stride % len(values)]
            stride *= len(values)
        return mask


def _spelling(value: object) -> str:
    return "".join(str(value).split()).casefold()
