"""Checks the arrays of a call of `moe`, and works out its problem."""

from math import ceil, isfinite, prod
from numbers import Real
from typing import Generic, NamedTuple, TypeVar

from tiletune.model.errors import InputError, one_of
from tiletune.model.problems.kinds.dense import SCALE_BLOCK, parse_epilogue
from tiletune.model.problems.kinds.experts import ACTIVATIONS, GATED_ACTIVATIONS, Experts
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import View

T = TypeVar("T")

_FLOATS = ("bf16", "f16", "f32", "float64")


class LayerArrays(NamedTuple, Generic[T]):
    """By their names among a launch's arguments. The last four may be None."""

    x: T
    w13: T
    w2: T
    topk_ids: T
    topk_weights: T
    w13_bias: T | None
    w2_bias: T | None
    w13_scale: T | None
    w2_scale: T | None


def check_activation(activation: str, limit: float) -> None:
    if activation not in ACTIVATIONS:
        one_of("activation", activation, ACTIVATIONS)
        raise InputError(f"write the activation {activation!r} in lower case, with no spaces")
    if isinstance(limit, bool) or not isinstance(limit, Real) or not isfinite(limit) or limit <= 0:
        raise InputError(f"limit must be a number over 0, not {limit!r:.40}")


def layer_problem(views: LayerArrays[View], activation: str) -> Problem:
    x, w13, w2 = views[:3]
    if len(w13.shape) != 3 or len(w2.shape) != 3 or not x.shape or 0 in w2.shape:
        raise InputError(
            "x must be [..., H], w13 [E, 2I, H] and w2 [E, H, I], with no empty weights: they are "
            f"{list(x.shape)}, {list(w13.shape)} and {list(w2.shape)}"
        )
    experts, hidden, width = w2.shape
    rows = width * (2 if activation in GATED_ACTIVATIONS else 1)
    of_w2 = f"w2 of {list(w2.shape)}"
    _check_shape("w13", w13, (experts, rows, hidden), f"{of_w2} and {activation}")
    _check_shape("x", x, (*x.shape[:-1], hidden), of_w2)
    top_k = max(1, views.topk_ids.shape[-1] if views.topk_ids.shape else 1)
    for name in ("topk_ids", "topk_weights"):
        routed = f"x of {list(x.shape)} and top {top_k}"
        _check_shape(name, getattr(views, name), (*x.shape[:-1], top_k), routed)
    for name, view in views._asdict().items():
        if view is not None and view.device != x.device:
            raise InputError(f"x and {name} are on different devices")
    _check_types(views)
    terms = parse_epilogue([_bias_term(views), _scale_term(views)])
    # `parse` would refuse a top_k over the experts, which is right on one GPU of several.
    operation = Experts(
        dtype=w13.dtype, experts=experts, top_k=top_k, activation=activation, epilogue=terms
    )
    return Problem(prod(x.shape[:-1]), width, hidden, operation=operation)


def _check_shape(name: str, view: View, wanted: tuple[int, ...], given: str) -> None:
    if view.shape != wanted:
        raise InputError(f"with {given}, {name} must be {list(wanted)}, not {list(view.shape)}")


def _check_types(views: LayerArrays[View]) -> None:
    x, w13, w2, ids, weights = (each.dtype for each in views[:5] if each is not None)
    if x not in _FLOATS:
        raise InputError(f"x must be bf16, f16 or f32, not {x}: with FP8 weights, moe quantises it")
    if w13 != w2 or w13 not in (x, "e4m3"):
        raise InputError(f"x is {x}, so w13 and w2 must both be {x} or e4m3, not {w13} and {w2}")
    if ids not in ("int32", "int64"):
        raise InputError(f"topk_ids must be int32 or int64, not {ids}")
    if weights not in (x, "f32"):
        raise InputError(f"topk_weights must be f32 or of x's type, not {weights}")


def _bias_term(views: LayerArrays[View]) -> str:
    if views.w13_bias is None and views.w2_bias is None:
        return "none"
    for name, bias, weights in (
        ("w13", views.w13_bias, views.w13),
        ("w2", views.w2_bias, views.w2),
    ):
        if bias is None:
            raise InputError(f"give both biases or neither: {name}_bias is missing")
        _check_shape(f"{name}_bias", bias, weights.shape[:2], f"{name} of {list(weights.shape)}")
        if bias.dtype != views.x.dtype:
            raise InputError(f"x is {views.x.dtype}, and {name}_bias is {bias.dtype}")
    return "bias"


def _scale_term(views: LayerArrays[View]) -> str:
    """It is "none" too for one scale of each matrix."""
    scales = views.w13_scale, views.w2_scale
    if views.w13.dtype != "e4m3":
        if scales != (None, None):
            raise InputError(f"scales are for FP8 weights, and these are {views.w13.dtype}")
        return "none"
    first, second = scales
    if first is None or second is None:
        raise InputError("FP8 weights need w13_scale and w2_scale")
    if {first.dtype, second.dtype} != {"f32"}:
        raise InputError(f"the scales must be float32, not {first.dtype} and {second.dtype}")
    of_w13, of_w2 = _scale_shapes(views.w13), _scale_shapes(views.w2)
    for term in of_w13:
        if first.shape in of_w13[term] and second.shape in of_w2[term]:
            return term
    fitting = (f"{list(of_w13[term][0])} and {list(of_w2[term][0])}" for term in of_w13)
    raise InputError(
        "the scales must be {} (blocks), {} (per-channel), or {} (per-tensor), ".format(*fitting)
        + f"not {list(first.shape)} and {list(second.shape)}"
    )


def _scale_shapes(weights: View) -> dict[str, list[tuple[int, ...]]]:
    experts, rows, columns = weights.shape
    return {
        "block_scales": [(experts, ceil(rows / SCALE_BLOCK), ceil(columns / SCALE_BLOCK))],
        "row_scales": [(experts, rows, 1), (experts, rows)],
        "none": [(experts,), (experts, 1, 1)],
    }
