"""Reads one layer's tensors as a checkpoint stores them. What is in doubt is refused."""

from collections.abc import Callable, Mapping
from enum import Enum
from math import ceil
from typing import Any, NamedTuple, NoReturn

from tiletune.model.errors import InputError
from tiletune.runtime.arrays.interface import DTYPE_NAMES, Array, Arrays
from tiletune.runtime.packing.conversions import converted, from_nibbles, nibbles, zeros

Settings = Mapping[str, Any]

_PER_WORD = 8
MXFP4_GROUP = 32
# The nibble of an AWQ word that has each of its eight columns.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]
_SYMMETRIC_ZERO = 8
_SCALE_TYPES = ("bf16", "f16", "f32")


class Quantized(NamedTuple):
    """A matrix in no checkpoint's layout."""

    weights: str
    # 0 for a whole row.
    group_size: int
    # uint8 [N, K].
    codes: Array
    # [N, groups]: floating-point for int4, and the biased exponents for MXFP4.
    scales: Array
    # uint8 [N, groups], or None where all are 8.
    zero_points: Array = None
    # With activation order, the group of each column.
    groups: Array = None


class Tensors:
    """One layer's tensors, each checked as it is asked for."""

    def __init__(self, arrays: Arrays, named: Mapping[str, Array], method: str) -> None:
        self.arrays, self.named, self._method = arrays, named, method

    def get(self, name: str, dtypes: tuple[str, ...], *shape: int | None) -> Array:
        """None in `shape` stands for any extent."""
        if name not in self.named:
            have = ", ".join(sorted(map(str, self.named)))
            raise InputError(f"a layer in {self._method} has {name}, and this has only {have:.200}")
        view = self.arrays.view(array := self.named[name])
        extents = zip(shape, view.shape, strict=False)
        fits = len(shape) == len(view.shape) and all(a in (None, b) and b for a, b in extents)
        if not fits or view.dtype not in dtypes:
            wanted = ", ".join("any" if extent is None else str(extent) for extent in shape)
            types = " or ".join(DTYPE_NAMES.get(each, each) for each in dtypes)
            raise InputError(
                f"for this {self._method} config {name} must be [{wanted}] of {types}, not "
                f"{[*view.shape]} of {DTYPE_NAMES.get(view.dtype, view.dtype)}"
            )
        return array

    def words(self, name: str, *shape: int | None) -> Array:
        return self.get(name, ("int32",), *shape)

    def groups_of_columns(self, name: str, k: int) -> Array:
        return self.get(name, ("int32", "int64"), k) if name in self.named else None


def refuse(variant: str) -> NoReturn:
    raise InputError(f"tiletune.pack does not support {variant}")


def settings_of(config: Any) -> Settings:
    """Transformers' objects leave enums in their dicts."""
    given = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(given, Mapping):
        raise InputError(f"config must be a quantization_config, not {type(config).__name__}")
    if not given.get("quant_method"):
        raise InputError("config has no quant_method: give the model's quantization_config")
    return {name: x.value if isinstance(x, Enum) else x for name, x in given.items()}


def reader_for(settings: Settings) -> Callable[[Tensors, Settings], Quantized]:
    method = str(settings["quant_method"]).lower().replace("_", "-")
    if method not in _READERS:
        refuse(f"the quant_method {method:.40}: it takes {', '.join(_READERS)}")
    return _READERS[method]


def stored_codes(arrays: Arrays, codes: Array, method: str) -> Array:
    """The int32 words in which this method stores int4 codes. It undoes their reading."""
    n, k = codes.shape
    if method == "awq":
        columns = sorted(range(_PER_WORD), key=_AWQ_NIBBLES.__getitem__)
        split = codes.T.reshape(k, -1, _PER_WORD)[..., columns]
        return from_nibbles(arrays, split.reshape(k, n), "int32")
    padded = zeros(arrays, codes, (n, k + -k % _PER_WORD))
    padded[:, :k] = codes
    words = from_nibbles(arrays, padded, "int32")
    return converted(arrays, words.T, "int32") if method == "gptq" else words


def _group_size(stated: object, k: int) -> tuple[int, int]:
    """The size, where a whole row is 0, and the groups in a row."""
    if not isinstance(stated, int) or isinstance(stated, bool) or (stated < 1 and stated != -1):
        raise InputError(f"the config's group_size is {stated!r:.40}: it must be a count, or -1")
    return (0, 1) if stated == -1 else (stated, ceil(k / stated))


