"""Lists of sizes in JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable
from typing import Any

from tiletune.model.errors import InputError, parse_failure
from tiletune.workloads.lists.fields import add_row, field_of, name_fields, names_a_shape
from tiletune.workloads.lists.layers import add_layer, listed_kind
from tiletune.workloads.tally import Tally

_START = re.compile(r'\s*(\{|\[\s*[-\[\]{"0-9])')
# A comment or a Markdown fence. No line of JSON starts so, since a string cannot span lines.
_REMARK = re.compile(r"^[ \t]*+(//|#|```).*", re.MULTILINE)
_OBJECTS = re.compile(r"([\s\[]++|(//|#|```).*+)*+\{")
_LIST_KEYS = ("shapes", "sizes", "problems", "entries", "gemms", "workload")


def is_json(text: str) -> bool:
    return bool(_START.match(text) or _OBJECTS.match(text))


def load_documents(text: str) -> list[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts."""
    # Among bare sizes a comment could give their order, so it is skipped only among objects.
    if _OBJECTS.match(text):
        text = _REMARK.sub("", text)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    documents: list[tuple[int, Any]] = []
    line, start, end = 1, 0, 0
    following = re.compile(r"\S")
    while found := following.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # The decoder notices a truncated JSON Lines record only on the next line.
            at = line if documents or _is_one_line(text, start) else error.lineno
            raise InputError(f"line {at}: not JSON: {error.msg.removesuffix(' at')}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {line}: {parse_failure(error)}") from None
        documents.append((line, value))
    return documents


def _is_one_line(text: str, start: int) -> bool:
    return bool(re.compile(r"\{.*\S.*\n\{").match(text[start : start + 1000]))


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Refuses a repeated key whose earlier value may hold sizes, which would be silently lost."""
    table: dict[str, object] = {}
    for name, value in pairs:
        if name in table and (field_of(name) or _may_hold_sizes(table[name])):
            raise InputError(f"{name!r:.60} is given twice")
        table[name] = value
    return table


def _may_hold_sizes(value: object) -> bool:
    """Text that does not start with a number is a comment, as under a repeated "_comment"."""
    return isinstance(value, dict | list) or (
        isinstance(value, str) and value.lstrip("([ ")[:1].isdigit()
    )


def read_json_list(documents: list[tuple[int, Any]], tally: Tally) -> None:
    items: Iterable[tuple[int, Any]] = documents
    if len(documents) == 1 and (listed := _items(documents[0][1], tally)) is not None:
        items, tally.unit = enumerate(listed, 1), "item"
    for number, item in items:
        try:
            if kind := listed_kind(item):
                add_layer(tally, number, kind, item)
                continue
            if isinstance(item, dict):
                row = dict(zip(name_fields(item, tally), item.values(), strict=True))
            else:
                row = {"mnk": item}
            add_row(tally, number, row)
        except InputError as error:
            raise InputError(f"{tally.unit} {number}: {error}") from None


def _items(document: Any, tally: Tally) -> list[Any] | None:
    """The document's list of GEMMs. None if the document is itself one GEMM."""
    if isinstance(document, list):
        return document if _is_list_of_gemms(document) else None
    lists = [key for key, value in document.items() if _is_list_of_gemms(value)]
    named = [key for key in lists if key.lower() in _LIST_KEYS]
    if named or (lists and not names_a_shape(document)):
        # Fields beside the list, such as a dtype, apply to all of its items.
        shared = {key: value for key, value in document.items() if key not in (named or lists)}
        return [_with(shared, item) for key in named or lists for item in document[key]]
    if any(field_of(key) for key in document):
        return None
    return [_with({"name": name}, item) for name, item in document.items()]


def _is_list_of_gemms(value: object) -> bool:
    return isinstance(value, list) and not any(isinstance(x, int | float) for x in value[:1])


def _with(shared: dict[str, Any], item: Any) -> dict[str, Any]:
    own = item if isinstance(item, dict) else {"shape": item}
    stated = set(map(field_of, own)) - {None}
    return own | {key: value for key, value in shared.items() if field_of(key) not in stated}
