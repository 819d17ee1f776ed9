"""Times each FP8 winner afresh, in context, beside `torch._scaled_mm` and DeepGEMM.

The sets are `block` and `fast-accum`, and on request `tensor` and `row`. DeepGEMM takes part with
block scales, and `use_fast_accum` with the others.
"""

from functools import partial
from pathlib import Path

from benchmarks import candidates, deep_gemm_peer, torch_calls, winners
from benchmarks.scratch import printing_failure
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.bench.cupy_bench import CupyBench
from tiletune.evaluator.bench.timer import TimedGraph


def has_term(row: winners.Row, term: str) -> bool:
    return winners.problem_of(row).operation.has(term)


def peers_of(source: Path, row: winners.Row) -> dict[str, candidates.Peer]:
    def deep_gemm(bench: CupyBench) -> TimedGraph:
        return bench.replay(deep_gemm_peer.calls(bench, source))

    if has_term(row, "block_scales"):
        return {"DeepGEMM": deep_gemm, "_scaled_mm": torch_calls.scaled_mm}
    fast = {"use_fast_accum": partial(torch_calls.scaled_mm, fast_accum=True)}
    return fast if has_term(row, "fast_accum") else {"_scaled_mm": torch_calls.scaled_mm} | fast


def main() -> None:
    parser = winners.parser(__doc__, ("block", "fast-accum"), "scaled_fp8.json")
    winners.add_reuse(parser)
    parser.add_argument("--deep-gemm", type=Path, default=deep_gemm_peer.DEFAULT_SOURCE)
    parser.add_argument("--back-to-back", action="store_true", help="time them that way too")
    options = parser.parse_args()
    rows = winners.find(options, find_gpus([0])[0])
    if block_scaled := [row["shape"] for row in rows if has_term(row, "block_scales")]:
        with printing_failure("compiling DeepGEMM's kernels"):
            deep_gemm_peer.warm(block_scaled, options.deep_gemm)
    peers = partial(peers_of, options.deep_gemm)
    winners.time_on_bench(rows, peers, options.out, options.back_to_back)


if __name__ == "__main__":
    main()
