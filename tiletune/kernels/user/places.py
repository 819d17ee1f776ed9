"""Reports errors in a kernel file with their file and line."""

import ast
import linecache
import os
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tiletune.model.errors import InputError


class KernelFileError(InputError):
    """An error in a kernel file. Its message starts with the file and the line."""


class Place(NamedTuple):
    """A line of a kernel file.

    Attributes:
        file: The file's path.
        line: The line's number, from 1.
    """

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def of_keyword(self, name: str) -> "Place":
        """Returns the line of a keyword argument in the call that starts here.

        Args:
            name: The keyword. If the call lacks it, this line is returned.
        """
        keyword = find_keyword(self, name)
        return self._replace(line=keyword.lineno) if keyword else self


def find_keyword(place: Place, name: str) -> ast.keyword | None:
    """A keyword argument of the call that starts at this place."""
    for node in ast.walk(_parsed("".join(linecache.getlines(place.file)))):
        if isinstance(node, ast.Call) and node.lineno == place.line:
            for keyword in node.keywords:
                if keyword.arg == name:
                    return keyword
    return None


_parsed: Callable[[str], ast.Module] = lru_cache(maxsize=4)(ast.parse)


def located(place: Place, path: str | os.PathLike[str]) -> Path:
    """A path in a kernel file is relative to that file."""
    home = Path(place.file).parent if Path(place.file).is_file() else Path()
    # Symbolic links are not resolved, because the compiler does not resolve them.
    return Path(os.path.abspath(home / Path(path).expanduser()))  # noqa: PTH100


def located_folders(place: Place, given: Iterable[str | os.PathLike[str]]) -> list[Path]:
    listed = [given] if isinstance(given, str | Path) else given
    folders = [located(place, folder) for folder in listed]
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise InputError(f"there is no folder {missing[0]}")
    return folders


def raised_at(error: BaseException, place: Place) -> Place:
    """The innermost line of the same file that the error passed through, else `place`."""
    if isinstance(error, SyntaxError) and error.filename == place.file:
        return place._replace(line=error.lineno or place.line)
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == place.file]
    return place._replace(line=lines[-1]) if lines else place


@contextmanager
def blaming(place: Place, what: str = "") -> Iterator[None]:
    """Turns any error from the user's code into one line that starts with its file and line."""
    try:
        yield
    except KernelFileError:
        raise
    except (Exception, SystemExit) as error:
        text = error.msg if isinstance(error, SyntaxError) else str(error)
        cause = text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"
        parts = str(raised_at(error, place)), what, cause
        raise KernelFileError(": ".join(filter(None, parts))) from error
