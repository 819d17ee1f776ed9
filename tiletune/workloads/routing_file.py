"""Reads recorded topk_ids from a file."""

import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tiletune.model.errors import InputError
from tiletune.model.problems.routing import parse_routing

MAX_FILE_BYTES = 16_000_000

_NPY_MAGIC = b"\x93NUMPY"
# `numpy.savetxt` writes whole numbers as 1.000000000000000000e+00.
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_TITLE = re.compile(r'"?[A-Za-z]+:? ')
_OTHER_DATA = re.compile(r"tok|layer|index|idx|row|pos|step|seq|req|batch|weight|id$", re.I)


def read_routing(path: Path) -> str:
    """Each expert's count of tokens, as `routing` takes them."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"it is past the limit of {MAX_FILE_BYTES:,} bytes: keep fewer tokens")
        return parse_routing(_topk_ids_in(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _topk_ids_in(content: bytes) -> Any:
    if content.startswith(_NPY_MAGIC):
        try:
            return np.load(io.BytesIO(content), allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise InputError(f"it is no whole array of numbers: {error}") from None
    if b"\0" in content:
        raise InputError("it is neither a .npy file nor UTF-8 text: save the ids with numpy.save")
    text = content.decode("utf-8-sig", "replace")
    if not text.lstrip().startswith(("[", "{")):
        return _rows_of_text(text)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON: {error}") from None


def _rows_of_text(text: str) -> list[list[int]]:
    """A line is one token's ids. Titles and a header may come before the first."""
    rows: list[list[int]] = []
    header: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        cells = re.findall(r'[^\s,;|"]+', line)
        if not cells or cells[0] == "#":
            continue
        if not rows and (_TITLE.match(line) or not any(map(_NUMBER.fullmatch, cells))):
            header = cells
            continue
        for cell in cells:
            if not _NUMBER.fullmatch(cell) or not float(cell).is_integer():
                raise InputError(f"line {number}: {cell!r:.40} is no expert's number")
        if rows and len(cells) != len(rows[0]):
            raise InputError(f"line {number} has {len(cells)} ids, and those before {len(rows[0])}")
        rows.append([int(float(cell)) for cell in cells])
    name = next(filter(_OTHER_DATA.match, header), None)
    if name and rows and len(header) == len(rows[0]):
        raise InputError(f"the column {name!r:.40} holds no experts: keep only the ids")
    return rows
