import gc
import os
import sys
from dataclasses import dataclass
from json import loads
from pathlib import Path

import pytest
from hypothesis import settings

from tiletune.cli.app import main
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import NoGpuError, find_gpus
from tiletune.cute.rules import validate
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels import FAMILIES
from tiletune.model.problems.problem import Problem

pytest_plugins = ["tests.support.postgres"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100)
settings.load_profile("seeded")

# With PyTorch imported, collecting at the default threshold takes a seventh of the tests' time.
gc.set_threshold(100_000)

SLOWEST_FIRST = (
    "search/job/test_cluster.py",
    "results/export/kernel/test_export_kernel.py",
    "runtime/integrations/vllm/",
    "kernels/user/test_building.py",
    *("cli/tuning/", "search/", "kernels/", "dashboards/", "plugins/", "cute/include/"),
    *("results/", "runtime/", "evaluator/", "release/", "db/"),
)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tiletune", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code or 0, *capsys.readouterr())

    return run


def pytest_itemcollected(item):
    if "shared_ray" in item.fixturenames:
        item.add_marker("job")


def pytest_collection_modifyitems(config, items):
    """Under xdist the slow files start first, so that no worker ends long after the others."""

    def rank(item):
        starts = (item.nodeid.startswith(f"tests/{path}") for path in SLOWEST_FIRST)
        return [*starts, True].index(True)

    if hasattr(config, "workerinput"):
        items.sort(key=rank)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            gpu = find_gpus()[0]
        except NoGpuError as error:
            pytest.skip(f"needs an sm90 GPU: {error}")
        if gpu.arch != "sm90":
            pytest.skip(f"needs an sm90 GPU, not {gpu.name}")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILETUNE_CACHE", str(tmp_path_factory.mktemp("binaries")))
        patch.delenv("TILETUNE_DB", raising=False)
        # Workers and subprocesses import tests.support.
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
        yield


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tiletune.db"


@pytest.fixture(scope="session")
def binaries():
    return BinaryCache.from_environment()


@pytest.fixture(scope="session")
def shared_ray():
    """One real Ray for all the jobs in this process."""
    from tiletune.evaluator.workers.local_ray import local_ray

    with local_ray(cpus=2):
        yield


@pytest.fixture(scope="session")
def bench(binaries):
    """The real GPU, in this process."""
    from tiletune.evaluator.bench.cupy_bench import CupyBench

    return CupyBench(find_gpus()[0], binaries)


@pytest.fixture(scope="session")
def build_for(binaries):
    def build(family_name, problem, knobs):
        family = FAMILIES[family_name]
        config = family.config(**knobs)
        description = family.describe(config, "sm90", problem.operation)
        findings = validate(description._replace(problem=problem.extents))
        assert not [finding for finding in findings if finding.severity == "error"]
        kernel = family.kernel(config, "sm90", problem.operation)
        return Runnable(
            config.id, compile_source(kernel.source, "sm90", binaries)[0], kernel.launch
        )

    return build


@pytest.fixture(scope="session")
def run_on_gpu(bench, build_for):
    """Verifies and times one config of a built-in family."""

    def run(family_name, shape, dtype, knobs, **variant):
        problem = Problem.parse(shape, dtype=dtype, **variant)
        bench.prepare(problem, seed=0)
        return bench.recheck(build_for(family_name, problem, knobs))

    return run
