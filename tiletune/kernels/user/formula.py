"""A field of a kernel file: a constant, or a function whose parameters name what it reads."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic, TypeVar

from tiletune.kernels.user.places import Place, blaming
from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.user_kernel import SIZES

T = TypeVar("T")


class Formula(Generic[T]):
    """Evaluates a field, and checks the result with `read`. Errors name the field and its line."""

    def __init__(
        self,
        field: str,
        place: Place,
        given: Any,
        names: Collection[str],
        read: Callable[[Any], T],
        on_request: Collection[str] = (),
    ) -> None:
        """A name in `on_request` goes only to a parameter of that name that has no default."""
        self._field, self._place, self._given, self._read = field, place, given, read
        with blaming(place, field):
            self.reads = tuple(_parameters(given, names, on_request)) if callable(given) else ()
        self.reads_sizes = any(name in (*SIZES, *on_request) for name in self.reads)

    def __call__(self, values: Mapping[str, Any]) -> T:
        with blaming(self._place, self._field):
            given = self._given
            return self._read(
                given(**{n: values[n] for n in self.reads}) if callable(given) else given
            )

    @property
    def meaning(self) -> str:
        """Text that changes when the function does, or a value that it refers to."""
        return " ".join([self._field, *_spell(self._given, set())])


def _parameters(
    function: Callable[..., Any], names: Collection[str], on_request: Collection[str]
) -> Iterator[str]:
    for name, parameter in inspect.signature(function).parameters.items():
        if name in names:
            yield name
        elif parameter.kind is parameter.VAR_KEYWORD:
            yield from names
        elif parameter.default is parameter.empty:
            if name not in on_request:
                spelling = one_of("parameter", name, [*names, *on_request])
                raise InputError(f"write its parameter {name} as {spelling}")
            yield name


def _spell(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, FunctionType):
        if id(value) not in seen:
            seen.add(id(value))
            names = names_in(value.__code__)
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _spell([value.__code__, value.__defaults__, cells, used], seen)
            yield from _spell(value.__kwdefaults__, seen) if value.__kwdefaults__ else ()
    elif isinstance(value, partial):
        yield from _spell([value.func, value.args, value.keywords], seen)
    elif isinstance(value, staticmethod | classmethod):
        yield from _spell(value.__func__, seen)
    elif isinstance(value, type) and value.__module__ not in sys.modules:
        # The kernel file defines it, or a module beside that.
        if id(value) not in seen:
            seen.add(id(value))
            own = vars(value).items()
            yield from _spell({k: v for k, v in own if k[:2] != "__" or callable(v)}, seen)
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        yield from _spell([value.co_varnames, value.co_names, value.co_consts], seen)
    elif isinstance(value, Mapping):
        yield from _spell(list(value.items()), seen)
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}]"
        for item in value:
            yield from _spell(item, seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, ModuleType):
        yield value.__name__
        # A module beside the kernel file may be edited with it, so its contents count too.
        if value.__name__ not in sys.modules and id(value) not in seen:
            seen.add(id(value))
            yield from _spell({k: v for k, v in vars(value).items() if k[:2] != "__"}, seen)
    else:
        # Leave out the object's address, which differs from run to run.
        yield repr(value).partition(" at 0x")[0]


def names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in names_in(each))]
