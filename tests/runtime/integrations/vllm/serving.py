"""Starts vLLM's model with a bundle, as a server would, and notes what the plug-in does.

The bundles' times are MADE UP, and so are those of the comparison unless a test says otherwise.
Without a GPU, our kernels run on the STAND-IN driver.
"""

import gc
import logging
from collections import defaultdict
from itertools import product

import pytest
import torch

import tiletune
from tests.runtime.integrations.vllm import engine, stand_ins
from tests.support import stand_in_driver
from tests.support.experts import use_one_config
from tests.support.store import SM90, made_up_job
from tiletune.runtime import device
from tiletune.runtime.experts import planner as expert_planner
from tiletune.runtime.experts.plans import ChainPlan, PytorchPlan
from tiletune.runtime.integrations.vllm import comparison, sizes
from tiletune.runtime.products import plans

# isort: split
from vllm import plugins

KNOBS = {"tile_m": 64, "tile_n": 128, "tile_k": 128, "atom_layout": "1x1x1", "edges": "overlap"}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}
BLOCKS = FP8 | {"weight_block_size": [128, 128]}
_FLOAT8 = {"num_bits": 8, "type": "float", "symmetric": True}
CHANNELS = {
    "quant_method": "compressed-tensors",
    "format": "float-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "all": {
            "targets": ["Linear"],
            "weights": _FLOAT8 | {"strategy": "channel", "dynamic": False},
            "input_activations": _FLOAT8 | {"strategy": "token", "dynamic": True},
        }
    },
}
# The checkpoint's scheme, --linear-backend, the tuned terms, and the kernel that vLLM picks.
FORMS = {
    "static": (FP8 | {"activation_scheme": "static"}, "auto", "fast_accum", "CutlassFP8"),
    "dynamic": (FP8, "auto", "row_scales+fast_accum", "CutlassFP8"),
    "channels": (CHANNELS, "auto", "row_scales", "CutlassFP8"),
    "blocks": (BLOCKS, "auto", "block_scales", "CutlassFp8Block"),
    "deep_gemm": (BLOCKS, "auto", "block_scales", "DeepGemm"),
    "flashinfer": (BLOCKS, "auto", "block_scales", "FlashInferFp8DeepGEMM"),
}
FORMS_ON_GPU = {
    "torch_static": (FORMS["static"][0], "torch", "none", "PerTensorTorch"),
    "torch_channels": (CHANNELS, "torch", "row_scales", "ChannelWiseTorch"),
    "triton_blocks": (BLOCKS, "triton", "block_scales", "TritonFp8Block"),
}

_bundles = {}


