"""Matches a layer against the names, globs and regular expressions of a quantization config."""

import re
from collections.abc import Iterable
from fnmatch import translate

from tiletune.model.errors import InputError
from tiletune.workloads.models.weight import Weight

# A checkpoint's names differ from those of Transformers' modules, and from release to release.
_PREFIX = re.compile(r"^((model|language_model|backbone|thinker)\.)+")
_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "backbone.")
_HEAD_PREFIXES = ("", "language_model.")
_OF_ONE_EXPERT = ("", ".0.up_proj", ".0.w1", ".gate_up_proj")
_REGEX = re.compile(r"re:|\.\*|\^|.*\\")


def names_of(weight: Weight) -> list[str]:
    """The names that a checkpoint may have for a layer. The first expert stands for all."""
    tail = _PREFIX.sub("", weight.path)
    prefixes = _PREFIXES if "." in tail else _HEAD_PREFIXES
    names = [weight.path, *(prefix + tail for prefix in prefixes)]
    if weight.routing:
        names += [name.replace(".mlp.", ".block_sparse_moe.") for name in names]
        names = [name + suffix for name in names for suffix in _OF_ONE_EXPERT]
    return list(dict.fromkeys(names))


class Patterns:
    """A plain name matches whole parts of a path, and a glob also matches all below it."""

    def __init__(self, patterns: Iterable[object]) -> None:
        self._plain: set[str] = set()
        self._expressions: list[re.Pattern[str]] = []
        globs = []
        for pattern in (str(each).removesuffix(".weight") for each in patterns):
            if _REGEX.match(pattern):
                self._expressions.append(_compiled(pattern.removeprefix("re:")))
            elif "*" in pattern:
                globs += [translate(pattern), translate(f"{pattern}.*")]
            else:
                self._plain.add(pattern.strip("."))
        if globs:
            self._expressions.append(re.compile("|".join(globs)))

    def match(self, names: Iterable[str]) -> bool:
        return any(
            any(expression.match(name) for expression in self._expressions)
            or (self._plain and not self._plain.isdisjoint(spans(name)))
            for name in names
        )


def spans(name: str) -> list[str]:
    """Every run of whole parts of a path, longest first."""
    parts = name.split(".")
    lengths = range(len(parts), 0, -1)
    return [".".join(parts[i : i + n]) for n in lengths for i in range(len(parts) - n + 1)]


def _compiled(expression: str) -> re.Pattern[str]:
    try:
        return re.compile(expression)
    except re.error as error:
        raise InputError(
            f"the quantization config has a bad pattern, {expression!r:.80}: {error.msg}"
        ) from None
