"""The names that problems give to PyTorch's types."""

import torch

# What 4-bit weights can be multiplied with.
INPUT_TYPES = {torch.bfloat16: "bf16", torch.float16: "f16"}
WEIGHT_TYPES = INPUT_TYPES | {torch.float32: "tf32", torch.float8_e4m3fn: "e4m3"}
