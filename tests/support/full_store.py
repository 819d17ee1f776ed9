"""A store of MADE-UP outcomes with a value in every column, and a view of one that has no ids."""

from collections import Counter
from dataclasses import replace

from sqlalchemy import select, update

from tests.support.store import SM90, made_up_job
from tiletune.db.engine.database import reading, writing
from tiletune.db.records import Scope, Stored, StoredKernel
from tiletune.db.schema import tables
from tiletune.model.gpu import Conditions
from tiletune.model.kernels.config import Config
from tiletune.model.outcomes.outcome import Build, Failure, Final, Status, Timing

A, B, C, D = (SM90.config(cta_group=group) for group in (1, 2, 3, 4))
TOO_DEEP = SM90.config(stages=30)
USERS = Config("0123456789ab", "mine.py", {"BLOCK": 64})
FAULT = Failure(Status.FAULT, "illegal-address", "It crashed.", "Mend it.", {"line": 3})
CONDITIONS = Conditions("card-0", "580", 1500.0, 700.0)


def fill(db):
    with made_up_job(db) as job:
        job.rejected(TOO_DEEP)
        for config, time_us in ((A, 10), (B, 11), (C, 12)):
            job.compiled(config)
            job.measured(config, time_us)
        job.failed(C, FAULT)
        job.final((15,), {A: 14, B: 13})
        job.writer.add_diagnosis(Stored(C, job.scope, job.fingerprint(C), 1), {"found": "x"})
    with made_up_job(db, "64x64x64", dtype="f16") as job:
        add_users_kernel(job, "one")
    with writing(db) as engine, engine.begin() as connection:
        notes = {"progress": {"done": 1}, "checkpoint": {"spent_s": 2.5}, "error": "None at all"}
        connection.execute(update(tables.jobs).filter_by(id=2).values(notes))


def add_users_kernel(job, fingerprint, path=None):
    operation = replace(job.scope.operation, kernel=USERS.family)
    scope = replace(job.scope, operation=operation, problem=job.scope.problem.doing(operation))
    everywhere, timing = Scope("sm90", operation), Timing((1 / 3, 0.5), CONDITIONS)
    files = {path: "digest"} if path else {}
    record = StoredKernel(path, fingerprint, "edition", files, {"BLOCK": [64]}, {"BLOCK": 64})
    job.writer.set_kernel(everywhere, record)
    job.writer.add_description(everywhere, USERS, "edition", {"stages": 3})
    job.writer.add_build(everywhere, USERS, fingerprint, Build("NVRTC", 32, 0, 0, "binary", 1.5))
    job.writer.add_measurement(scope, USERS, fingerprint, timing)
    in_full = replace(timing, back_to_back_us=0.25, energy_j=0.001)
    final = Final(in_full, {USERS.id: in_full}, conditions=CONDITIONS)
    job.writer.add_final(scope, final, {USERS.id: fingerprint})


def content(db):
    """The rows of every table of results, each reference replaced by the row that it names."""
    spelled, found = {}, {}
    with reading(db) as connection:
        for table in tables.metadata.sorted_tables:
            found[table.name] = Counter()
            for row in connection.execute(select(table)).mappings():
                values = {name: value for name, value in row.items() if name not in ("id", "key")}
                for key in table.foreign_keys:
                    values[key.parent.name] = spelled.get((key.column.table, row[key.parent.name]))
                spelled[table, row.get("id")] = repr(values)
                found[table.name][repr(values)] += 1
    del found["receipts"]
    return found
