"""The MLP or the experts of one layer, from its settings."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tiletune.workloads.models.activations import expert_activation
from tiletune.workloads.models.architectures import ARCHITECTURES
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.weight import Routing, Weight

# The activation usually shows whether the MLP is gated. For these families it does not.
_UNGATED = re.compile(
    r"gpt(2|j|_neo|_bigcode).*|bloom|mpt|falcon|refinedweb.*|opt|phi|starcoder2|codegen|persimmon"
    r"|nemotron(_h)?|arcee|apertus|.*bert|.*roberta|m?bart|whisper|t5|vit|electra|mpnet"
)
_GATED = re.compile(r".*gemma.*|modernbert.*|bitnet|chatglm|dbrx|zamba2?")


@dataclass
class FeedForward:
    settings: Settings
    layer: str
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self.hidden = self.settings.required("hidden_size")
        self.block = f"{self.layer}.{self.settings.get('mlp_name') or 'mlp'}"

    def dense(self) -> Iterator[Weight]:
        return self._mlp(self.block, self._dense_width() * self.settings.number("mlp_factor", 1))

    def sparse(self) -> Iterator[Weight]:
        settings, block = self.settings, self.block
        experts, top_k = settings.required("num_experts"), settings.number("num_experts_per_tok")
        width = settings.number("moe_intermediate_size") or settings.required("intermediate_size")
        router = settings.get("router_name") or "gate"
        # Gemma 4 runs its experts beside a dense MLP.
        if settings.get("enable_moe_block"):
            yield from self.dense()
            block, router = self.layer, "router.proj"
        activation = settings.get("expert_activation") or expert_activation(
            str(settings.get("hidden_act") or "silu"), self._has_gate()
        )
        if top_k and activation:
            has_bias = bool(settings.get("expert_bias"))
            routing = Routing(experts, top_k, activation)
            yield Weight(f"{block}.{router}", experts, self.hidden, has_bias)
            yield Weight(f"{block}.experts", width, self.hidden, has_bias, routing=routing)
        else:
            self.note(
                f"The {experts:,} routed experts are left out: the config gives no known "
                f"{'activation' if top_k else 'num_experts_per_tok'}."
            )
        shared = settings.number("n_shared_experts") * width
        if shared := settings.number("shared_expert_intermediate_size", shared):
            plural = settings.get("n_shared_experts") and not settings.get("mlp_name")
            yield from self._mlp(f"{block}.shared_expert{'s' if plural else ''}", shared)
            if settings.get("shared_expert_gate"):
                yield Weight(f"{block}.shared_expert_gate", 1, self.hidden)

    def _dense_width(self) -> int:
        settings = self.settings
        if width := settings.number("intermediate_size_mlp"):
            return width
        if settings.get("intermediate_size") or self._has_gate():
            # The first Qwen counts the gate's columns too.
            return settings.required("intermediate_size") // (2 if settings.family == "qwen" else 1)
        return self.hidden * settings.number("expansion_ratio", 4)

    def _mlp(self, block: str, width: int) -> Iterator[Weight]:
        has_bias = bool(self.settings.get("mlp_bias"))
        widths = {"gate": width, "up": width} if self._has_gate() else {"up": width}
        if self.settings.get("fuses_projections"):
            widths = {"gate_up": 2 * width}
        for name, outputs in widths.items():
            yield Weight(f"{block}.{name}_proj", outputs, self.hidden, has_bias)
        yield Weight(f"{block}.down_proj", self.hidden, width, has_bias)

    def _has_gate(self) -> bool:
        family, activation = self.settings.family, str(self.settings.get("hidden_act") or "")
        if family in ARCHITECTURES or _GATED.fullmatch(family):
            return True
        if re.search("gated|glu", activation.lower()):
            return True
        if _UNGATED.fullmatch(family) or self.settings.get("n_embd"):
            return False
        if activation.lower() in ("", "silu", "swish"):
            return True
        self.note(f"The MLP is taken to have no gate, because its activation is {activation:.40}.")
        return False
