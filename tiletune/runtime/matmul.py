"""The public way to run the best known kernel."""

from tiletune.model.errors import InputError
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.arrays.libraries import arrays_of
from tiletune.runtime.decisions import decision_for
from tiletune.runtime.packing.plans import in_packed_order
from tiletune.runtime.packing.weights import PackedWeights, layer_of
from tiletune.runtime.planner import Choice, unfused_choice
from tiletune.runtime.products.operands import terms_of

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
        w: The weights, [N, K], or 4-bit ones from `pack`.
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
    is_packed = type(w) is PackedWeights
    data, layer = (w.data, layer_of(w)) if is_packed else (w, None)
    if arrays.is_traced(x, data, out, bias, x_scale, w_scale):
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
    if is_packed:
        x = in_packed_order(arrays, x, w.order)
    decision = decision_for(arrays, x, data, bias, x_scale, w_scale, out, terms, layer)
    if out is not None:
        arrays.note_change(out)
    return decision.plan.run(x, data, bias, x_scale, w_scale, out)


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
        w: The weights, [N, K], or 4-bit ones from `pack`.
        bias: An optional [N].
        x_scale: For FP8, the scales of `x`, as for `matmul`.
        w_scale: For FP8, the scales of `w`, as for `matmul`.
        activation: A gated activation, as for `matmul`.
        fast_accum: For FP8, allows fast accumulation, as for `matmul`.
    """
    w, layer = (w.data, layer_of(w)) if type(w) is PackedWeights else (w, None)
    arrays, given = arrays_of(x), (x, w, bias, x_scale, w_scale, None)
    choice = decision_for(arrays, *given, terms_of(activation, fast_accum), layer).choice
    if activation and x_scale is None and arrays.wants_gradient(x, w, bias):
        product = decision_for(arrays, *given, (), layer).choice
        return unfused_choice(product, "autograd needs the product")
    return choice


def _register_library(x: Array) -> Arrays:
    arrays = _libraries[type(x)] = arrays_of(x)
    return arrays
