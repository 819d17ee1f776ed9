"""The public way to take a config out of tiletune."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tiletune.db.engine.database import Location
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.db.records import Scope
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels import FAMILIES, families_for
from tiletune.kernels.space import KnobChoices
from tiletune.model.errors import InputError, NotFoundError, one_of
from tiletune.model.files import replacing
from tiletune.model.kernels.config import Config
from tiletune.model.problems.kinds import baseline_of
from tiletune.model.problems.kinds.dense import Dense, as_dense
from tiletune.model.problems.kinds.mixed_input import MixedInput
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Shape, Variant
from tiletune.results.best import best, leaderboard
from tiletune.results.export.kernel.cute_types import cute_header
from tiletune.results.export.kernel.dispatch_table import cpp_table, json_table
from tiletune.results.export.kernel.python_module import python_module
from tiletune.results.export.kernel.standalone import standalone_source
from tiletune.results.naming import config_by_id, config_by_knobs, holder_of
from tiletune.results.ranking import Result
from tiletune.results.reproduce import command
from tiletune.results.selection import KernelName, Selection
from tiletune.results.validity.wrong_results import wrong_result_if_compiled

_FORMATS = {
    ".cu": "cuda",
    ".hpp": "cute",
    ".cuh": "cute",
    ".h": "cute",
    ".json": "json",
    ".py": "python",
}
_SHIPPED_NOTE = "This rests on shipped results, which were measured on another card."
_TABLES = ("json", "table", "python")
# The source is the same for every architecture. With no GPU named, use this one's wide limits.
_WIDEST_ARCH = "sm90"


@dataclass(frozen=True)
class ExportedKernel:
    """What `export_kernel` wrote.

    Attributes:
        path: The file.
        format: "cuda", "cute", "json", "table" or "python".
        name: The C++ name of the launcher or of the namespace. None for JSON and Python.
        config_ids: The configs that the file holds.
        notes: Warnings, such as knobs that do not carry over to CUTLASS.
    """

    path: str
    format: str
    name: str | None
    config_ids: Sequence[str]
    notes: Sequence[str]


def export_kernel(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    shape: Shape | None = None,
    config_id: str | None = None,
    knobs: KnobChoices | None = None,
    family: str | None = None,
    kernel: KernelName = None,
    gpu: str | None = None,
    db: Location = None,
    **variant: Any,
) -> ExportedKernel:
    """Writes a built-in config as source that needs no tiletune, or each size's best as a table.

    Args:
        path: The file to write.
        format: "cuda" for a standalone .cu file, "cute" for a header of CuTe and CUTLASS types, or
            "json" or "table" (C++) for each size's best, or "python" for that of a `kernel`. The
            default follows from the suffix.
        shape: The size whose best config to write, as "MxNxK".
        config_id: A config to write instead, or a unique prefix of its id.
        knobs: A config to write instead, by its knobs' values.
        family: The built-in family that `knobs` belong to.
        kernel: Your kernel, as a file or a `Kernel`. Its winners are written as a Python module.
        gpu: Any part of the GPU model's name.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: The rest of the problem, such as `dtype`, as for `tune`.

    Raises:
        InputError: The config breaks a rule, or has given a wrong result at any size.
    """
    file = Path(path)
    if format is None and file.suffix.lower() not in _FORMATS:
        raise InputError(f"{path} ends in none of {', '.join(_FORMATS)}, so give --format")
    format = one_of("format", format or _FORMATS[file.suffix.lower()], ("cuda", "cute", *_TABLES))
    if (format == "python") != (kernel is not None):
        raise InputError(
            "a .py file holds the winners of a kernel of yours, so give it with --kernel"
        )
    name = "_".join(["tiletune", *_words(file.stem)])
    if format in _TABLES:
        if config_id or knobs or family:
            raise InputError("a table holds each size's best, so it takes no config or family")
        winners, notes = _winners(shape, kernel, gpu, db, variant)
        if format == "python":
            text = python_module(winners, db)
        else:
            text = json_table(winners) if format == "json" else cpp_table(name, winners)
        if any(winner.shipped for winner in winners):
            notes.append(_SHIPPED_NOTE)
        ids = list(dict.fromkeys(winner.config_id for winner in winners))
    else:
        selection = Selection.parse(shape, variant, gpu, exact=True)
        operation = selection.problem.operation
        if not isinstance(operation, Dense | MixedInput):
            raise InputError(f"only a dense kernel can be written as {format}: try a table")
        if format == "cute" and not isinstance(operation, Dense):
            raise InputError("a kernel for 4-bit weights has no CuTe types: write a .cu file")
        if config_id or knobs:
            config, notes = _named(config_id, knobs, family, selection, db), []
        else:
            config, gpu, notes = _best(shape, family, gpu, db, variant)
        arch = _arch_of(gpu, db)
        config = _checked(config, selection, arch or _WIDEST_ARCH, is_sized=shape is not None)
        ids = [config.id]
        _refuse_if_wrong(config, Scope(arch or _WIDEST_ARCH, operation), db)
        if format == "cuda":
            text = standalone_source(name, FAMILIES[config.family], config, arch, operation)
        else:
            dense = as_dense(operation)
            text, lost = cute_header(name, FAMILIES[config.family], config, _WIDEST_ARCH, dense)
            notes += [f"Does not carry over: {line}." for line in lost]
    with replacing(file) as stream:
        stream.write(text)
    return ExportedKernel(
        str(path), format, None if format in ("json", "python") else name, ids, notes
    )


def source_formats(operation: Operation) -> list[str]:
    """The formats in which a built-in config for this operation can be written."""
    if isinstance(operation, Dense):
        return ["cuda"] if operation.gate else ["cuda", "cute"]
    return ["cuda"] if isinstance(operation, MixedInput) else []


def _words(stem: str) -> list[str]:
    """Splits a file name into C++ words. Non-ASCII letters become hex, so names stay distinct."""
    return re.findall(r"[A-Za-z0-9]+", quote(os.fsencode(stem.replace(" ", "_"))))


def _winners(
    shape: Shape | None, kernel: KernelName, gpu: str | None, db: Location, variant: Variant
) -> tuple[list[Result], list[str]]:
    """The current winners, and a note if stale ones were left out."""
    found = leaderboard(shape, kernel=kernel, gpu=gpu, db=db, **variant)
    timed = (each for each in found if isinstance(each, Result))
    if not (winners := [each for each in timed if kernel or each.family in FAMILIES]):
        which = "config of that kernel" if kernel else "built-in kernel"
        raise NotFoundError(f"no {which} has been timed for that: run `tiletune tune`")
    if len(models := {str(each.gpu) for each in winners}) > 1:
        raise InputError(f"a table is of one GPU model, so give --gpu: {'; '.join(sorted(models))}")
    stale = [each for each in winners if each.match == "stale"]
    if not stale:
        return winners, []
    note = f"The timings of {len(stale):,} of the sizes are stale: run `{stale[0].command}`."
    if len(stale) == len(winners):
        raise NotFoundError(note)
    return [each for each in winners if each.match == "measured"], [note]


def _refuse_if_wrong(config: Config, scope: Scope, db: Location) -> None:
    with reading_outcomes(db) as outcomes:
        wrong = wrong_result_if_compiled(outcomes, config, scope)
    if wrong:
        shared = (
            f" shares its cubin with {wrong.config.id}, which" if wrong.config != config else ""
        )
        raise InputError(
            f"config {config.id}{shared} gave a wrong result at {wrong.scope.problem} "
            f"in job {wrong.job}, so it is trusted at no size: {wrong.failure.reason} "
            f"If the GPU was at fault, run `{command(db, 'withdraw', wrong.job)}`."
        )


def _named(
    config_id: str | None,
    knobs: KnobChoices | None,
    family: str | None,
    selection: Selection,
    db: Location,
) -> Config:
    if config_id and (knobs or family):
        raise InputError("name the config in one way: by its id, or by its knobs with --set")
    db = holder_of(config_id, db)
    with reading_outcomes(db) as outcomes:
        if config_id:
            return config_by_id(outcomes, config_id, db)
        return config_by_knobs(outcomes, knobs or {}, family, selection)[0]


def _best(
    shape: Shape | None, family: str | None, gpu: str | None, db: Location, variant: Variant
) -> tuple[Config, str | None, list[str]]:
    """The config, the GPU that it is best on, and notes for the user."""
    if shape is None or family:
        raise InputError("give --shape for its best config, or --config, or --set and any --family")
    winner = best(shape, gpu=gpu, db=db, **variant)
    notes = []
    if winner.match == "predicted":
        notes.append("It is predicted, and has not been run at this size.")
    if winner.shipped:
        notes.append(_SHIPPED_NOTE)
    if winner.match == "stale":
        notes.append(f"Its binary has changed since it was verified: run `{winner.command}`.")
    if isinstance(winner, Result) and winner.verdict == "slower":
        notes.append(f"{baseline_of([variant.get('kind') or Dense.kind])} was faster at this size.")
    return Config(winner.config_id, winner.family, winner.config), winner.gpu, notes


def _arch_of(gpu: str | None, db: Location) -> str | None:
    """None, unless the stored GPUs that `gpu` names are all of one architecture."""
    for place in (db, SHIPPED) if gpu else ():
        with reading_outcomes(place) as outcomes:
            models = Selection.parse(None, {}, gpu).models(outcomes.scope_list.models)
            if archs := {scope.arch for scope in outcomes.scopes if scope.gpu in models}:
                return archs.pop() if len(archs) == 1 else None
    return None


def _checked(stored: Config, selection: Selection, arch: str, is_sized: bool) -> Config:
    if stored.family not in FAMILIES:
        raise InputError(f"config {stored.id} is of {stored.family}: its knobs are your macros")
    problem = selection.problem
    (family,) = families_for(problem.operation, stored.family)
    if arch not in family.archs:
        raise InputError(f"the {family.name} family runs on {', '.join(family.archs)}, not {arch}")
    config = family.config(**stored.knobs)
    size = problem.extents if is_sized else None
    if rejection := rejection_of(family, config, arch, problem.operation, size):
        fix = f" Fix: {rejection.fix}." if rejection.fix else ""
        raise InputError(f"config {config.id} cannot work: {rejection.reason}{fix}")
    return config
