"""Expert layers in PyTorch, and what they must give, worked out with every expert in fp64."""

import math

import torch

import tiletune
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels import families_for
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.runtime import device
from tiletune.runtime.bundle import BuiltKernel, Bundle, Table, write_bundle

ROUTINGS = ("uniform", "one expert", "repeated", "elsewhere", "none here")
SMALL = {"tile_n": 16, "stages": 3, "down_tile_m": 64, "down_tile_n": 16, "down_stages": 3}


def use_one_config(folder, problem, last=2**20):
    """Loads a bundle in which a small config serves this layer, from 1 token to `last`.

    PyTorch is said to be the faster at the next count of tokens.
    """
    [family], model = families_for(problem.operation), device.find_gpus([0])[0].model
    config = family.config(**SMALL)
    kernel = family.kernel(config, "sm90", problem.operation)
    cubin = compile_source(kernel.source, "sm90", BinaryCache.from_environment())[0]
    built = BuiltKernel(family.name, config.knobs, cubin, kernel.launch)
    spans = [KernelRange(1, last, config.id), KernelRange(last + 1, last + 1, None)]
    table = Table(spans, {config.id: built})
    with (folder / "bundle").open("wb") as file:
        write_bundle(Bundle(model.name, model.sm_count, {Layer.of(problem): table}), file)
    tiletune.use_kernels(folder / "bundle")


def routing(kind, tokens, top_k, experts, device="cpu"):
    ids = torch.rand(tokens, max(experts, top_k)).topk(top_k)[1] % experts
    if kind == "one expert":
        ids[:] = experts - 1
    if kind == "repeated":
        ids[:, -1] = ids[:, 0]
    if kind == "elsewhere":
        strays = torch.tensor([-1, -7, experts, 2**32, 2**31 - 1])[torch.randint(5, ids.shape)]
        ids = torch.where(torch.rand(ids.shape) < 0.4, strays, ids)
    if kind == "none here":
        ids[:] = -1
    return ids.to(device)


def layer(tokens, width, hidden, experts, top_k, dtype, device="cpu", **options):
    """The arguments of `moe`. `options` are activation, bias and scales."""
    torch.manual_seed(0)
    activation, scales = options.get("activation", "swiglu"), options.get("scales")
    rows = width * (2 if "glu" in activation else 1)

    def normal(*shape, spread=1.0):
        return (spread * torch.randn(*shape, device=device)).to(dtype)

    given = {"x": normal(tokens, hidden), "activation": activation}
    given["topk_ids"] = routing("uniform", tokens, top_k, experts, device)
    given["topk_weights"] = torch.rand(tokens, top_k, device=device)
    for name, (n, k) in {"w13": (rows, hidden), "w2": (hidden, width)}.items():
        given[name] = normal(experts, n, k, spread=1 if scales else 2 / math.sqrt(k))
        if options.get("bias"):
            given[f"{name}_bias"] = normal(experts, n)
        if scales:
            shape = {"block": (-(-n // 128), -(-k // 128)), "row": (n, 1), "tensor": ()}[scales]
            given[name] = given[name].to(torch.float8_e4m3fn)
            given[f"{name}_scale"] = (1 + torch.rand(experts, *shape, device=device)) / math.sqrt(k)
    return given


def _activated(y, activation, limit):
    gate, up = y.chunk(2, -1) if "glu" in activation else (y, 1)
    if activation in ("swiglu_clamped", "swiglu_oai"):
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "swiglu_oai":
        return gate / (1 + torch.exp(-1.702 * gate)) * (up + 1)
    if activation.startswith("relu"):
        return gate.clamp(min=0) ** (2 if activation == "relu2" else 1)
    if activation.endswith("tanh"):
        inner = math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3)
        return gate * (1 + torch.tanh(inner)) / 2 * up
    if activation in ("gelu", "geglu"):
        return gate * (1 + torch.erf(gate / math.sqrt(2))) / 2 * up
    return gate / (1 + torch.exp(-gate)) * up


def _product(given, name, expert, rows):
    weights = given[name][expert].double()
    if (scale := given.get(f"{name}_scale")) is not None:
        scale = scale[expert].double()
        if scale.ndim == 2 and len(scale) != len(weights):
            scale = torch.kron(scale, scale.new_ones(128, 128))[: len(weights), : weights.shape[1]]
        weights = weights * scale
    bias = given.get(f"{name}_bias")
    return rows @ weights.T + (0 if bias is None else bias[expert].double())


def expected(given):
    x = given["x"].double()
    out = torch.zeros_like(x)
    for expert in range(len(given["w2"])):
        weight = torch.where(given["topk_ids"] == expert, given["topk_weights"].double(), 0).sum(-1)
        gate_up = _product(given, "w13", expert, x)
        activated = _activated(gate_up, given["activation"], given.get("limit", 7.0))
        out = out + weight[..., None] * _product(given, "w2", expert, activated)
    return out


def assert_close(got, given, share):
    """Every element must be within this share of its own size and of its token's."""
    wanted = expected(given)
    assert (got.shape, got.dtype) == (wanted.shape, given["x"].dtype)
    size = wanted.abs() + wanted.square().mean(-1, keepdim=True).sqrt()
    assert ((got.double() - wanted).abs() <= share * size).all()
