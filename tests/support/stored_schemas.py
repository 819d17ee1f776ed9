"""`python -m tests.support.stored_schemas` dumps MADE-UP databases of today's schema.

Run it once for each new schema. Its kernel is a user's, whose results no release makes stale.
"""

import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import update

from tests.support.postgres import find_binaries, running_postgres
from tests.support.store import FAULT, SHAPE, STAND_IN, made_up_job
from tiletune.db.records import Scope, Stored, StoredKernel
from tiletune.db.schema import tables
from tiletune.model.gpu import Conditions
from tiletune.model.kernels.config import Config, make_config
from tiletune.model.outcomes.outcome import Build, Failure, Final, Rejection, Status, Timing
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.problem import Problem

FOLDER = Path(__file__).parents[1] / "db/schema/stored"
KERNEL = "made_up.py"
WINNER, FAULTY = (Config(digit * 12, KERNEL, {"STAGES": int(digit)}) for digit in "23")


def fill(db):
    operation = Dense(kernel=KERNEL)
    scope = Scope("sm90", operation, Problem.parse(SHAPE).doing(operation), STAND_IN.model)
    any_size, conditions = scope.for_any_problem, Conditions("GPU-0", "580", 1980, 700)
    kernel = StoredKernel(KERNEL, "source", "rules", {}, {"STAGES": [2, 3, 9]}, {"STAGES": 2})
    too_deep = Failure(Status.REJECTED, "shared-memory", "It needs too much.", "fewer stages")
    with made_up_job(db) as job:
        writer = job.writer
        writer.set_kernel(any_size, kernel)
        rejected = [Rejection(0, make_config(KERNEL, {"STAGES": 9}, {}).id, too_deep)]
        writer.add_rejections(any_size, Rejections.of(KERNEL, {"STAGES": [9]}, {}, rejected), 0, "")
        for config in (WINNER, FAULTY):
            writer.add_description(any_size, config, "rules", {"stages": config.knobs["STAGES"]})
            writer.add_build(any_size, config, "source", Build("NVRTC", 168, 0, 1024, "binary"))
            writer.add_measurement(scope, config, "source", Timing((10, 11, 12), conditions))
        writer.add_failure(scope, FAULTY, "source", FAULT)
        writer.add_diagnosis(Stored(FAULTY, scope, "source", writer.job), {"summary": "Made up."})
        ours = Timing((12.5,), back_to_back_us=11.5, energy_j=0.005)
        final = Final(Timing((15.0,)), {WINNER.id: ours}, conditions)
        writer.add_final(scope, final, {WINNER.id: "source"})
        with job.engine.begin() as connection:
            connection.execute(update(tables.jobs).values(host="localhost"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        fill(path := Path(folder, "tiletune.db"))
        with closing(sqlite3.connect(path)) as connection:
            _save("sqlite", "\n".join(connection.iterdump()))
    with running_postgres(find_binaries()) as server:
        fill(url := server.new_database())
        command = [server.binaries / "pg_dump", "--inserts", "--no-owner", url]
        _save("postgres", subprocess.check_output(command, text=True))


def _save(kind, dump):
    """Without comments, or commands that only psql knows."""
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (FOLDER / f"{tables.REVISION}.{kind}.sql").write_text("\n".join(map(str.rstrip, lines)) + "\n")


if __name__ == "__main__":
    main()
