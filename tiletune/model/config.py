"""A config is one value for each knob of a kernel family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

KnobValue = int | str

# Each family's last knobs, with their defaults. Configs that were stored before them lack them.
LATER_KNOBS: Mapping[str, Mapping[str, KnobValue]] = {"sm90": {"edges": "zeros"}}


@dataclass(frozen=True)
class Knob:
    name: str
    meaning: str
    # The ids of built-in configs leave defaults out, so those never change.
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
    family: str,
    knobs: Sequence[Knob],
    chosen: Mapping[str, KnobValue],
    defaults_may_change: bool = False,
) -> Config:
    """The id leaves out knobs that are at a fixed default, so a new knob changes no id."""
    values = {knob.name: chosen.get(knob.name, knob.default) for knob in knobs}
    hashed = (k.name for k in knobs if defaults_may_change or values[k.name] != k.default)
    settings = sorted(f"{name}={values[name]}" for name in hashed)
    digest = blake2b(" ".join([family, *settings]).encode(), digest_size=6)
    return Config(digest.hexdigest(), family, values)
