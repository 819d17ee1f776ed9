"""Sets knobs on the Triton launches that a function makes, whatever that function passes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

from triton import Config
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from tiletune.model.kernels.python_kernel import TRITON_OPTIONS


class PrunedError(Exception):
    """The kernel's own `early_config_prune` rules the config out."""


@dataclass
class TritonSetting:
    knobs: Mapping[str, Any]
    # The only kernel that they are for, if any.
    kernel: str = ""
    # How often a kernel was launched through Triton's JIT.
    launches: int = 0
    # Whether any of those got a knob.
    has_reached: bool = False
    # Choosing from a long autotune list takes a millisecond, and a graph has many launches.
    chosen: dict[object, Any] = field(default_factory=dict)

    def knobs_for(self, kernel: Any) -> dict[str, Any]:
        """Launch options go with the other knobs or, if there are none, to every kernel."""
        if self.kernel and name_of(kernel) != self.kernel:
            return {}
        options = {name: self.knobs[name] for name in TRITON_OPTIONS if name in self.knobs}
        own = {name: value for name, value in self.knobs.items() if name in kernel.arg_names}
        is_tuned = own.keys() - options.keys() or self.kernel or len(options) == len(self.knobs)
        return {**options, **own} if is_tuned else {}


_setting = TritonSetting({})


@contextmanager
def applying(setting: TritonSetting) -> Iterator[None]:
    global _setting
    intercept_launches()
    _setting = setting
    try:
        yield
    finally:
        _setting = TritonSetting({})


def name_of(kernel: Any) -> str:
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    return str(kernel.__name__)


def listed_value(value: Any) -> Any:
    """A value of an autotune list as a knob has it. An object, such as a type, becomes text."""
    return value if isinstance(value, int | float | str | tuple | None) else str(value)


@cache
def intercept_launches() -> None:
    """From now on an autotuner benchmarks nothing: it runs the knobs, or its first config."""
    JITFunction.run = _with_knobs(JITFunction.run)
    Heuristics.run = _with_knobs(Heuristics.run)
    Autotuner.run = _run_one_config
    Autotuner.warmup = JITFunction.warmup


def _with_knobs(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_with_knobs(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        _setting.launches += isinstance(kernel, JITFunction)
        if not (knobs := _setting.knobs_for(kernel)):
            return run(kernel, *arguments, **keywords)
        _setting.has_reached = True
        by_position = zip(kernel.arg_names, arguments, strict=False)
        first = [knobs.pop(name, value) for name, value in by_position]
        keywords |= knobs
        for name in TRITON_OPTIONS:
            if keywords.get(name, 0) is None:
                del keywords[name]
        return run(kernel, *first, **keywords)

    return run_with_knobs


def _run_one_config(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
    named = dict(zip(tuner.arg_names, arguments, strict=False))
    key = tuner, *(each for each in (named | keywords).items() if isinstance(each[1], int))
    if key not in _setting.chosen:
        _setting.chosen[key] = _choose(tuner, named, dict(keywords))
    config = tuner.best_config = _setting.chosen[key]
    keywords |= config.all_kwargs()
    if config.pre_hook:
        config.pre_hook(named | keywords)
    return tuner.fn.run(*arguments, **{n: v for n, v in keywords.items() if n not in named})


def _choose(tuner: Any, named: dict[str, Any], keywords: dict[str, Any]) -> Any:
    listed = {name for each in tuner.configs for name in each.all_kwargs()}
    passed = {name: keywords.pop(name) for name in listed & keywords.keys()}
    prune = tuner.early_config_prune
    if not (knobs := passed | _setting.knobs_for(tuner)):
        return (prune(tuner.configs, named, **keywords) if prune else tuner.configs)[0]
    _restore_objects(knobs, tuner.configs)
    config = _config_with(knobs, tuner.configs)
    kept = prune([*tuner.configs, config], named, **keywords) if prune else [config]
    if config.all_kwargs() not in [each.all_kwargs() for each in kept]:
        raise PrunedError(name_of(tuner))
    return config


def _restore_objects(knobs: dict[str, Any], listed: list[Any]) -> None:
    """Undoes `listed_value`, here and for the rest of the call."""
    for name in [name for name, value in knobs.items() if isinstance(value, str)]:
        values = (each.kwargs.get(name) for each in listed)
        knobs[name] = next((v for v in values if listed_value(v) == knobs[name]), knobs[name])
        if name in _setting.knobs:
            _setting.knobs = {**_setting.knobs, name: knobs[name]}


def _config_with(knobs: dict[str, Any], listed: list[Any]) -> Any:
    """The nearest listed config gives the hook, and any value that the knobs lack."""

    def matches(config: Any) -> int:
        values = config.all_kwargs()
        return sum(values.get(name) == value for name, value in knobs.items())

    nearest = max(listed, key=matches)
    values = nearest.all_kwargs() | knobs
    options = {name: values.pop(name) for name in TRITON_OPTIONS if name in values}
    return Config(values, **options, pre_hook=nearest.pre_hook)
