"""Matches a launch's arrays, sizes and knobs to the parameters of a user's functions."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from tiletune.kernels.user.python.program import Functions
from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import PythonLaunch


class Parameters(NamedTuple):
    """What a function can be given by name."""

    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    # Whether it has **kwargs and no *args. Those get the knobs.
    takes_any: bool = False
    # How many of `names` can be given by position too. They come first.
    positional: int = 0

    @classmethod
    def of(cls, function: Callable[..., Any] | None) -> "Parameters":
        try:
            every = inspect.signature(function).parameters.values() if function else ()
        except ValueError:
            return cls()
        kinds = [each.kind for each in every]
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        kind = inspect.Parameter
        return cls(
            tuple(each.name for each in named),
            tuple(each.name for each in named if each.default is each.empty),
            kind.VAR_KEYWORD in kinds and kind.VAR_POSITIONAL not in kinds,
            len(named) - kinds.count(kind.KEYWORD_ONLY),
        )

    def after(self, count: int) -> "Parameters":
        """Those that are left once `count` arguments are given by position."""
        names = self.names[min(count, self.positional) :]
        return Parameters(names, tuple(n for n in self.required if n in names), self.takes_any)

    def chosen(self, known: Collection[str], knobs: Collection[str]) -> list[str]:
        """The names to pass. Raises InputError for a parameter that has no value."""
        if missing := [name for name in self.required if name not in known]:
            raise InputError(
                f"nothing is named like its parameter {missing[0]}: list its first parameters in "
                f"`arguments`, or use one of {', '.join(known)}"
            )
        taken = (*self.names, *(knobs if self.takes_any else ()))
        return [name for name in dict.fromkeys(taken) if name in known]


class BoundEntry(NamedTuple):
    call: Callable[[], Any]
    # The outputs that it is not given, and so must return.
    returned: tuple[str, ...]
    # The knobs that the entry does not name. They go straight to Triton's launches.
    other_knobs: Mapping[str, Any]
    # Whether there are none but those.
    has_only_those: bool


class Caller:
    def __init__(self, functions: Functions, launch: PythonLaunch) -> None:
        self._functions, self._launch = functions, launch
        # With a grid, the entry is a Triton kernel, and its constexprs are set as it is launched.
        self._of_entry = Parameters.of(None if launch.grid else functions.entry)
        self._of_entry = self._of_entry.after(len(launch.arguments))
        self._of_setup = Parameters.of(functions.setup)

    def bind(self, given: Mapping[str, Any]) -> BoundEntry:
        """Calls the set-up function. `given` has the tensors and the bench's other arguments."""
        launch, (entry, setup, _) = self._launch, self._functions
        values = {**launch.numbers, **given, **launch.knobs}
        if setup:
            more = setup(**{n: values[n] for n in self._of_setup.chosen(values, launch.knobs)})
            if not isinstance(more, Mapping | None):
                raise InputError("setup must return a dict of further arguments, or nothing")
            values |= more or {}
        first = [values[each] if isinstance(each, str) else each for each in launch.arguments]
        named = self._of_entry.chosen(values, launch.knobs)
        passed = {*named, *(each for each in launch.arguments if isinstance(each, str))}
        # A **kwargs may drop what it gets, so that does not count as taking a knob.
        kept_back = {*self._of_entry.names, *launch.program.host_knobs}
        function = entry[launch.grid] if launch.grid else entry  # type: ignore[index]
        return BoundEntry(
            partial(function, *first, **{name: values[name] for name in named}),
            tuple(name for name in launch.outputs if name not in passed),
            {name: value for name, value in launch.knobs.items() if name not in kept_back},
            kept_back.isdisjoint(launch.knobs),
        )


def returned_tensors(names: tuple[str, ...], result: Any) -> dict[str, Any]:
    """Anything after the outputs in a returned tuple is ignored."""
    if not isinstance(result, Mapping):
        listed = result if isinstance(result, tuple | list) else [result]
        result = dict(zip(names, listed, strict=False))
    if missing := [name for name in names if not hasattr(result.get(name), "data_ptr")]:
        raise InputError(f"the entry neither takes {missing[0]} nor returns a tensor for it")
    return {name: result[name] for name in names}
