"""Changes a module's class in place, so that its weights, hooks and name in the model all stay."""

from functools import cache
from types import MethodType
from typing import Any

from tiletune.workloads.models.torch_module import original_class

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
