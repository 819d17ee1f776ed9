"""The schema. A change here needs a migration, and a new REVISION."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    CheckConstraint,
    Column,
    ColumnElement,
    DateTime,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Table,
    Text,
    TextClause,
    UniqueConstraint,
    bindparam,
    literal_column,
    text,
)
from sqlalchemy.types import TypeEngine

from tiletune.db.schema.column_types import CONFIG_ID, WHOLE, AnyText

REVISION = "0003"
# Not Alembic's default name, so that another program's database is never taken for ours.
VERSION_TABLE = "tiletune_version"

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
    }
)


def _serial() -> Column[int]:
    return Column("id", WHOLE, primary_key=True)


def _required(kind: TypeEngine | type[TypeEngine], *names: str) -> list[Column]:  # type: ignore[type-arg]
    return [Column(name, kind, nullable=False) for name in names]


def _refers(name: str, nullable: bool = False) -> Column:  # type: ignore[type-arg]
    return Column(f"{name}_id", ForeignKey(f"{name}s.id"), nullable=nullable)


def _timing(nullable: bool = False) -> list[Column | CheckConstraint]:  # type: ignore[type-arg]
    return [
        Column("time_us", Double, nullable=nullable),
        Column("spread_us", Double, nullable=nullable),
        Column("samples_us", JSON, nullable=nullable),
        # NULL for a timing of an earlier version, which was back to back.
        Column("in_context", Boolean),
        CheckConstraint("time_us > 0", name="positive_time"),
    ]


def _extras() -> list[Column]:  # type: ignore[type-arg]
    return [Column("back_to_back_us", Double), Column("energy_j", Double)]


def _conditions() -> list[Column]:  # type: ignore[type-arg]
    return [Column("card", Text), Column("clock_mhz", Double), Column("power_limit_w", Double)]


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    condition = text(where)
    return Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


def _one_current_outcome(table: str, version: str) -> Index:
    columns = "config_id", "scope_id", version
    return _partial_index(f"uq_{table}_standing", *columns, where="NOT superseded", unique=True)


# A model of GPU, not one card.
gpus = Table(
    "gpus",
    metadata,
    _serial(),
    *_required(Text, "name"),
    *_required(WHOLE, "sm_count"),
    *_required(Double, "clock_mhz", "memory_gb_per_s"),
    UniqueConstraint("name", "sm_count"),
)

# What an outcome applies to. A build applies to every problem and GPU, and is stored once.
scopes = Table(
    "scopes",
    metadata,
    _serial(),
    # `operation` and `sizes` are canonical JSON, so that a new kind needs no new column.
    *_required(Text, "arch", "kind", "operation"),
    Column("sizes", Text),
    _refers("gpu", nullable=True),
    # The columns above as text, because a unique constraint lets NULLs repeat.
    Column("key", Text, nullable=False, unique=True),
)

configs = Table(
    "configs",
    metadata,
    Column("id", CONFIG_ID, primary_key=True),
    *_required(Text, "family", "knobs_json"),
    sqlite_with_rowid=False,
)

jobs = Table(
    "jobs",
    metadata,
    _serial(),
    # The same in every database that the job is imported into.
    Column("uid", Text, nullable=False, unique=True),
    *_required(Text, "state"),
    *_required(JSON, "request"),
    # How many drivers have claimed it. Only the last may change this row.
    *_required(WHOLE, "claims"),
    Column("host", AnyText),
    Column("pid", WHOLE),
    *_required(Boolean, "cancel_requested"),
    # Times are UTC.
    *_required(DateTime, "started_at"),
    Column("heartbeat_at", DateTime),
    Column("ended_at", DateTime),
    # The names of its GPU models.
    Column("gpu", Text),
    Column("progress", JSON),
    # What a later driver needs beside the outcomes.
    Column("checkpoint", JSON),
    Column("error", AnyText),
)

builds = Table(
    "builds",
    metadata,
    _serial(),
    *map(_refers, ("job", "scope", "config")),
    *_required(Text, "fingerprint", "compiler", "binary_hash"),
    *_required(WHOLE, "registers", "spill_bytes", "shared_bytes"),
    Column("integer_ops_per_mma", Double),
    UniqueConstraint("config_id", "scope_id", "fingerprint", "compiler"),
    Index("ix_builds_job", "job_id", "config_id"),
    Index("ix_builds_scope", "scope_id"),
)

# What the rules rejected of one space, less what the store had already.
screenings = Table(
    "screenings",
    metadata,
    _serial(),
    *map(_refers, ("job", "scope")),
    *_required(WHOLE, "rules_version"),
    *_required(Text, "rules_edition", "family", "verdicts"),
    # The counts are by rule.
    *_required(JSON, "space", "counts"),
    Index("ix_screenings_scope", "scope_id"),
)

# Many failures share one explanation.
explanations = Table(
    "explanations",
    metadata,
    _serial(),
    Column("digest", Text, nullable=False, unique=True),
    *_required(AnyText, "cause", "reason", "fix"),
    *_required(JSON, "evidence"),
)

# An outcome that a later run replaces is kept, marked as superseded.
failures = Table(
    "failures",
    metadata,
    _serial(),
    *map(_refers, ("job", "scope", "config", "explanation")),
    *_required(Text, "status", "version"),
    Column("compiler", Text),
    Column("driver", Text),
    *_required(Boolean, "superseded"),
    Column("failed_at", DateTime),
    _one_current_outcome("failures", "version"),
    Index("ix_failures_job", "job_id", "config_id"),
    Index("ix_failures_scope", "scope_id"),
)

measurements = Table(
    "measurements",
    metadata,
    _serial(),
    *map(_refers, ("job", "scope", "config")),
    *_required(Text, "fingerprint", "compiler", "driver"),
    *_timing(),
    *_conditions(),
    *_required(Boolean, "superseded"),
    *_required(DateTime, "measured_at"),
    _one_current_outcome("measurements", "fingerprint"),
    _partial_index("ix_measurements_superseded", "job_id", where="superseded"),
    Index("ix_measurements_job", "job_id", "config_id"),
    Index("ix_measurements_time", "scope_id", "time_us"),
)

# A final's own timing is cuBLAS's, if that can do the problem. Its finalists' are the retimings.
finals = Table(
    "finals",
    metadata,
    _serial(),
    *map(_refers, ("job", "scope")),
    *_timing(nullable=True),
    *_extras(),
    Column("driver", Text),
    *_conditions(),
    *_required(DateTime, "measured_at"),
    Index("ix_finals_scope", "scope_id"),
)

retimings = Table(
    "retimings",
    metadata,
    _serial(),
    *map(_refers, ("final", "measurement")),
    *_timing(),
    *_extras(),
    UniqueConstraint("final_id", "measurement_id"),
)

# A user's kernel as its last job found it, so that answers need not run its file.
kernels = Table(
    "kernels",
    metadata,
    Column("scope_id", ForeignKey("scopes.id"), primary_key=True, autoincrement=False),
    Column("path", AnyText),
    *_required(Text, "fingerprint", "rules_edition"),
    *_required(JSON, "files", "knobs", "baseline"),
)

# What the rules saw of each config of a user's kernel that was tried.
descriptions = Table(
    "descriptions",
    metadata,
    _serial(),
    *map(_refers, ("scope", "config")),
    *_required(Text, "rules_edition"),
    *_required(JSON, "fields"),
    UniqueConstraint("config_id", "scope_id", "rules_edition"),
)

diagnoses = Table(
    "diagnoses",
    metadata,
    _serial(),
    *map(_refers, ("job", "scope", "config")),
    *_required(Text, "version"),
    *_required(JSON, "diagnosis"),
    Index("ix_diagnoses_config", "config_id"),
)

# Each writer's last transaction, for a writer that lost the reply to its commit.
receipts = Table(
    "receipts",
    metadata,
    Column("writer", Text, primary_key=True),
    *_required(WHOLE, "serial"),
)

# The tables whose rows can be superseded, each with the column that says for which source.
VERSIONS = {failures: failures.c.version, measurements: measurements.c.fingerprint}


def not_superseded(outcomes: Table) -> TextClause:
    """The rows that are not superseded. SQLite uses the partial index only for this exact text."""
    return text(f"NOT {outcomes.name}.superseded")


def superseded(outcomes: Table) -> TextClause:
    return text(f"{outcomes.name}.superseded")


def among(column: ColumnElement[Any], values: Iterable[object]) -> ColumnElement[bool]:
    """IN, for more values than a statement may have parameters."""
    listed = bindparam(None, list(values), column.type, expanding=True, literal_execute=True)
    return column.in_(listed)


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same number, in a form that keeps the query planner from using the column's index."""
    return column + literal_column("0", WHOLE)
