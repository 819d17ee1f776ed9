"""Times an exhaustive search of a whole space from a cold cache, as a whole process.

Usage: python -m benchmarks.search_speed [--shape MxNxK] [--keep FOLDER]
"""

import argparse
import json
import os
from pathlib import Path
from statistics import median

from benchmarks.scratch import new_database, run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="2048x2048x2048")
    parser.add_argument("--keep", type=Path, help="A new folder for the database and the cache.")
    options = parser.parse_args()
    with new_database() as db:
        if options.keep:
            options.keep.mkdir()
            db = options.keep / db.name
        os.environ["TILETUNE_CACHE"] = str(db.with_name("cache"))
        common = ("--shape", options.shape, "--db", db, "--json")
        output, seconds = run_command("tune", "--strategy", "exhaustive", *common)
        report = json.loads(output)
        [result], compiles = report["results"], len(list(db.with_name("cache").iterdir()))
        print(f"{report['gpu']}: {result['tried']:,} of {result['valid']:,} valid configs")
        print(f"{seconds:.1f} s, so {result['tried'] / seconds:.0f} a second")
        print(f"{compiles:,} compiles, and {report['counts']}", flush=True)
        if report["gpu"]:
            print(f"best: {median(run_command('best', *common)[1] for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main()
