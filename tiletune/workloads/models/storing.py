"""Gives each weight its role and its storage, from the config and from --dtype."""

from collections.abc import Iterable, Sequence

from tiletune.model.problems.kinds.dense import SCALE_TERMS
from tiletune.model.problems.operation import OUTPUT_DTYPES
from tiletune.workloads.cells import known_type
from tiletune.workloads.models.projection import Projection
from tiletune.workloads.models.quantization.assignment import Quantization, quantization_config
from tiletune.workloads.models.quantization.storage import plain
from tiletune.workloads.models.roles import roles_of
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.weight import Weight
from tiletune.workloads.tally import Tally

_LISTED_ROLES = 20


def with_storage(weights: Sequence[Weight], settings: Settings, tally: Tally) -> list[Projection]:
    is_asked = "dtype" in tally.given
    dtype = "bf16" if is_asked else _stored_type(settings, tally)
    config = quantization_config(settings)
    quantization = config and Quantization(config, settings, dtype)
    projections = [
        Projection(
            role, weight, quantization.storage(weight, role) if quantization else plain(dtype)
        )
        for weight, role in zip(weights, roles_of(weights), strict=True)
    ]
    return _as_asked(projections, tally) if is_asked else projections


def roles_in(projections: Iterable[Projection]) -> str:
    return ", ".join(list(dict.fromkeys(p.role for p in projections))[:_LISTED_ROLES])


def _as_asked(projections: list[Projection], tally: Tally) -> list[Projection]:
    dtype = tally.defaults["dtype"]
    scales = next((term for term in SCALE_TERMS if term in tally.defaults["epilogue"]), None)
    asked = plain(dtype, scales)
    others = [p for p in projections if p.storage.dtype != "e4m3"]
    if dtype == "e4m3" and not scales and len(others) < len(projections):
        if others:
            tally.note(f"{roles_in(others)}: not FP8, but listed as plain e4m3, as --dtype asks.")
        return [p if p.storage.dtype == "e4m3" else p._replace(storage=asked) for p in projections]
    if any(projection.storage.bits < 16 for projection in projections):
        listed = f"{dtype} with {scales}" if scales else f"plain {dtype}"
        tally.note(
            f"The model is quantized. All its layers are listed as {listed}, as "
            f"{'the options ask' if scales else '--dtype asks'}."
        )
    return [projection._replace(storage=asked) for projection in projections]


def _stored_type(settings: Settings, tally: Tally) -> str:
    stated = settings.get("dtype")
    if stated is None and settings.get("architectures") and not quantization_config(settings):
        # Such a checkpoint is old, and Transformers most likely loads it as float32.
        tally.note(
            "The config gives no type, so it is listed as bf16: load the model in that type, or "
            "give --dtype."
        )
    dtype = "bf16" if stated is None else known_type(str(stated))
    if dtype in OUTPUT_DTYPES:
        return dtype
    nearest = "tf32" if dtype == "f32" else "bf16"
    tally.note(f"The model's type, {stated!s:.30}, is listed as {nearest}: --dtype gives another.")
    return nearest
