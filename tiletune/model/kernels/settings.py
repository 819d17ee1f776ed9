"""The text of `--set KNOB=A,B`."""

import re

from tiletune.model.errors import InputError

# Escaped commas, strings and the operators <<, <= and -> are matched only to be skipped.
# A < opens a template's arguments only after a name.
_TOKEN = re.compile(r"""\\,|"[^"]*"|<<|<=|->|\b[A-Za-z_]\w*+\s*+<(?![<=])|[(\[{)\]}>,]""")


def parse_settings(settings: list[str]) -> dict[str, list[str]]:
    """Collects the values of each knob."""
    knobs: dict[str, list[str]] = {}
    for setting in settings:
        name, equals, values = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes KNOB=A,B, as in stages=3,4, not {setting!r}")
        knobs.setdefault(name.strip(), []).extend(_split_values(values))
    return knobs


def format_setting(name: str, value: object) -> str:
    """The setting that `parse_settings` reads as exactly this one value."""
    text = str(value)
    if _split_values(text) != [text]:
        text = text.replace(",", r"\,")
    return f"{name}={text}"


def _split_values(text: str) -> list[str]:
    """Splits at commas outside matched brackets, so a value may be a layout or a Swizzle<B,M,S>."""
    commas: list[int] = []
    # Each open bracket, with the number of commas that came before it.
    brackets: list[tuple[str, int]] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == ",":
            commas.append(match.start())
        elif token != "<<" and token[-1] in "([{<":
            brackets.append((token[-1], len(commas)))
        elif token in ")]}":
            # A < that is still open here was a comparison.
            while brackets and brackets[-1][0] == "<":
                brackets.pop()
            if brackets:
                del commas[brackets.pop()[1] :]
        elif token == ">" and brackets and brackets[-1][0] == "<":
            del commas[brackets.pop()[1] :]
    bounds = zip([-1, *commas], [*commas, len(text)], strict=True)
    values = (text[start + 1 : end].replace(r"\,", ",") for start, end in bounds)
    return [value for value in values if value.strip()]
