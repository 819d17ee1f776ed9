"""Measures the energy of each winner several times, as a job's final does, to see how it repeats.

The spread is the difference between the highest and the lowest figure, over the median.
"""

from statistics import median

from benchmarks import candidates, winners
from benchmarks.scratch import alone_on, printing_failure
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.cuda.monitor import Monitor
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.energy import measure_energy

# A short kernel, of which the spacer is a large share, and one that runs at the power cap.
_SHAPES = ("1024x1024x1024", "4096x4096x4096")


def described(joules: list[float], time_us: float) -> str:
    middle, listed = median(joules), " ".join(f"{1000 * each:.3f}" for each in joules)
    return (
        f"{listed} mJ a call. Spread {(max(joules) - min(joules)) / middle:.2%}; "
        f"{1e6 * middle / time_us:.0f} W over {time_us:.2f} µs"
    )


def main() -> None:
    parser = winners.parser(__doc__, _SHAPES, "energy_repeats.json")
    winners.add_reuse(parser)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--cublas", action="store_true", help="measure cuBLAS's energy too")
    options, gpu = parser.parse_args(), find_gpus([0])[0]
    monitor, peers = Monitor(gpu), {"cuBLAS": candidates.cublas} if options.cublas else {}
    if not monitor.counts_energy():
        raise SystemExit(f"NVML has no energy counter for {gpu.name}")
    rows = winners.find(options, gpu)

    def measure(bench: CupyBench, row: winners.Row) -> None:
        runnable = winners.runnable_of(row, gpu.arch)
        bench.prepare(winners.problem_of(row), candidates.FRESH_SEED)
        replays = candidates.with_peers(bench, runnable, peers)
        row["times_us"] = candidates.benchmark(bench, replays)
        row["energy_j"] = {name: [] for name in replays}
        for _ in range(options.repeats):
            found = measure_energy(bench.stream, replays, bench.spacer, monitor.mean_watts)
            for name, joules in found.items():
                row["energy_j"][name].append(joules)
            winners.save(options.out, gpu.name, rows)
        for name, joules in row["energy_j"].items():
            print(
                f"{row['problem']}, {name}:", described(joules, row["times_us"][name]), flush=True
            )

    print(f"On {gpu.name}, in context.", flush=True)
    with alone_on(gpu):
        bench = CupyBench(gpu, BinaryCache.from_environment())
        for row in rows:
            with printing_failure(row["problem"]):
                measure(bench, row)


if __name__ == "__main__":
    main()
