"""Errors that a user can act on. Their message is one line and names the cause."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral


class TiletuneError(Exception):
    """The work could not be done. The message gives the reason in one line."""


class InputError(TiletuneError, ValueError):
    """An argument, a file or a database is not valid. The command exits with status 2."""


class NotFoundError(TiletuneError, LookupError):
    """The request is valid, but the database has no answer to it."""


def one_of(what: str, given: str, known: Iterable[str]) -> str:
    """The known name that `given` spells, in any letter case."""
    names = {name.lower(): name for name in known}
    spelling = str(given).strip().lower()
    if spelling in names:
        return names[spelling]
    close = get_close_matches(spelling, _typo_candidates(what, spelling, names), n=1, cutoff=0.7)
    hint = f" (did you mean {names[close[0]]}?)" if close else ""
    raise InputError(f"unknown {what} {given!r}{hint}: choose from {', '.join(names.values())}")


def _typo_candidates(what: str, spelling: str, names: Iterable[str]) -> list[str]:
    """A type, an architecture or a width that is one character away is another one, not a typo."""
    if what.endswith(("type", "architecture")):
        return []
    numbers = re.findall("[0-9]+", spelling)
    return [name for name in names if re.findall("[0-9]+", name) == numbers]


def at_least_one(what: str, count: int) -> int:
    if not isinstance(count, Integral) or not 1 <= count < 2**31:
        raise InputError(f"{what} must be a whole number from 1 to {2**31 - 1:,}, not {count!r}")
    return int(count)


def parse_failure(error: ValueError | RecursionError) -> str:
    """Why a JSON or TOML parser gave up, without the advice that is meant for a programmer."""
    if isinstance(error, RecursionError):
        return "its brackets nest too deeply"
    return str(error).partition("; use sys.")[0]
