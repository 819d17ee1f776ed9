"""The files of a model's folder that describe it."""

import json
import re
from pathlib import Path
from typing import Any

from tiletune.model.errors import InputError, parse_failure

CONFIG = "config.json"
MAX_FILE_BYTES = 16_000_000

# Where quantizers write what config.json lacks, and the method that each file implies.
_QUANTIZATION_FILES = {
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}


def config_in(folder: Path) -> Path:
    if not (folder / CONFIG).is_file():
        raise InputError(f"it is a folder with no {CONFIG}: name a model's folder, or a file")
    return folder / CONFIG


def hub_advice(name: object) -> str:
    """The end of an error's message, if the name looks like a model's on the Hub."""
    found = re.fullmatch(r"([\w-]+)/[\w.-]+", str(name))
    is_hub_name = found and not Path(found[1]).exists()
    return ". If that is a model on the Hub, download its config.json first" if is_hub_name else ""


def with_quantization(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """Completes a config from the quantizer's file beside it."""
    # A config under another name may lie among the files of other models.
    if path.name != CONFIG:
        return config
    for name, method in _QUANTIZATION_FILES.items():
        if (beside := path.with_name(name)).is_file():
            stated = _read_object(beside)
            if isinstance(stated.get("quantization"), dict):
                stated = stated["quantization"]
            own = config.get("quantization_config")
            if isinstance(own, dict) and own.get("quant_method", method) != method:
                continue
            merged = {"quant_method": method} | stated | (own if isinstance(own, dict) else {})
            return config | {"quantization_config": merged}
    return config


def _read_object(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path.name} is past the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not JSON: {parse_failure(error)}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path.name} does not hold a JSON object")
    return document
