"""Runs a kernel file, and takes the Kernel that it declares."""

import linecache
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from os import PathLike
from pathlib import Path

from tiletune.kernels.user.cuda_family import CudaFamily
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.family import UserFamily
from tiletune.kernels.user.places import Place, blaming
from tiletune.kernels.user.python_family import PythonFamily
from tiletune.model.errors import InputError

KernelSource = str | PathLike[str] | Kernel | UserFamily


def load_family(kernel: KernelSource) -> UserFamily:
    if isinstance(kernel, UserFamily):
        return kernel
    if isinstance(kernel, Kernel):
        return _family_of(kernel, kernel.name, None)
    path = Path(kernel).absolute()
    if not path.is_file():
        raise InputError(f"there is no kernel file {kernel}: `tiletune init` writes one")
    if path.suffix.lower() != ".py":
        raise InputError(
            f"{kernel} is not Python: a kernel file names the source and its knobs, and "
            "`tiletune init` writes one"
        )
    linecache.checkcache(str(path))
    # The file's prints go to standard error, because standard output may be JSON.
    with blaming(Place(str(path), 1)), redirect_stdout(sys.stderr), _importing_from(path.parent):
        names = runpy.run_path(str(path))
        declared = {id(each): each for each in names.values() if isinstance(each, Kernel)}
        if len(declared) != 1:
            raise InputError(
                f"it declares {len(declared)} kernels: write one `kernel = tiletune.Kernel(...)`"
            )
    return _family_of(declared.popitem()[1], path.name, str(path))


def _family_of(kernel: Kernel, name: str, path: str | None) -> UserFamily:
    return (PythonFamily if kernel.is_python else CudaFamily)(kernel, name, path)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets the file import its neighbours, then unloads them so that Ray pickles them by value."""
    known = set(sys.modules)
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - known:
            if getattr(sys.modules[name], "__file__", None) == str(folder / f"{name}.py"):
                del sys.modules[name]
