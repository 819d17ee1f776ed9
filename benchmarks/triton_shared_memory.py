"""Records the shared memory that Triton's compiler asks for a plain matmul. It needs no GPU.

python -m benchmarks.triton_shared_memory > tests/cases/triton_shared_memory.jsonl
"""

import json
import random
from itertools import product

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

TYPES = {"f16": "fp16", "bf16": "bf16", "tf32": "fp32", "e4m3": "fp8e4nv", "i8": "i8"}
CASES_AN_ARCH = 24


@triton.jit
def _matmul(
    a, b, d, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, B_IS_K_MAJOR: tl.constexpr
):
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns = tl.program_id(1) * N + tl.arange(0, N)[None, :]
    depth = tl.arange(0, K)
    sums = tl.zeros((M, N), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for at in range(0, k, K):
        left = tl.load(a + rows * k + at + depth[None, :])
        if B_IS_K_MAJOR:
            right = tl.load(b + columns * k + at + depth[:, None])
        else:
            right = tl.load(b + columns + (at + depth[:, None]) * n)
        sums = tl.dot(left, right, sums, out_dtype=sums.dtype)
    tl.store(d + rows * n + columns, sums.to(tl.float16))


def shared_bytes(config: dict) -> int:
    """Stops at LLVM IR, where the figure is known."""
    pointer = "*" + TYPES[config["dtype"]]
    constants = dict(zip("MNK", config["tile"], strict=True))
    constants["B_IS_K_MAJOR"] = config["b_major"] == "k"
    signature = {"a": pointer, "b": pointer, "d": "*fp16", "n": "i32", "k": "i32"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(signature))}
    source = ASTSource(
        _matmul, signature | dict.fromkeys(constants, "constexpr"), constants, aligned
    )
    target = GPUTarget("cuda", int(config["arch"].removeprefix("sm")), 32)
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options(
        {"num_warps": config["num_warps"], "num_stages": config["stages"]}
    )
    ir.load_dialects(context)
    backend.load_dialects(context)
    functions = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, functions, backend.get_module_map(), context)
    stages, metadata = {}, {"target": target, **vars(options)}
    backend.add_stages(stages, options, source.language)
    for name in ("ttir", "ttgir", "llir"):
        module = stages[name](module, metadata)
    return metadata["shared"]


def configs():
    usual = {"dtype": "f16", "tile": [128, 128, 64], "b_major": "n", "num_warps": 4}
    dice = random.Random(0)
    for arch in ("sm80", "sm86", "sm89", "sm90", "sm100", "sm120"):
        for stages in (1, 2, 4, 5):
            yield {"arch": arch, "language": "triton", **usual, "stages": stages}
        types = [name for name in TYPES if name != "e4m3" or arch not in ("sm80", "sm86")]
        for _ in range(CASES_AN_ARCH):
            extents = ([16, 32, 64, 128, 256], [16, 32, 64, 128], [32, 64, 128])
            yield {
                "arch": arch,
                "language": "triton",
                "dtype": dice.choice(types),
                "tile": [*map(dice.choice, extents)],
                "b_major": dice.choice("kn"),
                "num_warps": dice.choice([2, 4, 4, 8, 8]),
                "stages": dice.randint(1, 6),
            }
    # WGMMA and UMMA with a B that is not of 16 bits, and that must be transposed.
    for arch, dtype, stages in product(("sm90", "sm100"), ("tf32", "e4m3", "i8"), (2, 4)):
        yield {"arch": arch, "language": "triton", **usual, "dtype": dtype, "stages": stages}


if __name__ == "__main__":
    for config in configs():
        print(json.dumps({"config": config, "shared_bytes": shared_bytes(config)}), flush=True)
