"""Gets a model's weights from Transformers. Rules answer for a plain config, or if that fails."""

import re
from collections.abc import Iterator
from typing import Any

from tiletune.model.errors import InputError
from tiletune.workloads.models.built.meta_model import NotBuiltError, build_on_meta
from tiletune.workloads.models.plain_configs import is_plain
from tiletune.workloads.models.rules.decoder import is_known, weights_by_rules
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.weight import ModelWeights

# Work that a checkpoint has and Transformers' modules do not show, by the keys that reveal it.
_NOTES = {
    r"num_nextn_predict_layers|num_mtp_(layers|modules)|mtp_num_(hidden_)?layers": (
        "Left out, and not counted in the shares: the layers for multi-token prediction."
    ),
    r"zero_expert_num": "Some tokens go to experts that compute nothing, so the FLOPs are a bound.",
}
_SIZES = ("hidden_size", "intermediate_size", "vocab_size")


def read_weights(config: dict[str, Any], settings: Settings) -> ModelWeights:
    if is_plain(config):
        return weights_by_rules(settings)
    try:
        built = _build(config, settings)
    except NotBuiltError as reason:
        model = _by_rules(settings, str(reason))
    else:
        from tiletune.workloads.models.built.modules import read_modules

        model = read_modules(built)
        model.notes.extend(_doubts(config, settings, built, model))
    for pattern, note in _NOTES.items():
        if any(value and re.fullmatch(pattern, key) for key, value in settings.values.items()):
            model.notes.append(note)
    return model


def _build(config: dict[str, Any], settings: Settings) -> Any:
    try:
        return build_on_meta(config)
    except NotBuiltError:
        if not settings.is_nested:
            raise
    # A multimodal model with code of its own may hold a language model that Transformers has.
    return build_on_meta(settings.language_config)


def _by_rules(settings: Settings, reason: str) -> ModelWeights:
    try:
        model = weights_by_rules(settings)
    except InputError as error:
        raise InputError(f"{error}. {reason}") from None
    if not is_known(settings):
        model.notes.insert(
            0,
            f"This {settings.family or 'untyped':.60} model is not one of the architectures that "
            f"tiletune knows, and {reason}. Its sizes are guessed from the config's keys, so some "
            "may be wrong or missing.",
        )
    return model


def _doubts(
    config: dict[str, Any], settings: Settings, built: Any, model: ModelWeights
) -> Iterator[str]:
    """Where the model that was built may not be the one that the config means."""
    name, classes = type(built).__name__, config.get("architectures")
    if settings.is_nested and built.config.get_text_config() is built.config:
        yield "Only the language model is listed, and counted in the shares."
    elif classes and isinstance(classes, list) and name not in classes:
        yield f"The config names {classes[0]!s:.60}. The layers listed are those of {name}."
    experts = settings.get("num_experts")
    is_dense = not model.unread and not any(weight.routing for weight in model.weights)
    if is_dense and isinstance(experts, int) and experts > 1:
        yield f"The config gives {experts:,} experts, but {name} is built with none."
    # A config that was written by hand may lack a size by mistake.
    missing = [size for size in _SIZES if vars(built.config).get(size) and not settings.get(size)]
    if missing and not settings.is_nested:
        yield f"The config gives no {' or '.join(missing)}, so Transformers' default is used."
