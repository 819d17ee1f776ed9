"""Reads a cubin, which is a 64-bit little-endian ELF file."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

_FILE_HEADER = Struct("<40xQ12xHH")
_SECTION_HEADER = Struct("<IIQQQQIIQQ")
# A record of .nv.info: its format, its attribute, and its value or the length of that.
_RECORD = Struct("<BBH")
_OF_A_FUNCTION = Struct("<4xI")
_SIZED_FORMAT = 4
_FRAME_SIZE, _REGISTER_COUNT = 0x11, 0x2F


class ElfSection(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Cubin:
    def __init__(self, data: bytes) -> None:
        self._data = data
        start, count, self._names = _FILE_HEADER.unpack_from(data)
        headers = data[start : start + count * _SECTION_HEADER.size]
        self.sections = list(map(ElfSection._make, _SECTION_HEADER.iter_unpack(headers)))

    def string(self, table: int, offset: int) -> bytes:
        first = self.sections[table].offset + offset
        return self._data[first : self._data.index(0, first)]

    def name_of(self, section: ElfSection) -> bytes:
        return self.string(self._names, section.name)

    def content_of(self, section: ElfSection) -> bytes:
        return self._data[section.offset : section.offset + section.size]

    @property
    def registers(self) -> int:
        """The most that a thread of any of its functions uses."""
        return max(self._attribute(_REGISTER_COUNT), default=0)

    @property
    def stack_bytes(self) -> int:
        """The largest stack frame of a thread. Spilled registers go there."""
        return max(self._attribute(_FRAME_SIZE), default=0)

    def _attribute(self, wanted: int) -> Iterator[int]:
        records = (self.content_of(s) for s in self.sections if self.name_of(s) == b".nv.info")
        content, at = b"".join(records), 0
        while at < len(content):
            form, attribute, length = _RECORD.unpack_from(content, at)
            at += _RECORD.size
            if attribute == wanted:
                yield _OF_A_FUNCTION.unpack_from(content, at)[0]
            at += length if form == _SIZED_FORMAT else 0
