"""Fills a store with MADE-UP outcomes of real sm90 configs."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.stand_in import STAND_IN
from tiletune.cute.rules import RULES_VERSION
from tiletune.db.engine.database import writing
from tiletune.db.records import Scope
from tiletune.db.writes.job_control import add_job, claim_job, end_job
from tiletune.db.writes.writer import JobWriter
from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.outcomes.outcome import Build, Failure, Final, Status, Timing
from tiletune.model.outcomes.rejections import Rejections
from tiletune.model.problems.problem import Problem

SM90 = FAMILIES["sm90"]
SHAPE = "512x512x512"
# The tests of the database switch this off, since for them creating one is part of the test.
COPIES_EMPTY_DATABASE = True
FAULT = Failure(Status.FAULT, "cudaErrorIllegalAddress", "It crashed.", "mend it")


class MadeUpJob:
    def __init__(self, writer, scope, engine=None):
        self.writer, self.scope, self.engine = writer, scope, engine
        self.any_problem = Scope(scope.arch, scope.operation)

    def fingerprint(self, config):
        family = FAMILIES.get(config.family, SM90)
        return family.kernel(config, "sm90", self.scope.operation).fingerprint

    def compiled(self, config):
        build = Build("NVRTC", 168, 0, 1024, "binary")
        self.writer.add_build(self.any_problem, config, self.fingerprint(config), build)

    def measured(self, config, time_us, version=None, in_context=True):
        version = version or self.fingerprint(config)
        timing = Timing((time_us,) * 5, in_context=in_context)
        self.writer.add_measurement(self.scope, config, version, timing)

    def failed(self, config, failure):
        self.writer.add_failure(self.scope, config, self.fingerprint(config), failure)

    def rejected(self, config, rules_edition=""):
        return self.screened(Space.around(SM90, config), rules_edition)

    def screened(self, space, rules_edition=""):
        found = screen(space, range(space.size), "sm90", self.scope.operation).rejections
        rejections = Rejections.of("sm90", space.values, SM90.fixed_defaults, found)
        return self.writer.add_rejections(
            self.any_problem, rejections, RULES_VERSION, rules_edition
        )

    def final(self, cublas_samples_us, times_us, in_context=True):
        """A time may be a whole Timing."""

        def timing(given):
            return given if isinstance(given, Timing) else Timing(given, in_context=in_context)

        cublas = timing(cublas_samples_us) if cublas_samples_us else None
        timings = {
            config.id: timing(us if isinstance(us, Timing) else (us,) * 21)
            for config, us in times_us.items()
        }
        fingerprints = {config.id: self.fingerprint(config) for config in times_us}
        self.writer.add_final(self.scope, Final(cublas, timings), fingerprints)


@cache
def _empty_database():
    """Creating one runs every migration, which takes longer than most tests of results do."""
    with TemporaryDirectory() as folder:
        with writing(path := Path(folder, "empty.db")):
            pass
        return path.read_bytes()


@contextmanager
def made_up_job(db, shape=SHAPE, gpu=STAND_IN, patience=None, kernel=None, **variant):
    problem = Problem.parse(shape, **variant)
    if kernel:
        problem = problem.doing(replace(problem.operation, kernel=kernel))
    if COPIES_EMPTY_DATABASE and isinstance(db, Path) and not db.exists():
        db.write_bytes(_empty_database())
    with writing(db, patience) as engine:
        with engine.begin() as connection:
            job = add_job(connection, {"problems": [str(problem)], "strategy": "tpe"})
            claim_job(connection, job)
        writer = JobWriter(engine, job, gpu, "NVRTC")
        yield MadeUpJob(writer, Scope("sm90", problem.operation, problem, gpu.model), engine)
        with engine.begin() as connection:
            end_job(connection, job, 1, "done", gpu=gpu.name)
