"""A Llama-style decoder with random weights. QKV and gate-up are fused, as servers have them."""

import torch
from torch import nn
from torch.nn import functional

LAYERS = 32


def rotate(heads, cos, sin):
    first, second = heads.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Block(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        self.heads, self.kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self.width = hidden // self.heads
        self.before_attention, self.before_mlp = (nn.RMSNorm(hidden, 1e-5) for _ in range(2))
        self.qkv = nn.Linear(hidden, (self.heads + 2 * self.kv_heads) * self.width, bias=False)
        self.output = nn.Linear(hidden, hidden, bias=False)
        self.gate_up = nn.Linear(hidden, 2 * inner, bias=False)
        self.down = nn.Linear(inner, hidden, bias=False)

    def forward(self, x, cos, sin, cache=None):
        """With a cache of keys and values, a sequence is one token, which takes its last slot."""
        heads = self.qkv(self.before_attention(x)).unflatten(-1, (-1, self.width)).transpose(1, 2)
        q, k, v = heads.split([self.heads, self.kv_heads, self.kv_heads], dim=1)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is None:
            seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            seen = seen.transpose(1, 2)
        else:
            keys, values, slot = cache
            keys[:, :, slot], values[:, :, slot] = k, v
            # The heads that share keys go as rows of one query, so that the keys are read once.
            grouped = q.reshape(x.shape[0], self.kv_heads, -1, self.width)
            seen = functional.scaled_dot_product_attention(grouped, keys, values)
        x = x + self.output(seen.reshape(x.shape))
        gate, up = self.gate_up(self.before_mlp(x)).chunk(2, dim=-1)
        return x + self.down(functional.silu(gate) * up)


class Decoder(nn.Module):
    def __init__(self, config: dict, layers: int) -> None:
        super().__init__()
        hidden = config["hidden_size"]
        self.embedding = nn.Embedding(config["vocab_size"], hidden)
        self.blocks = nn.ModuleList(Block(config) for _ in range(layers))
        self.norm = nn.RMSNorm(hidden, 1e-5)
        self.vocabulary = nn.Linear(hidden, config["vocab_size"], bias=False)

    def forward(self, tokens, cos, sin, caches=None):
        """The logits of each sequence's last token."""
        x = self.embedding(tokens)
        for position, block in enumerate(self.blocks):
            x = block(x, cos, sin, None if caches is None else caches[position])
        return self.vocabulary(self.norm(x[:, -1]))

    def inputs(self, sequences: int, length: int, context: int = 0) -> tuple:
        """With a context, for a decode step."""
        with self.embedding.weight.device:
            return self._inputs(sequences, length, context)

    def _inputs(self, sequences: int, length: int, context: int) -> tuple:
        block = self.blocks[0]
        rates = 10_000 ** -torch.linspace(0, 1, block.width // 2, dtype=torch.float32)
        angles = torch.arange(context, context + length)[:, None] * rates
        shape, slot = (sequences, block.kv_heads, context, block.width), torch.tensor([context - 1])
        caches = [(torch.randn(shape), torch.randn(shape), slot) for _ in self.blocks]
        tokens = torch.randint(self.vocabulary.out_features, (sequences, length))
        return tokens, angles.cos().bfloat16(), angles.sin().bfloat16(), caches if context else None
