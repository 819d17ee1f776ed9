"""Hashes what a cubin runs: its code, data and attributes, without names, notes or line numbers."""

import re
from collections.abc import Iterator
from functools import lru_cache
from struct import Struct

from tiletune.cuda.compiling.cubin import Cubin
from tiletune.model.kernels.kernel import Compilable, DigestStart

_SYMBOL = Struct("<I2xH16x")
_STRING_TABLE, _NOTE, _NO_BITS = 3, 7, 8
_EXECUTABLE = 4

_DEBUG_SECTION = re.compile(rb"(\.nv\.merc)?(\.rela?)?\.(nv_)?debug_")
# An assert holds its file's path, and a user's files are compiled in a temporary folder.
_BUILD_FOLDER = re.compile(rb"tiletune-build-\w+")


def binary_hash(cubin: bytes, kernel: Compilable, *more_cubins: bytes) -> str:
    """A hash of the cubin and of its launch. A result is valid for one such hash."""
    return _digest_of_code(cubin, *more_cubins).ended_by(kernel.launch_digest)


def cubin_hash(cubin: bytes, entry: str) -> str:
    """A hash of a kernel's code, however it is launched."""
    return _digest_of_code(cubin).ended_by(entry)


# Configs that share a cubin are hashed one after another.
@lru_cache(maxsize=32)
def _digest_of_code(*cubins: bytes) -> DigestStart:
    return DigestStart(*(part.hex() for each in cubins for part in _what_runs(each)))


def _what_runs(cubin: bytes) -> Iterator[bytes]:
    elf = Cubin(cubin)
    for section in elf.sections:
        name = elf.name_of(section)
        if section.type in (_STRING_TABLE, _NOTE) or _DEBUG_SECTION.match(name):
            continue
        yield repr((section.type, section.flags, section.size, section.alignment)).encode()
        content = elf.content_of(section)
        if name.endswith(b".symtab"):
            for at in range(0, section.size, _SYMBOL.size):
                symbol_name, defined_in = _SYMBOL.unpack_from(content, at)
                yield content[at + 4 : at + _SYMBOL.size]
                if not defined_in:
                    # The driver supplies it, and finds it by its name.
                    yield elf.string(section.link, symbol_name)
        elif section.flags & _EXECUTABLE:
            # A launch finds its kernel by its name.
            yield name + content
        elif section.type != _NO_BITS and b".nv.shared." not in name:
            yield _BUILD_FOLDER.sub(b"", content)
