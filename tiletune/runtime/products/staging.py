"""Copies the operands whose layout in memory is not the one that the kernel reads."""

from collections.abc import Callable
from functools import partial
from math import prod

from tiletune.model.problems.kinds.dense import as_dense
from tiletune.model.problems.problem import Problem
from tiletune.runtime.arrays.interface import Array, Arrays, View
from tiletune.runtime.products.operands import Views

# Turns an operand into an array with the layout that the kernel reads.
Stage = Callable[[Array], Array]


def stages_for(
    arrays: Arrays, views: Views, problem: Problem, scale_shapes: tuple[tuple[int, int], ...]
) -> list[Stage | None]:
    """The copy, if any, for x, w, the bias and the two scales. The sizes may be padded."""
    operation, tokens = as_dense(problem.operation), prod(views.x.shape[:-1])
    copy = partial(copied, arrays)
    is_x_ready = views.x.is_dense or operation.a_major == "m"
    stages: list[Stage | None] = [
        None if is_x_ready else copy,
        None if views.w.is_dense or operation.b_major == "n" else copy,
        None if not views.bias or views.bias.is_dense else copy,
        None,
        None,
    ]
    if problem.m > tokens:
        stages[0] = lambda x: _padded(arrays, _as_matrix(arrays, x), (problem.m, problem.k))
    if not views.x_scale or not views.w_scale:
        return stages
    of_x, of_w = scale_shapes
    if operation.scales == "block":
        if not (views.x_scale.is_transposed and problem.m == tokens):
            stages[3] = lambda scales: _padded(arrays, _as_matrix(arrays, scales).T, of_x)
        if not (views.w_scale.is_dense and views.w_scale.shape == of_w):
            stages[4] = lambda scales: _padded(arrays, scales, of_w)
    else:
        stages[3:] = (
            _broadcasting(arrays, views.x_scale, of_x),
            _broadcasting(arrays, views.w_scale, of_w),
        )
    return stages


def copied(arrays: Arrays, array: Array) -> Array:
    copy = arrays.scratch(array, array.shape, array.dtype)
    copy[...] = array
    return copy


def realigned(arrays: Arrays, array: Array) -> Array:
    """A copy with the same layout, at an address that is aligned for TMA."""
    return copied(arrays, array if arrays.view(array).is_dense else array.T)


def _as_matrix(arrays: Arrays, array: Array) -> Array:
    dense = array if array.ndim == 2 or arrays.view(array).is_dense else copied(arrays, array)
    return dense if dense.ndim == 2 else dense.reshape(-1, array.shape[-1])


def _padded(arrays: Arrays, matrix: Array, shape: tuple[int, int]) -> Array:
    """The padding is uninitialised. It is never read, or only into rows that are discarded."""
    copy = arrays.scratch(matrix, shape, matrix.dtype)
    copy[: matrix.shape[0], : matrix.shape[1]] = matrix
    return copy


def _broadcasting(arrays: Arrays, view: View, shape: tuple[int, int]) -> Stage | None:
    """Broadcasts a per-tensor scale to every row, where the kernel wants one for each."""
    if prod(view.shape) == prod(shape):
        return None if view.is_dense else partial(copied, arrays)

    def broadcast(scale: Array) -> Array:
        scales = arrays.scratch(scale, shape, scale.dtype)
        scales[...] = scale.reshape(1, 1)
        return scales

    return broadcast