def _stated(settings: Settings, *names: str, default: object = None) -> Any:
    """The first of a setting's names that the config has."""
    return next((settings[name] for name in names if settings.get(name) is not None), default)


def _require_plain_words(settings: Settings, method: str, bits: object) -> None:
    if bits != 4:
        refuse(f"{bits!r:.20}-bit {method}" if bits else f"a {method} config with no bits")
    word = str(_stated(settings, "pack_dtype", default="int32"))
    if word.removeprefix("torch.") != "int32":
        refuse(f"{method} that is packed into {word:.40}")
    for name in ("rotation", "adapter"):
        if settings.get(name):
            refuse(f"{method} with {name} in its config")


def _layout_names(settings: Settings, *keys: str, default: str) -> set[str]:
    return {str(settings[key]).lower() for key in keys if settings.get(key)} or {default}


def _awq(tensors: Tensors, settings: Settings) -> Quantized:
    _require_plain_words(settings, "AWQ", _stated(settings, "bits", "w_bit", default=4))
    versions = _layout_names(settings, "version", "format", "checkpoint_format", default="gemm")
    for version in versions - {"gemm"}:
        refuse(f"AWQ's {version:.40} layout, only its gemm layout")
    if "llm" in str(settings.get("backend")).lower():
        refuse("AWQ's llm-awq layout, only its gemm layout")
    k, words = tensors.words("qweight", None, None).shape
    size, groups = _group_size(_stated(settings, "group_size", "q_group_size"), k)

    def columns(array: Array) -> Array:
        split = nibbles(tensors.arrays, array).reshape(len(array), words, _PER_WORD)
        return split[..., _AWQ_NIBBLES].reshape(len(array), -1).T

    scales = tensors.get("scales", _SCALE_TYPES, groups, words * _PER_WORD).T
    if settings.get("zero_point") is False and "qzeros" not in tensors.named:
        refuse("AWQ with no zero points")
    zero_points = columns(tensors.words("qzeros", groups, words))
    zero_points = _unless_symmetric(zero_points, settings.get("zero_point") is False)
    return Quantized("int4", size, columns(tensors.named["qweight"]), scales, zero_points)


def _gptq(tensors: Tensors, settings: Settings) -> Quantized:
    _require_plain_words(settings, "GPTQ", settings.get("bits"))
    formats = _layout_names(settings, "checkpoint_format", "format", default="gptq")
    if settings.get("is_marlin_format"):
        formats.add("marlin")
    for name in formats - {"gptq", "gptq_v2"}:
        refuse(f"GPTQ's {name:.40} layout, only gptq and gptq_v2")
    if len(formats) > 1:
        raise InputError("the config names both gptq and gptq_v2, whose zero points differ by one")
    codes = nibbles(tensors.arrays, tensors.words("qweight", None, None).T)
    n, k = codes.shape
    size, groups = _group_size(settings.get("group_size"), k)
    scales = tensors.get("scales", _SCALE_TYPES, groups, n).T
    stored = tensors.words("qzeros", groups, ceil(n / _PER_WORD))
    zero_points = nibbles(tensors.arrays, stored)[:, :n].T
    if formats == {"gptq"}:
        # The first format stores each less one. AutoGPTQ reads 15 as 16, and GPTQModel as 0 with a
        # carry into the next.
        if int(zero_points.max()) == 15:
            refuse("GPTQ's first format with a zero point of 0 or 16: save the model as gptq_v2")
        zero_points = zero_points + 1
    if settings.get("desc_act") and "g_idx" not in tensors.named:
        raise InputError("the config has desc_act, so the layer needs its g_idx")
    zero_points = _unless_symmetric(zero_points, settings.get("sym") is not False)
    return Quantized(
        "int4", size, codes, scales, zero_points, tensors.groups_of_columns("g_idx", k)
    )


def _unless_symmetric(zero_points: Array, is_said_to_be: bool) -> Array:
    """The config decides, as it does for `shapes`, unless the tensor contradicts it."""
    return None if is_said_to_be and bool((zero_points == _SYMMETRIC_ZERO).all()) else zero_points


