"""Finds the configs that a benchmark times, and keeps its figures in a JSON file.

A row of that file is one problem's winner: `set`, `problem`, `shape`, `variant`, `family` and
`config`. Timing adds `times_us`, which is in context, and perhaps `back_to_back_us`. Each gives the
time of "tiletune" and of each peer.

`python -m benchmarks.winners FILE` writes the shipped winners, for `--reuse` and `winner_checks`.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from statistics import geometric_mean

import tiletune
from benchmarks import candidates
from benchmarks.problem_sets import SETS, named
from benchmarks.scratch import alone_on, new_database, printing_failure
from benchmarks.tune_sets import tune_side_by_side
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.db.engine.location import SHIPPED
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.model.gpu import Gpu
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import Problem, Variant
from tiletune.runtime.decisions import current_source

Row = dict
TIMINGS = {"times_us": "in context", "back_to_back_us": "back to back"}


def parser(description: str, sets: Sequence[str], out: str) -> argparse.ArgumentParser:
    """The options of a benchmark of tuned sets. With no --db, it first tunes them from nothing."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("sets", nargs="*", default=sets, help=f"MxNxK, {', '.join(SETS)}")
    made.add_argument("--db", type=Path, help="take the winners from what tune_sets has filled")
    made.add_argument("--trials", type=int, help="for each size, if it is tuned here")
    made.add_argument("--out", type=Path, default=Path(out))
    return made


def add_reuse(options: argparse.ArgumentParser) -> None:
    options.add_argument("--reuse", type=Path, help="take the winners from an earlier --out")


@contextmanager
def database(options: argparse.Namespace) -> Iterator[Path]:
    """The one that was given, or else a new one in which the sets have been tuned."""
    if options.db:
        if not options.db.is_file():
            raise SystemExit(f"there is no database at {options.db}")
        yield options.db
        return
    with new_database() as db:
        tune_side_by_side(db, chain(*named(options.sets).values()), options.trials)
        yield db


def find(options: argparse.Namespace, gpu: Gpu) -> list[Row]:
    """A row for each size of the chosen sets. One with no winner has no `config`."""
    rows = rows_of(options.sets)
    if options.reuse:
        saved = {problem_of(row): row for row in read(options.reuse) if "config" in row}
        for row in rows:
            if winner := saved.get(problem_of(row)):
                row |= {"family": winner["family"], "config": winner["config"]}
    else:
        with database(options) as db:
            for row in rows:
                with printing_failure(f"finding the winner of {row['problem']}"):
                    row |= _best(row, gpu, db)
    compile_all(rows, gpu.arch)
    return rows


def rows_of(sets: Iterable[str]) -> list[Row]:
    return [
        new_row(name, size.shape, size.variant)
        for name, sizes in named(sets).items()
        for size in sizes
    ]


def new_row(set_name: str, shape: str, variant: Variant) -> Row:
    problem = str(Problem.parse(shape, **variant))
    return {"set": set_name, "problem": problem, "shape": shape, "variant": variant}


def problem_of(row: Row) -> Problem:
    return Problem.parse(row["shape"], **row["variant"])


def runnable_of(row: Row, arch: str) -> Runnable:
    if "config" not in row:
        raise LookupError("it has no winner")
    return candidates.build(row["family"], row["config"], arch, problem_of(row))


def compile_all(rows: Sequence[Row], arch: str) -> None:
    """Fills the binary cache in parallel. A failure is reported when its row is run."""

    def attempt(row: Row) -> None:
        with suppress(Exception):
            runnable_of(row, arch)

    with ThreadPoolExecutor() as threads:
        list(threads.map(attempt, rows))


def dispatched(row: Row, config_id: str, gpu: Gpu) -> Row:
    """The family and knobs of the config that `which_kernel` named for this row."""
    table = current_source().table(Layer.of(problem_of(row)), gpu, True)
    kernel = table.kernels[config_id]
    return {"family": kernel.family, "config": dict(kernel.knobs)}


