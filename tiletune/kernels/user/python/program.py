"""Runs a user's modules afresh, and takes the entry from them."""

import linecache
import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from tiletune.kernels.user.python.excerpts import up_to_last_needed
from tiletune.model.files import replacing_bytes
from tiletune.model.kernels.kernel import digest
from tiletune.model.kernels.python_kernel import Program

# What the last load added to sys.path, and the files of its modules.
_roots: list[str] = []
_files: set[str] = set()


class Functions(NamedTuple):
    entry: Callable[..., Any]
    setup: Callable[..., Any] | None
    module: ModuleType


def load(program: Program, cache: Path) -> Functions:
    """Nothing is kept from an earlier load, so no config sees another's state."""
    prefix = place(program, cache)
    _forget()
    _files.update(prefix + path for path in program.files)
    _roots.extend(prefix + root for root in program.roots)
    sys.path += _roots
    invalidate_caches()
    linecache.checkcache()

    path, expressions = prefix + program.source_path, filter(None, (program.entry, program.setup))
    # Outside a package, the file's own name could hide an installed module.
    module = ModuleType(f"{program.package or '_tiletune'}.{Path(path).stem}".removeprefix("."))
    module.__file__, module.__package__ = path, program.package
    if program.package:
        import_module(program.package)
    sys.modules[module.__name__] = module
    tree = up_to_last_needed(program.files[program.source_path], path, expressions)
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    setup = eval(program.setup, vars(module)) if program.setup else None
    return Functions(eval(program.entry, vars(module)), setup, module)


def place(program: Program, cache: Path) -> str:
    """Makes sure that the files are on disk, where compilers read them. Returns their prefix.

    On the user's own machine that is empty, so data beside the modules is found too.
    """
    if all(_holds(path, text) for path, text in program.files.items()):
        return ""
    parts = (f"{path} {text.hex()}" for path, text in program.files.items())
    prefix = str(cache / "python" / digest(*parts))
    for path, text in program.files.items():
        if not _holds(prefix + path, text):
            Path(prefix + path).parent.mkdir(parents=True, exist_ok=True)
            with replacing_bytes(Path(prefix + path)) as file:
                file.write(text)
    return prefix


def _holds(path: str, text: bytes) -> bool:
    try:
        return Path(path).read_bytes() == text
    except OSError:
        return False


def _forget() -> None:
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") in _files:
            del sys.modules[name]
    for root in _roots:
        sys.path.remove(root)
    _roots.clear()
    _files.clear()
