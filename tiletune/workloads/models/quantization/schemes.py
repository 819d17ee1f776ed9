"""What one scheme of a quantization config means for the layers that it applies to."""

from typing import Any

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.workloads.cells import whole_number
from tiletune.workloads.models.quantization.storage import Storage, four_bit, plain

Table = dict[str, Any]

_E4M3 = {"num_bits": 8, "type": "float"}
_QUARK_TYPES = {
    "fp8_e4m3": _E4M3,
    "fp4": {"num_bits": 4, "type": "float"},
    "int4": {"num_bits": 4, "type": "int"},
    "uint4": {"num_bits": 4, "type": "int"},
    "int8": {"num_bits": 8, "type": "int"},
}
_WEIGHT_BLOCK = (SCALE_BLOCK, SCALE_BLOCK)
_INPUT_BLOCK = (1, SCALE_BLOCK)
# FP8 methods whose name gives the granularity of the weight scales. Engines quantize the inputs of
# all of them, even of ModelOpt's "weight only".
_FP8_METHODS: dict[str, str | tuple[int, int]] = {
    "fbgemm_fp8": "row",
    "fp8_per_channel_per_token": "row",
    "fp8_block_scales": _WEIGHT_BLOCK,
    "fp8_pb_wo": _WEIGHT_BLOCK,
    "mxfp8": (1, 32),
}
_INT_METHODS = ("awq", "gptq", "auto-round", "auto_round", "marlin", "moe_wna16")


def read_scheme(scheme: Table, dtype: str) -> Storage:
    """`scheme` is the whole config, overlaid with what it says of one group of layers."""
    method = str(scheme.get("quant_algo") or scheme.get("quant_method") or "quantized").lower()
    weights, inputs = _tensors(scheme)
    if weights and method not in _FP8_METHODS:
        is_fp8 = all(_E4M3.items() <= tensor.items() for tensor in (weights, inputs))
    else:
        is_fp8 = "fp8" in method and "4" not in method and scheme.get("fmt", "e4m3") == "e4m3"
    if is_fp8:
        return _fp8(scheme, method, weights, inputs)
    bits = _bits(scheme, method, weights)
    if bits >= 16:
        return plain(dtype)
    if bits == 4 and (storage := _four_bit(scheme, method, weights, dtype)):
        is_narrow = "w4a8" in method or method == "nvfp4" or inputs.get("num_bits") in (4, 8)
        caveat = (
            f"The model also quantizes the inputs of its {storage.weights} layers. They are listed "
            f"with {storage.dtype} inputs."
        )
        return storage._replace(caveat=caveat) if is_narrow else storage
    name = f"{bits}-bit {method:.40}" if bits else f"{method:.40}"
    return Storage(dtype, bits or 8, unsupported=name)


def _tensors(scheme: Table) -> tuple[Table, Table]:
    """How the weights and the inputs are quantized, in compressed-tensors' terms."""
    if "weight" in scheme:
        return _from_quark(scheme["weight"]), _from_quark(scheme.get("input_tensors"))
    return table(scheme.get("weights")), table(scheme.get("input_activations"))


def _from_quark(value: object) -> Table:
    if not (tensor := table(value)):
        return {}
    return {
        **_QUARK_TYPES.get(str(tensor.get("dtype")), {}),
        "strategy": str(tensor.get("qscheme") or "").removeprefix("per_"),
        "group_size": tensor.get("group_size"),
        "block_structure": tensor.get("block_size"),
        "symmetric": tensor.get("symmetric"),
    }


def _bits(scheme: Table, method: str, weights: Table) -> int:
    """0 if the scheme does not say."""
    if scheme.get("load_in_4bit") or any(mark in method for mark in ("fp4", "int4", "w4")):
        return 4
    if scheme.get("load_in_8bit") or "8" in method:
        return 8
    stated = weights.get("num_bits") or scheme.get("bits") or scheme.get("w_bit")
    if isinstance(stated, int) and stated > 0:
        return stated
    return 4 if method == "awq" else 0


def _four_bit(scheme: Table, method: str, weights: Table, dtype: str) -> Storage | None:
    stated = (weights or scheme).get("group_size", scheme.get("q_group_size", 128))
    # A whole row is written as -1 or as null.
    group_size = 0 if stated in (None, -1) else whole_number("group_size", stated)
    is_float = weights.get("type") == "float"
    if "nvfp4" in method or (is_float and group_size == 16):
        return four_bit(dtype, "nvfp4")
    if "mxfp4" in method or (is_float and group_size == 32):
        return four_bit(dtype, "mxfp4")
    if weights.get("type") == "int":
        is_per_channel = weights.get("strategy") == "channel"
        has_zero_points = weights.get("symmetric") is False
        return four_bit(dtype, "int4", 0 if is_per_channel else group_size, has_zero_points)
    if method in _INT_METHODS or method.endswith("_awq"):
        by_default = method == "awq" or scheme.get("sym") is False
        has_zero_points = bool(scheme.get("zero_point", scheme.get("has_zero_point", by_default)))
        return four_bit(dtype, "int4", group_size, has_zero_points)
    return None


def _fp8(scheme: Table, method: str, weights: Table, inputs: Table) -> Storage:
    if block := scheme.get("weight_block_size"):
        weights = {"strategy": "block", "block_structure": block}
    of_weights, of_inputs = _granularity(weights), _granularity(inputs)
    if of_weights == "tensor":
        of_weights = _FP8_METHODS.get(method, of_weights)
    granularities = {of_weights, of_inputs} - {"tensor"}
    if not granularities:
        return plain("e4m3")
    # A per-tensor scale can be repeated to make per-token or per-channel scales.
    if granularities == {"row"}:
        return plain("e4m3", "row_scales")
    if of_weights == _WEIGHT_BLOCK and of_inputs in ("tensor", "row", _INPUT_BLOCK):
        return plain("e4m3", "block_scales")
    names = (g if isinstance(g, str) else f"block of {g[0]}x{g[1]}" for g in granularities)
    return plain("e4m3")._replace(
        block=(1, 1) if isinstance(of_weights, str) else of_weights,
        caveat=f"The model's FP8 has a scale for each {' or '.join(sorted(names)):.100}, which "
        "cannot be tuned. It is listed with one scale for each tensor: --dtype e4m3 --epilogue "
        "block_scales gives blocks of 128x128.",
    )


def _granularity(tensor: Table) -> str | tuple[int, int]:
    """The elements that share one scale: "tensor", "row", or the rows and columns of a block."""
    size = tensor.get("group_size")
    strategy = str(tensor.get("strategy") or ("group" if size else "tensor"))
    if strategy in ("channel", "token"):
        return "row"
    if strategy != "block" and "group" not in strategy:
        return strategy
    block = tensor.get("block_structure") if strategy == "block" else [1, size]
    # Older checkpoints have "128x128" in place of a list.
    extents = block if isinstance(block, list) else str(block).split("x")
    rows, columns = (whole_number("a scale block's size", x) or 1 for x in [*extents, None][:2])
    return rows, columns


def table(value: object) -> Table:
    return value if isinstance(value, dict) else {}
