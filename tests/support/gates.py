"""The gated activations from their definitions, for PyTorch tensors."""

from math import pi, sqrt

ACTIVATIONS = {
    "swiglu": lambda x: x * x.sigmoid(),
    "geglu": lambda x: x / 2 * (-x / sqrt(2)).erfc(),
    "geglu_tanh": lambda x: x / 2 * (1 + (sqrt(2 / pi) * (x + 0.044715 * x**3)).tanh()),
}


def gated(product, activation):
    width = product.shape[-1] // 2
    return ACTIVATIONS[activation](product[..., :width]) * product[..., width:]
