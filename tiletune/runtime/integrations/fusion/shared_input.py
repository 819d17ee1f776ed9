"""Proves that a block always calls some layers with the same input."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from tiletune.runtime.integrations.fusion.forward_source import NotFusedError, called_child, parsed

# What lies within one of these may be skipped, repeated, or run in another mode.
_BRANCHING = (
    *(ast.IfExp, ast.BoolOp, ast.Lambda),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.Expr, ast.Return)
_METADATA = ("shape", "size", "ndim", "dim", "dtype", "device")


def first_called(forward: Any, names: Sequence[str]) -> int:
    """The index of the layer that is called first. Raises NotFusedError without a proof."""
    definition = parsed(forward)
    certain = {node: i for i, line in enumerate(definition.body) for node in _always_run(line)}
    calls: list[ast.Call] = []
    for name in names:
        match [node for node in ast.walk(definition) if called_child(node, definition) == name]:
            case [ast.Call() as call] if call in certain:
                calls.append(call)
            case _:
                raise NotFusedError("the block does not always call each of them once")
    inputs = [call.args[0] for call in calls if len(call.args) == 1 and not call.keywords]
    variables = [each.id for each in inputs if isinstance(each, ast.Name)]
    if len(variables) < len(calls) or len(set(variables)) > 1:
        raise NotFusedError("they may read different inputs")
    lines = [certain[call] for call in calls]
    statements = definition.body[min(lines) : max(lines) + 1]
    between = [node for line in statements for node in ast.walk(line)]
    harmless = {
        node.value for node in between if isinstance(node, ast.Attribute) and node.attr in _METADATA
    }
    uses = {node for node in between if isinstance(node, ast.Name) and node.id == variables[0]}
    is_handed_on = _hands_on_an_earlier_value(statements, calls, definition)
    if uses - harmless - set(inputs) or is_handed_on or any(map(_is_in_place, between)):
        raise NotFusedError("their input may change between the calls")
    return min(range(len(calls)), key=lambda i: (calls[i].lineno, calls[i].col_offset))


def _always_run(node: ast.AST) -> Iterator[ast.AST]:
    is_compound = isinstance(node, ast.stmt) and not isinstance(node, _SIMPLE)
    if not is_compound and not isinstance(node, _BRANCHING):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _always_run(child)


def _hands_on_an_earlier_value(
    lines: Sequence[ast.stmt], calls: Sequence[ast.Call], definition: ast.FunctionDef
) -> bool:
    """It may be the input by another name, and a module such as ReLU may work in place."""
    assigned: set[str] = set()
    for line in lines:
        for node in ast.walk(line):
            match node:
                case ast.Call(args=[ast.Name(id=name), *_]) if called_child(node, definition):
                    if node not in calls and name not in assigned:
                        return True
        names = (node for node in ast.walk(line) if isinstance(node, ast.Name))
        assigned.update(name.id for name in names if isinstance(name.ctx, ast.Store))
    return False


def _is_in_place(node: ast.AST) -> bool:
    """Such an operation could reach the input by another name."""
    match node:
        case ast.AugAssign() | ast.keyword(arg="out" | "inplace"):
            return True
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return True
        case ast.Call(func=ast.Attribute(attr=name)):
            return name.endswith("_")
    return False
