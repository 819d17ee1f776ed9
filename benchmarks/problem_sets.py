"""The problems that the benchmarks tune, in sets that are each reported apart."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tiletune.model.problems.problem import Variant

# N and K of an 8B Llama's projections: QKV, output, gate-up, down and vocabulary.
_LLAMA_LAYERS = ("6144x4096", "4096x4096", "28672x4096", "4096x14336", "128256x4096")
_GATE_UP = ("16x28672x4096", "4096x28672x4096")
# The set of the sizes that token_range draws. `tiletune tune --tokens` tunes for those.
TOKEN_RANGE_SET = "token-range"


class Size(NamedTuple):
    shape: str
    variant: Variant
    trials: int


def sizes(shapes: Iterable[str], trials: int, **variant: str | int) -> list[Size]:
    return [Size(shape, variant, trials) for shape in shapes]


def _suite() -> list[str]:
    with Path(__file__).with_name("suite.csv").open(newline="") as file:
        return ["{m}x{n}x{k}".format(**row) for row in csv.DictReader(file)]


def _llama(*tokens: int) -> list[str]:
    return [f"{m}x{layer}" for m in tokens for layer in _LLAMA_LAYERS]


_VARIANTS: tuple[Variant, ...] = (
    {"a_major": "m"},
    {"b_major": "n"},
    {"a_major": "m", "b_major": "n"},
    {"dtype": "e4m3"},
    {"dtype": "tf32"},
)
_BLOCK_SCALED = (
    *("16x6144x4096", "16x4096x14336", "128x7168x2048"),
    *("1024x6144x4096", "4096x4096x4096", "4096x7168x16384"),
)
_OTHER_SHAPES = (
    *("64x10240x8192", "256x4096x12288", "512x24576x4096"),
    *("1024x8192x3584", "2048x5120x1280", "4096x768x3072"),
)
_INT4: Variant = {"kind": "mixed_input", "weights": "int4", "group_size": 128}
# QKV, down and gate-up of an 8B Llama, and of Qwen3-32B.
_INT4_LAYERS = ("6144x4096", "4096x14336", "28672x4096")
_OTHER_INT4_LAYERS = ("10240x5120", "5120x25600", "51200x5120")
_GPT_OSS: Variant = {
    **{"kind": "experts", "experts": 32, "top_k": 4},
    **{"weights": "mxfp4", "activation": "swiglu_oai", "epilogue": "bias"},
}


def _at(layers: Iterable[str], *tokens: int) -> list[str]:
    return [f"{m}x{layer}" for layer in layers for m in tokens]


SETS: dict[str, list[Size]] = {
    "suite": sizes(_suite(), 128),
    # No tile both divides these and fills the GPU.
    "few-tiles": sizes(("768x768x3072", "1280x1280x5120", "512x512x16384"), 128),
    "variants": [Size("4096x4096x4096", variant, 32) for variant in _VARIANTS],
    "others": sizes(_OTHER_SHAPES, 128),
    "block": sizes(_BLOCK_SCALED, 96, dtype="e4m3", epilogue="block_scales"),
    "fast-accum": sizes(_llama(4096), 40, dtype="e4m3", epilogue="row_scales+fast_accum"),
    "tensor": sizes(_llama(16, 4096), 40, dtype="e4m3"),
    "row": sizes(_llama(16, 4096), 40, dtype="e4m3", epilogue="row_scales"),
    "gate": sizes(_GATE_UP, 64, epilogue="swiglu"),
    "gate-f16": sizes(_GATE_UP, 64, dtype="f16", epilogue="swiglu"),
    "gate-fp8": sizes(_GATE_UP, 64, dtype="e4m3", epilogue="row_scales+swiglu"),
    "int4-decode": sizes(_at(_INT4_LAYERS, 1, 16), 96, **_INT4),
    "int4-prefill": sizes(_at(_INT4_LAYERS, 128, 1024, 4096), 48, **_INT4),
    "int4-others": sizes(_at(_OTHER_INT4_LAYERS, 1, 16), 96, **_INT4),
    "gpt-oss": sizes(_at(["2880x2880"], 1, 16, 128), 32, **_GPT_OSS),
}


def named(names: Iterable[str]) -> dict[str, list[Size]]:
    """The sets of these names. Any that are MxNxK make up one more, in bf16."""
    chosen: dict[str, list[Size]] = {}
    for name in dict.fromkeys(names):
        if name in SETS:
            chosen[name] = SETS[name]
        elif name[:1].isdigit():
            chosen.setdefault("given", []).extend(sizes([name], 128))
        else:
            raise SystemExit(f"{name!r} is neither MxNxK nor one of {', '.join(SETS)}")
    return chosen
