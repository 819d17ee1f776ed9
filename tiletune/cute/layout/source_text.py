"""Takes apart an expression that was pasted from C++ or from the Python DSL."""

import re
from typing import NamedTuple

_NOISE = re.compile(
    r"/\*.*?\*/|//[^\n]*|\b(?:cutlass\.)?cute(?:::|\.)|\btypename\s|\{\s*\}|;\s*(?://.*)?$",
    re.DOTALL,
)
# What stands before the value in "using Atom =", "auto atom =" or "self.atom =".
_DECLARATION = re.compile(r"\s*[A-Za-z_][\w\s.]*=(?!=)")
_KEYWORD = re.compile(r"(\w+)\s*=(?!=)\s*(.*)", re.DOTALL)


class PastedCall(NamedTuple):
    """A template or a function with its arguments. The name has no namespace."""

    name: str
    arguments: list[str]
    keywords: dict[str, str]

    def argument(self, position: int, *keywords: str) -> str | None:
        named = (self.keywords[keyword] for keyword in keywords if keyword in self.keywords)
        return next(named, self.arguments[position] if position < len(self.arguments) else None)


def expression(text: str) -> str:
    """The text without comments, CuTe's namespace, a declaration or a decltype around it."""
    text = _NOISE.sub("", text)
    if declared := _DECLARATION.match(text):
        text = text[declared.end() :]
    wrapped = re.fullmatch(r"\s*decltype\s*\((.*)\)\s*", text, re.DOTALL)
    return (wrapped[1] if wrapped else text).strip()


def parse_call(text: str) -> PastedCall:
    """Text that is not one call, or one tuple, gives a call with that name and no arguments."""
    text = expression(text)
    whole = re.fullmatch(r"([\w:.]*)\s*[<(\[](.*)[>)\]]", text, re.DOTALL)
    pieces = whole and _split_at_commas(whole[2])
    if not whole or pieces is None:
        return PastedCall(re.sub(r"^(?:\w+(?:::|\.))+", "", text), [], {})
    named = [_KEYWORD.fullmatch(piece) for piece in pieces]
    return PastedCall(
        re.split(r"::|\.", whole[1])[-1],
        [piece for piece, keyword in zip(pieces, named, strict=True) if not keyword],
        {keyword[1]: keyword[2] for keyword in named if keyword},
    )


def _split_at_commas(text: str) -> list[str] | None:
    """Splits outside brackets. None if they are not balanced."""
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "<([{") - (character in ">)]}")
        if depth < 0:
            return None
        if character == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return None if depth else [piece.strip() for piece in pieces if piece.strip()]
