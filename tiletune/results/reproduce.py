"""Writes the commands that answers suggest."""

import shlex

from tiletune.db.engine.database import Location, database_path
from tiletune.db.engine.location import SHIPPED
from tiletune.db.records import Scope, StoredKernel
from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.settings import format_setting
from tiletune.model.problems.problem import Problem


def command_for(
    config: Config,
    scope: Scope,
    problem: Problem,
    family: Family,
    breaks_rules: bool,
    db: Location,
) -> str | None:
    """The command that runs a config again. None for a kernel that has no file to name."""
    if not family.flags:
        return None
    words = ["--arch", scope.arch, *family.flags]
    for name, value in config.knobs.items():
        words += ["--set", format_setting(name, value)]
    words.append("--remeasure")
    if breaks_rules:
        words.append("--no-validate")
    return tune_command(problem, db, *words)


def tune_command(problem: Problem, db: Location, *options: object) -> str:
    writable = None if database_path(db) == SHIPPED else db
    return command(writable, "tune", *problem_options(problem), *options)


def refresh_command(scope: Scope, kernel: StoredKernel | None, db: Location) -> str:
    """The command that renews the scope's stale timings. Shipped ones need a new `tune`."""
    if database_path(db) == SHIPPED and scope.problem:
        return tune_command(scope.problem, db)
    its_file = ["--kernel", kernel.path or scope.operation.kernel] if kernel else []
    return command(db, "refresh", *its_file)


def problem_options(problem: Problem) -> list[object]:
    words: list[object] = ["--shape", problem.shape]
    # A kernel file states these itself.
    if not problem.operation.kernel:
        usual = {"batch": 1, **type(problem.operation)().settings}
        for name, value in problem.variant.items():
            if value != usual.get(name):
                words += [f"--{name.replace('_', '-')}", value]
    return words


def command(db: Location, *words: object) -> str:
    where = [] if db is None else ["--db", database_path(db)]
    return shlex.join(map(str, ["tiletune", *words, *where]))
