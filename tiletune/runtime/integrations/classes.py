"""Changes a module's class in place, so that its weights, hooks and name in the model all stay."""

from functools import cache
from types import MethodType
from typing import Any

from tiletune.workloads.models.live.module_classes import original_class

# Every attribute that `patch` gives a module starts with this.
_PREFIX = "tiletune_"


def set_class(module: Any, kind: type) -> None:
    """Also rebinds any `forward` that a hook (Accelerate's) saved."""
    old = MethodType(type(module).forward, module)
    module.__class__ = kind
    for name, value in list(vars(module).items()):
        if isinstance(value, MethodType) and value == old:
            setattr(module, name, MethodType(type(module).forward, module))


def mix_in(module: Any, mixin: type) -> None:
    set_class(module, _subclass(mixin, original_class(module)))


def take_over_forward(module: Any, function_name: str) -> dict[str, Any]:
    """Undoes a library's binding of that function as the module's `forward`, and returns it."""
    own, hidden = vars(module), {}
    for name, value in list(own.items()):
        if isinstance(value, MethodType) and value.__code__.co_name == function_name:
            hidden[name] = own.pop(name)
            # Under any other name, a hook such as Accelerate's has saved it and will call it.
            if name != "forward":
                own[name] = MethodType(type(module).forward, module)
    return hidden


def restore(module: Any) -> None:
    """Gives the module its own class again, and takes off the attributes of `patch`."""
    if original_class(module) is not type(module):
        set_class(module, original_class(module))
        for name in [name for name in vars(module) if name.startswith(_PREFIX)]:
            delattr(module, name)


@cache
def _subclass(mixin: type, base: type) -> type:
    """It keeps the name, by which Transformers and Accelerate find their blocks."""

    # pickle cannot import a class that was made at run time, so it is told how to make it again.
    def reduce(module: Any, protocol: int) -> tuple[object, ...]:
        return _blank, (mixin, base), module.__getstate__()

    members = {"STANDS_FOR": base, "__reduce_ex__": reduce, "__module__": __name__}
    return type(base.__name__, (mixin, base), members)


def _blank(mixin: type, base: type) -> object:
    return object.__new__(_subclass(mixin, base))