def _gpt_oss(tensors: Tensors, settings: Settings) -> Quantized:
    n, groups, _ = tensors.get("blocks", ("uint8",), None, None, MXFP4_GROUP // 2).shape
    codes = nibbles(tensors.arrays, tensors.named["blocks"]).reshape(n, -1)
    return Quantized("mxfp4", MXFP4_GROUP, codes, tensors.get("scales", ("uint8",), n, groups))


def _compressed_tensors(tensors: Tensors, settings: Settings) -> Quantized:
    """The config does not say which scheme a layer has, so only one may fit its tensors."""
    for name in ("transform_config", "sparsity_config"):
        stated = settings.get(name)
        if stated and not (isinstance(stated, Mapping) and stated.get("format") == "dense"):
            refuse(f"compressed-tensors with a {name}")
    groups = settings.get("config_groups")
    schemes = [*groups.values()] if isinstance(groups, Mapping) else []
    schemes = [each for each in schemes if isinstance(each, Mapping) and each.get("weights")]
    if not schemes or not all(isinstance(each["weights"], Mapping) for each in schemes):
        raise InputError("the compressed-tensors config has no config_groups with weights")
    found, errors = {}, []
    for scheme in schemes:
        try:
            read = _compressed_scheme(tensors, scheme, settings.get("format"))
        except InputError as error:
            errors.append(error)
            continue
        found[read.weights, read.group_size, bool(scheme.get("input_activations"))] = read
    if not found:
        raise errors[0]
    if any(quantizes_inputs for *_, quantizes_inputs in found):
        refuse("compressed-tensors with quantised input_activations, such as W4A8")
    if len(found) > 1:
        raise InputError("several config_groups fit this layer: give a config with only its own")
    return found.popitem()[1]


def _compressed_scheme(tensors: Tensors, scheme: Settings, usual_format: object) -> Quantized:
    weights, layout = scheme["weights"], str(scheme.get("format") or usual_format)
    if layout not in ("pack-quantized", "mxfp4-pack-quantized"):
        refuse(f"compressed-tensors' {layout:.40} format")
    if (bits := weights.get("num_bits")) != 4:
        refuse(f"{bits!r:.20}-bit compressed-tensors")
    is_symmetric = weights.get("symmetric") is not False
    if layout == "mxfp4-pack-quantized":
        if not is_symmetric or weights.get("group_size") != MXFP4_GROUP:
            refuse(f"MXFP4 with zero points, or in groups of other than {MXFP4_GROUP}")
        codes = nibbles(tensors.arrays, tensors.get("weight_packed", ("uint8",), None, None))
        n, k = codes.shape
        scales = tensors.get("weight_scale", ("uint8",), n, ceil(k / MXFP4_GROUP))
        return Quantized("mxfp4", MXFP4_GROUP, codes, scales)
    if (kind := weights.get("type", "int")) != "int":
        refuse(f"pack-quantized weights of the type {kind!r:.40}")
    strategy = weights.get("strategy") or "group"
    if strategy not in ("group", "channel"):
        refuse(f"compressed-tensors' {strategy!s:.40} strategy, only group and channel")
    n, k = map(int, tensors.get("weight_shape", ("int64", "int32"), 2).tolist())
    size, groups = _group_size(-1 if strategy == "channel" else weights.get("group_size"), k)
    codes = nibbles(tensors.arrays, tensors.words("weight_packed", n, ceil(k / _PER_WORD)))[:, :k]
    scales = tensors.get("weight_scale", _SCALE_TYPES, n, groups)
    zero_points = None if is_symmetric else _compressed_zero_points(tensors, n, groups)
    if weights.get("actorder") in ("group", True) and "weight_g_idx" not in tensors.named:
        raise InputError("the config has actorder by group, so the layer needs its weight_g_idx")
    of_columns = tensors.groups_of_columns("weight_g_idx", k)
    # All -1 stands for no order.
    if of_columns is not None and int(of_columns.max()) < 0:
        of_columns = None
    return Quantized("int4", size, codes, scales, zero_points, of_columns)


def _compressed_zero_points(tensors: Tensors, n: int, groups: int) -> Array:
    """They are signed, and stored plus 8 as the codes are. Older checkpoints do not pack them."""
    arrays, name = tensors.arrays, "weight_zero_point"
    if name in tensors.named and arrays.view(tensors.named[name]).dtype == "int8":
        zero_points = converted(arrays, tensors.get(name, ("int8",), n, groups) + 8, "uint8")
        if int(zero_points.max()) > 15:
            raise InputError(f"{name} has values outside -8 to 7")
        return zero_points
    return nibbles(arrays, tensors.words(name, ceil(n / _PER_WORD), groups).T)[:, :n].T


_READERS = {
    "awq": _awq,
    "gptq": _gptq,
    "compressed-tensors": _compressed_tensors,
    "mxfp4": _gpt_oss,
}
