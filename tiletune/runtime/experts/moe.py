"""The public way to run a mixture-of-experts layer."""

from dataclasses import replace

from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.arrays.libraries import arrays_of
from tiletune.runtime.experts.calls import cached_decision, run_call
from tiletune.runtime.experts.packed import decide_packed_layer, is_packed
from tiletune.runtime.experts.planner import decide_layer
from tiletune.runtime.packing.weights import layer_of
from tiletune.runtime.planner import Choice


def moe(
    x: Array,
    w13: Array,
    w2: Array,
    topk_ids: Array,
    topk_weights: Array,
    *,
    activation: str = "swiglu",
    limit: float = 7.0,
    w13_bias: Array = None,
    w2_bias: Array = None,
    w13_scale: Array = None,
    w2_scale: Array = None,
) -> Array:
    """Computes a mixture-of-experts layer on the current stream, with the fastest measured kernels.

    A token's result is the sum over its experts of `weight * w2[e] @ act(w13[e] @ x)`. The call
    never synchronises, so one CUDA graph serves any routing of as many tokens, and its bits are the
    same on every run. It takes PyTorch tensors or CuPy arrays. Where no kernel was measured to
    win, PyTorch's own operators run, and on a GPU it warns of that once for each layer.

    Args:
        x: The tokens, [..., H].
        w13: The experts' gate rows and then their up rows, [E, 2I, H]. Without a gate, [E, I, H].
        w2: Their down projections, [E, H, I]. Both may be 4-bit weights from `pack`.
        topk_ids: Each token's experts, [..., top_k], in int32 or int64. An id that is not from 0
            to E - 1, such as -1, adds nothing.
        topk_weights: Their weights, [..., top_k], in float32 or in x's type.
        activation: With a gate, "swiglu", "geglu", "geglu_tanh", "swiglu_clamped" or gpt-oss's
            "swiglu_oai". Without, "silu", "gelu", "gelu_tanh", "relu" or "relu2".
        limit: The bound on the gate and on up, in "swiglu_clamped" and "swiglu_oai".
        w13_bias: An optional [E, 2I].
        w2_bias: With `w13_bias`, [E, H].
        w13_scale: For FP8 weights, float32 scales: [E, 2I/128, H/128] (blocks), [E, 2I, 1]
            (per-channel), or [E] (per-tensor). The kernels quantise x and the activations.
        w2_scale: The scales of `w2`, of the same kind.

    Returns:
        An array of x's shape and type.
    """
    given = x, w13, w2, topk_ids, topk_weights, w13_bias, w2_bias, w13_scale, w2_scale
    arrays = arrays_of(x)
    if is_packed(w13, w2, w13_scale, w2_scale):
        given = x, w13.data, w2.data, *given[3:]
        if arrays.KNOWS_GRAPHS and arrays.is_traced(
            x, w13.data, None, topk_weights, w13_bias, w2_bias
        ):
            from tiletune.runtime.experts.op import traced_packed_layer

            return traced_packed_layer(given, activation, limit, w13, w2)
        layers = layer_of(w13), layer_of(w2)
        return run_call(decide_packed_layer, arrays, given, activation, limit, *layers)
    if arrays.KNOWS_GRAPHS and arrays.is_traced(x, w13, None, w2, topk_weights, w13_bias, w2_bias):
        from tiletune.runtime.experts.op import traced_layer

        return traced_layer(given, activation, limit)
    return run_call(decide_layer, arrays, given, activation, limit)


def which_moe_kernel(
    x: Array,
    w13: Array,
    w2: Array,
    topk_ids: Array,
    topk_weights: Array,
    *,
    activation: str = "swiglu",
    limit: float = 7.0,
    w13_bias: Array = None,
    w2_bias: Array = None,
    w13_scale: Array = None,
    w2_scale: Array = None,
) -> Choice:
    """Says what `moe` would run for these arguments, and why. It launches nothing.

    Args:
        x: The tokens, [..., H].
        w13: The gate and up projections, as for `moe`.
        w2: The down projections, as for `moe`.
        topk_ids: Each token's experts. Only the shape and the type are read.
        topk_weights: Their weights. Only the shape and the type are read.
        activation: As for `moe`.
        limit: As for `moe`.
        w13_bias: As for `moe`.
        w2_bias: As for `moe`.
        w13_scale: As for `moe`.
        w2_scale: As for `moe`.
    """
    given = x, w13, w2, topk_ids, topk_weights, w13_bias, w2_bias, w13_scale, w2_scale
    arrays = arrays_of(x)
    options = activation, limit
    if is_packed(w13, w2, w13_scale, w2_scale):
        given, layers = (x, w13.data, w2.data, *given[3:]), (layer_of(w13), layer_of(w2))
        return cached_decision(decide_packed_layer, arrays, given, *options, *layers).choice
    choice = cached_decision(decide_layer, arrays, given, *options).choice
    if w13_scale is None and arrays.wants_gradient(*given):
        return replace(choice, runs="pytorch", config_id=None, reason="a gradient is wanted")
    return choice
