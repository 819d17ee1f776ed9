"""Writes a kernel file and its source, for a user to start from."""

import json
from contextlib import ExitStack
from importlib.resources import files
from os import PathLike
from pathlib import Path

from tiletune.model.errors import InputError, one_of
from tiletune.model.files import replacing

# For each language: the kernel file's name here, and how its source's name ends.
_STARTERS = {
    "cuda": ("gemm", ".cu"),
    "triton": ("triton_gemm", "_source.py"),
    "cute-dsl": ("cute_dsl_gemm", "_source.py"),
}


def init(path: str | PathLike[str] = "my_gemm.py", *, language: str = "cuda") -> list[Path]:
    """Writes an example kernel file and its source, to start your own from.

    Args:
        path: The kernel file to write. The source gets the same name, with ".cu" or "_source.py".
        language: "cuda", "triton" or "cute-dsl".

    Returns:
        The paths of the kernel file and of the source.

    Raises:
        InputError: Either file exists already, or cannot be written.
    """
    if Path(path).suffix not in ("", ".py") or Path(path).name in ("", "..") or Path(path).is_dir():
        raise InputError(f"name the kernel file to write, as in my_gemm.py, not {str(path)!r}")
    starter, ending = _STARTERS[one_of("language", str(language).replace("_", "-"), _STARTERS)]
    endings = ".py", ending
    targets = [Path(path).with_name(Path(path).stem + each) for each in endings]
    try:
        if taken := [target for target in targets if target.exists()]:
            raise InputError(f"{taken[0]} exists already: give another name")
        targets[0].parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from error
    source_name = json.dumps(targets[1].name, ensure_ascii=False)
    # Neither file gets its name until both are written.
    with ExitStack() as stack:
        for each, target in zip(endings, targets, strict=True):
            text = files(__package__).joinpath(starter + each).read_text("utf-8")
            file = stack.enter_context(replacing(target))
            file.write(text.replace(f'"{starter}{ending}"', source_name))
            file.flush()
    return targets
