"""A whole model's weights, from its settings."""

import re
from collections.abc import Callable, Iterator

from tiletune.model.errors import InputError
from tiletune.workloads.models.architectures import ARCHITECTURES
from tiletune.workloads.models.rules.attention import attention, gated_delta_net
from tiletune.workloads.models.rules.feed_forward import FeedForward
from tiletune.workloads.models.rules.layer_kinds import (
    feed_forward_of,
    layer_settings,
    left_out,
    mixer_of,
)
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.weight import MAX_LAYERS, ModelWeights, Weight

_OTHER_HEAD = re.compile(r".*(Classification|QuestionAnswering|(Bert|berta|Net|Encoder)Model)")

_Note = Callable[[str], None]


def weights_by_rules(settings: Settings) -> ModelWeights:
    known, notes = is_known(settings), dict[str, None]()
    for name in ARCHITECTURES[settings.family].needs.split() if known else ():
        if not settings.get(name):
            settings.required(name)
    layers = _count_layers(settings, notes.setdefault)
    weights = [
        weight
        for index in range(layers)
        for weight in _layer(layer_settings(settings, index, layers), index, notes.setdefault)
    ]
    if per_layer := settings.number("hidden_size_per_layer_input"):
        hidden = settings.required("hidden_size")
        weights.append(Weight("model.per_layer_model_projection", layers * per_layer, hidden))
    head = list(_vocabulary(settings, known, notes.setdefault))
    # Each note so far tells of a size that is missing.
    is_exact = known and not notes
    if others := left_out(settings, known):
        counted = ", and not counted in the shares" if known else ""
        notes[f"Left out{counted}: the model's {', '.join(others)}."] = None
    return ModelWeights(weights + head, list(notes), {}, is_exact)


def is_known(settings: Settings) -> bool:
    """A model with code of its own may borrow the type of a known one."""
    if not (architecture := ARCHITECTURES.get(settings.family)):
        return False
    may_have_experts = (
        "num_experts" in architecture.needs or "enable_moe_block" in architecture.defaults
    )
    if settings.number("num_experts") > 1 and not may_have_experts:
        return False
    stem = settings.family.removesuffix("_text").replace("_", "")
    classes = [] if settings.is_nested else settings.listed("architectures")
    return all(str(name).lower().replace("_", "").startswith(stem) for name in classes)


def _count_layers(settings: Settings, note: _Note) -> int:
    kinds = settings.listed("layers_block_type") or settings.get("hybrid_override_pattern") or ""
    layers = len(kinds) if isinstance(kinds, list | str) else 0
    if not (layers := layers or settings.number("num_hidden_layers")):
        note("The config gives no num_hidden_layers, so one layer is counted.")
        layers = 1
    if settings.get("is_encoder_decoder"):
        layers += settings.number("num_decoder_layers", layers)
    if layers > MAX_LAYERS:
        raise InputError(f"it is past the limit of {MAX_LAYERS:,} layers")
    return layers


def _layer(settings: Settings, index: int, note: _Note) -> Iterator[Weight]:
    path, mixer = f"model.layers.{index}", mixer_of(settings, index)
    if mixer == "attention":
        yield from attention(settings, path)
    elif mixer == "linear_attention" and settings.get("linear_num_value_heads"):
        yield from gated_delta_net(settings, path)
    elif mixer not in ("", "mlp", "moe"):
        note(f"The mixers of the model's {mixer:.30} layers are left out.")
    if kind := feed_forward_of(settings, index):
        block = FeedForward(settings, path, note)
        yield from block.sparse() if kind == "sparse" else block.dense()
    if per_layer := settings.number("hidden_size_per_layer_input"):
        hidden = settings.required("hidden_size")
        yield Weight(f"{path}.per_layer_input_gate", per_layer, hidden)
        yield Weight(f"{path}.per_layer_projection", hidden, per_layer)


def _vocabulary(settings: Settings, known: bool, note: _Note) -> Iterator[Weight]:
    hidden, vocab_size = settings.required("hidden_size"), settings.number("vocab_size")
    classes = [str(name) for name in settings.listed("architectures")]
    if classes and known and not settings.is_nested and classes[0].endswith("Model"):
        return
    if classes and all(map(_OTHER_HEAD.fullmatch, classes)):
        note(f"{classes[0]:.60} has no vocabulary projection. Its own head is left out.")
    elif not vocab_size:
        note("The vocabulary projection is left out: the config gives no vocab_size.")
    else:
        width = settings.number("word_embed_proj_dim", hidden)
        if width != hidden:
            yield Weight("model.project_in", hidden, width)
            yield Weight("model.project_out", width, hidden)
        yield Weight("lm_head", vocab_size, width)
