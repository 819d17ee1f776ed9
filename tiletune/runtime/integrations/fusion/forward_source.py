"""The source of a block's `forward`, from which a fusion is proved."""

import ast
import inspect
import textwrap
from functools import lru_cache
from typing import Any


class NotFusedError(Exception):
    """The message says why the layers stay apart."""


@lru_cache(maxsize=256)
def parsed(forward: Any) -> ast.FunctionDef:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(forward))).body[0]
    except (OSError, TypeError, SyntaxError):
        definition = None
    if not isinstance(definition, ast.FunctionDef) or not definition.args.args:
        raise NotFusedError("the source of the block's forward cannot be read")
    return definition


def called_child(node: ast.AST, definition: ast.FunctionDef) -> str | None:
    """The `name` of a node that is `self.name(...)`."""
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=name)):
            return name if owner == definition.args.args[0].arg else None
    return None
