"""The public way to lay out a checkpoint's 4-bit weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.kinds.mixed_input import MixedInput
from tiletune.model.operation import parse_dtype
from tiletune.model.packed_layout import Unpacked
from tiletune.runtime.arrays.interface import DTYPE_NAMES, Array, Arrays
from tiletune.runtime.arrays.libraries import arrays_of
from tiletune.runtime.packing.checkpoints import Quantized, Tensors, reader_for, refuse
from tiletune.runtime.packing.conversions import converted, joined, reinterpreted, zeros
from tiletune.runtime.packing.weights import PackedWeights

Named = Mapping[str, Array]

# In f16 a larger scale could give an infinite weight. In bf16 it would overflow in unpack.cuh.
_LARGEST_SCALES = {"f16": 2.0**12, "bf16": 2.0**17}
_LARGEST_EXPONENTS = {"f16": 127 + 13, "bf16": 127 + 25}


def pack(tensors: Named | Sequence[Named], config: Any, *, dtype: Any = None) -> PackedWeights:
    """Lays out a layer's 4-bit weights once, for `matmul` and `linear` at every M.

    It takes AWQ, GPTQ, compressed-tensors, and gpt-oss's MXFP4. The result is on the tensors'
    device, and does not refer to them.

    Args:
        tensors: CuPy arrays or PyTorch tensors as the checkpoint stores them, by the last part of
            their names, such as "qweight". gpt-oss's are "blocks" and "scales". A list of layers,
            such as q, k and v, is joined along N.
        config: The `quantization_config` of the model's config.json, or Transformers' object.
        dtype: The type of the inputs, bf16 or f16. The default is that of the scales, or else bf16.
            Scales of another type are rounded to it.

    Raises:
        InputError: The variant is not supported, or the tensors do not fit the config.

    Example:
        >>> names = "qweight", "qzeros", "scales"
        >>> w = tiletune.pack({name: state[f"{layer}.{name}"] for name in names}, config)
        >>> y = tiletune.matmul(x, w)
    """
    settings = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(settings, Mapping):
        raise InputError(f"config must be a quantization_config, not {type(config).__name__}")
    read = reader_for(settings)
    layers = _layers(tensors)
    arrays, method = _library_of(layers), str(settings["quant_method"])
    if len(layers) == 1 and getattr(layers[0].get("blocks"), "ndim", 0) == 4:
        return _pack_experts(arrays, layers[0], settings, dtype)
    parts = [read(Tensors(arrays, named, method), settings) for named in layers]
    return _packed(arrays, _joined(arrays, parts), dtype)


def _layers(tensors: object) -> list[dict[str, Array]]:
    layers: Sequence[Any] = tensors if isinstance(tensors, Sequence) else [tensors]
    if not layers or not all(isinstance(each, Mapping) and each for each in layers):
        raise InputError(
            "tensors must be a dict of one layer's tensors by name, or a list of those"
        )
    return [{name: _detached(x) for name, x in each.items() if x is not None} for each in layers]


def _detached(array: Array) -> Array:
    """Packing has no gradient, though a parameter may ask for one."""
    return array.detach() if hasattr(array, "detach") else array


def _library_of(layers: Sequence[Named]) -> Arrays:
    every = [(name, array) for named in layers for name, array in named.items()]
    libraries = {arrays_of(array, name) for name, array in every}
    if len(libraries) != 1:
        raise InputError("the tensors must all be CuPy's, or all PyTorch's")
    # compressed-tensors leaves the shape on the host.
    if len({str(array.device) for name, array in every if name != "weight_shape"}) > 1:
        raise InputError("the tensors must all be on one device")
    return libraries.pop()


def _pack_experts(arrays: Arrays, named: Named, settings: Any, dtype: Any) -> PackedWeights:
    """One at a time, since unpacked codes take several times the memory."""
    experts = len(named["blocks"])
    Tensors(arrays, named, "mxfp4").get("scales", ("uint8",), experts, None, None)
    data = None
    for expert in range(experts):
        one = pack(
            {name: named[name][expert] for name in ("blocks", "scales")}, settings, dtype=dtype
        )
        if data is None:
            data = zeros(arrays, one.data, (experts, *one.data.shape))
        data[expert] = one.data
    return replace(one, data=data)


def _joined(arrays: Arrays, parts: Sequence[Quantized]) -> Quantized:
    first = parts[0]

    def form(part: Quantized) -> tuple[object, ...]:
        absent = part.zero_points is None, part.groups is None
        return part.weights, part.group_size, part.codes.shape[1], part.scales.dtype, *absent

    for part in parts[1:]:
        if form(part) != form(first):
            raise InputError("layers can be joined only if they have the same K and format")
        if first.groups is not None and not bool((part.groups == first.groups).all()):
            raise InputError("layers can be joined only if they have the same activation order")
    names = ("codes", "scales") if first.zero_points is None else ("codes", "scales", "zero_points")
    rows = {name: joined(arrays, [getattr(part, name) for part in parts]) for name in names}
    return first._replace(**rows)


def _packed(arrays: Arrays, matrix: Quantized, dtype: Any) -> PackedWeights:
    of_scales = arrays.view(matrix.scales).dtype
    usual = of_scales if of_scales in _LARGEST_SCALES else "bf16"
    operation = MixedInput.parse(
        dtype=usual
        if dtype is None
        else parse_dtype(getattr(dtype, "__name__", dtype), _LARGEST_SCALES),
        weights=matrix.weights,
        group_size=matrix.group_size,
        zero_points=matrix.zero_points is not None,
    )
    if obstacle := operation.layout.obstacle:
        refuse(f"{obstacle}, only a whole row, 32, 64 or a multiple of 128")
    order = _order(arrays, matrix)
    unpacked = Unpacked(
        matrix.codes if order is None else matrix.codes[:, order],
        _scale_bytes(arrays, matrix.scales, operation),
        None if matrix.zero_points is None else matrix.zero_points[..., None],
    )
    data = operation.layout.pack(unpacked, partial(zeros, arrays, matrix.codes))
    n, k = matrix.codes.shape
    return PackedWeights(data, n, k, operation, order)


def _scale_bytes(arrays: Arrays, scales: Array, operation: MixedInput) -> Array:
    inputs = DTYPE_NAMES[operation.dtype]
    if operation.weights == "mxfp4":
        if (largest := int(scales.max())) > (limit := _LARGEST_EXPONENTS[operation.dtype]):
            value = "NaN" if largest == 255 else f"2^{largest - 127}"
            refuse(f"an MXFP4 scale of {value} with {inputs} inputs, only up to 2^{limit - 127}")
        return scales[..., None]
    sizes, most = abs(converted(arrays, scales, "f32")), _LARGEST_SCALES[operation.dtype]
    if not bool((sizes <= most).all()):
        refuse(f"a scale that is NaN or over {most:,.0f} with {inputs} inputs")
    return reinterpreted(arrays, converted(arrays, scales, operation.dtype)[..., None], "uint8")


def _order(arrays: Arrays, matrix: Quantized) -> Array:
    """The columns sorted by their groups, or None if they are so already."""
    if matrix.groups is None:
        return None
    k = len(matrix.groups)
    columns = (zeros(arrays, matrix.groups, (k,), "int64") + 1).cumsum(0) - 1
    in_order = columns // (matrix.group_size or k)
    if bool((matrix.groups == in_order).all()):
        return None
    order = matrix.groups.argsort()
    if not bool((matrix.groups[order] == in_order).all()):
        refuse("an activation order whose groups differ in size, as one split along K has")
    return order
