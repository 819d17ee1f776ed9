"""Rejections take a row for each space, where they took one for each config."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

from tiletune.db.queries.screenings import pack
from tiletune.db.schema.column_types import WHOLE
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import index_of
from tiletune.model.outcomes.outcome import Failure, Rejection, Status
from tiletune.model.outcomes.rejections import Rejections

revision = "0002"
down_revision = "0001"

# The defaults of the dense kind's fields.
_DENSE = {
    "dtype": "bf16",
    "out_dtype": "bf16",
    "a_major": "k",
    "b_major": "k",
    "epilogue": "none",
    "kernel": "",
}

# What the ids of schema 0001 left out. Those of a user's kernel left out nothing.
_DEFAULTS: dict[str, dict[str, Any]] = json.loads("""{
    "sm90": {"tile_m": 128, "tile_n": 256, "tile_k": 64, "atom_layout": "2x1x1", "swizzle": "128B",
        "stages": 4, "cluster": "1x1", "cta_order": "row", "cta_group": 8,
        "schedule": "cooperative", "split_k": 1, "prefetch": 4, "l2_policy": "normal",
        "launch": "dependent", "edges": "zeros"},
    "sm80": {"tile_m": 128, "tile_n": 128, "tile_k": 64, "atom_layout": "2x2x1",
        "smem_atom": "8x64", "swizzle": "3.3.3", "stages": 3, "copy_bits": 128,
        "cta_order": "row", "cta_group": 8}
}""")

# The statements that let every role do to the new table what it may do to `failures`.
_SAME_RIGHTS = """
    SELECT 'ALTER TABLE screenings OWNER TO ' || relowner::regrole
    FROM pg_class WHERE oid = 'failures'::regclass
    UNION ALL
    SELECT concat('GRANT ', privilege_type, ' ON ', replace(relname, 'failures', 'screenings'),
        ' TO ', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl)
    WHERE oid IN ('failures'::regclass, 'failures_id_seq'::regclass)
