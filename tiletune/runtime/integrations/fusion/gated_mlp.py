"""Proves that a block is a gated MLP, with an activation that the kernels have."""

import ast
from collections.abc import Sequence
from typing import Any

import torch

from tiletune.runtime.integrations.fusion.blocks import GatedMlp, is_hooked
from tiletune.runtime.integrations.fusion.forward_source import NotFusedError, called_child, parsed
from tiletune.workloads.models.live.module_classes import class_path, original_class

# A value, as the operation that gives it and then that operation's operands.
_Term = tuple[Any, ...]

_INPUT = ("input",)
_MORE = "the block computes more than activation(gate) * up"
_NO_KERNEL = "no kernel has the block's activation"
# By the function and its keywords.
_GATES_OF_FUNCTIONS = {
    (torch.nn.functional.silu, ""): "swiglu",
    (torch.nn.functional.gelu, ""): "geglu",
    (torch.nn.functional.gelu, "approximate='tanh'"): "geglu_tanh",
}
_GATES_OF_CLASSES = {
    "torch.nn.modules.activation.SiLU": "swiglu",
    "transformers.activations.SiLUActivation": "swiglu",
    "transformers.activations.GELUActivation": "geglu",
    "transformers.activations.GELUTanh": "geglu_tanh",
    "transformers.activations.NewGELUActivation": "geglu_tanh",
    "transformers.activations.FastGELUActivation": "geglu_tanh",
}


def gated_mlp(block: Any, names: Sequence[str]) -> GatedMlp:
    """`names` are gate and up, or the one layer that holds both. Raises NotFusedError."""
    forward = original_class(block).forward  # type: ignore[attr-defined]
    definition = parsed(forward)
    # The fused block never runs this code, so a decorator or a second argument would be lost.
    code = getattr(forward, "__code__", None)
    if hasattr(forward, "__wrapped__") or not code or code.co_argcount != 2 or code.co_freevars:
        raise NotFusedError(_MORE)
    input_name = code.co_varnames[1]
    result, after = _result(definition, input_name), list[str]()
    while result[0] == "child":
        _, name, result = result
        after.insert(0, name)
    products = [("child", name, _INPUT) for name in names]
    gate, up = products if len(names) == 2 else [("half", i, products[0]) for i in (0, 1)]
    # Two calls give gate and up, and one is the activation. The result of any other is unused.
    calls = sum(isinstance(node, ast.Call) for node in ast.walk(definition))
    if result[0] != "times" or up not in result[1:] or calls != 3 + len(after):
        raise NotFusedError(_MORE)
    match result[1] if result[2] == up else result[2]:
        case ("child", name, operand) if operand == gate:
            activation = getattr(block, name, None)
            held = name, type(activation)
            return GatedMlp(input_name, tuple(names), _gate_of(activation), held, tuple(after))
        case ("function", path, keywords, operand) if operand == gate:
            gate_term = _gate_of_function(path, keywords, forward.__globals__)
            return GatedMlp(input_name, tuple(names), gate_term, None, tuple(after))
    raise NotFusedError(_MORE)


def _result(definition: ast.FunctionDef, input_name: str) -> _Term:
    """What a function of nothing but assignments returns."""
    values: dict[str, _Term] = {input_name: _INPUT}

    def term(node: ast.expr) -> _Term:
        match node:
            case ast.Name(id=name) if name in values:
                return values[name]
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return "times", term(left), term(right)
            case ast.Call(func=function, args=[operand], keywords=keywords):
                if (child := called_child(node, definition)) and not keywords:
                    return "child", child, term(operand)
                if (path := ast.unparse(function)).partition(".")[0] not in values:
                    return "function", path, ", ".join(map(ast.unparse, keywords)), term(operand)
        raise NotFusedError(_MORE)

    for line in definition.body:
        match line:
            case ast.Expr(value=ast.Constant()):
                pass
            case ast.Return(value=ast.expr() as value):
                return term(value)
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                values[name] = term(value)
            case ast.Assign(
                targets=[ast.Tuple(elts=[ast.Name(id=a), ast.Name(id=b)])], value=value
            ):
                whole = term(_halved(value))
                values[a], values[b] = ("half", 0, whole), ("half", 1, whole)
            case _:
                break
    raise NotFusedError(_MORE)


def _halved(node: ast.expr) -> ast.expr:
    """The `x` of `x.chunk(2, dim=-1)`."""
    match node:
        case ast.Call(func=ast.Attribute(value=whole, attr="chunk"), args=args, keywords=keywords):
            if [*map(ast.unparse, (*args, *keywords))] in (["2", "-1"], ["2", "dim=-1"]):
                return whole
    raise NotFusedError(_MORE)


def _gate_of(activation: Any) -> str:
    if type(activation) is torch.nn.GELU:
        gate = "geglu_tanh" if activation.approximate == "tanh" else "geglu"
    elif not (gate := _GATES_OF_CLASSES.get(class_path(activation), "")):
        raise NotFusedError(_NO_KERNEL)
    if is_hooked(activation):
        raise NotFusedError("the block's activation has a hook")
    return gate


def _gate_of_function(path: str, keywords: str, names: dict[str, Any]) -> str:
    first, *attributes = path.split(".")
    function = names.get(first)
    for attribute in attributes:
        function = getattr(function, attribute, None)
    for (known, its_keywords), gate in _GATES_OF_FUNCTIONS.items():
        if function is known and keywords == its_keywords:
            return gate
    raise NotFusedError(_NO_KERNEL)
