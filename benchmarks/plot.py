"""Draws the results of versus_cublas. It needs matplotlib.

Usage: python -m benchmarks.plot RESULTS.json PICTURE.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

OURS = {"marker": "o", "edgecolors": "#0b6e4f", "s": 55}
# A label, with the timing and the candidate that it shows, and its style.
SERIES = {
    "tiletune": ("times_us", "tiletune", OURS | {"facecolors": "#0b6e4f", "zorder": 3}),
    "tiletune, back to back": ("back_to_back_us", "tiletune", OURS | {"facecolors": "none"}),
    "best of cuBLASLt": ("times_us", "cuBLASLt", {"marker": "D", "color": "#3b6fb6", "s": 24}),
    "Inductor's max-autotune": ("times_us", "Inductor", {"marker": "x", "color": "#b5651d"}),
}


def main(results: str, picture: str) -> None:
    record = json.loads(Path(results).read_text())
    rows = [row for row in record["rows"] if row["set"] == "suite"]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    axes.axvline(1, color="0.4", linewidth=1)
    for label, (key, name, style) in SERIES.items():
        if timed := [row for row in rows if {name, "cuBLAS"} <= row.get(key, {}).keys()]:
            speeds = [row[key]["cuBLAS"] / row[key][name] for row in timed]
            axes.scatter(speeds, [row["shape"] for row in timed], label=label, **style)
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.92")
    title = f"bf16 in context, on {record['gpu']}"
    axes.set(axisbelow=True, title=title, xlabel="speed, with cuBLAS as 1")
    figure.legend(loc="outside lower center", ncols=len(SERIES), frameon=False)
    figure.savefig(picture, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
