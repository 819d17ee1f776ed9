"""Renews the results that come with the package.

Usage: python -m benchmarks.ship_results FOLDER [DATABASE...]

On the GPU that they were measured on, it times again every shipped config of each size whose
binaries have changed, with the configs that a changed kernel is likeliest to prefer. With no GPU it
can only record that an edit has changed no binary. Each DATABASE adds its own sizes.

Copy the two files named shipped* from FOLDER to where they lie in the package. renewal.db has every
outcome, failures included.
"""

import io
import sqlite3
import sys
import tarfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import tiletune
from benchmarks.scratch import new_database
from tiletune.db.engine import location
from tiletune.db.engine.database import reading
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.evaluator.binary_hash import binary_hash
from tiletune.evaluator.screening import rejection_of
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.outcomes.outcome import Failure
from tiletune.results.dispatch_table import DispatchTable, layers_on
from tiletune.results.prediction.prediction import CONFIGS_PER_SIZE, predict
from tiletune.results.ranking import ranking
from tiletune.results.validity.verified_cubins import SHIPPED_CUBINS
from tiletune.runtime.stored_tables import table_of
from tiletune.search.job.driver import run_job
from tiletune.search.job.finals.benchmark import record_benchmark, start_benchmark
from tiletune.search.job.finals.heat import choose_candidates
from tiletune.search.job.history import Leader
from tiletune.search.job.running_job import RunningJob
from tiletune.search.job.spec.job_spec import JobSpec
from tiletune.search.refresh import resolve_refresh
from tiletune.search.refreshing import LEADERS, changed_sizes, refresh_sizes

_PREDICTED = 12
# So many of a size's best tile shapes are tried at every split of K that could pay.
_RESPLIT = 4
_MOST_WAVES_WHEN_SPLIT = 2
_MOST_IN_FINAL = 12


def main(folder: str, *sources: str) -> None:
    out = Path(folder)
    out.mkdir(parents=True, exist_ok=True)
    db = out / "renewal.db"
    db.unlink(missing_ok=True)
    for source in (location.SHIPPED, *sources):
        tiletune.import_results(source, db=db)
    resolved = resolve_refresh(JobSpec([]), db)
    report = run_job(resolved, db, None, _renew if resolved.target.model else refresh_sizes)
    print(*report.notes, f"The job is {report.state} after {report.seconds} s.", sep="\n")
    if report.state != "done":
        sys.exit(1)
    shipped = out / location.SHIPPED_FILE.name
    _write_results(db, shipped)
    _write_cubins(shipped, out / SHIPPED_CUBINS)
    winners = tiletune.leaderboard(db=shipped)
    stale = [each.problem for each in winners if each.match != "measured"]
    for path in (shipped, out / SHIPPED_CUBINS):
        print(f"{path}: {path.stat().st_size:,} bytes")
    print(f"{len(winners) - len(stale)} of {len(resolved.sizes)} problems are measured.", *stale)
    if stale or len(winners) < len(resolved.sizes):
        sys.exit(1)


def _renew(job: RunningJob) -> None:
    for scope, binaries in changed_sizes(job, CONFIGS_PER_SIZE, _newcomers):
        assert scope.problem
        runnables = [job.runnable(config, scope, binary) for config, binary in binaries.items()]
        trials = [
            job.gpus.submit_to_batch(GpuWorker.evaluate_some, scope.problem, (runnable, None))
            for runnable in runnables
        ]
        verified = set(binaries)
        with job.writer.batch():
            for (config, binary), trial in zip(binaries.items(), trials, strict=True):
                job.record(scope, config, outcome := job.result(trial), binary)
                if isinstance(outcome, Failure):
                    verified.remove(config)
                    job.notes.append(
                        f"Config {config.id} ended as {outcome.status} at {scope.problem}."
                    )
        if fastest := [each for each in job.read(partial(_fastest, scope)) if each in binaries]:
            # These times are of bursts, which at the power cap rank configs unlike a final. So the
            # former leaders enter too, and the former winner is a finalist whatever it took.
            former = [each for each in islice(binaries, LEADERS) if each in verified]
            chosen = {config: binaries[config] for config in former + fastest[:_MOST_IN_FINAL]}
            record_benchmark(job, start_benchmark(job, scope, chosen, former[:1] + fastest[:1]))
        print(f"{scope.problem}: timed {len(binaries)} configs", flush=True)


def _fastest(scope: Scope, outcomes: Outcomes) -> list[Config]:
    leaders = {
        each.measurement.config: Leader(each.measurement.timing.median_us, "", bool(each.final))
        for each in ranking(outcomes, scope)
    }
    close = choose_candidates(leaders, FAMILIES) if leaders else []
    return list(dict.fromkeys([*close, *islice(leaders, LEADERS)]))


def _newcomers(scope: Scope, leaders: list[Config]) -> Iterator[Config]:
    """The cost model's own choices, and the best tile shapes at other splits of K."""
    problem = scope.problem
    assert problem and scope.gpu
    predicted = list(islice(predict(problem, scope.arch, {}), _PREDICTED))
    yield from predicted
    shapes: dict[object, Config] = {}
    for config in leaders:
        if "split_k" in config.knobs:
            shapes.setdefault((config.knobs["tile_m"], config.knobs["tile_n"]), config)
    for config in islice(shapes.values(), _RESPLIT):
        family = FAMILIES[config.family]
        tiles = problem.m * problem.n / int(config.knobs["tile_m"]) / int(config.knobs["tile_n"])
        for split in map(int, Space.of(family, {}, problem).values["split_k"]):
            other = family.config(**{**config.knobs, "split_k": split})
            could_pay = split == 1 or tiles * split <= _MOST_WAVES_WHEN_SPLIT * scope.gpu.sm_count
            if could_pay and not rejection_of(
                family, other, scope.arch, scope.operation, problem.extents
            ):
                yield other


def _write_results(source: Path, shipped: Path) -> None:
    with new_database() as db:
        best = db.with_name("best.tiletune")
        tiletune.export_results(best, db=source, top=CONFIGS_PER_SIZE)
        tiletune.import_results(best, db=db)
        shipped.unlink(missing_ok=True)
        with closing(sqlite3.connect(db, isolation_level=None)) as connection:
            # A config's latest build names today's source.
            latest = "SELECT max(id) FROM builds GROUP BY config_id, scope_id"
            connection.execute(f"DELETE FROM builds WHERE id NOT IN ({latest})")
            connection.execute("VACUUM INTO ?", [str(shipped)])


def _write_cubins(shipped: Path, path: Path) -> None:
    """Those that `matmul` runs, so that it needs no compiler that gives the same bytes."""
    cubins = {}
    with reading(shipped) as connection:
        outcomes = Outcomes(connection)
        for model in outcomes.scope_list.models:
            for layer, scopes in layers_on(outcomes, model).items():
                table = table_of(DispatchTable(layer, scopes[0].arch, model).read(outcomes))
                for each in table.kernels.values():
                    cubins[binary_hash(each.cubin, SourceKernel("", each.launch))] = each.cubin
    with tarfile.open(path, "w:xz") as archive:
        for name, cubin in sorted(cubins.items()):
            member = tarfile.TarInfo(name)
            member.size = len(cubin)
            archive.addfile(member, io.BytesIO(cubin))


if __name__ == "__main__":
    main(*sys.argv[1:])
