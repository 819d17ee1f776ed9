"""The GEMMs of a workload, each once, with how often it is called."""

from dataclasses import asdict, dataclass
from typing import Any

from tiletune.model.problems.kinds import LISTED_KINDS
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.layer import TokenRange
from tiletune.model.problems.problem import Problem


@dataclass(frozen=True)
class Entry:
    """One distinct GEMM or expert layer of a workload.

    An attribute that its kind does not have is None.

    Attributes:
        m: The rows of A and D, or an expert layer's tokens.
        n: The rows of B, or one expert's width on this GPU.
        k: The length of the reduction, or an expert layer's hidden size.
        batch: The GEMMs in one call.
        dtype: The type of A, and of B unless `weights` gives another.
        a_major: A's contiguous axis, "k" or "m".
        b_major: B's contiguous axis, "k" or "n".
        epilogue: The epilogue's terms, joined by "+", or "none".
        count: How often the workload calls it.
        names: The layers that it belongs to, if the source names them.
        kind: "dense", "experts", or "mixed_input" for a GEMM with 4-bit weights.
        experts: The experts on this GPU.
        top_k: The experts that each token is routed to, on all GPUs together.
        expert_parallel: The GPUs that the layer's experts are dealt to.
        activation: What stands between an expert's two GEMMs, such as "swiglu".
        weights: The format of 4-bit weights: "int4", "mxfp4" or "nvfp4".
        group_size: The 4-bit weights along K that share a scale, or 0 for a whole row.
        zero_points: Whether each such group has a zero point.
        routing: How an expert layer's tokens are spread, unless that is uniformly.
    """

    m: int
    n: int
    k: int
    batch: int
    dtype: str
    a_major: str
    b_major: str
    epilogue: str
    count: int
    names: tuple[str, ...]
    kind: str = Dense.kind
    experts: int | None = None
    top_k: int | None = None
    expert_parallel: int | None = None
    activation: str | None = None
    weights: str | None = None
    group_size: int | None = None
    zero_points: bool | None = None
    routing: str | None = None

    @property
    def problem(self) -> Problem:
        """The same as a `Problem`."""
        kind = LISTED_KINDS.get(self.kind, Dense)
        stated = {name: value for name, value in vars(self).items() if value is not None}
        operation = kind.parse(**{name: stated[name] for name in kind.options() if name in stated})
        return Problem(self.m, self.n, self.k, self.batch, operation)


def entry_of(problem: Problem, count: int, names: tuple[str, ...]) -> Entry:
    fields = {"a_major": "k", "b_major": "k"} | problem.variant
    if fields.get("routing") == "uniform":
        del fields["routing"]
    if fields.get("weights", "none") == "none":
        fields |= dict.fromkeys(("weights", "group_size", "zero_points"))
    else:
        fields["zero_points"] = bool(fields["zero_points"])
    return Entry(*problem.extents, **fields, count=count, names=names)  # type: ignore[arg-type]


def json_fields(entry: Entry) -> dict[str, Any]:
    """Only the fields that the entry's kind has. A dense GEMM does not name its kind."""
    fields = {name: value for name, value in asdict(entry).items() if value is not None}
    if entry.kind == Dense.kind:
        del fields["kind"]
    return fields


@dataclass(frozen=True)
class Coverage:
    """How much of a model's linear layers a workload holds. Each share is from 0 to 1.

    Encoders of images and audio do not count, since their M is not the number of tokens.

    Attributes:
        listed_bytes: The share of the weights' bytes that is listed.
        listed_flops: The share of a token's FLOPs that is listed.
        tunable_bytes: The share of the bytes in the layers that `tune` takes.
        tunable_flops: The share of the FLOPs in those.
    """

    listed_bytes: float
    listed_flops: float
    tunable_bytes: float
    tunable_flops: float

    def __str__(self) -> str:
        listed = (
            f"Listed: {percent(self.listed_bytes)} of the model's linear weight bytes and "
            f"{percent(self.listed_flops)} of their FLOPs."
        )
        if self.tunable_bytes == self.listed_bytes:
            return listed
        return (
            f"{listed} Tunable: {percent(self.tunable_bytes)} of the bytes and "
            f"{percent(self.tunable_flops)} of the FLOPs."
        )


def percent(share: float) -> str:
    """Never rounds a part to all, or to nothing."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


@dataclass(frozen=True)
class Workload:
    """The GEMMs that `shapes` found. `tune` accepts it in place of a shape.

    Attributes:
        entries: The distinct GEMMs, in order of first appearance.
        notes: What was left out, and what is listed only as the closest supported GEMM.
        tokens: The range of token counts, if one was given. The entries are then the sizes that a
            job searches to cover it.
        coverage: For a model's config, how much of the model is listed. None for other sources, and
            for a model whose layers are not all known.
    """

    entries: tuple[Entry, ...]
    notes: tuple[str, ...]
    tokens: TokenRange | None = None
    coverage: Coverage | None = None
