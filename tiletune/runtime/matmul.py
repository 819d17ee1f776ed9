"""The public way to run the best known kernel."""

from tiletune.model.errors import InputError
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.decisions import decision_for
from tiletune.runtime.operands import terms_of
from tiletune.runtime.planner import Choice, unfused_choice

_libraries: dict[type, Arrays] = {}


def matmul(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    x_scale: Array = None,
    w_scale: Array = None,
    out: Array = None,
    activation: str | None = None,
    fast_accum: bool = False,
) -> Array:
    """Computes `x @ w.T + bias` on the current stream, with the fastest measured kernel.

    It takes CuPy arrays or PyTorch tensors. Where no kernel was measured to be faster, cuBLAS runs.

    Args:
        x: The input, [..., K].
        w: The weights, [N, K].
        bias: An optional [N].
        x_scale: For FP8, float32 scales of `x`: one (per-tensor), [M, 1] (per-token), or [M, K/128]
            (blocks).
        w_scale: For FP8, float32 scales of `w`: one, [N, 1] (per-channel), or [N/128, K/128].
        out: A contiguous array for the result. It must not overlap an input.
        activation: For a gate-up projection, "swiglu", "geglu" or "geglu_tanh". `w` then holds the
            gate's N/2 rows and then the up projection's, and the result is `act(gate) * up`.
        fast_accum: For FP8 without block scales, allows accumulation in the MMA's own 14 bits or
            so, with no promotion to fp32.

    Returns:
        The product, [..., N], or with an activation [..., N/2]. FP8 inputs give bf16.
    """
    arrays = _libraries.get(type(x)) or _register_library(x)
    if arrays.is_traced(x, w, out, bias, x_scale, w_scale):
        if out is not None:
            raise InputError("out cannot be given where a gradient or a compiled graph is wanted")
        from tiletune.runtime.integrations.pytorch import linear

        return linear(
            x,
            w,
            bias,
            x_scale=x_scale,
            w_scale=w_scale,
            activation=activation,
            fast_accum=fast_accum,
        )
    terms = () if activation is None and fast_accum is False else terms_of(activation, fast_accum)
    decision = decision_for(arrays, x, w, bias, x_scale, w_scale, out, terms)
    if out is not None:
        arrays.note_change(out)
    return decision.plan.run(x, w, bias, x_scale, w_scale, out)


def which_kernel(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    x_scale: Array = None,
    w_scale: Array = None,
    activation: str | None = None,
    fast_accum: bool = False,
) -> Choice:
    """Says what `matmul` and `linear` would run for these arguments, and why. It launches nothing.

    Args:
        x: The input, [..., K].
        w: The weights, [N, K].
        bias: An optional [N].
        x_scale: For FP8, the scales of `x`, as for `matmul`.
        w_scale: For FP8, the scales of `w`, as for `matmul`.
        activation: A gated activation, as for `matmul`.
        fast_accum: For FP8, allows fast accumulation, as for `matmul`.
    """
    arrays, given = arrays_of(x), (x, w, bias, x_scale, w_scale, None)
    choice = decision_for(arrays, *given, terms_of(activation, fast_accum)).choice
    if activation and x_scale is None and arrays.wants_gradient(x, w, bias):
        return unfused_choice(decision_for(arrays, *given, ()).choice, "autograd needs the product")
    return choice


def _register_library(x: Array) -> Arrays:
    arrays = _libraries[type(x)] = arrays_of(x)
    return arrays


def arrays_of(x: Array) -> Arrays:
    for kind in type(x).__mro__:
        library = kind.__module__.partition(".")[0]
        if library == "torch":
            from tiletune.runtime.arrays import torch_arrays

            return torch_arrays
        if library == "cupy":
            from tiletune.runtime.arrays import cupy_arrays

            return cupy_arrays
    raise InputError(f"x must be a CuPy array or a PyTorch tensor, not {type(x).__name__}")