"""


def upgrade() -> None:
    _pack_rejections()
    _open_scopes()


def _pack_rejections() -> None:
    screenings = op.create_table(
        "screenings",
        sa.Column("id", WHOLE, primary_key=True),
        sa.Column("job_id", WHOLE, sa.ForeignKey("jobs.id"), nullable=False),
        sa.Column("scope_id", WHOLE, sa.ForeignKey("scopes.id"), nullable=False),
        sa.Column("rules_version", WHOLE, nullable=False),
        sa.Column("rules_edition", sa.Text(), nullable=False),
        sa.Column("family", sa.Text(), nullable=False),
        sa.Column("verdicts", sa.Text(), nullable=False),
        sa.Column("space", sa.JSON(), nullable=False),
        sa.Column("counts", sa.JSON(), nullable=False),
    )
    op.create_index("ix_screenings_scope", "screenings", ["scope_id"])
    if op.get_bind().dialect.name == "postgresql":
        for statement in op.get_bind().scalars(sa.text(_SAME_RIGHTS)).all():
            op.get_bind().exec_driver_sql(statement)
    for row in _screenings():
        op.get_bind().execute(screenings.insert(), row)

    op.drop_index("ix_failures_tried", "failures")
    op.drop_index("ix_failures_job", "failures")
    op.drop_index("ix_failures_scope", "failures")
    op.execute("DELETE FROM failures WHERE status = 'rejected'")
    op.create_index("ix_failures_job", "failures", ["job_id", "config_id"])
    op.create_index("ix_failures_scope", "failures", ["scope_id"])
    _delete_unused("explanations", "explanation_id", ["failures"])
    users = ["failures", "measurements", "builds", "descriptions", "diagnoses"]
    _delete_unused("configs", "config_id", users)


def _screenings() -> Iterator[dict[str, Any]]:
    connection = op.get_bind()
    texts = connection.execute(sa.text("SELECT id, cause, reason, fix FROM explanations"))
    failures = {number: Failure(Status.REJECTED, *text) for number, *text in texts}
    rejected = "FROM failures JOIN configs ON configs.id = config_id WHERE status = 'rejected'"
    keys = "job_id, scope_id, version, family"
    # Of two jobs that have the same rejection, the earlier one's stands.
    groups = sa.text(f"SELECT {keys} {rejected} GROUP BY {keys} ORDER BY min(failures.id)")
    members = sa.text(
        f"SELECT knobs_json, config_id, explanation_id {rejected} AND job_id = :job_id "
        "AND scope_id = :scope_id AND version = :version AND family = :family"
    )
    for group in connection.execute(groups).all():
        try:
            # The rules' version was one digit, and the family's edition followed it.
            row = {"rules_version": int(group.version[:1]), "rules_edition": group.version[1:]}
            rows = connection.execute(members, group._asdict()).all()
            for rejections in _rejections(group.family, rows, failures):
                yield {"job_id": group.job_id, "scope_id": group.scope_id} | row | pack(rejections)
        except (ValueError, TypeError, AttributeError, OverflowError):
            raise InputError(f"the rejections of job {group.job_id} are damaged") from None


def _rejections(
    family: str, rows: Sequence[Any], failures: dict[int, Failure]
) -> Iterator[Rejections]:
    """In the smallest space that holds them. A job resumed after an edit may have other knobs."""
    spaces: dict[tuple[str, ...], tuple[dict[str, dict[Any, None]], list[Any]]] = {}
    for row in rows:
        knobs = json.loads(row.knobs_json)
        seen, members = spaces.setdefault(tuple(knobs), ({}, []))
        members.append(row)
        for name, value in knobs.items():
            seen.setdefault(name, {})[value] = None
    for seen, members in spaces.values():
        values = {name: list(each) for name, each in seen.items()}
        rejected = (
            Rejection(index_of(values, json.loads(knobs)) or 0, config_id, failures[explanation])
            for knobs, config_id, explanation in members
        )
        yield Rejections.of(family, values, _DEFAULTS.get(family, {}), rejected)


def _delete_unused(table: str, key: str, users: list[str]) -> None:
    # Without an index, the check of a foreign key scans its table for each row that is deleted.
    for user in users:
        op.create_index(f"ix_{user}_migration", user, [key])
    unused = (f"NOT EXISTS (SELECT 1 FROM {user} WHERE {key} = {table}.id)" for user in users)
    op.execute(f"DELETE FROM {table} WHERE {' AND '.join(unused)}")
    for user in users:
        op.drop_index(f"ix_{user}_migration", user)


def _open_scopes() -> None:
    """An operation and its sizes become canonical JSON, in place of a column for each field."""
    connection = op.get_bind()
    for name in ("kind", "operation", "sizes"):
        op.add_column("scopes", sa.Column(name, sa.Text()))
    query = (
        "SELECT scopes.*, m, n, k, batch FROM scopes LEFT JOIN problems ON problems.id = problem_id"
    )
    update = (
        "UPDATE scopes SET kind = :kind, operation = :operation, sizes = :sizes, key = :key "
        "WHERE id = :id"
    )
    for old in connection.execute(sa.text(query)).mappings().all():
        # A user's kernel that is no GEMM had empty text in these fields.
        fields = {name: old[name] for name, usual in _DENSE.items() if old[name] not in (usual, "")}
        sizes = {name: old[name] for name in ("batch", "k", "m", "n")}
        new = {
            "kind": "dense" if old["dtype"] else "custom",
            "operation": json.dumps(fields, sort_keys=True),
            "sizes": json.dumps(sizes) if old["problem_id"] else None,
        }
        key = "/".join(str(part or "") for part in (old["arch"], *new.values(), old["gpu_id"]))
        connection.execute(sa.text(update), {**new, "key": key, "id": old["id"]})

    # SQLite drops a column by copying the table, and meanwhile other tables refer to nothing.
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite:
        op.execute("PRAGMA defer_foreign_keys = ON")
    with op.batch_alter_table("scopes") as scopes:
        for name in (*_DENSE, "problem_id"):
            scopes.drop_column(name)
        for name in ("kind", "operation"):
            scopes.alter_column(name, nullable=False)
    if is_sqlite:
        op.execute("PRAGMA defer_foreign_keys = OFF")
    op.drop_table("problems")
