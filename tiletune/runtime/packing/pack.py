"""The public way to lay out a checkpoint's 4-bit weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.mixed_input import MixedInput, as_mixed_input
from tiletune.model.problems.operation import parse_dtype
from tiletune.model.problems.packed_layout import Unpacked, padded_width
from tiletune.runtime.arrays.interface import DTYPE_NAMES, Array, Arrays
from tiletune.runtime.arrays.libraries import arrays_of
from tiletune.runtime.packing.checkpoints import (
    MXFP4_GROUP,
    Quantized,
    Tensors,
    reader_for,
    refuse,
    settings_of,
)
from tiletune.runtime.packing.conversions import (
    converted,
    from_nibbles,
    joined,
    reinterpreted,
    zeros,
)
from tiletune.runtime.packing.weights import PackedWeights, layer_of

Named = Mapping[str, Array]

# In f16 a larger scale could give an infinite weight. In bf16 it would overflow in unpack.cuh.
_LARGEST_SCALES = {"f16": 2.0**12, "bf16": 2.0**17}
_LARGEST_EXPONENTS = {"f16": 127 + 13, "bf16": 127 + 25}


def pack(
    tensors: Named | Sequence[Named] | Sequence[Sequence[Named]],
    config: Any,
    *,
    dtype: Any = None,
    interleaved: bool = False,
) -> PackedWeights:
    """Lays out a layer's 4-bit weights once, for `matmul`, `linear` and `moe` at every M.

    It takes AWQ, GPTQ, compressed-tensors, and gpt-oss's MXFP4. The result is on the tensors'
    device, and does not refer to them. An expert's gate and up are each padded with zeros to a
    multiple of 64 rows.

    Args:
        tensors: CuPy arrays or PyTorch tensors as the checkpoint stores them, by the last part of
            their names, such as "qweight". gpt-oss's are "blocks" and "scales". A list of layers,
            such as q, k and v, is joined along N. A list of such lists, one for each expert, gives
            weights for `moe`, as do gpt-oss's tensors. A bias is not packed: give it to each call.
        config: The `quantization_config` of the model's config.json, or Transformers' object.
        dtype: The type of the inputs, bf16 or f16. The default is that of the scales, or else bf16.
            Scales of another type are rounded to it.
        interleaved: Whether the rows of the gate and of up alternate, as in gpt-oss's gate_up_proj.
            The gate's are then put first.

    Raises:
        InputError: The variant is not supported, or the tensors do not fit the config.

    Example:
        >>> names = "qweight", "qzeros", "scales"
        >>> w = tiletune.pack({name: state[f"{layer}.{name}"] for name in names}, config)
        >>> y = tiletune.matmul(x, w)
    """
    settings = settings_of(config)
    read = reader_for(settings)
    if not isinstance(interleaved, bool):
        raise InputError(f"interleaved is {interleaved!r:.60}: give True or False")

    def pack_matrix(given: object) -> PackedWeights:
        layers = _layers(given)
        arrays, method = _library_of(layers), str(settings["quant_method"])
        parts = [read(Tensors(arrays, each, method), settings) for each in layers]
        matrix = _joined(arrays, parts)
        if interleaved:
            matrix = _gate_first(arrays, matrix)
        is_pair = len(parts) == 2 and len(parts[0].codes) == len(parts[1].codes)
        if experts and (interleaved or is_pair):
            matrix = _with_padded_halves(arrays, matrix)
        return _packed(arrays, matrix, dtype)

    experts = _experts(tensors)
    return _stacked(map(pack_matrix, experts), len(experts)) if experts else pack_matrix(tensors)


def stored_mxfp4(weights: PackedWeights, pairs: int | None) -> Named:
    """The tensors in which gpt-oss stores one matrix. It undoes `pack`.

    `pairs` counts the interleaved rows of the gate and of up, if it had such.
    """
    arrays, (n, k, operation) = arrays_of(weights.data), layer_of(weights)
    layout = as_mixed_input(operation).layout
    codes, scales, _ = layout.unpack(weights.data, n, k, partial(zeros, arrays, weights.data))
    blocks = from_nibbles(arrays, codes, "uint8").reshape(n, -1, MXFP4_GROUP // 2)
    rows = [row // 2 + row % 2 * (n // 2) for row in range(2 * pairs)] if pairs else slice(None)
    return {"blocks": blocks[rows], "scales": converted(arrays, scales[rows, :, 0], "uint8")}


def _experts(tensors: Any) -> Sequence[object]:
    """Each expert's tensors. Empty if these are of one matrix."""
    if isinstance(tensors, Mapping) and getattr(tensors.get("blocks"), "ndim", 0) == 4:
        (named,) = _layers(tensors)
        blocks = named["blocks"]
        scales = Tensors(_library_of([named]), named, "mxfp4").get(
            "scales", ("uint8",), len(blocks), None, None
        )
        return [{"blocks": each, "scales": own} for each, own in zip(blocks, scales, strict=True)]
    is_nested = isinstance(tensors, list | tuple) and all(
        isinstance(x, list | tuple) for x in tensors
    )
    return tensors if is_nested else []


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


def _stacked(experts: Iterator[PackedWeights], count: int) -> PackedWeights:
    """They are packed one at a time, since unpacked codes take several times the memory."""
    first = next(experts)
    data = zeros(arrays_of(first.data), first.data, (count, *first.data.shape))
    for place, expert in enumerate(chain([first], experts)):
        if expert.order is not None:
            refuse("experts with an activation order")
        if layer_of(expert) != layer_of(first):
            raise InputError(
                f"expert {place} is {layer_of(expert)}, and the first {layer_of(first)}"
            )
        data[place] = expert.data
    return replace(first, data=data)


def _gate_first(arrays: Arrays, matrix: Quantized) -> Quantized:
    if len(matrix.codes) % 2:
        raise InputError(f"interleaved needs an even N, not {len(matrix.codes):,}")
    rows = {name: getattr(matrix, name) for name in _row_fields(matrix)}
    return matrix._replace(**{name: joined(arrays, [x[::2], x[1::2]]) for name, x in rows.items()})


def _with_padded_halves(arrays: Arrays, matrix: Quantized) -> Quantized:
    """The added rows have zero codes and zero scales."""
    half = len(matrix.codes) // 2
    if (width := padded_width(half)) == half:
        return matrix

    def padded(rows: Array) -> Array:
        whole = zeros(arrays, rows, (2 * width, *rows.shape[1:]), arrays.view(rows).dtype)
        whole[:half], whole[width : width + half] = rows[:half], rows[half:]
        return whole

    return matrix._replace(**{name: padded(getattr(matrix, name)) for name in _row_fields(matrix)})


def _row_fields(matrix: Quantized) -> tuple[str, ...]:
    return ("codes", "scales") if matrix.zero_points is None else ("codes", "scales", "zero_points")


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
    names = _row_fields(first)
    rows = {name: joined(arrays, [getattr(part, name) for part in parts]) for name in names}
    return first._replace(**rows)


def _packed(arrays: Arrays, matrix: Quantized, dtype: Any) -> PackedWeights:
    of_scales = arrays.view(matrix.scales).dtype
    if dtype is None:
        dtype = of_scales if of_scales in _LARGEST_SCALES else "bf16"
    operation = MixedInput.parse(
        dtype=parse_dtype(getattr(dtype, "__name__", dtype), _LARGEST_SCALES),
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
