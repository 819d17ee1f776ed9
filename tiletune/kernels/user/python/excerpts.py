"""Finds the top-level statements of a module that some names depend on."""

import ast
import builtins
import symtable
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import PurePath

from tiletune.model.errors import InputError


def needed_statements(body: Sequence[ast.stmt], expressions: Iterable[str]) -> list[ast.stmt]:
    """Those that bind or change a name that the expressions use, directly or through others."""
    needed = {name for each in expressions for name in _used(_table(each))}
    waiting = {index: _table(ast.unparse(statement)) for index, statement in enumerate(body)}
    imported = {s.get_name() for t in waiting.values() for s in t.get_symbols() if s.is_imported()}
    # A call such as torch.manual_seed changes nothing of the module's own.
    defined = [_bound(waiting[i]) | set(_changed(each)) - imported for i, each in enumerate(body)]
    while found := [index for index in waiting if defined[index] & needed]:
        needed.update(name for index in found for name in _used(waiting.pop(index)))
    return [each for index, each in enumerate(body) if index not in waiting or _is_star(each)]


def up_to_last_needed(source: bytes, path: str, expressions: Iterable[str]) -> ast.Module:
    """Leaves out the end of a script, where its own tests and benchmarks run."""
    tree = ast.parse(source, path)
    if needed := needed_statements(tree.body, expressions):
        del tree.body[tree.body.index(needed[-1]) + 1 :]
    return tree


def check_names(source: bytes, path: str, expression: str) -> None:
    """Raises InputError if the expression uses a name that the module's top level lacks."""
    tree = ast.parse(source, path)
    bound = _bound(_table(ast.unparse(tree)))
    if not any(map(_is_star, tree.body)):
        for name in set(_used(_table(expression))) - bound - vars(builtins).keys():
            close = get_close_matches(name, bound, n=1)
            hint = f" (did you mean {close[0]}?)" if close else ""
            raise InputError(f"the top level of {PurePath(path).name} has no {name}{hint}")


def _changed(node: ast.AST) -> Iterator[str]:
    """The names behind `table[key] = ...`, `configs.append(...)` and `@operator.register`."""
    targets: list[ast.expr] = []
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        targets = node.decorator_list
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        targets = [node.value.func] if isinstance(node.value.func, ast.Attribute) else []
    elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        targets = [node]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _changed(child)
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript | ast.Call):
            target = target.func if isinstance(target, ast.Call) else target.value
        if isinstance(target, ast.Name):
            yield target.id


def _table(code: str) -> symtable.SymbolTable:
    return symtable.symtable(code, "<statement>", "exec")


def _bound(table: symtable.SymbolTable) -> set[str]:
    symbols = table.get_symbols()
    return {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}


def _used(table: symtable.SymbolTable) -> Iterator[str]:
    symbols = table.get_symbols()
    yield from (each.get_name() for each in symbols if each.is_referenced() and each.is_global())
    for inner in table.get_children():
        yield from _used(inner)


def _is_star(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"
