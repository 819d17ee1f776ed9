"""Layers in each 4-bit checkpoint format, of random bits that are the same on every machine.

    python -m tests.support.four_bit

records in four_bit_digests.json what each format's own library dequantises them to. It needs
autoawq, auto-gptq, gptqmodel, compressed-tensors and transformers. The cases with an activation
order in compressed-tensors need its version 0.11, and the MXFP4 one a later version: a run keeps
the digests that it cannot compute.
"""

import hashlib
import json
from collections.abc import Mapping
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from math import ceil, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

DIGESTS = Path(__file__).with_name("four_bit_digests.json")


class Checkpoint(NamedTuple):
    tensors: dict[str, torch.Tensor]
    config: Mapping[str, Any]


def random_bytes(seed, *shape):
    stream = hashlib.shake_256(seed.encode()).digest(prod(shape))
    return torch.frombuffer(bytearray(stream), dtype=torch.uint8).view(shape)


def _words(seed, rows, columns):
    return random_bytes(seed, rows, 4 * columns).view(torch.int32)


def _scales(seed, *shape, dtype=torch.float16):
    return ((random_bytes(seed, *shape).float() - 63.3) / 9000).to(dtype)


def _groups(k, size, is_shuffled):
    order = np.argsort(_words("order", 1, k)[0].numpy(), kind="stable")
    return (torch.tensor(order) if is_shuffled else torch.arange(k)).int() // size


