"""Turns rows into the values that were stored."""

import json
from dataclasses import fields
from functools import cache, lru_cache
from operator import index
from typing import Any

from sqlalchemy import Select, Table, select

from tiletune.db.records import Scope, StoredBuild, StoredFailure, StoredMeasurement
from tiletune.db.schema.tables import configs, explanations, failures
from tiletune.model.gpu import Conditions, GpuModel
from tiletune.model.kernels.config import LATER_KNOBS, Config, KnobValue
from tiletune.model.outcomes.outcome import Build, Failure, Status, Timing
from tiletune.model.problems.kinds import read_operation
from tiletune.model.problems.problem import Problem

_operation = lru_cache(maxsize=1024)(read_operation)


@cache
def with_config(table: Table) -> Select[Any]:
    """Its rows, each with its config; and a failure with its explanation."""
    query = select(table, configs.c.family, configs.c.knobs_json).join_from(table, configs)
    if table is not failures:
        return query
    explained = query.add_columns(*explanations.c["cause", "reason", "fix", "evidence"])
    return explained.join_from(table, explanations)


def config_of(config_id: str, family: str, knobs_json: str) -> Config:
    return Config(config_id, family, _knobs(family, knobs_json).copy())


@lru_cache(maxsize=16384)
def _knobs(family: str, knobs_json: str) -> dict[str, KnobValue]:
    stored = dict(json.loads(knobs_json))
    return stored | {
        name: v for name, v in LATER_KNOBS.get(family, {}).items() if name not in stored
    }


def scope_of(arch: str, kind: str, text: str, sizes: str | None, gpu: GpuModel | None) -> Scope:
    operation = _operation(kind, text)
    if sizes is None:
        return Scope(arch, operation, None, gpu)
    extents = {name: index(extent) for name, extent in dict(json.loads(sizes)).items()}
    return Scope(arch, operation, Problem(**extents, operation=operation), gpu)


def conditions_of(row: Any) -> Conditions | None:
    if row.card is None:
        return None
    return Conditions(row.card, row.driver, row.clock_mhz, row.power_limit_w)


def build_of(row: Any, scope: Scope) -> StoredBuild:
    build = Build(**{field.name: getattr(row, field.name) for field in fields(Build)})
    return StoredBuild(**_shared(row, scope), version=row.fingerprint, build=build)


def failure_of(row: Any, scope: Scope) -> StoredFailure:
    failure = Failure(Status(row.status), row.cause, row.reason, row.fix, row.evidence)
    own = {"version": row.version, "failure": failure, "failed_at": row.failed_at}
    return StoredFailure(**_shared(row, scope), **own, driver=row.driver, superseded=row.superseded)


def measurement_of(row: Any, scope: Scope) -> StoredMeasurement:
    timing = Timing(tuple(row.samples_us), conditions_of(row), bool(row.in_context))
    own = {"version": row.fingerprint, "timing": timing, "measured_at": row.measured_at}
    return StoredMeasurement(
        **_shared(row, scope), **own, driver=row.driver, superseded=row.superseded
    )


def _shared(row: Any, scope: Scope) -> dict[str, Any]:
    return {
        "config": config_of(row.config_id, row.family, row.knobs_json),
        "scope": scope,
        "job": row.job_id,
        "row_id": row.id,
        "compiler": row.compiler,
    }
