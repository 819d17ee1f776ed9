"""Times `tiletune check` as a whole process, and the rules over the sm80 family's space."""

import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from tiletune.evaluator.screening import screen
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import Space
from tiletune.model.problems.kinds.dense import Dense

EXAMPLE = Path(__file__).parents[1] / "examples" / "ampere_wrong_result.toml"
CHECK_RUNS = 9
SCREEN_RUNS = 5


def time_check() -> float:
    start = time.perf_counter()
    ran = subprocess.run([sys.executable, "-m", "tiletune", "check", EXAMPLE], capture_output=True)
    if ran.returncode != 1 or ran.stderr:
        raise SystemExit(ran.stderr.decode())
    return time.perf_counter() - start


def time_screen() -> tuple[float, int, int]:
    """Seconds, and how many configs there are and how many pass."""
    start = time.perf_counter()
    space = Space.of(FAMILIES["sm80"], {})
    screened = screen(space, range(space.size), "sm80", Dense())
    return time.perf_counter() - start, space.size, len(screened.passed)


def main() -> None:
    print(f"check, whole process: {median(time_check() for _ in range(CHECK_RUNS)):.2f} s")
    # A fresh process for each run, so that the rules remember nothing.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = sorted(pool.submit(time_screen).result() for _ in range(SCREEN_RUNS))
    seconds, configs, passed = runs[SCREEN_RUNS // 2]
    print(f"screening {configs:,} sm80 configs, of which {passed:,} pass: {seconds:.2f} s")


if __name__ == "__main__":
    main()
