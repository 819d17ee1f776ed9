"""The public way to write results to a file."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from tiletune.db.engine.database import Location, database_path, reading
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.schema import tables
from tiletune.db.schema.sections import Section
from tiletune.db.transfer.source import ExportFilter, count_rejections, read_sections
from tiletune.kernels import FAMILIES
from tiletune.model.errors import NotFoundError, at_least_one, one_of
from tiletune.model.files import replacing
from tiletune.model.problems.problem import Shape
from tiletune.results.export.archive import write_archive
from tiletune.results.export.choice import ResultFilter
from tiletune.results.export.csv_export import write_csv
from tiletune.results.export.t4_export import write_t4
from tiletune.results.selection import KernelName, Selection

# The tables whose rows are counted in the report. The others only support these.
COUNTED_TABLES = ("jobs", "measurements", "failures", "builds", "finals")


@dataclass(frozen=True)
class Exported:
    """What `export_results` wrote.

    Attributes:
        path: The file.
        format: "tiletune", "csv" or "t4".
        counts: The rows written: by table in tiletune's own format, and otherwise by status.
    """

    path: str
    format: str
    counts: Mapping[str, int]


def export_results(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    shape: Shape | None = None,
    gpu: str | None = None,
    kernel: KernelName = None,
    family: str | None = None,
    job: int | None = None,
    top: int | None = None,
    db: Location = None,
    **variant: Any,
) -> Exported:
    """Writes results to a file, for another database, a spreadsheet or another tuner.

    Args:
        path: The file to write. It is replaced only once it is complete.
        format: "tiletune" (for `import_results`), "csv" or "t4". The default is CSV for .csv, T4
            for .json and .t4, and otherwise tiletune's own.
        shape: Only this size, as "MxNxK".
        gpu: Any part of the GPU model's name.
        kernel: Only this kernel of yours, as its file or a `Kernel`.
        family: Only this built-in family.
        job: Only this job's outcomes.
        top: Only this many of each size's fastest configs, with their finals.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: Only this `dtype`, `batch`, `a_major`, `b_major` or `epilogue`.

    Raises:
        NotFoundError: No result matches.
    """
    name = Path(path).name.lower()
    format = _format_of(name) if format is None else one_of("format", format, _WRITERS)
    choice = ResultFilter(
        Selection.parse(shape, variant, gpu, kernel=kernel),
        None if job is None else at_least_one("job", job),
        None if family is None else one_of("family", family, FAMILIES),
        None if top is None else at_least_one("top", top),
    )
    compressed = format == "tiletune" or name.endswith(".gz")
    with replacing(Path(path), compressed) as stream, reading(db) as connection:
        counts = _WRITERS[format](stream, Outcomes(connection), choice)
        if not any(counts.values()):
            what = "timings" if format == "t4" or top else "results"
            which = " that match" if choice.narrows_scopes or job or family else ""
            raise NotFoundError(f"{database_path(db)} has no {what}{which}")
    return Exported(str(path), format, counts)


def _format_of(name: str) -> str:
    suffix = re.search(r"\.(csv|json|t4)(\.gz)?$", name)
    return "tiletune" if not suffix else "csv" if suffix[1] == "csv" else "t4"


def _write_own(stream: TextIO, outcomes: Outcomes, choice: ResultFilter) -> dict[str, int]:
    scopes = choice.scopes(outcomes)
    winners = None
    if choice.top:
        winners = [p.measurement.row_id for each in scopes for p in choice.timed(outcomes, each)]
    chosen = outcomes.scope_list.ids_of(scopes) if choice.narrows_scopes else None
    extent = ExportFilter(chosen, choice.job, choice.family, winners)
    sections = read_sections(outcomes.connection, extent)
    counts = write_archive(stream, _for_shipping(sections) if choice.top else sections)
    counts[tables.failures.name] += count_rejections(outcomes.connection, extent)
    return {table: counts[table] for table in COUNTED_TABLES}


def _for_shipping(sections: Iterator[Section]) -> Iterator[Section]:
    """Drops each job's progress and checkpoint, which mean nothing without all its outcomes."""
    blank = dict.fromkeys(("host", "pid", "progress", "checkpoint"))
    for table, rows in sections:
        yield Section(table, (row | blank for row in rows) if table is tables.jobs else rows)


_WRITERS = {"tiletune": _write_own, "csv": write_csv, "t4": write_t4}
