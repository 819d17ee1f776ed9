"""A STAND-IN for an engine's module. Its kernel takes the engines' parameter names."""

from no_such_engine import platform, tl, triton


def get_default_config(M, E, N, K, topk, dtype, block_shape=None):
    stages = 2 if platform.is_rocm() else 4
    sizes = {"BLOCK_SIZE_M": 16 if M < E else 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64}
    return {**sizes, "GROUP_SIZE_M": 1, "num_stages": stages}


@triton.jit
def span(index, SIZE: tl.constexpr):
    return index * SIZE + tl.arange(0, SIZE)


@triton.jit
def fused_moe_kernel(
    a_ptr, b_ptr, c_ptr, a_scale_ptr, b_scale_ptr, topk_weights_ptr, sorted_token_ids_ptr,
    expert_ids_ptr, num_tokens_post_padded_ptr, N, K, num_valid_tokens,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr, MUL_ROUTED_WEIGHT: tl.constexpr, top_k: tl.constexpr,
    use_fp8_w8a8: tl.constexpr,
):  # fmt: skip
    across = N // BLOCK_SIZE_N
    tile, columns = tl.program_id(0) // across, span(tl.program_id(0) % across, BLOCK_SIZE_N)
    if tile * BLOCK_SIZE_M < tl.load(num_tokens_post_padded_ptr):
        choices = tl.load(sorted_token_ids_ptr + span(tile, BLOCK_SIZE_M))[:, None]
        is_real, rows = choices < num_valid_tokens, choices // top_k
        weights = tl.load(expert_ids_ptr + tile) * N + columns[None, :]
        total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
        for step in range(tl.cdiv(K, BLOCK_SIZE_K)):
            at = span(step, BLOCK_SIZE_K)
            left = tl.load(a_ptr + rows * K + at[None, :], is_real & (at[None, :] < K), other=0.0)
            right = tl.load(b_ptr + weights * K + at[:, None], at[:, None] < K, other=0.0)
            product = tl.dot(left, right)
            if use_fp8_w8a8:
                block, blocks = step * BLOCK_SIZE_K // 128, K // 128
                product *= tl.load(a_scale_ptr + rows * blocks + block, is_real)
                product *= tl.load(b_scale_ptr + weights // 128 * blocks + block)
            total += product
        if MUL_ROUTED_WEIGHT:
            total *= tl.load(topk_weights_ptr + choices, is_real)
        tl.store(c_ptr + choices * N + columns[None, :], total, is_real)
