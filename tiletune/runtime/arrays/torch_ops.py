"""Defines tiletune's PyTorch ops."""

from collections.abc import Callable
from typing import Any

import torch

Function = Callable[..., Any]


def define_op(
    name: str,
    schema: str,
    run: Function,
    fake: Function,
    backward: Function | None = None,
    save_for_backward: Function | None = None,
) -> None:
    """Makes `torch.ops.tiletune.<name>`, which `torch.compile` keeps whole."""
    op = f"tiletune::{name}"
    torch.library.define(op, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(op, "CompositeExplicitAutograd", run)
    torch.library.register_fake(op, fake)
    if backward:
        torch.library.register_autograd(op, backward, setup_context=save_for_backward)
