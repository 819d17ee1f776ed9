"""Fills a store with MADE-UP outcomes of real sm90 configs. No time in it was measured."""

import json
import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice, product

from sqlalchemy import Connection, Table, select

from tiletune.cute.rules import RULES_VERSION
from tiletune.db.engine.database import Location, writing
from tiletune.db.queries.screenings import add_screening
from tiletune.db.records import Scope, utc_now
from tiletune.db.schema import tables
from tiletune.db.writes import rows
from tiletune.db.writes.job_control import add_job, claim_job, end_job
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Failure, Rejection, Status, Timing
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

SM90 = FAMILIES["sm90"]
MODELS = (GpuModel("Made-up GPU A", 132, 1980, 3350), GpuModel("Made-up GPU B", 114, 1755, 2000))
OPERATIONS = (Dense(), Dense.parse(dtype="f16"))
# Of each problem on each GPU model.
TRIALS, FAILED, FINALISTS = 440, 30, 16
# Every search starts from the same few configs.
STARTS = 8
_PROBLEMS_PER_JOB = 5
_TOOLS = {"compiler": "made up", "driver": "made up"}
_RUN_FAILURES = [
    Failure(status, f"made-up-{status}", "This failure is made up.", "none is needed")
    for status in (Status.WRONG_RESULT, Status.FAULT, Status.TIMEOUT, Status.LAUNCH_ERROR)
]
_REJECTIONS = [
    Failure(Status.REJECTED, f"made-up-rule-{n % 8}", f"Made-up reason {n}.", "none is needed")
    for n in range(400)
]


