"""Merges equal calls of a file, and records every line that was left out."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds import why_left_out
from tiletune.model.problems.kinds.dense import GATE_TERMS, SCALE_TERMS, as_dense, parse_epilogue
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.operation import OUTPUT_DTYPES
from tiletune.model.problems.problem import Problem, Variant
from tiletune.model.problems.routing import parse_routing
from tiletune.workloads.call import Call, LeftOutError
from tiletune.workloads.workload import Entry, Workload, entry_of

MAX_ENTRIES = 100_000
_MAX_REASONS = 30
_LISTED_LINES = 10
_LISTED_NAMES = 20
# Words in the name of a layer that is no gate-up projection.
_OTHER_LAYER = re.compile(
    r"(?i)(?<![a-z])(w?qkv|w?[qkvo]|w2|attn|attention|out|down|head|logits|router)(?![a-z])"
)


@dataclass
class _Lines:
    first: list[int] = field(default_factory=list)
    count: int = 0

    def add(self, number: int) -> None:
        self.count += 1
        if len(self.first) < _LISTED_LINES:
            self.first.append(number)

    def describe(self, unit: str) -> str:
        unlisted = self.count - len(self.first)
        more = f" and {unlisted:,} more" if unlisted else ""
        return f"{unit}{'s' if self.count > 1 else ''} {', '.join(map(str, self.first))}{more}"


class Tally:
    def __init__(self, variant: Variant) -> None:
        # The word for a position in the notes: "line", or "item" in a JSON array.
        self.unit = "line"
        # It is for the expert layers, and the rest of `variant` for the dense ones.
        self._routing = (
            None if variant.get("routing") is None else parse_routing(variant["routing"])
        )
        asked = Problem.parse(None, **variant | {"routing": None})
        self.defaults: dict[str, Any] = asked.variant
        if kind := self.defaults.get("kind"):
            raise InputError(f"a workload lists dense GEMMs: give the {kind} kind a --shape")
        self.given = [name for name in self.defaults if variant.get(name) is not None]
        # The gate that --epilogue names. It applies only to gate-up projections.
        self.gate = as_dense(asked.operation).gate
        self.first_untunable: Call | None = None
        self._problems: dict[Call, Problem] = {}
        self._counts: Counter[Problem] = Counter()
        self._names: defaultdict[Problem, dict[str, None]] = defaultdict(dict)
        self._remarks: defaultdict[str, _Lines] = defaultdict(_Lines)
        self._notes: dict[str, None] = {}
        self._ignored: dict[str, None] = {}

    def add(self, line: int, call: Call, count: int = 1, names: tuple[str, ...] = ()) -> None:
        """Raises InputError if a value is out of range."""
        try:
            problem = self._problems.get(call) or self._first_sight(call)
        except LeftOutError as reason:
            self.leave_out(line, str(reason))
            self.first_untunable = self.first_untunable or call
            return
        if self.gate and call.epilogue is None:
            problem = self._gated(line, problem, names)
        self.add_problem(problem, count, names)
        for caveat in call.caveats:
            self.remark(line, caveat)

    def add_problem(self, problem: Problem, count: int, names: tuple[str, ...]) -> None:
        if self._routing and isinstance(operation := problem.operation, Experts):
            problem = problem.doing(
                Experts.parse(**operation.settings | {"routing": self._routing})
            )
        self._counts[problem] += count
        for name in names:
            if len(self._names[problem]) < _LISTED_NAMES:
                self._names[problem][name] = None

    def add_logged(self, line: int, call: Call, count: int = 1) -> None:
        """As `add`, for a log: a size that is out of range is noted and skipped."""
        try:
            self.add(line, call, count)
        except InputError:
            self.leave_out(line, "a size is zero or too large")
        self.check_size()

    def terms_for(self, dtype: str, scales: str | None) -> list[str]:
        """The terms of --epilogue that a GEMM takes, apart from its scales and a gate."""
        left_out = {*SCALE_TERMS, *GATE_TERMS}
        terms = self.defaults["epilogue"].split("+")
        if "fast_accum" in terms and (dtype != "e4m3" or scales == "block_scales"):
            self.note("--epilogue fast_accum applies only to e4m3 without block scales.")
            left_out.add("fast_accum")
        return [term for term in terms if term not in left_out]

    def check_size(self) -> None:
        if len(self._counts) > MAX_ENTRIES:
            raise InputError(f"it has more than the limit of {MAX_ENTRIES:,} different GEMMs")

    def count_each_once(self) -> None:
        self._counts = Counter(dict.fromkeys(self._counts, 1))

    def leave_out(self, line: int, reason: str) -> None:
        self.remark(line, f"left out: {reason}")

    def remark(self, line: int, text: str) -> None:
        if text not in self._remarks and len(self._remarks) >= _MAX_REASONS:
            text = "left out or changed, for other reasons"
        self._remarks[text].add(line)

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def ignore_field(self, heading: str) -> None:
        if len(self._ignored) < _LISTED_NAMES:
            self._ignored[f"{heading!r:.40}"] = None

    def workload(self) -> Workload:
        remarks = [
            f"At {lines.describe(self.unit)}, {text}." for text, lines in self._remarks.items()
        ]
        if self._ignored:
            remarks.append(f"These fields are not read: {', '.join(self._ignored)}.")
        notes = (_printable(note) for note in (*remarks, *self._notes, *self._unserved()))
        return Workload(tuple(map(self._entry, self._counts)), tuple(notes))

    def _unserved(self) -> list[str]:
        names: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for problem in self._counts:
            if what := why_left_out(problem.operation):
                names[what] |= self._names.get(problem) or {f"Mx{problem.n}x{problem.k}": None}
        return [
            f"{', '.join(list(layers)[:_LISTED_NAMES])}: listed, but `tune` leaves them out, "
            f"because no built-in kernel runs {what}."
            for what, layers in names.items()
        ]

    def _entry(self, problem: Problem) -> Entry:
        names = tuple(map(_printable, self._names.get(problem, ())))
        return entry_of(problem, self._counts[problem], names)

    def _first_sight(self, call: Call) -> Problem:
        stated = {name: getattr(call, name) for name in self.defaults}
        stated["dtype"] = call.dtype and self._tunable(call.dtype)
        variant: dict[str, Any] = self.defaults | {
            name: value for name, value in stated.items() if value is not None
        }
        if call.epilogue is None:
            variant["epilogue"] = self._default_terms(variant["dtype"], call.scales)
        elif call.scales:
            variant["epilogue"] = self._with_scales(variant["epilogue"], call.scales)
        problem = self._problems[call] = Problem.parse(call[:3], **variant)
        for name in self.given:
            if stated[name] is not None and problem.variant.get(name) != self.defaults[name]:
                option = f"--{name.replace('_', '-')} {self.defaults[name]}"
                self.note(f"{option} does not apply where the file gives its own {name}.")
        return problem

    def _default_terms(self, dtype: str, scales: str | None) -> list[str]:
        terms = self.defaults["epilogue"].split("+")
        if dtype != "e4m3" or scales:
            terms = self._with_scales(
                self.defaults["epilogue"], scales if dtype == "e4m3" else None
            )
        scales = next((term for term in terms if term in SCALE_TERMS), None)
        return [*self.terms_for(dtype, scales), scales or "none"]

    def _gated(self, line: int, problem: Problem, names: tuple[str, ...]) -> Problem:
        if any(map(_OTHER_LAYER.search, names)):
            why = "the name is that of another layer than a gate-up projection"
        elif problem.n % 2 or problem.dtype == "tf32":
            why = "it needs an even N, and a type other than tf32"
        else:
            epilogue = parse_epilogue(f"{problem.operation.epilogue}+{self.gate}")
            return problem.doing(replace(problem.operation, epilogue=epilogue))
        self.remark(line, f"{self.gate} does not apply: {why}")
        return problem

    def _with_scales(self, epilogue: str, scales: str | None) -> list[str]:
        terms = epilogue.split("+")
        for replaced in (set(terms) - {scales}) & SCALE_TERMS.keys():
            given = "its own scales" if scales else "a type other than e4m3"
            self.note(f"--epilogue {replaced} does not apply where the file gives {given}.")
        return [*(term for term in terms if term not in SCALE_TERMS), scales or "none"]

    def _tunable(self, dtype: str) -> str:
        if dtype == "f32":
            if self.defaults["dtype"] == "tf32":
                return "tf32"
            raise LeftOutError("f32 inputs cannot be tuned (--dtype tf32 lists them as tf32)")
        if dtype not in OUTPUT_DTYPES:
            raise LeftOutError(f"{dtype:.60} inputs cannot be tuned")
        return dtype


def _printable(text: str) -> str:
    """Replaces control characters in text that was quoted from the file."""
    return "".join(character if character.isprintable() else " " for character in text)