def read(path: Path) -> list[Row]:
    return json.loads(path.read_text())["rows"]


def save(path: Path, gpu_name: str, rows: Sequence[Row]) -> None:
    path.write_text(json.dumps({"gpu": gpu_name, "rows": rows}, indent=1) + "\n")


def time_on_bench(
    rows: Sequence[Row],
    peers_of: Callable[[Row], dict[str, candidates.Peer]],
    out: Path,
    back_to_back: bool,
) -> None:
    """Verifies each winner on new inputs, and times it beside its peers."""
    gpu = find_gpus([0])[0]
    with alone_on(gpu):
        bench = CupyBench(gpu, BinaryCache.from_environment())

    def measure(row: Row) -> None:
        runnable = runnable_of(row, gpu.arch)
        bench.prepare(problem_of(row), candidates.FRESH_SEED)
        replays = candidates.with_peers(bench, runnable, peers_of(row))
        row["times_us"] = candidates.benchmark(bench, replays)
        if back_to_back:
            unspaced = candidates.back_to_back(bench, replays)
            row["back_to_back_us"] = candidates.benchmark(bench, unspaced)

    time_each(rows, measure, out, gpu)


def time_each(rows: Sequence[Row], measure: Callable[[Row], None], out: Path, gpu: Gpu) -> None:
    """`measure` adds a row's figures, which are printed and saved at once."""
    print(f"On {gpu.name}. Each ratio is that peer's time over tiletune's.", flush=True)
    for row in rows:
        with printing_failure(row["problem"]), alone_on(gpu):
            measure(row)
        _print_row(row)
        save(out, gpu.name, rows)
    print_means(rows)


def print_means(rows: Sequence[Row]) -> None:
    for name in dict.fromkeys(row["set"] for row in rows):
        members = [row for row in rows if row["set"] == name]
        for key, timing in TIMINGS.items():
            by_peer: dict[str, dict[str, float]] = {}
            for row in members:
                for peer, ratio in ratios(row, key).items():
                    by_peer.setdefault(peer, {})[row["problem"]] = ratio
            for peer, found in by_peer.items():
                lowest = min(found, key=found.__getitem__)
                print(
                    f"{name}, {timing}, against {peer}: geometric mean "
                    f"{geometric_mean(found.values()):.3f} over {len(found)} of {len(members)}, "
                    f"lowest {found[lowest]:.3f} at {lowest}"
                )


def ratios(row: Row, key: str = "times_us") -> dict[str, float]:
    """Each peer's time over tiletune's."""
    times = row.get(key, {})
    return {name: us / times["tiletune"] for name, us in times.items() if name != "tiletune"}


def _print_row(row: Row) -> None:
    print(row["problem"], "with", *row.get("config", {"": "no config"}).values())
    for key, timing in TIMINGS.items():
        if key in row:
            listed = (f"{name} {ratio:.3f}" for name, ratio in ratios(row, key).items())
            print(f"  {timing:12} {row[key]['tiletune']:8.2f} µs", *listed, sep="  ", flush=True)


def _best(row: Row, gpu: Gpu, db: Path) -> Row:
    best = tiletune.best(row["shape"], gpu=gpu.name, db=db, **row["variant"])
    if best.match == "predicted" or best.shipped:
        raise LookupError(f"it was not tuned in {db}")
    if best.match == "stale":
        print(f"The winner of {row['problem']} was tuned with an earlier kernel.")
    return {"family": best.family, "config": dict(best.config)}


def save_shipped(path: Path) -> None:
    shipped = tiletune.leaderboard(db=SHIPPED)
    rows = [
        new_row("shipped", b.shape, b.variant) | {"family": b.family, "config": b.config}
        for b in shipped
    ]
    save(path, shipped[0].gpu, rows)


if __name__ == "__main__":
    save_shipped(Path(sys.argv[1]))
