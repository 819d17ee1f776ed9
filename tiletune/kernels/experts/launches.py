"""The chain of launches of an expert layer, and that of a grouped GEMM."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.kernels.experts.plan import (
    DOWN,
    GATE_UP,
    GEMMS,
    GROUPED,
    GemmPlan,
    as_dense_gemm,
    gemm_knobs,
    knob_name,
)
from tiletune.kernels.sm90 import render as dense
from tiletune.kernels.sm90.plan import PRODUCER_THREADS
from tiletune.model.kernels.chain import Chain, Computed, ElementBytes, Scratch, Step, StepArgument
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.kernel import Extent, Factor, Pointer, Setting, TensorMap
from tiletune.model.kernels.tile_fitting import TILE_ROW_STEP
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.experts import Experts

# As in sort.cuh, weighted_sum.cuh and quantise.cuh.
_SORT_THREADS, _SUM_THREADS, _QUANTISE_THREADS, _VECTOR_WIDTH = 1024, 128, 256, 8
_GROUP_LANES = {"block": 8, "row": 32}
# Every CTA of the sort reads all ids, so more of them would only load L2.
_MOST_SORT_CTAS = 64
_SPAN_WORDS = 4


def layer_chain(knobs: Mapping[str, KnobValue], operation: Experts) -> Chain:
    builder = _ChainBuilder(knobs, operation, GEMMS)
    return builder.chain(builder.steps(), builder.scratch())


def grouped_chain(knobs: Mapping[str, KnobValue], operation: Experts) -> Chain:
    builder = _ChainBuilder(knobs, operation, (GROUPED,))
    spans = builder.span_list(GROUPED)
    arguments = (
        Pointer("offs"),
        Setting("groups", operation.experts),
        Extent("m"),
        Pointer(spans.name),
    )
    listing = Step("list_groups", arguments, _SORT_THREADS, "1")
    return builder.chain([listing, builder.gemm(GROUPED, "w", "x", "out", "n", "k")], [spans])


class _ChainBuilder:
    """The routing is known only on the GPU, so every size here is its bound over all routings."""

    def __init__(
        self, knobs: Mapping[str, KnobValue], operation: Experts, gemms: Sequence[str]
    ) -> None:
        self._knobs, self._operation = knobs, operation
        self.plans: dict[str, GemmPlan] = {
            gemm: as_dense_gemm(gemm_knobs(knobs, gemm), gemm, operation)[1] for gemm in gemms
        }
        self._pairs = pairs = f"{operation.top_k} * m"
        # With one token each pair is padded. Otherwise each expert's rows are.
        self._groups = f"min({pairs}, {max(operation.experts, operation.top_k)})"
        self._rows = f"{pairs} + {TILE_ROW_STEP - 1} * {self._groups}"
        self._scales = operation.scales
        # What ROUTING_PARAMETERS in routing.cuh stands for.
        counts = Setting("experts", operation.experts), Setting("top_k", operation.top_k)
        id_bytes = Setting("id_bytes", 0) if GROUPED in gemms else ElementBytes("topk_ids")
        self._ids = Pointer("topk_ids"), id_bytes, *counts

    def chain(self, steps: Iterable[Step], scratch: Iterable[Scratch]) -> Chain:
        (first, plan), last = next(iter(self.plans.items())), list(self.plans.values())[-1]
        return Chain(
            entry=first,
            arguments=(),
            threads=plan.consumer_threads + PRODUCER_THREADS,
            tile=(plan.tile[1], last.tile[0]),
            shared_bytes=plan.shared_bytes,
            cluster=(plan.cluster[1], 1),
            persistent=True,
            dependent=True,
            steps=tuple(steps),
            scratch=tuple(scratch),
        )

    def span_list(self, gemm: str) -> Scratch:
        return Scratch(f"{gemm}_spans", f"1 + {self._spans(gemm)}", str(_SPAN_WORDS), "i32")

    def scratch(self) -> Iterator[Scratch]:
        yield Scratch("token_of_row", self._rows, "1", "i32")
        yield Scratch("row_of_pair", self._pairs, "1", "i32")
        yield from map(self.span_list, GEMMS)
        yield Scratch("activated", self._rows, "n", self._operation.out_dtype)
        yield Scratch("products", self._rows, "k", self._operation.out_dtype)
        if self._scales:
            for name, rows, columns in (("x", "m", "k"), ("activated", self._rows, "n")):
                yield Scratch(f"{name}_e4m3", rows, columns, "e4m3")
                yield Scratch(f"{name}_scale", rows, self._groups_in(columns), "f32")

    def steps(self) -> Iterator[Step]:
        if self._scales:
            yield self._quantise("x", "m", "k")
        yield self._sort()
        yield self.gemm(GATE_UP, "w13", "x", "activated", "n", "k")
        if self._scales:
            yield self._quantise("activated", self._rows, "n")
        yield self.gemm(DOWN, "w2", "activated", "products", "k", "n")
        yield self._weighted_sum()

    def _spans(self, gemm: str) -> str:
        whole = f"ceil_div({self._pairs}, {self.plans[gemm].span_rows})"
        return f"min({self._pairs}, {whole} + {self._groups})"

    def _groups_in(self, columns: str) -> str:
        return f"ceil_div({columns}, {SCALE_BLOCK})" if self._scales == "block" else "1"

    def _sort(self) -> Step:
        lists = [
            argument
            for gemm, plan in self.plans.items()
            for argument in (Pointer(f"{gemm}_spans"), Setting("span_rows", plan.span_rows))
        ]
        arguments = (
            *self._ids,
            Extent("m"),
            Pointer("token_of_row"),
            Pointer("row_of_pair"),
            *lists,
        )
        ctas = f"min(ceil_div({self._pairs}, {_SORT_THREADS}), {_MOST_SORT_CTAS})"
        return Step("sort", arguments, _SORT_THREADS, f"min(m - 1, {ctas})")

    def _quantise(self, name: str, rows: str, columns: str) -> Step:
        arguments = (
            *(Pointer(f"{name}_e4m3"), Pointer(f"{name}_scale"), Pointer(name)),
            *(Setting("follows_gemm", int(name != "x")), Computed(rows), Computed(columns)),
        )
        groups_of_cta = _QUANTISE_THREADS // _GROUP_LANES[str(self._scales)]
        ctas = f"ceil_div(({rows}) * {self._groups_in(columns)}, {groups_of_cta})"
        return Step("quantise", arguments, _QUANTISE_THREADS, ctas)

    def gemm(self, gemm: str, weights: str, tokens: str, result: str, columns: str, k: str) -> Step:
        plan = self.plans[gemm]
        evicts_first = self._knobs[knob_name(gemm, "l2_policy")] == "evict_first"
        arguments: tuple[StepArgument, ...] = (
            dense.weights_map(plan, plan.tile[0], plan.cluster[1], weights)
            if self._operation.weights == "none"
            else Pointer(weights),
            TensorMap(result, TILE_ROW_STEP, WGMMA_M, WGMMA_M * plan.out_bytes),
            Pointer(result),
            Pointer(f"{tokens}_e4m3" if self._scales else tokens),
            *map(Pointer, (f"{tokens}_scale", f"{weights}_scale", f"{weights}_bias")),
            *(*self._ids, Pointer("token_of_row"), Pointer(f"{gemm}_spans")),
            *(Setting("evict_first", int(evicts_first)), Factor("limit")),
            *(Extent("m"), Computed(columns), Computed(k)),
        )
        return Step(
            gemm,
            arguments,
            threads=plan.consumer_threads + PRODUCER_THREADS,
            clusters=f"{self._spans(gemm)} * ceil_div({columns}, {plan.result_columns})",
            cluster_size=plan.cluster[1],
            shared_bytes=plan.shared_bytes,
            persistent=True,
        )

    def _weighted_sum(self) -> Step:
        arguments = (
            *(Pointer("out"), Pointer("products"), Pointer("row_of_pair"), *self._ids),
            *(Pointer("topk_weights"), ElementBytes("topk_weights"), Extent("m"), Extent("k")),
        )
        ctas = f"m * ceil_div(k, {_SUM_THREADS * _VECTOR_WIDTH})"
        return Step("weighted_sum", arguments, _SUM_THREADS, ctas)
