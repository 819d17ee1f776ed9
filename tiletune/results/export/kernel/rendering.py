"""Fills the templates of exported source."""

import json
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("tiletune.results.export.kernel"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
# A JSON string is also a C++ string literal.
_TEMPLATES.filters["quoted"] = lambda text: json.dumps(str(text), ensure_ascii=False)
_TEMPLATES.filters["repr"] = repr


def render(template: str | Path, **values: object) -> str:
    """A path is that of a family's own template, which may include those here."""
    if isinstance(template, Path):
        return _TEMPLATES.from_string(template.read_text("utf-8")).render(values)
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)
