"""Gathers a kernel's source, the files that it includes, and how to compile them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tiletune.cuda.compiling.toolchain import cute_folders, find_nvcc
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.places import blaming, located, located_folders
from tiletune.model.errors import InputError
from tiletune.model.kernels.kernel import without_comments
from tiletune.model.kernels.user_kernel import Project

MAX_BYTES = 32 * 1024**2

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\0\n]+)[>"]', re.MULTILINE)


def read_project(kernel: Kernel) -> Project:
    place, entry = kernel.declared_at, str(kernel.entry)
    with blaming(place.of_keyword("flags"), "flags"):
        flags, from_flags = _split_flags(kernel.flags)
    with blaming(place.of_keyword("include"), "include"):
        folders = located_folders(place, kernel.include) + located_folders(place, from_flags)
    with blaming(place.of_keyword("source"), "source"):
        if kernel.source is None:
            raise InputError("name the CUDA or Python file that holds the entry")
        files = _gather(located(place, kernel.source), folders)
    is_host = kernel.grid is None
    with blaming(place.of_keyword("entry"), "entry"):
        _check_entry(entry, files, is_host)
    with blaming(place.of_keyword("setup"), "setup"):
        if setup := str(kernel.setup or ""):
            if not is_host:
                raise InputError("it is a host function, so the entry must be one too")
            _check_entry(setup, files, is_host)
    with blaming(place.of_keyword("compiler"), "compiler"):
        compiler = str(kernel.compiler or ("nvcc" if is_host else "nvrtc"))
        if compiler == "nvrtc" and is_host:
            raise InputError("NVRTC cannot build a host function: use nvcc")
        compiler = str(located(place, compiler)) if os.sep in compiler else compiler
        if compiler != "nvrtc":
            find_nvcc(compiler)
    return Project(files, tuple(map(str, folders)), flags, compiler, entry, is_host, setup)


def _split_flags(given: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Separates the -I folders from the flags, since their headers go to the workers too."""
    if isinstance(given, str) or not all(isinstance(flag, str) for flag in given):
        raise InputError('give a list of strings, as in ["--use_fast_math"]')
    flags, folders, words = [], [], iter(given)
    for word in words:
        if word.startswith("-I"):
            folders.append(word[2:] or next(words, ""))
        else:
            flags.append(word)
    return tuple(flags), folders


def _gather(source: Path, folders: list[Path]) -> dict[str, bytes]:
    if not source.is_file():
        raise InputError(f"there is no file {source}")
    files: dict[str, bytes] = {}
    waiting, size = [source], 0
    while waiting:
        if str(path := waiting.pop()) in files:
            continue
        if (size := size + path.stat().st_size) > MAX_BYTES:
            raise InputError(f"with its includes it is over {MAX_BYTES // 1024**2} MiB")
        files[str(path)] = path.read_bytes()
        waiting += _included(path, files[str(path)], folders)
    return files


def _included(path: Path, text: bytes, folders: list[Path]) -> Iterator[Path]:
    """Finds the includes in every #if branch. One that is not found is left to the compiler."""
    for bracket, raw_name in _INCLUDE.findall(text):
        name = os.fsdecode(raw_name)
        searched = [path.parent, *folders] if bracket == b'"' else folders
        places = (folder / name for folder in searched)
        if found := next(filter(Path.is_file, places), None):
            yield Path(os.path.normpath(found))
        elif name == "cute/tensor.hpp" and not cute_folders():
            raise InputError(
                f"{path.name} includes CuTe: install tiletune's cute extra, or name the include "
                "folder of a CUTLASS checkout in include"
            )


def _check_entry(entry: str, files: dict[str, bytes], is_host: bool) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", entry, re.ASCII):
        raise InputError(f"give the plain name of a function, not {entry!r}")
    # The text before each use of the name, back to the end of the previous declaration.
    heads = [
        re.split(r"[;{}]", code[max(0, call.start() - 400) : call.start()])[-1]
        for text in files.values()
        if entry.encode() in text and (code := without_comments(text.decode("latin-1")))
        for call in re.finditer(rf"\b{entry}\s*\(", code)
    ]
    if not heads:
        raise InputError(f"{Path(next(iter(files))).name} has no function {entry}")
    if is_host and all("__global__" in head for head in heads):
        raise InputError(f"{entry} is __global__, so the kernel needs a grid and a block")