def fill(db: Location, outcomes: int) -> None:
    """About that many, in an empty database: a problem for each thousand, on two GPU models."""
    draw = random.Random(0)
    count = max(1, outcomes // 1000)
    usable = max(TRIALS, outcomes // 100)
    rejected = max(20, (outcomes - count * len(MODELS) * TRIALS) // len(OPERATIONS) - usable)
    configs = _configs(usable, draw)
    sizes = [range(256, 256 * 41, 256)] * 3
    shapes = draw.sample(list(product(*sizes)), count)
    jobs = [
        shapes[start : start + _PROBLEMS_PER_JOB] for start in range(0, count, _PROBLEMS_PER_JOB)
    ]
    with writing(db) as engine:
        with engine.begin() as connection:
            described = ((c.id, c.family, json.dumps(c.knobs)) for c in sorted(configs, key=_id))
            _load(connection, tables.configs, {}, "id family knobs_json", described)
        screened = set()
        for number, (own, model) in enumerate(product(jobs, MODELS)):
            operation = OPERATIONS[number // len(MODELS) % len(OPERATIONS)]
            problems = [Problem(*shape, operation=operation) for shape in own]
            with engine.begin() as connection:
                request = {"problems": list(map(str, problems)), "strategy": "made up"}
                claim_job(connection, job := add_job(connection, request))
                if operation not in screened:
                    screened.add(operation)
                    _screen(connection, job, operation, dict.fromkeys(configs), rejected)
                for problem in problems:
                    tried = configs[:STARTS] + draw.sample(configs[STARTS:usable], TRIALS - STARTS)
                    _search(connection, job, Scope("sm90", operation, problem, model), tried, draw)
                end_job(connection, job, 1, "done", gpu=model.name)
        if engine.dialect.name == "postgresql":
            # As the server does by itself, within minutes.
            driver = engine.raw_connection()
            driver.driver_connection.autocommit = True
            driver.cursor().execute("VACUUM ANALYZE")
            driver.invalidate()


def _configs(count: int, draw: random.Random) -> list[Config]:
    found: dict[str, Config] = {}
    while len(found) < count:
        config = SM90.config(**{knob.name: draw.choice(knob.values) for knob in SM90.knobs})
        # The usual space may be too small.
        if config.id in found:
            config = SM90.config(**{**config.knobs, "cta_group": draw.randrange(1, 64)})
        found[config.id] = config
    return list(found.values())


def _id(config: Config) -> str:
    return config.id


@cache
def fingerprint(config: Config, operation: Operation) -> str:
    return SM90.kernel(config, "sm90", operation).fingerprint


@cache
def _timing(time_us: float) -> tuple[float, float, str]:
    timing = Timing(tuple(time_us * (1 + step / 997) for step in range(-10, 11)))
    return timing.median_us, timing.spread_us, json.dumps(timing.samples_us)


def _screen(
    connection: Connection,
    job: int,
    operation: Operation,
    usable: Collection[Config],
    rejections: int,
) -> None:
    where = {"job_id": job, "scope_id": rows.scope_id(connection, Scope("sm90", operation))}
    resources = {"registers": 168, "spill_bytes": 0, "shared_bytes": 1024}
    shared = where | resources | {"compiler": "made up", "binary_hash": "made up"}
    built = ((config.id, fingerprint(config, operation)) for config in usable)
    _load(connection, tables.builds, shared, "config_id fingerprint", built)
    space = Space.of(SM90, {})
    rejected = (
        Rejection(
            index, space.config(index).id, _REJECTIONS[index * len(_REJECTIONS) // space.size]
        )
        for index in range(0, space.size, max(1, space.size // rejections))
        if space.config(index) not in usable
    )
    row = where | {"rules_version": RULES_VERSION, "rules_edition": ""}
    packed = Rejections.of("sm90", space.values, SM90.fixed_defaults, rejected)
    add_screening(connection, packed, row, unique_in_job=False)


def _search(
    connection: Connection, job: int, scope: Scope, tried: list[Config], draw: random.Random
) -> None:
    assert scope.problem
    where = {"job_id": job, "scope_id": rows.scope_id(connection, scope)}
    shared = where | _TOOLS | {"superseded": False}
    reasons = rows.explanation_ids(connection, _RUN_FAILURES)
    failed = [
        (config.id, fingerprint(config, scope.operation), failure.status.value, reasons[failure])
        for config, failure in zip(
            tried[-FAILED:], draw.choices(_RUN_FAILURES, k=FAILED), strict=True
        )
    ]
    _load(connection, tables.failures, shared, "config_id version status explanation_id", failed)

    least_us = 5 + scope.problem.flops / 600e6
    timed = [
        (config.id, fingerprint(config, scope.operation), *_timing(float(f"{time_us:.3g}")))
        for config in tried[:-FAILED]
        for time_us in [least_us * draw.uniform(1, 3)]
    ]
    names = "time_us spread_us samples_us"
    shared["measured_at"] = utc_now().isoformat(" ", "microseconds")
    _load(connection, tables.measurements, shared, f"config_id fingerprint {names}", timed)

    cublas = rows.timing_columns(Timing((least_us * draw.uniform(0.9, 1.2),) * 21))
    final = rows.insert_one(connection, tables.finals, **where, **cublas, measured_at=utc_now())
    table = tables.measurements
    fastest = select(table.c.id, table.c.time_us).filter_by(scope_id=where["scope_id"])
    entrants = islice(connection.execute(fastest.order_by(table.c.time_us)).all(), FINALISTS)
    retimed = [(i, *_timing(float(f"{us * draw.uniform(1, 1.1):.3g}"))) for i, us in entrants]
    _load(connection, tables.retimings, {"final_id": final}, f"measurement_id {names}", retimed)


def _load(
    connection: Connection,
    table: Table,
    shared: Mapping[str, object],
    names: str,
    values: Iterable[Sequence[object]],
) -> None:
    """By each driver's fastest way."""
    columns = [*names.split(), *shared]
    target = f"{table.name} ({', '.join(columns)})"
    whole = [(*row, *shared.values()) for row in values]
    if connection.dialect.name == "sqlite":
        marks = ", ".join("?" * len(columns))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks})", whole)
        return
    with connection.connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
        for row in whole:
            copy.write_row(row)