def awq(n, k, size=128):
    groups = 1 if size == -1 else ceil(k / size)
    tensors = {"qweight": _words("codes", k, n // 8), "qzeros": _words("zeros", groups, n // 8)}
    config = {"quant_method": "awq", "bits": 4, "group_size": size, "version": "gemm"}
    return Checkpoint(tensors | {"scales": _scales("scales", groups, n)}, config)


def gptq(n, k, size=128, sym=True, desc_act=False, layout="gptq"):
    span = k if size == -1 else size
    zeros = _words("zeros", ceil(k / span), n // 8)
    if sym:
        zeros[...] = 0x77777777 if layout == "gptq" else 0x88888888 - 2**32
    elif layout == "gptq":
        # Clears the lowest bit of each 15.
        zeros ^= zeros & zeros >> 1 & zeros >> 2 & zeros >> 3 & 0x11111111
    tensors = {"qweight": _words("codes", k // 8, n), "g_idx": _groups(k, span, desc_act)}
    tensors |= {"qzeros": zeros, "scales": _scales("scales", len(zeros), n)}
    config = {"quant_method": "gptq", "bits": 4, "group_size": size, "sym": sym}
    return Checkpoint(tensors, config | {"desc_act": desc_act, "checkpoint_format": layout})


def compressed_config(layout="pack-quantized", **weights):
    scheme = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int"} | weights}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"a": scheme}}


def compressed(n, k, size=128, symmetric=True, actorder=None):
    groups = ceil(k / size) if size else 1
    tensors = {
        "weight_packed": _words("codes", n, ceil(k / 8)),
        "weight_scale": _scales("scales", n, groups, dtype=torch.bfloat16),
        "weight_shape": torch.tensor([n, k]),
    }
    if not symmetric:
        tensors["weight_zero_point"] = _words("zeros", ceil(n / 8), groups)
    if actorder:
        tensors["weight_g_idx"] = _groups(k, size, True)
    weights = {"group_size": size, "symmetric": symmetric, "actorder": actorder}
    return Checkpoint(
        tensors, compressed_config(strategy="group" if size else "channel", **weights)
    )


def gpt_oss(*shape):
    *rows, k = shape
    scales = 116 + random_bytes("scales", *rows, k // 32) % 16
    tensors = {"blocks": random_bytes("codes", *rows, k // 32, 16), "scales": scales}
    return Checkpoint(tensors, {"quant_method": "mxfp4"})


def compressed_mxfp4(n, k):
    blocks, scales = gpt_oss(n, k).tensors.values()
    config = compressed_config(
        "mxfp4-pack-quantized", type="float", strategy="group", group_size=32
    )
    return Checkpoint({"weight_packed": blocks.flatten(1), "weight_scale": scales}, config)


CHECKPOINTS = {
    "awq": lambda: awq(136, 384),
    "awq, 64": lambda: awq(72, 2880, 64),
    "awq, 256": lambda: awq(72, 512, 256),
    "awq, per channel": lambda: awq(72, 200, -1),
    "gptq": lambda: gptq(96, 2880),
    "gptq, zero points": lambda: gptq(96, 2880, 32, sym=False),
    "gptq, per channel": lambda: gptq(96, 320, -1),
    "gptq, activation order": lambda: gptq(96, 2880, desc_act=True),
    "gptq_v2": lambda: gptq(96, 256, layout="gptq_v2"),
    "gptq_v2, zero points": lambda: gptq(96, 2880, 64, False, True, "gptq_v2"),
    "compressed-tensors": lambda: compressed(70, 2880, 32),
    "compressed-tensors, zero points": lambda: compressed(70, 384, symmetric=False),
    "compressed-tensors, per channel": lambda: compressed(70, 203, None, symmetric=False),
    "compressed-tensors, activation order": lambda: compressed(70, 384, actorder="group"),
    "compressed-tensors, mxfp4": lambda: compressed_mxfp4(70, 2880),
    "gpt-oss": lambda: gpt_oss(70, 2880),
    "gpt-oss, experts": lambda: gpt_oss(3, 70, 96),
}


def digest(weights):
    """Of the values, the shape and the type. The sign of a zero does not count."""
    values = (weights.cpu().float() + 0.0).contiguous().numpy()
    heading = f"{weights.dtype} {values.shape}".encode()
    return hashlib.sha256(heading + values.tobytes()).hexdigest()[:32]


def _file_of(package, path):
    """Imports one file, without the rest of its package."""
    spec = spec_from_file_location(path, Path(find_spec(package).origin).parent / path)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def _by_awq(tensors, config):
    size = len(tensors["qweight"]) // len(tensors["scales"])
    dequantize = _file_of("awq", "utils/packing_utils.py").dequantize_gemm
    return dequantize(tensors["qweight"], tensors["qzeros"], tensors["scales"], 4, size).T


def _by_gptq(tensors, config):
    k, n, size = len(tensors["g_idx"]), tensors["qweight"].shape[1], config["group_size"]
    if config["checkpoint_format"] == "gptq":
        kind = _file_of("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py").QuantLinear
        layer = kind(4, size, k, n, False)
    else:
        from gptqmodel.nn_modules.qlinear.torch import TorchLinear

        layer = TorchLinear(4, size, config["sym"], config["desc_act"], k, n)
    layer.load_state_dict(tensors)
    return layer(torch.eye(k, dtype=torch.float16)).T


def _by_compressed_tensors(tensors, config):
    from compressed_tensors import __version__, compressors, quantization

    scheme = config["config_groups"]["a"]
    if ("weight_g_idx" in tensors) != __version__.startswith("0.11"):
        return None
    scheme = quantization.QuantizationScheme(**scheme)
    if "weight_g_idx" in tensors:
        return compressors.PackedQuantizationCompressor().decompress_weight(tensors, scheme.weights)
    compressor = compressors.BaseCompressor.get_value_from_registry(config["format"])
    return compressor.decompress(tensors, scheme)["weight"]


def _by_transformers(tensors, config):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = tensors.values()
    is_one = blocks.ndim == 3
    stacked = (blocks[None], scales[None]) if is_one else (blocks, scales)
    weights = convert_moe_packed_tensors(*stacked).transpose(1, 2)
    return weights[0] if is_one else weights


if __name__ == "__main__":
    makers = {"awq": _by_awq, "gptq": _by_gptq, "mxfp4": _by_transformers}
    makers["compressed-tensors"] = _by_compressed_tensors
    digests = json.loads(DIGESTS.read_text()) if DIGESTS.exists() else {}
    for name, make in CHECKPOINTS.items():
        tensors, config = make()
        if (weights := makers[config["quant_method"]](tensors, config)) is not None:
            digests[name] = digest(weights)
    DIGESTS.write_text(json.dumps(digests, indent=1, sort_keys=True) + "\n")
