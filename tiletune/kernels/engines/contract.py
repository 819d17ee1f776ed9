"""What an engine's kernel must compute. Each GEMM has its own input, so each is checked alone."""

from functools import partial
from typing import Any

from tiletune.kernels.engines.engine import ExpertLayer
from tiletune.kernels.user.definition import Reference
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.problem import Problem


def reference_for(layer: ExpertLayer) -> Reference:
    """m is the tokens, n one expert's width and k the hidden size. Routing is uniform."""
    experts, top_k, dtype = layer.experts, layer.top_k, layer.dtype
    out_dtype = "bf16" if layer.block_shape else dtype

    def choose(m: int, rng: Any) -> Any:
        return rng.random((m, experts)).argsort(axis=1)[:, :top_k]

    inputs: dict[str, Any] = {
        "x": (dtype, lambda m, k: (m, k)),
        "w13": (dtype, lambda n, k: (experts, 2 * n, k)),
        "activated": (dtype, lambda m, n: (m * top_k, n)),
        "w2": (dtype, lambda n, k: (experts, k, n)),
        "ids": ("i32", lambda m: (m, top_k), choose),
        "weights": ("f32", lambda m: (m, top_k), lambda m, rng: rng.uniform(0.5, 1, (m, top_k))),
    }
    if layer.block_shape:
        scale_shapes: dict[str, Any] = {
            "x_scale": lambda m, n, k: (m, k // SCALE_BLOCK),
            "w13_scale": lambda m, n, k: (experts, 2 * n // SCALE_BLOCK, k // SCALE_BLOCK),
            "activated_scale": lambda m, n, k: (m * top_k, n // SCALE_BLOCK),
            "w2_scale": lambda m, n, k: (experts, k // SCALE_BLOCK, n // SCALE_BLOCK),
        }
        inputs |= {name: ("f32", shape, _scales(shape)) for name, shape in scale_shapes.items()}
    outputs = {
        "gate_up": (out_dtype, lambda m, n: (m * top_k, 2 * n)),
        "down": (out_dtype, lambda m, k: (m * top_k, k)),
    }
    return Reference(_both_gemms, inputs=inputs, outputs=outputs, library="torch")


def touched_bytes(layer: ExpertLayer, problem: Problem) -> int:
    """The weights of the experts that uniform routing is expected to reach."""
    reached = layer.experts * (1 - (1 - layer.top_k / layer.experts) ** problem.m)
    return int(reached * 3 * layer.width * layer.hidden * ARRAY_TYPES[layer.dtype].bytes)


def _scales(shape: Any) -> Any:
    return lambda m, n, k, rng: rng.uniform(0.5, 2, shape(m, n, k))


def _both_gemms(ids: Any, weights: Any, **arrays: Any) -> tuple[Any, Any]:
    product = partial(_by_expert, ids.flatten(), arrays)
    return product("x", "w13", ids.shape[1]), product("activated", "w2", 1) * weights.view(-1, 1)


def _by_expert(choices: Any, arrays: dict[str, Any], a_name: str, b_name: str, uses: int) -> Any:
    """Each row of a is multiplied by the weights of `uses` experts."""
    a, b = arrays[a_name], arrays[b_name]
    if (b_scale := arrays.get(f"{b_name}_scale")) is not None:
        a = a * arrays[f"{a_name}_scale"].repeat_interleave(SCALE_BLOCK, 1)
    product = a.new_empty(len(choices), b.shape[1])
    counts = choices.bincount(minlength=len(b)).tolist()
    for expert, rows in enumerate(choices.argsort().split(counts)):
        if len(rows):
            weights = b[expert]
            if b_scale is not None:
                scales = b_scale[expert].repeat_interleave(SCALE_BLOCK, 0)
                weights = weights * scales.repeat_interleave(SCALE_BLOCK, 1)
            product[rows] = a[rows // uses] @ weights.T
    return product
