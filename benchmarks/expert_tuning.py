"""Tunes expert layers for 1 to 8,192 tokens into a new database.

The first is timed as a whole process, alone and with an empty cache. The others then run side by
side, so that the GPU is not idle while one of them compiles.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.expert_models import MODELS, model_name, shape_of, variant_of
from benchmarks.problem_sets import Size
from benchmarks.scratch import printing_failure, run_command
from benchmarks.tune_sets import tune_side_by_side
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.kernels.experts.family import ExpertsFamily

TOKENS = "1..8192"


@contextmanager
def empty_cache() -> Iterator[None]:
    """Its binaries then join the usual cache, so that no later job compiles them again."""
    usual = BinaryCache.from_environment().folder
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILETUNE_CACHE"] = folder
        try:
            yield
        finally:
            os.environ["TILETUNE_CACHE"] = str(usual)
            for entry in filter(Path.is_file, Path(folder).iterdir()):
                shutil.copy(entry, usual)


def tune_from_nothing(model: str, db: Path) -> None:
    variant = variant_of(MODELS[model])
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in variant.items()]
    flags += [f"--shape={shape_of(MODELS[model], TOKENS)}", "--seed=0", "--devices=0", f"--db={db}"]
    output, seconds = run_command("tune", *flags, "--json")
    report = json.loads(output)
    counts = {status: count for status, count in report["counts"].items() if count}
    tuned = f"Tuned {model} on {report['gpu']} from nothing in {seconds:.0f} s: {counts}"
    print(tuned, *report["notes"], sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("models", nargs="*", type=model_name, help=", ".join(MODELS))
    options = parser.parse_args()
    if options.db.exists():
        parser.error(f"{options.db} exists, and its results would shorten the timed job")
    first, *others = options.models or MODELS
    with printing_failure(f"tuning {first}"), empty_cache():
        tune_from_nothing(first, options.db)
    if others:
        started, layers = time.perf_counter(), [MODELS[model] for model in others]
        trials = ExpertsFamily.usual_trials
        sizes = [Size(shape_of(each, TOKENS), variant_of(each), trials) for each in layers]
        tune_side_by_side(options.db, sizes)
        print(f"The others took {time.perf_counter() - started:.0f} s together")


if __name__ == "__main__":
    main()