class Server:
    """What a user does, and what can be seen of the result."""

    def __init__(self, folder, patch):
        self.folder, self.patch, self.log = folder, patch, []
        self.model = engine.write_config(folder / "model")
        # The problems that our kernels ran, and the counts at which vLLM's is said to be faster.
        self.ran, self.slower_at = [], ()
        self.driver = None if stand_ins.HAS_GPU else stand_in_driver.install(patch)

    def tune(self, problems, **knobs):
        config, bundle = SM90.config(**KNOBS | knobs), self.folder / "bundle"
        key = config, *problems
        if key not in _bundles:
            db, gpu = self.folder / "db", device.find_gpus([0])[0]
            for problem, m in product(key[1:], (1, 16, 32)):
                with made_up_job(db, (m, problem.n, problem.k), gpu, **problem.variant) as job:
                    job.measured(config, 10)
                    job.final((20,) * 21, {config: 10})
            tiletune.export_bundle(bundle, db=db)
            _bundles[key] = bundle.read_bytes()
        bundle.write_bytes(_bundles[key])

    def listed(self, source=None, **options):
        workload = tiletune.shapes(source or self.model, tokens=[1], **options)
        return [entry.problem for entry in workload.entries]

    def load(self, bundle="bundle", sizes=None, **settings):
        """As in a new process, the plug-in is found through its entry point."""
        for name, file in ("TILETUNE_BUNDLE", bundle), ("TILETUNE_VLLM_SIZES", sizes):
            self.patch.setenv(name, str(self.folder / file) if file else "")
        plugins.plugins_loaded = False
        plugins.load_general_plugins()
        loaded = engine.load(self.model, **settings)
        self.ran.clear()
        return loaded

    def ours_at(self, loaded, name, counts):
        self.ran.clear()
        for tokens in counts:
            loaded.output_of(name, tokens)
        return [problem.m for problem in self.ran]


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """A server with no process group yet."""
    server = Server(tmp_path, monkeypatch)
    run, run_chain = plans.KernelPlan.run, ChainPlan.run
    # vLLM collects garbage twice in each load, which would take a fifth of these tests' time.
    monkeypatch.setattr(gc, "collect", lambda *_: 0)

    def noting(plan, *operands):
        server.ran.append(plan._problem)
        return run(plan, *operands)

    def noting_chain(plan, given):
        server.ran.append(plan._problem)
        if stand_ins.HAS_GPU:
            return run_chain(plan, given)
        # The stand-in driver has no such kernels.
        return PytorchPlan(plan._problem.operation.activation, plan._limit).run(given)

    class ScriptedTimer:
        def __init__(self, device):
            pass

        def times_us(self, ours, theirs):
            return (20, 20.1) if len(theirs[0].args[0]) in server.slower_at else (10, 20)

    handler = logging.Handler(logging.INFO)
    handler.emit = lambda record: server.log.append(f"{record.levelname} {record.getMessage()}")
    monkeypatch.setattr(logging.getLogger("vllm.tiletune"), "handlers", [handler])
    logging.getLogger("vllm").setLevel(logging.INFO)
    monkeypatch.setattr(plans.KernelPlan, "run", noting)
    monkeypatch.setattr(ChainPlan, "run", noting_chain)
    if server.driver:
        monkeypatch.setattr(expert_planner, "device_at", device.Device)
        monkeypatch.setattr(stand_in_driver, "_KERNELS", defaultdict(int, stand_in_driver._KERNELS))
    server.real_timer = comparison.GraphTimer
    monkeypatch.setattr(comparison, "GraphTimer", ScriptedTimer)
    sizes._names.clear()
    return server


@pytest.fixture
def server(alone, tmp_path):
    with engine.process_group(tmp_path):
        yield alone


def prepare_fp8(server, form):
    scheme, backend, terms, kernel = (FORMS | FORMS_ON_GPU)[form]
    plain = [problem for problem in server.listed() if problem.n != engine.QWEN3["vocab_size"]]
    operation = type(plain[0].operation).parse(dtype="e4m3", epilogue=terms)
    server.tune(problem.doing(operation) for problem in plain)
    engine.write_config(server.model, quantization_config=scheme)
    if form in ("deep_gemm", "flashinfer"):
        stand_ins.install_block_libraries(server.patch, form == "flashinfer")
    if server.driver:
        server.driver.dtype, server.driver.scales = torch.float8_e4m3fn, operation.scales
    # Outside a compiled model, vLLM pads the input of PyTorch's kernels.
    compilation = {"mode": 3 if backend == "torch" else 0}
    return {"kernels": {"linear_backend": backend}, "compilation": compilation}, operation, kernel


def prepare_experts(server, scheme=None, **settings):
    """Tunes what the live model lists, and returns that expert layer and the plain model."""
    routers = {"ignored_layers": [f"model.layers.{index}.mlp.gate" for index in (0, 1)]}
    changes = {"quantization_config": scheme | routers} if scheme else {}
    engine.write_config(server.model, **engine.QWEN3_MOE | changes)
    plain = server.load(None, sizes="sizes.json", **settings)
    (problem,) = (p for p in server.listed(server.folder / "sizes.json") if "experts" in str(p))
    use_one_config(server.folder, problem, last=32)
    server.log.clear()
    return problem, plain
