"""Finds the top-level statements of a module that some names depend on."""

import ast
import symtable
from collections.abc import Iterable, Iterator, Sequence


def needed_statements(body: Sequence[ast.stmt], expressions: Iterable[str]) -> list[ast.stmt]:
    """Those that bind a name that the expressions use, directly or through one another."""
    needed = {name for each in expressions for name in _used(_table(each))}
    waiting = {index: _table(ast.unparse(statement)) for index, statement in enumerate(body)}
    while found := [index for index, table in waiting.items() if _bound(table) & needed]:
        needed.update(name for index in found for name in _used(waiting.pop(index)))
    return [each for index, each in enumerate(body) if index not in waiting or _is_star(each)]


def up_to_last_needed(source: bytes, path: str, expressions: Iterable[str]) -> ast.Module:
    """Leaves out the end of a script, where its own tests and benchmarks run."""
    tree = ast.parse(source, path)
    if needed := needed_statements(tree.body, expressions):
        del tree.body[tree.body.index(needed[-1]) + 1 :]
    return tree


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
