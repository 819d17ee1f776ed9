"""Reads the program that a kernel file names, and has a tracer inspect it."""

import ast
import os
import pickle
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.places import Place, blaming, find_keyword, located, located_folders
from tiletune.kernels.user.project import MAX_BYTES
from tiletune.kernels.user.python.excerpts import check_names
from tiletune.kernels.user.python.inspection import Inspection, inspect_program
from tiletune.kernels.user.python.tracer import Tracer, TracerDiedError
from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import CUTE_DSL, Card, Program

_CUDA_FIELDS = ("block", "shared_bytes", "flags", "compiler")


def usual_card(arch: str) -> Card:
    return Card(arch, ARCHITECTURES[arch].usual_sm_count, f"NVIDIA {arch}")


def read_program(kernel: Kernel) -> tuple[Program, Inspection]:
    program = _declared_program(kernel)
    found = _inspect(program)
    with blaming(kernel.declared_at.of_keyword("source"), "source"):
        if sum(Path(path).stat().st_size for path in found.files) > MAX_BYTES:
            raise InputError(f"with the modules it imports it is over {MAX_BYTES // 1024**2} MiB")
        files = {path: Path(path).read_bytes() for path in found.files}
    roots = tuple(dict.fromkeys([*program.roots, *found.roots]))
    return replace(program, files={**program.files, **files}, roots=roots), found


def _declared_program(kernel: Kernel) -> Program:
    place, at = kernel.declared_at, kernel.declared_at.of_keyword
    for field in _CUDA_FIELDS:
        with blaming(at(field), field):
            if getattr(kernel, field):
                raise InputError("it is for CUDA, and this kernel is in Python")
    is_here = callable(kernel.entry)
    with blaming(at("source"), "source"):
        path = located(place, Path(place.file).name if is_here else str(kernel.source))
        if not path.is_file():
            hint = ": put the launcher in a .py file, and name that" if is_here else ""
            raise InputError(f"there is no file {path}{hint}")
        source = path.read_bytes()
    with blaming(at("include"), "include"):
        folders = [located(place, "."), *located_folders(place, kernel.include)]
    with blaming(Place(str(path), 1)):
        ast.parse(source, str(path))
    entry, setup = (_expression(kernel, field, is_here) for field in ("entry", "setup"))
    for field, expression in (("entry", entry), ("setup", setup)):
        with blaming(at(field), field):
            check_names(source, str(path), expression)
    packages = [path.parent]
    while (packages[-1] / "__init__.py").is_file():
        packages.append(packages[-1].parent)
    return Program(
        {str(path): source},
        tuple(dict.fromkeys(map(str, [packages[-1], *folders]))),
        ".".join(each.name for each in reversed(packages[:-1])),
        entry,
        setup,
    )


def _expression(kernel: Kernel, field: str, is_here: bool) -> str:
    """A worker evaluates this in the source. For a function, it is the declaration's own text."""
    given = getattr(kernel, field)
    with blaming(kernel.declared_at.of_keyword(field), field):
        if not callable(given):
            return ast.unparse(ast.parse(str(given), mode="eval")) if given else ""
        if not is_here:
            raise InputError("the entry is given by its name in the source, so name this one too")
        if not (keyword := find_keyword(kernel.declared_at, field)):
            raise InputError(f"write {field}=... in the call of tiletune.Kernel itself")
        return ast.unparse(keyword.value)


def _inspect(program: Program) -> Inspection:
    cache, home = BinaryCache.from_environment(), Path(program.source_path).parent
    source = program.files[program.source_path].hex()
    key = cache.key("inspection", source, program.entry, program.setup, *Inspection._fields)
    # A machine without CuTe DSL can still run what another has compiled into this cache.
    if not find_spec("cutlass") and (entry := cache.read(key)):
        stored: Inspection = pickle.loads(entry["inspection"])
        files, roots = ([os.path.normpath(home / p) for p in each] for each in stored[2:4])
        return stored._replace(files=files, roots=roots)
    tracer = Tracer(usual_card("sm90"), cache.folder)
    try:
        function = f"{inspect_program.__module__}:{inspect_program.__name__}"
        found: Inspection = tracer.call(function, program, cache.folder)
    except TracerDiedError as error:
        last_line = tracer.output.strip().rpartition("\n")[2]
        raise InputError(
            f"loading {program.source_path} ended Python with status {error.status}: {last_line}"
        ) from error
    finally:
        tracer.close()
    if found.language == CUTE_DSL:
        files, roots = ([os.path.relpath(p, home) for p in each] for each in found[2:4])
        cache.write(key, {"inspection": pickle.dumps(found._replace(files=files, roots=roots))})
    return found
