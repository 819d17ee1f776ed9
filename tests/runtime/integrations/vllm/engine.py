"""Loads small models with random weights through vLLM's own config, loader and classes."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from tests.runtime.integrations.vllm import stand_ins

stand_ins.allow_older_pytorch()
stand_ins.install_extension()
stand_ins.install_platform()

from vllm import config as configs  # noqa: E402
from vllm import distributed  # noqa: E402
from vllm.forward_context import BatchDescriptor, set_forward_context  # noqa: E402
from vllm.model_executor.model_loader import get_model  # noqa: E402
from vllm.model_executor.models import ModelRegistry  # noqa: E402
from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM  # noqa: E402
from vllm.model_executor.models.qwen3_moe import Qwen3MoeForCausalLM  # noqa: E402
from vllm.v1.worker.workspace import init_workspace_manager  # noqa: E402

DEVICE = "cuda" if stand_ins.HAS_GPU else "cpu"
MOST_TOKENS, MOST_SEQUENCES = 40, 8
QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "vocab_size": 1024,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": MOST_TOKENS,
    "tie_word_embeddings": False,
}
QWEN3_MOE = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
}
_IR_OPS = "rms_norm", "fused_add_rms_norm", "rotary_embedding", "rotary_embedding_query_only"

# vLLM would start another Python to inspect a class that it has not imported.
for known in Qwen3ForCausalLM, Qwen3MoeForCausalLM:
    ModelRegistry.register_model(known.__name__, known)
stand_ins.install_expert_kernels()


@dataclass
class Loaded:
    config: Any
    model: Any

    @contextmanager
    def step(self, tokens, graphs=configs.CUDAGraphMode.NONE):
        """With no metadata, attention gives zeros, as in vLLM's own profiling run."""
        batch = {"cudagraph_runtime_mode": graphs, "batch_descriptor": BatchDescriptor(tokens)}
        with (
            torch.inference_mode(),
            configs.set_current_vllm_config(self.config),
            set_forward_context(None, self.config, num_tokens=tokens, **batch),
        ):
            yield

    def hidden_states(self, tokens):
        with self.step(tokens):
            ids = torch.arange(tokens, device=DEVICE)
            return self.model(ids + 1, ids)

    def output_of(self, name, tokens):
        layer = self.model.get_submodule(name)
        width = getattr(layer, "input_size_per_partition", QWEN3["hidden_size"])
        random = torch.Generator(DEVICE).manual_seed(tokens)
        x = torch.randn(tokens, width, generator=random, device=DEVICE)
        with self.step(tokens):
            x = x.to(self.config.model_config.dtype)
            output = self.model.compute_logits(x) if name == "lm_head" else layer(x)
        return output[0] if isinstance(output, tuple) else output


def write_config(folder, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(QWEN3 | changes))
    return folder


def config_of(folder, *, compilation=(), kernels=(), model=(), most_tokens=MOST_TOKENS, **others):
    plain = {"mode": 0, "backend": "eager", "custom_ops": ["none"], "cudagraph_mode": "NONE"}
    # With block scales vLLM would turn these on, and they need ops that the stand-in only declares.
    plain["pass_config"] = {"fuse_norm_quant": False, "fuse_act_quant": False}
    native = {"ir_op_priority": {name: ["native"] for name in _IR_OPS}}
    return configs.VllmConfig(
        model_config=configs.ModelConfig(str(folder), skip_tokenizer_init=True, **dict(model)),
        load_config=configs.LoadConfig(load_format="dummy"),
        attention_config=configs.AttentionConfig(backend="TRITON_ATTN"),
        compilation_config=configs.CompilationConfig(**plain | dict(compilation)),
        kernel_config=configs.KernelConfig(**native | dict(kernels)),
        scheduler_config=configs.SchedulerConfig(
            max_model_len=MOST_TOKENS,
            is_encoder_decoder=False,
            max_num_batched_tokens=most_tokens,
            max_num_seqs=MOST_SEQUENCES,
        ),
        **others,
    )


def load(folder, **settings):
    config = config_of(folder, **settings)
    with configs.set_current_vllm_config(config):
        return Loaded(config, get_model(vllm_config=config))


@contextmanager
def process_group(folder, rank=0, ranks=1):
    """The ranks meet in a file, and talk over loopback."""
    with configs.set_current_vllm_config(configs.VllmConfig()):
        distributed.init_distributed_environment(ranks, rank, f"file://{folder}/ranks", 0, "gloo")
        distributed.initialize_model_parallel(ranks)
    init_workspace_manager(torch.device(DEVICE))
    yield
    distributed.destroy_model_parallel()
    distributed.destroy_distributed_environment()
