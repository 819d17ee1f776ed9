"""Tunes one Triton matmul with `triton.autotune` and with tiletune, each from a cold cache.

Each is timed as a whole command. tiletune runs before and after `triton.autotune`, since the first
command on a fresh machine is slower. The winners are then timed beside each other.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

# From the suite: a small square, a large one, a decoding step, and a ragged size.
SHAPES = ("1024x1024x1024", "4096x4096x4096", "16x6144x4096", "3000x5000x1000")
_ROTATED_BYTES = 400 * 1024**2
_KNOBS = ("TILE_M", "TILE_N", "TILE_K", "num_warps", "num_stages")


def run_cold(*arguments: str) -> tuple[float, dict]:
    with tempfile.TemporaryDirectory() as folder:
        places = ("TRITON_CACHE_DIR", "TILETUNE_CACHE", "TILETUNE_DB")
        environment = os.environ | {name: f"{folder}/{name}" for name in places}
        started = time.monotonic()
        printed = subprocess.check_output([sys.executable, "-m", *arguments], env=environment)
        return time.monotonic() - started, json.loads(printed)


def with_tiletune(*flags: str) -> tuple[float, dict]:
    kernel = str(Path(__file__).with_name("triton_autotuned_kernel.py"))
    shapes = (f"--shape={shape}" for shape in SHAPES)
    seconds, report = run_cold("tiletune", "tune", "--kernel", kernel, *shapes, "--json", *flags)
    tried = [each["tried"] for each in report["results"]]
    print(f"tiletune {' '.join(flags)}: {seconds:.1f} s, tried {tried}, {report['counts']}")
    return seconds, {each["shape"]: each["best"]["config"] for each in report["results"]}


def time_winners(shape: str, winners: dict[str, dict]) -> dict[str, float]:
    from benchmarks.torch_timing import times_us
    from benchmarks.triton_autotuned import operands
    from benchmarks.triton_matmul import matmul

    rotation = [operands(shape)]
    while len(rotation) * sum(each.nbytes for each in rotation[0]) < _ROTATED_BYTES:
        rotation.append(operands(shape))

    def launch_all(config: tuple[int, ...]) -> None:
        for each in rotation:
            matmul(config, *each)

    configs = {name: tuple(each[shape][knob] for knob in _KNOBS) for name, each in winners.items()}
    timed = times_us({c: partial(launch_all, c) for c in configs.values()}, len(rotation))
    print(shape, *(f"{name} {each}: {timed[each]:.1f} µs" for name, each in configs.items()))
    return {name: timed[config] for name, config in configs.items()}


def main() -> None:
    tuned = {"tiletune, first": with_tiletune()}
    their_s, theirs = run_cold("benchmarks.triton_autotuned", *SHAPES)
    print(f"triton.autotune: {their_s:.1f} s")
    tuned["tiletune, again"] = with_tiletune()
    tuned["tiletune --trials 64"] = with_tiletune("--trials", "64")
    winners = {"autotune": theirs, **{name: each for name, (_, each) in tuned.items()}}
    times = [time_winners(shape, winners) for shape in SHAPES]
    for name, (seconds, _) in tuned.items():
        speed = geometric_mean(each["autotune"] / each[name] for each in times)
        print(f"{name}: {their_s / seconds:.1f} times as soon, with winners at {speed:.3f}")


if __name__ == "__main__":
    main()
