"""Finds the scheme of each layer in a model's quantization config."""

from collections.abc import Iterator
from typing import Any

from tiletune.workloads.models.quantization.patterns import Patterns, names_of, spans
from tiletune.workloads.models.quantization.schemes import Table, read_scheme, table
from tiletune.workloads.models.quantization.storage import Storage, four_bit, plain
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.weight import Weight

_EXCLUSIONS = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude",
    "exclude_modules",
    "llm_int8_skip_modules",
)
# Keys that map a layer's name or pattern to its own scheme: ModelOpt's, Quark's and AutoRound's.
_OVERRIDES = ("quantized_layers", "layer_quant_config", "extra_config")
# Engines keep these in the model's type, whether or not the config lists them.
_NEVER_QUANTIZED = {"router", "shared_expert_gate", "weights_proj"}
_NEVER_QUANTIZED |= {f"{b}.{x}_proj" for b in ("compressor", "indexer") for x in ("kv", "gate")}
_UNQUANTIZED: Table = {"quant_method": "none", "quant_algo": None, "bits": 16}


def quantization_config(settings: Settings) -> Table | None:
    keys = ("quantization_config", "compression_config", "quantization")
    config = table(next(filter(None, map(settings.get, keys)), None))
    # ModelOpt writes this for a model of which only the KV cache is quantized.
    is_cache_only = config.get("quant_method") == "modelopt" and not (
        config.get("quant_algo") or config.get("config_groups")
    )
    return config if config and not is_cache_only else None


class Quantization:
    def __init__(self, config: Table, settings: Settings, dtype: str) -> None:
        self._config, self._dtype = config, dtype
        self._skipped = Patterns(name for key in _EXCLUSIONS for name in _list(config.get(key)))
        # ModelOpt names every layer, so plain names are looked up and not tried in turn.
        self._named: dict[str, Table] = {}
        self._matched: list[tuple[Patterns, Table]] = []
        for pattern, scheme in _overrides(config):
            if pattern.replace(".", "_").isidentifier():
                self._named.setdefault(pattern, scheme)
            else:
                self._matched.append((Patterns([pattern]), scheme))
        self._default = _default_scheme(config)
        stated = config.get("expert_dtype") or config.get("store_dtype")
        self._has_fp4_experts = (stated or settings.get("expert_dtype")) in ("fp4", "mxfp4")

    def storage(self, weight: Weight, role: str) -> Storage:
        names = names_of(weight)
        if role in _NEVER_QUANTIZED or self._skipped.match(names):
            return plain(self._dtype)
        if role == "experts" and self._has_fp4_experts:
            return four_bit(self._dtype, "mxfp4")
        scheme = self._own_scheme(names)
        if scheme is None and self._applies_by_default(weight, role):
            scheme = self._default
        if scheme is None:
            return plain(self._dtype)
        scheme = self._config | scheme
        storage = read_scheme(scheme, self._dtype)
        # A linear layer's dynamic inputs are quantized per token, even beside one weight scale.
        is_dynamic = scheme.get("activation_scheme") == "dynamic" and weight.routing is None
        return plain("e4m3", "row_scales") if is_dynamic and storage == plain("e4m3") else storage

    def _own_scheme(self, names: list[str]) -> Table | None:
        for name in names if self._named else ():
            if known := next((span for span in spans(name) if span in self._named), None):
                return self._named[known]
        return next((scheme for patterns, scheme in self._matched if patterns.match(names)), None)

    def _applies_by_default(self, weight: Weight, role: str) -> bool:
        if role == "lm_head":
            return self._config.get("lm_head") is True
        # This method converts only expert layers.
        return self._config.get("quant_method") != "mxfp4" or weight.routing is not None


def _overrides(config: Table) -> Iterator[tuple[str, Table]]:
    for key in _OVERRIDES:
        yield from ((name, table(scheme)) for name, scheme in table(config.get(key)).items())
    # GPTQModel's patterns start with "-:" for layers to skip, and perhaps "+:" for the others.
    for pattern, scheme in table(config.get("dynamic")).items():
        changed = _UNQUANTIZED if pattern.startswith("-:") else table(scheme)
        yield f"re:{pattern.removeprefix('-:').removeprefix('+:')}", changed
    for group in _groups(config):
        yield from ((str(target), group) for target in _list(group.get("targets")))


def _default_scheme(config: Table) -> Table | None:
    """The scheme of a linear layer that no pattern names. None if it is not quantized."""
    if groups := _groups(config):
        general = (g for g in groups if "Linear" in (_list(g.get("targets")) or ["Linear"]))
        return next(general, None)
    if config.get("quantized_layers"):
        return None
    return table(config.get("global_quant_config"))


def _groups(config: Table) -> list[Table]:
    return [table(group) for group in table(config.get("config_groups")).values()]


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
