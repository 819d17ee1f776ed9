"""The expert layers that the benchmarks tune and time, and whose results are shipped."""

from tiletune.kernels.engines.engine import ExpertLayer
from tiletune.model.problems.problem import Variant

MODELS = {
    "qwen": ExpertLayer(128, 8, 768, 2048, "bf16"),
    # One of two GPUs.
    "mixtral": ExpertLayer(8, 2, 7168, 4096, "bf16"),
    "qwen-fp8": ExpertLayer(128, 8, 768, 2048, "e4m3"),
    # One of eight GPUs.
    "deepseek-fp8": ExpertLayer(256, 8, 256, 7168, "e4m3"),
}


def model_name(text: str) -> str:
    """For argparse, whose `choices` refuse an empty list in some versions of Python."""
    if text not in MODELS:
        raise SystemExit(f"{text!r} is not one of {', '.join(MODELS)}")
    return text


def shape_of(layer: ExpertLayer, tokens: int | str) -> str:
    return f"{tokens}x{layer.width}x{layer.hidden}"


def variant_of(layer: ExpertLayer) -> Variant:
    counts = {"experts": layer.experts, "top_k": layer.top_k}
    scales = {"epilogue": "block_scales"} if layer.block_shape else {}
    return {"kind": "experts", **counts, "dtype": layer.dtype, **scales}
