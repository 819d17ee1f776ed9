"""A list of layers, which leaves M to `--tokens`. The plug-in for vLLM writes one."""

from collections.abc import Iterable, Sequence
from typing import Any

from tiletune.model.errors import InputError
from tiletune.workloads.workload import Entry, json_fields

_MARK = "tiletune layers"


def layer_list(entries: Iterable[Entry]) -> dict[str, Any]:
    layers = [{k: v for k, v in json_fields(entry).items() if k != "m"} for entry in entries]
    return {"format": _MARK, "layers": layers}


def is_layer_list(document: object) -> bool:
    return isinstance(document, dict) and document.get("format") == _MARK


def at_tokens(document: dict[str, Any], tokens: Sequence[int] | None) -> list[dict[str, Any]]:
    """The items of an ordinary list."""
    layers = document.get("layers")
    if not isinstance(layers, list) or not all(isinstance(layer, dict) for layer in layers):
        raise InputError('"layers" must be a list of objects')
    if not tokens:
        raise InputError("its sizes depend on the tokens: give them, as in --tokens 1..8192")
    return [layer | {"m": m} for m in tokens for layer in layers]
