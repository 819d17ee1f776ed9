"""Times each winner afresh beside cuBLAS, cuBLASLt, `torch.mm` and Inductor's max-autotune.

Each is timed in context, and then back to back. The last two peers take part if PyTorch is
installed: `torch.mm` at the bf16 sizes, and Inductor at those of the suite or the command line.
"""

from importlib.util import find_spec

from benchmarks import candidates, winners
from tiletune.cuda.discovery import find_gpus

_INDUCTOR_SETS = ("suite", "given")


def main() -> None:
    parser = winners.parser(__doc__, ("suite", "few-tiles", "variants"), "versus_cublas.json")
    winners.add_reuse(parser)
    parser.add_argument("--no-inductor", action="store_true", help="leave Inductor out")
    parser.add_argument("--nvidia-only", action="store_true", help="leave all of PyTorch out")
    options, gpu = parser.parse_args(), find_gpus([0])[0]
    rows = winners.find(options, gpu)
    winners.save(options.out, gpu.name, rows)

    has_torch = not options.nvidia_only and find_spec("torch")
    if has_torch:
        from benchmarks import torch_calls
    if has_torch and not options.no_inductor:
        from benchmarks import inductor_peer

        compiled = [row for row in rows if row["set"] in _INDUCTOR_SETS]
        inductor_peer.warm([row["shape"] for row in compiled])
        for row in compiled:
            row["inductor_chose"] = inductor_peer.choice(row["shape"])
            print(f"  at {row['shape']} it chose {row['inductor_chose']}")

    def peers_of(row: winners.Row) -> dict[str, candidates.Peer]:
        peers = {"cuBLAS": candidates.cublas, "cuBLASLt": candidates.best_cublas_lt}
        if has_torch and not row["variant"]:
            peers["torch.mm"] = torch_calls.mm
        if row.get("inductor_chose"):
            peers["Inductor"] = inductor_peer.replay
        return peers

    winners.time_on_bench(rows, peers_of, options.out, back_to_back=True)


if __name__ == "__main__":
    main()
