"""Builds a model with no memory, from Transformers' own code alone and without the network."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from tiletune.model.errors import InputError
from tiletune.workloads.models.weight import MAX_LAYERS

# From this release on, an expert layer is one module with stacked weights.
_FIRST_MAJOR = 5
# These can name code to fetch, or a quantizer's packages to import. None changes a layer's size.
_DROPPED_KEYS = {
    "auto_map",
    "attn_implementation",
    "_attn_implementation",
    "experts_implementation",
    "_experts_implementation",
    "quantization_config",
}
# The heads to try, in order, for a config that names no class of Transformers.
_MAPPINGS = (
    "MODEL_FOR_CAUSAL_LM_MAPPING",
    "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "MODEL_MAPPING",
)


class NotBuiltError(Exception):
    """The message says why Transformers gives no model."""


def build_on_meta(document: dict[str, Any]) -> Any:
    """Returns the model. If only its encoders cannot be built, returns its language model."""
    _check_installed()
    with _offline_and_quiet():
        try:
            return _build(import_module("transformers"), _cleaned(document))
        except (NotBuiltError, InputError):
            raise
        except Exception as error:
            # A constructor can raise anything on a config that it does not expect.
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise NotBuiltError(f"Transformers cannot build it ({cause:.200})") from None


def _check_installed() -> None:
    try:
        installed = version("transformers")
    except PackageNotFoundError:
        raise NotBuiltError("Transformers is not installed") from None
    if int(installed.partition(".")[0]) < _FIRST_MAJOR:
        raise NotBuiltError(f"Transformers {installed} is older than {_FIRST_MAJOR}.0")
    if not find_spec("transformers") or not find_spec("torch"):
        raise NotBuiltError("Transformers or PyTorch is not installed")


def _cleaned(value: Any) -> Any:
    """A copy without the keys that are not safe to follow. Refuses a model too deep to build."""
    if isinstance(value, list):
        return list(map(_cleaned, value))
    if not isinstance(value, dict):
        return value
    # Transformers saves infinity in this form.
    if value.keys() == {"__float__"}:
        return float(value["__float__"])
    for key, count in value.items():
        is_depth = key.endswith(("layers", "n_layer", "depth", "num_blocks"))
        if is_depth and isinstance(count, int) and count > MAX_LAYERS:
            raise InputError(f"{key:.60} is past the limit of {MAX_LAYERS:,} layers")
    return {key: _cleaned(inner) for key, inner in value.items() if key not in _DROPPED_KEYS}


@contextmanager
def _offline_and_quiet() -> Iterator[None]:
    """Some constructors fetch a kernel or a config from the Hub, unless it is offline."""
    # The environment variable is read only once, so it would last for the caller's whole program.
    hub = import_module("huggingface_hub.constants")
    silenced = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with patch.object(hub, "HF_HUB_OFFLINE", True), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(silenced)


def _build(transformers: Any, document: dict[str, Any]) -> Any:
    torch = import_module("torch")
    config = _config_class(transformers, document).from_dict(document)
    errors: list[Exception] = []
    for model_class, its_config in _candidates(transformers, config):
        try:
            # Constructors draw from the random generator, whose sequence is the caller's.
            with torch.device("meta"), torch.random.fork_rng(devices=[]):
                return model_class._from_config(its_config, attn_implementation="eager")
        except Exception as error:
            errors.append(error)
    raise errors[0] if errors else NotBuiltError("Transformers has no model for it")


def _config_class(transformers: Any, document: dict[str, Any]) -> Any:
    """Only classes that are installed are looked at, so no remote code can run."""
    if (model_type := str(document.get("model_type"))) in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[model_type]
    # A model with a type of its own may still name a known class, as engines expect.
    for name in document.get("architectures") or ():
        if found := getattr(getattr(transformers, name, None), "config_class", None):
            return found
    raise NotBuiltError(f"Transformers {transformers.__version__} does not have it")


def _candidates(transformers: Any, config: Any) -> Iterator[tuple[Any, Any]]:
    """The language model alone comes last, for an encoder that needs a missing package."""
    configs = {type(each): each for each in (config, config.get_text_config())}
    named = (getattr(transformers, name, None) for name in config.architectures or ())
    classes: list[Any] = [each for each in named if getattr(each, "config_class", None) in configs]
    for kind in configs:
        mappings = (getattr(transformers, name) for name in _MAPPINGS)
        classes += [mapping[kind] for mapping in mappings if kind in mapping][:1]
    for found in dict.fromkeys(classes):
        yield found, configs.get(getattr(found, "config_class", object), config)
