"""Tunes a model's projections at five token counts, as one process, from nothing.

Usage: python -m benchmarks.model_workload CONFIG.json
"""

import json
import os
import sys

from benchmarks.scratch import new_database, run_command

TOKENS = "1,16,128,1024,4096"
TRIALS = 16


def main(config: str) -> None:
    with new_database() as db:
        os.environ["TILETUNE_CACHE"] = str(db.with_name("empty-cache"))
        workload = "--shapes", config, "--tokens", TOKENS
        output, seconds = run_command("tune", *workload, "--trials", TRIALS, "--db", db, "--json")
    report = json.loads(output)
    for result in report["results"]:
        ratio = result["best"] and result["best"]["vs_cublas"]
        print(f"{result['problem']:28} {result['tried']:4} trials  {ratio or 0:.3f} of cuBLAS")
    print(f"{report['gpu']}: {len(report['results'])} sizes in {seconds:.1f} s")
    for total in report["totals"]:
        print(f"Geometric mean of {total['sizes']} sizes: {total['geometric_mean']:.3f} of cuBLAS")


if __name__ == "__main__":
    main(*sys.argv[1:])
