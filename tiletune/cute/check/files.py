"""Reads descriptions from TOML, JSON and JSON Lines files."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path

from tiletune.cute.check.fields import read_description
from tiletune.cute.layout.notation import MAX_CHARACTERS
from tiletune.model.errors import InputError, parse_failure
from tiletune.model.kernels.description import Description

MAX_FILE_CHARACTERS = 8_000_000
MAX_DESCRIPTION_CHARACTERS = 2**16
MAX_DESCRIPTIONS = 10_000
MAX_KEY_PARTS = 16

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{MAX_KEY_PARTS}}}")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for name, value in pairs:
        if name in table:
            raise InputError(f"{name!r:.60} is given twice")
        table[name] = value
    return table


def _whole_number(digits: str) -> int | str:
    """Leaves a number too long for int() as text, so that the error can name its field."""
    return int(digits) if len(digits) <= MAX_CHARACTERS else digits


def _load_json(text: str) -> object:
    return json.loads(text, object_pairs_hook=_without_repeats, parse_int=_whole_number)


def _load_toml(text: str) -> object:
    # tomllib's time and memory grow with the square of the number of dots in a key.
    if key := _LONG_KEY.search(text):
        line = text.count("\n", 0, key.start()) + 1
        raise InputError(f"the key at line {line} is past the limit of {MAX_KEY_PARTS} parts")
    return tomllib.loads(text)


def _read_one(where: str, text: str, load: Callable[[str], object]) -> Description:
    if len(text) > MAX_DESCRIPTION_CHARACTERS:
        raise InputError(
            f"{where}: a description of {len(text):,} characters is past the limit of "
            f"{MAX_DESCRIPTION_CHARACTERS:,}"
        )
    try:
        return read_description(load(text))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " if "\n" in text else ""
        hint = " (name a JSON Lines file *.jsonl)" if place and error.msg == "Extra data" else ""
        problem = f"not JSON: {error.msg} at {place}column {error.colno}{hint}"
    except tomllib.TOMLDecodeError as error:
        problem = f"not TOML: {error}"
    except (ValueError, RecursionError) as error:
        problem = parse_failure(error)
    raise InputError(f"{where}: {problem}")


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if len(text) > MAX_FILE_CHARACTERS:
        raise InputError(f"{path} is past the limit of {MAX_FILE_CHARACTERS:,} characters")
    return text


def read_descriptions(path: Path) -> list[tuple[int | None, Description]]:
    """Each description, with its line number if the file is JSON Lines."""
    text = _read_text(path)
    suffix = path.suffix.lower()
    if not text.strip():
        raise InputError(f"{path} is empty")
    if suffix not in _JSON_LINES_SUFFIXES:
        is_json = suffix == ".json" or text.lstrip().startswith("{")
        return [(None, _read_one(str(path), text, _load_json if is_json else _load_toml))]
    # Not splitlines, which also breaks at characters that JSON allows inside a string.
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > MAX_DESCRIPTIONS:
        raise InputError(
            f"{path} has {len(lines):,} descriptions, past the limit of {MAX_DESCRIPTIONS:,}"
        )
    return [(n, _read_one(f"{path}, line {n}", line, _load_json)) for n, line in lines]
