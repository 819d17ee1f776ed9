"""What the plug-in needs of a layer: one product that either side's kernel can compute."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from tiletune.model.problems.layer import Layer
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.integrations.vllm.settings import logger


class LeftToVllmError(Exception):
    """The message says why. It follows "because", and names no layer."""


def failure(step: str, error: Exception) -> str:
    """The reason to leave a layer at which an error was raised. The traceback goes to the log."""
    logger.debug("tiletune: %s failed.", step, exc_info=error)
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return f"{step} failed ({cause:.200})"


class Product(ABC):
    """The kernels take the inputs and then the weights, so that layers of one size can share them.

    Attributes:
        layers: The forms in which a bundle may hold it, the preferred one first.
        kernel_name: vLLM's kernel. Products with the same one and the same layers are timed once.
        tolerance: How far a row of our output may be from vLLM's, as a share of its norm.
    """

    layers: Sequence[Layer]
    kernel_name: str
    tolerance = 0.02

    @abstractmethod
    def weights(self) -> tuple[Array, ...]:
        """The first is the largest matrix."""

    @abstractmethod
    def inputs(self, tokens: int, random: torch.Generator) -> tuple[Array, ...]:
        """Made-up inputs, laid out as vLLM has them."""

    @abstractmethod
    def ours(self, layer: Layer, *operands: Array) -> Array: ...

    @abstractmethod
    def theirs(self, *operands: Array) -> Array: ...

    @abstractmethod
    def take(self, key: str, layer: Layer, tokens: frozenset[int]) -> None:
        """Makes the layer run our kernel at these token counts, and vLLM's at all others.

        `key` stands for the size and the kernels, and is the same in every run of the server.
        """

    def layer_on_other_ranks(self) -> Layer | None:
        """What the other ranks of tensor parallelism run, if that differs from the first's."""
        return None


def activations(tokens: int, width: int, dtype: Any, random: torch.Generator) -> Array:
    return torch.randn(tokens, width, dtype=dtype, device=random.device, generator=random)


def vllm_class(instance: object) -> str | None:
    """The name of its class, unless that is another plug-in's, which may compute anything."""
    kind = type(instance)
    return kind.__name__ if kind.__module__.startswith("vllm.") else None
