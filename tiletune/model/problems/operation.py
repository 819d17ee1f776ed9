"""An operation is all of a problem but its sizes. Each kind of problem is a subclass."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from math import inf
from typing import Any, ClassVar, NamedTuple, Self

from tiletune.model.errors import at_least_one, one_of
from tiletune.model.problems.operand import TYPE_BITS, Operand
from tiletune.model.problems.sizes import Sizes
from tiletune.model.problems.token_counts import TokenCounts

ELEMENT_BYTES = {dtype: bits // 8 for dtype, bits in TYPE_BITS.items() if bits >= 8}
OUTPUT_DTYPES = {"bf16": "bf16", "f16": "f16", "e4m3": "bf16", "tf32": "f32"}
_DTYPE_ALIASES = {"bfloat16": "bf16", "fp16": "f16", "float16": "f16", "half": "f16", "fp8": "e4m3"}
_DTYPE_ALIASES |= {"fp32": "f32", "float32": "f32", "float": "f32"}


def parse_dtype(name: str, known: Iterable[str] = tuple(OUTPUT_DTYPES)) -> str:
    spelling = str(name).strip().lower().removeprefix("torch.")
    return one_of("type", _DTYPE_ALIASES.get(spelling, name), known)


class Option(NamedTuple):
    """A field that a user sets: as a keyword, a flag, and a parameter of the HTTP API."""

    default: int | str
    help: str
    choices: Sequence[str] = ()
    # Gives the one spelling of a value, or raises InputError.
    parse: Callable[[Any], int | str] | None = None

    def read(self, name: str, given: Any) -> int | str:
        if self.parse:
            return self.parse(given)
        return one_of(name, given, self.choices) if self.choices else at_least_one(name, given)


def option(
    default: int | str,
    help: str,
    choices: Sequence[str] = (),
    parse: Callable[[Any], int | str] | None = None,
) -> Any:
    """A field of a kind that takes one of `choices`, what `parse` gives, or else a count."""
    return field(default=default, metadata={"option": Option(default, help, choices, parse)})


@dataclass(frozen=True, kw_only=True)
class Operation:
    """What a problem computes, apart from its sizes. Each kind of problem is a subclass.

    A subclass is a frozen dataclass too, and each field is an int or a str with a default. The
    database leaves defaults out, so a kind may gain a field, but must never change a default. The
    dense kind adds `a_major`, `b_major`, `out_dtype` and `scales`.

    Attributes:
        axes: The sizes that its problems have: the first one to three of m, n and k, and perhaps
            batch.
        output: The name of the operand that a kernel writes.
        is_gemm: Whether m, n and k are those of one matrix product, so that the rules on sizes
            apply.
        workload: The class that makes its arrays, references and baseline calls. Only a GPU worker
            imports it.
        tolerance: That class's (relative, absolute) tolerance. None derives it from the output's
            type.
        baseline: The name of the library that a final times beside the candidates.
        token_counts: For a layer, the values of m at which a range of tokens is searched and timed.
        dtype: The type that its arithmetic is done in.
        epilogue: "none", or terms joined by "+".
        kernel: The name of a user's kernel, whose results are kept apart from all others.
    """

    kind = ""
    axes: ClassVar[tuple[str, ...]] = ("m", "n", "k")
    output: ClassVar[str] = "out"
    is_gemm: ClassVar[bool] = False
    workload: ClassVar[str] = "tiletune.evaluator.bench.inputs.array_workload:ArrayWorkload"
    tolerance: ClassVar[tuple[float, float] | None] = None
    # What a final times beside the candidates, if its workload has calls for that.
    baseline: ClassVar[str] = "the library"
    token_counts: ClassVar[TokenCounts] = TokenCounts()

    dtype: str = "bf16"
    epilogue: str = "none"
    kernel: str = ""

    def __lt__(self, other: "Operation") -> bool:
        """Gives layers and problems of any kinds a fixed order in lists."""
        return repr(self) < repr(other)

    def operands(self, sizes: Sizes) -> Mapping[str, Operand]:
        """Returns the inputs and the output, by their names among a launch's arguments.

        Args:
            sizes: The problem's sizes.
        """
        return {}

    def check_sizes(self, sizes: Sizes) -> None:
        """Raises InputError if the operation has no meaning at these sizes.

        Args:
            sizes: The problem's sizes.
        """

    def reference(self, sizes: Sizes, inputs: Mapping[str, Any]) -> Any:
        """Returns the expected output.

        Args:
            sizes: The problem's sizes.
            inputs: A NumPy array for each input, by name.
        """
        raise NotImplementedError(f"the {self.kind} kind has no reference")

    def flops(self, sizes: Sizes) -> int:
        """Returns the floating-point operations of one call. With 0, results have no TFLOP/s.

        Args:
            sizes: The problem's sizes.
        """
        return 0

    def touched_bytes(self, sizes: Sizes) -> int:
        """Returns the bytes that a call must move. By default that is all of every operand.

        Args:
            sizes: The problem's sizes.
        """
        return sum(each.bytes for each in self.operands(sizes).values())

    def distance(self, sizes: Sizes, theirs: "Operation", their_sizes: Sizes) -> float:
        """Returns how unlike two problems are apart from their sizes, in doublings of a size.

        Args:
            sizes: This problem's sizes.
            theirs: The other problem's operation.
            their_sizes: The other problem's sizes.
        """
        return 0 if theirs == self else inf

    @property
    def is_layer(self) -> bool:
        """Whether the runtime serves it, at a count of tokens m that changes from call to call."""
        return False

    @property
    def as_called(self) -> "Operation":
        """The same without what only tuning assumes, which a call's arguments cannot tell."""
        return self

    @property
    def precedence(self) -> int:
        """Of tuned operations with one `as_called`, the highest serves the calls."""
        return 0

    @property
    def takes_any_m(self) -> bool:
        """Whether a kernel that works at two values of m also works between them."""
        return True

    def __str__(self) -> str:
        named = (f"{name}={value}" for name, value in self.settings.items())
        return self.kernel or " ".join([self.kind, *named])

    @classmethod
    @cache
    def options(cls) -> Mapping[str, Option]:
        return {each.name: each.metadata["option"] for each in fields(cls) if each.metadata}

    @classmethod
    def parse(cls, **given: Any) -> Self:
        read: dict[str, Any] = {n: cls.options()[n].read(n, value) for n, value in given.items()}
        return cls(**read)

    @property
    def settings(self) -> dict[str, Any]:
        """The value of each option."""
        return {name: getattr(self, name) for name in self.options()}

    def as_json(self) -> str:
        """Returns its non-default fields as JSON. Equal operations of one kind give equal text."""
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return json.dumps({name: getattr(self, name) for name in changed}, sort_keys=True)

    def has(self, term: str) -> bool:
        """Whether the epilogue has a term.

        Args:
            term: Such as "bias" or "row_scales".
        """
        return term in self.epilogue.split("+")
