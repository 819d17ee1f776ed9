"""A config is one value for each knob of a kernel family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

KnobValue = int | str

# Knobs that were added later, with their defaults. Configs stored before then lack them.
LATER_KNOBS: Mapping[str, Mapping[str, KnobValue]] = {"sm90": {"edges": "zeros", "swap_ab": "no"}}


@dataclass(frozen=True)
class Knob:
    name: str
    meaning: str
    # A default must never change, because the ids of built-in configs leave defaults out.
    default: KnobValue
    # What a job searches unless it is told otherwise.
    values: tuple[KnobValue, ...]
    # Gives the one canonical spelling of a value, or raises InputError.
    parse: Callable[[str], KnobValue]


@dataclass(frozen=True)
class Config:
    id: str
    family: str
    knobs: Mapping[str, KnobValue] = field(compare=False)

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.knobs.items())


def make_config(
    family: str, knobs: Mapping[str, KnobValue], defaults: Mapping[str, KnobValue]
) -> Config:
    """The id leaves out knobs that are at these defaults, so a new knob changes no id."""
    settings = sorted(f"{name}={v}" for name, v in knobs.items() if v != defaults.get(name))
    digest = blake2b(" ".join([family, *settings]).encode(), digest_size=6)
    return Config(digest.hexdigest(), family, knobs)


def knobs_at(values: Mapping[str, Sequence[KnobValue]], index: int) -> dict[str, KnobValue]:
    """The combinations of `values` are numbered in mixed radix, the last knob changing fastest."""
    knobs: dict[str, KnobValue] = dict.fromkeys(values, 0)
    for name in reversed(knobs):
        index, digit = divmod(index, len(values[name]))
        knobs[name] = values[name][digit]
    return knobs


def index_of(
    values: Mapping[str, Sequence[KnobValue]], knobs: Mapping[str, KnobValue]
) -> int | None:
    """The inverse of `knobs_at`. None if a knob has none of its values."""
    index = 0
    for name, choices in values.items():
        if knobs.get(name) not in choices:
            return None
        index = index * len(choices) + choices.index(knobs[name])
    return index
