"""A user's knobs: numbers, tuples of integers, or text. In CUDA each becomes a macro."""

import re
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.config import Knob, KnobValue
from tiletune.model.kernels.python_kernel import TRITON_OPTIONS
from tiletune.model.kernels.user_kernel import SIZES

MAX_VALUES = 10_000
MAX_VALUE_LENGTH = 1000

_CONSTANTS = {"True": True, "False": False, "None": None, "''": ""}
_INTEGER = r"-?(?:0|[1-9][0-9]{0,17})"
_TUPLE = re.compile(rf"[(\[]({_INTEGER}(?:,{_INTEGER})*),?[)\]]|([1-9][0-9]*(?:x[1-9][0-9]*)+)")
_REAL = re.compile(r"-?(?:[0-9]+\.[0-9]*(?:e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+)")


def parse_value(name: str, text: str, is_python: bool = False) -> KnobValue:
    """Returns the value in its canonical form."""
    # "none" stays text, since it often names an activation.
    spelling = {"true": "True", "false": "False", "": "''"}.get(text.strip(), text.strip())
    if is_python and spelling in _CONSTANTS:
        return spelling
    if not text.strip() or len(text) > MAX_VALUE_LENGTH or re.search(r"\\|//|/\*", text):
        raise InputError(
            f"a value of {name} must be 1 to {MAX_VALUE_LENGTH:,} characters with no comment or "
            f"backslash, not {text[:60]!r}"
        )
    text = re.sub(r" ?([<>()\[\],]) ?", r"\1", " ".join(text.split()))
    text = {"True": "1", "False": "0"}.get(text, text)
    if numbers := _TUPLE.fullmatch(text):
        return f"({(numbers[1] or numbers[2]).replace('x', ',')})"
    return int(text) if re.fullmatch(_INTEGER, text) else text


@cache
def python_value(value: KnobValue, is_python: bool = False) -> Any:
    """The value as the kernel file's functions receive it."""
    if is_python and value in _CONSTANTS:
        return _CONSTANTS[str(value)]
    if isinstance(value, str) and (numbers := _TUPLE.fullmatch(value)):
        return tuple(map(int, re.split("[,x]", numbers[1] or numbers[2])))
    return float(value) if isinstance(value, str) and _REAL.fullmatch(value) else value


def macros(knobs: Mapping[str, KnobValue]) -> str:
    lines = []
    for name, value in knobs.items():
        if isinstance(items := python_value(value), tuple):
            lines.append(f"#define {name} {', '.join(map(str, items))}")
            lines += [f"#define {name}_{index} {item}" for index, item in enumerate(items)]
        else:
            lines.append(f"#define {name} {value}")
    return "".join(f"{line}\n" for line in lines)


def read_values(knobs: object, is_python: bool = False) -> dict[str, tuple[KnobValue, ...]]:
    if not isinstance(knobs, Mapping) or not knobs:
        raise InputError('give the values of each knob, as in {"STAGES": [2, 3]}')
    values = {}
    for name, given in knobs.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or name in SIZES:
            raise InputError(f"{name!r} cannot name a knob: use a C identifier other than m, n, k")
        if sum(name.lower() == other.lower() for other in knobs) > 1:
            raise InputError(f"{name} differs from another knob only in letter case")
        listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
        texts = [str(value) for value, _ in zip(listed, range(MAX_VALUES + 1), strict=False)]
        if not 1 <= len(texts) <= MAX_VALUES:
            raise InputError(f"{name} must have 1 to {MAX_VALUES:,} values")
        values[name] = tuple(dict.fromkeys(parse_value(name, text, is_python) for text in texts))
    return values


def make_knobs(
    values: Mapping[str, Iterable[KnobValue]], baseline: Mapping[str, Any], is_python: bool = False
) -> tuple[Knob, ...]:
    """The baseline's values are the defaults, and are always among those searched."""
    present = {one_of("knob", name, values): value for name, value in baseline.items()}
    knobs = []
    for name, listed in values.items():
        parse = partial(parse_value, name, is_python=is_python)
        default = parse(str(present.get(name, next(iter(listed)))))
        searched = tuple(dict.fromkeys([*listed, default]))
        if all(isinstance(value, int) for value in searched):
            searched = tuple(sorted(searched))
        knobs.append(
            Knob(name, "a parameter" if is_python else "a macro", default, searched, parse)
        )
    return tuple(knobs)


def python_setting(knobs: Mapping[str, KnobValue], is_triton: bool) -> str:
    """A config as Python: a `triton.Config`, or else a dict of keyword arguments."""
    values = {name: python_value(value, is_python=True) for name, value in knobs.items()}
    if not is_triton:
        return repr(values)
    options = {name: values.pop(name) for name in TRITON_OPTIONS if name in values}
    # None leaves an option as the launcher has it, where Config would put a default of its own.
    options = {"num_warps": None, "num_stages": None, **options}
    given = (f"{name}={value!r}" for name, value in options.items())
    return f"triton.Config({', '.join([repr(values), *given])})"
