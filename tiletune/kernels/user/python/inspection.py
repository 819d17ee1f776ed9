"""Finds the language, files, parameters and autotune lists of a user's Python, for the driver."""

import ast
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from tiletune.kernels.user.formula import names_in
from tiletune.kernels.user.places import Place, blaming
from tiletune.kernels.user.python.calling import Parameters
from tiletune.kernels.user.python.program import load
from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import CUTE_DSL, TRITON, Program

# No function of these launches a user's kernel.
_LIBRARIES = {"torch", "triton", "cutlass", "numpy", "tiletune", *sys.stdlib_module_names}
_EXTRAS = {"triton": "triton", "cutlass": "cute-dsl"}


class Inspection(NamedTuple):
    language: str
    compiler: str
    # The user's modules that the source imports, and the folders that they come from.
    files: list[str]
    roots: list[str]
    entry: Parameters
    setup: Parameters
    # The parameters of each Triton kernel that the entry may launch, by its name.
    kernels: dict[str, list[str]]
    # By the kernel's name, each config's values. One that is no plain constant is given as text.
    autotune_lists: dict[str, list[dict[str, Any]]]


def inspect_program(program: Program, cache: Path) -> Inspection:
    """Runs in a tracer."""
    from tiletune.kernels.user.python.torch_tracing import TracedTensors

    known = set(sys.modules)
    with blaming(Place(program.source_path, 1)), TracedTensors():
        try:
            entry, setup, source = load(program, cache)
        except ModuleNotFoundError as error:
            if error.name in _EXTRAS:
                raise InputError(
                    f"{error}: install tiletune's {_EXTRAS[error.name]} extra"
                ) from error
            raise
        if not callable(entry):
            raise InputError(f"the entry, {program.entry}, is not a function")
    own = _users_modules(source, known)
    reached = list(_kernels_reached(entry, set()))
    # The search for kernels can miss one, and no knob must be refused for that.
    named = [each for module in (source, *own) for each in vars(module).values()]
    declared = list(filter(_is_kernel, named))
    # A library may import both compilers, so the user's own imports count for more.
    libraries = {each.__name__.partition(".")[0] for each in named if type(each) is ModuleType}
    is_triton = reached or ("triton" in libraries and "cutlass" not in libraries)
    is_cute = "cutlass.cute" in sys.modules and not is_triton
    if not is_cute and "triton" not in sys.modules:
        raise InputError(f"{program.source_path} imports neither Triton nor CuTe DSL")
    version = sys.modules["cutlass" if is_cute else "triton"].__version__
    return Inspection(
        CUTE_DSL if is_cute else TRITON,
        f"{'CuTe DSL' if is_cute else 'Triton'} {version}",
        sorted(str(module.__file__) for module in own),
        sorted(set(own.values())),
        Parameters.of(None if _is_kernel(entry) else entry),
        Parameters.of(setup),
        {_name_of(each): each.arg_names for each in (*declared, *reached)},
        dict(_autotune_lists(reached)),
    )


def _users_modules(source: ModuleType, known: set[str]) -> dict[ModuleType, str]:
    """The root of each of the user's modules that are imported, be it only inside a function."""
    own: dict[ModuleType, str] = {}
    waiting = [source]
    while waiting:
        for name in _imports_in_functions(waiting.pop()):
            # Such an import may be meant to fail, or may name no module but something in one.
            with suppress(Exception):
                spec = find_spec(top := name.partition(".")[0])
                if spec and _users_root(top, spec.origin):
                    import_module(name)
        # Some libraries put other objects among the modules.
        for name, module in list(sys.modules.items()):
            is_new = name not in known and type(module) is ModuleType and module is not source
            if (
                is_new
                and module not in own
                and (root := _users_root(name, vars(module).get("__file__")))
            ):
                own[module] = root
                waiting.append(module)
    return own


def _imports_in_functions(module: ModuleType) -> Iterator[str]:
    tree = ast.parse(Path(str(module.__file__)).read_bytes())
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            name = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from (name, *(f"{name}.{each.name}" for each in node.names))


def _users_root(name: str, file: str | None) -> str | None:
    """The folder that a module is imported from, unless it is installed."""
    path, parts = Path(file or ""), name.split(".")
    if path.suffix != ".py" or not path.is_absolute() or parts[0] in _LIBRARIES:
        return None
    root = path.parents[min(len(parts) - (path.stem != "__init__"), len(path.parents) - 1)]
    is_installed = "site-packages" in path.parts or any(root.glob("*.dist-info"))
    return None if is_installed else str(root)


def _is_kernel(value: object) -> bool:
    jit = sys.modules.get("triton.runtime.jit")
    return bool(jit and isinstance(value, jit.KernelInterface))


def _name_of(kernel: Any) -> str:
    from tiletune.kernels.user.python.triton_knobs import name_of

    return name_of(kernel)


def _kernels_reached(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if _is_kernel(value):
        yield value
    else:
        for each in _referred_to(value):
            yield from _kernels_reached(each, seen)


def _referred_to(value: Any) -> Iterable[Any]:
    if isinstance(value, partial):
        return [value.func, *value.args]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isclass(value):
        if _is_of_library(value):
            return []
        # The backward pass of an autograd function does not run.
        return [each for name, each in vars(value).items() if name != "backward"]
    if inspect.isfunction(value) and not _is_of_library(value.__globals__.get("__name__")):
        names = names_in(value.__code__)
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        modules = (m for m in used if inspect.ismodule(m) and not _is_of_library(m.__name__))
        attributes = [vars(m)[name] for m in modules for name in names if name in vars(m)]
        return [*used, *attributes, *inspect.getclosurevars(value).nonlocals.values()]
    # A decorator's wrapper, one of PyTorch's custom operators, or an object that can be called.
    inner = (inspect.getattr_static(value, name, None) for name in ("__wrapped__", "_init_fn"))
    return [*inner, type(value)] if callable(value) else []


def _is_of_library(named: object) -> bool:
    module = named if isinstance(named, str) else getattr(named, "__module__", "")
    return str(module).partition(".")[0] in _LIBRARIES


def _autotune_lists(kernels: Iterable[Any]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    for kernel in kernels:
        from tiletune.kernels.user.python.triton_knobs import listed_value

        layer = kernel
        while _is_kernel(layer) and not hasattr(layer, "configs"):
            layer = layer.fn
        if _is_kernel(layer):
            configs = (each.all_kwargs() for each in layer.configs)
            yield _name_of(kernel), [{n: listed_value(v) for n, v in c.items()} for c in configs]
