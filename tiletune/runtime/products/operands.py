"""Derives the problem from a call's arrays, or says what is wrong with them."""

from math import prod
from typing import NamedTuple

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import (
    GATE_TERMS,
    SCALE_BLOCK,
    Dense,
    as_dense,
    parse_epilogue,
)
from tiletune.model.problems.kinds.mixed_input import as_mixed_input
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.operation import OUTPUT_DTYPES
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import DTYPE_NAMES, View

# The epilogue terms that a call's keywords ask for.
Terms = tuple[str, ...]

_FLOATING_POINT = (*OUTPUT_DTYPES, "f32", "float64")


class Views(NamedTuple):
    x: View
    w: View
    bias: View | None
    x_scale: View | None
    w_scale: View | None
    out: View | None

    def out_shape(self, problem: Problem) -> tuple[int, ...]:
        return *self.x.shape[:-1], problem.n // 2 if as_dense(problem.operation).gate else problem.n


def terms_of(activation: str | None, fast_accum: bool) -> Terms:
    if activation is not None and (not isinstance(activation, str) or activation not in GATE_TERMS):
        raise InputError(f"activation is {activation!r:.60}: give {', '.join(GATE_TERMS)} or None")
    if not isinstance(fast_accum, bool):
        raise InputError(f"fast_accum is {fast_accum!r:.60}: give True or False")
    gate = () if activation is None else (activation,)
    return ("fast_accum", *gate) if fast_accum else gate


def as_dequantized(views: Views, packed: Layer) -> Views:
    """The call with the matrix that packed weights stand for, in place of their data."""
    if views.x_scale or views.w_scale:
        raise InputError("x_scale and w_scale are for FP8: packed weights hold their own scales")
    w = dequantized_view("w", views.w, packed, views.x)
    if len(w.shape) > 2:
        raise InputError(f"w has the weights of {w.shape[0]:,} experts: give one, as in w[0]")
    return views._replace(w=w)


def dequantized_view(name: str, data: View, packed: Layer, x: View) -> View:
    """That of the matrix, or of the experts' matrices, that packed data stands for."""
    (n, k, _), operation = packed, as_mixed_input(packed.operation)
    shape, experts = operation.layout.shape(n, k), data.shape[:-3]
    if (data.shape[-3:], data.dtype, data.is_dense) != (shape, "uint8", True) or len(experts) > 1:
        raise InputError(f"the data of {packed} must be a contiguous {[*shape]} of uint8")
    if x.dtype != operation.dtype:
        raise InputError(
            f"x is {_name(x.dtype)}, and {name} was packed for {_name(operation.dtype)}: see the "
            "dtype of tiletune.pack"
        )
    strides = (n * k, k, 1) if experts else (k, 1)
    return View((*experts, n, k), strides, operation.dtype, data.device)


def problem_of(views: Views, allows_tf32: bool, asked: Terms = ()) -> Problem:
    """An operand that is neither contiguous nor transposed counts as K-major, like its copy."""
    x, w = views.x, views.w
    if len(w.shape) != 2 or x.shape[-1:] != w.shape[1:]:
        raise InputError(f"x must be [..., K] and w [N, K], not {[*x.shape]} and {[*w.shape]}")
    for name, view in views._asdict().items():
        if view and view.device != x.device:
            raise InputError(f"{name} is on {_place(view)}, and x is on {_place(x)}")
    if x.dtype != w.dtype:
        raise InputError(f"x is {_name(x.dtype)}, and w is {_name(w.dtype)}")
    m, (n, k) = prod(x.shape[:-1]), w.shape
    scales = _scale_terms(views, m)
    dtype = "e4m3" if scales is not None else x.dtype
    dtype = "tf32" if dtype == "f32" and allows_tf32 else dtype
    out_dtype = OUTPUT_DTYPES.get(dtype, dtype)
    _require("bias", views.bias, (n,), out_dtype)
    if views.out and not views.out.is_dense:
        raise InputError("out must be contiguous")
    # FP8 MMAs take only K-major operands, and copying the weights would cost more than the GEMM.
    if scales is not None and not w.is_dense:
        raise InputError("in FP8, w must be a contiguous [N, K]")
    a_major, b_major = (
        other if view.is_transposed and not view.is_dense and scales is None else "k"
        for view, other in ((x, "m"), (w, "n"))
    )
    if "fast_accum" in asked and scales is None:
        raise InputError(f"fast_accum is for FP8, and x is {_name(x.dtype)}")
    if asked and dtype not in _FLOATING_POINT:
        raise InputError(f"{asked[-1]} is for real floating-point types, and x is {_name(x.dtype)}")
    epilogue = parse_epilogue([*(scales or ()), "bias" if views.bias else "none", *asked])
    operation = Dense(
        dtype=dtype, out_dtype=out_dtype, a_major=a_major, b_major=b_major, epilogue=epilogue
    )
    problem = Problem(m, n, k, operation=operation)
    operation.check_sizes(problem)
    _require("out", views.out, views.out_shape(problem), out_dtype)
    return problem


def _scale_terms(views: Views, m: int) -> tuple[str, ...] | None:
    """The epilogue terms for an FP8 call's scales, or None. CuPy passes FP8 as uint8."""
    x, (n, k), x_scale, w_scale = views.x, views.w.shape, views.x_scale, views.w_scale
    if not x_scale and not w_scale and x.dtype != "e4m3":
        return None
    if x.dtype not in ("e4m3", "uint8"):
        raise InputError(f"scales are for float8_e4m3fn, and x is {_name(x.dtype)}")
    if not x_scale or not w_scale:
        raise InputError("FP8 needs both x_scale and w_scale")
    if {x_scale.dtype, w_scale.dtype} != {"f32"}:
        raise InputError("x_scale and w_scale must be float32")
    if prod(x_scale.shape) == prod(w_scale.shape) == 1:
        return ()
    k_blocks, n_blocks = -(-k // SCALE_BLOCK), -(-n // SCALE_BLOCK)
    tokens = (x.shape[:-1], (m,))
    of_x, of_w = x_scale.shape, w_scale.shape
    if of_w == (n_blocks, k_blocks) and of_x in [(*each, k_blocks) for each in tokens]:
        return ("block_scales",)
    is_per_token = of_x in [*tokens, *((*each, 1) for each in tokens)] or prod(of_x) == 1
    if is_per_token and (of_w in ((n,), (n, 1), (1, n)) or prod(of_w) == 1):
        return ("row_scales",)
    raise InputError(
        f"x_scale is {[*of_x]} and w_scale is {[*of_w]}: give one scale each, or [{m}, 1] and "
        f"[{n}, 1] for rows, or [{m}, {k_blocks}] and [{n_blocks}, {k_blocks}] for blocks"
    )


def _require(name: str, view: View | None, shape: tuple[int, ...], dtype: str) -> None:
    if view and (view.shape, view.dtype) != (shape, dtype):
        raise InputError(
            f"{name} must be {[*shape]} of {_name(dtype)}, "
            f"not {[*view.shape]} of {_name(view.dtype)}"
        )


def _name(dtype: str) -> str:
    return DTYPE_NAMES.get(dtype, dtype)


def _place(view: View) -> str:
    return "no GPU" if view.device is None else f"GPU {view.device}"
