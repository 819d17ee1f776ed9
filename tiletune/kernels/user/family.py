"""A user's kernel behind the interface of the built-in ones: all that any language shares."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, TypeVar

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cute.check.fields import read_description, with_implied_fields
from tiletune.db.records import Stored, StoredKernel
from tiletune.kernels.family import Family
from tiletune.kernels.user.contracts import counts, read_computation, try_reference
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.formula import Formula
from tiletune.kernels.user.knobs import make_knobs, python_value, read_values
from tiletune.kernels.user.places import KernelFileError, blaming
from tiletune.model.errors import InputError, at_least_one, one_of
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import ExplicitLaunch, code_digest, digest
from tiletune.model.kernels.user_kernel import BATCH, STREAM, WORKSPACE, ArrayContract
from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.outcome import CONSTRAINT, KERNEL_FILE, NOT_DIVISIBLE
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem, Shape, parse_shape

T = TypeVar("T")

# The tile that a wrong result is located in, if the kernel does not give its own.
_NOMINAL_TILE = (32, 32)
_MAX_WORKSPACE_BYTES = 2**35


class UserFamily(Family):
    """A subclass sets `files`, and then calls `_identify`."""

    archs = tuple(sorted(ARCHITECTURES, key=lambda arch: arch != "sm90"))
    has_baseline = True
    # The baseline gives the defaults, and a user may change it.
    fixed_defaults = MappingProxyType({})

    def __init__(self, kernel: Kernel, name: str, path: str | None) -> None:
        self.name, self.path, self._is_python = name, path, kernel.is_python
        at = kernel.declared_at.of_keyword
        with blaming(at("knobs"), "knobs"):
            values = read_values(self._given_knobs(kernel), self._is_python)
        with blaming(at("baseline"), "baseline"):
            self.knobs = make_knobs(values, self._given_baseline(kernel), self._is_python)
        with blaming(at("computes"), "computes"):
            self.computation = computation = read_computation(kernel.computes, name, at("computes"))
        self.contract = computation.contract
        batch = {BATCH} - values.keys() - set(computation.arrays)

        def formula(
            field: str, given: Any, read: Callable[[Any], T], sized: bool = True
        ) -> Formula[T]:
            names = [*values, *computation.sizes] if sized else [*values]
            return Formula(field, at(field), given, names, read, batch if sized else ())

        def optional(field: str, read: Callable[[Any], T], sized: bool = True) -> Formula[T | None]:
            given = getattr(kernel, field)
            return formula(field, given, _nothing if given is None else read, sized)

        self._grid, self._block = optional("grid", counts), optional("block", counts)
        one_count = partial(counts, most=1, least=0)
        self._shared = formula("shared_bytes", kernel.shared_bytes, one_count)
        self._workspace = optional("workspace", partial(one_count, limit=_MAX_WORKSPACE_BYTES))
        self._tile = optional("tile", counts, sized=False)
        self._multiples = optional("divisible_by", counts, sized=False)
        self._description = optional("describe", self._read_description, sized=False)
        with blaming(at("arguments"), "arguments"):
            names = [*computation.arrays, *computation.numbers, STREAM]
            names += [] if kernel.workspace is None else [WORKSPACE]
            read = partial(self._read_argument, names)
            self._arguments = [formula("arguments", each, read) for each in kernel.arguments]
        with blaming(at("constraints"), "constraints"):
            self._constraints = {
                str(reason): formula("constraints", holds, bool)
                for reason, holds in kernel.constraints.items()
            }
        self._launching: list[Formula[Any]] = [self._grid, self._block, self._shared]
        self._launching += self._arguments + ([] if kernel.workspace is None else [self._workspace])
        named = [each for each in kernel.arguments if isinstance(each, str)]
        named += [name for each in self._launching for name in each.reads]
        self.takes_batch = computation.reads_batch or not batch.isdisjoint(named)

    def _given_knobs(self, kernel: Kernel) -> object:
        return kernel.knobs

    def _given_baseline(self, kernel: Kernel) -> Mapping[str, Any]:
        return kernel.baseline

    def _identify(
        self, code_digests: Sequence[str], options: list[object], rules: str = ""
    ) -> None:
        """Works out what the database keeps. `options` is all else that decides what is built."""
        judging: list[Formula[Any]] = [
            *self._launching,
            self._multiples,
            self._description,
            *self._constraints.values(),
        ]
        searched = {knob.name: knob.values for knob in self.knobs}
        # The knobs' values are left out, so that adding one makes no result stale.
        self.fingerprint = digest(
            *code_digests,
            repr([sorted(searched), *options]),
            self.computation.meaning,
            *(each.meaning for each in self._launching),
        )
        self.rules_edition = digest(
            *self._constraints, *(each.meaning for each in judging), *filter(None, [rules])
        )
        files = {path: code_digest(path, text) for path, text in self.files.items()}
        editions = self.fingerprint, self.rules_edition
        self.record = StoredKernel(self.path, *editions, files, searched, self.defaults)

    def problem(self, shape: Shape, batch: int | None = None) -> Problem:
        batch = 1 if batch is None else at_least_one("batch", batch)
        if batch > 1 and not self.takes_batch:
            raise InputError(f"{self.name} takes no batch: no shape or argument of it names batch")
        sizes = parse_shape(shape, len(self.computation.sizes))
        return Problem(*sizes, batch, self.computation.operation)

    def serves(self, operation: Operation) -> bool:
        return operation.kernel == self.name

    def try_out(self, arch: str, problems: Sequence[Problem]) -> None:
        if not self.try_config(self.config(), arch, None):
            for problem in problems:
                self.try_config(self.config(), arch, problem)
        if isinstance(self.contract, ArrayContract):
            try_reference(self.contract, problems)

    def source_now(self, stored: Stored) -> str:
        return self.fingerprint

    def sources(self, config: Config, arch: str, operation: Operation) -> dict[str, str]:
        return {path: text.decode(errors="replace") for path, text in self.files.items()}

    def describe(self, config: Config, arch: str, operation: Operation) -> Description:
        given = self._description(self._values(config))
        if given is None:
            return Description()
        if isinstance(operation, Dense):
            given = given._replace(
                a_major=given.a_major or operation.a_major,
                b_major=given.b_major or operation.b_major,
            )
        return with_implied_fields(given._replace(arch=arch))

    def launch(self, config: Config, arch: str, problem: Problem) -> ExplicitLaunch:
        numbers = self.computation.numbers_of(problem)
        values = numbers | self._values(config)
        arguments = (each(values) for each in self._arguments)
        tile = self.tile(config, arch, problem.operation) or _NOMINAL_TILE
        return ExplicitLaunch(
            tuple(numbers.get(each, each) if isinstance(each, str) else each for each in arguments),
            (tile[0], (*tile, 1)[1]),
            self._grid(values) or (),
            self._block(values) or (),
            self._shared(values)[0],
            (self._workspace(values) or (0,))[0],
        )

    def tile(self, config: Config, arch: str, operation: Operation) -> tuple[int, ...] | None:
        values = self._values(config)
        described = self._description(values)
        return self._tile(values) or (described and described.tile) or self._multiples(values)

    def violation(self, config: Config, arch: str, problem: Problem | None) -> Finding | None:
        try:
            return self.try_config(config, arch, problem)
        except KernelFileError as error:
            fix = "fix that line, or keep such configs out with a constraint"
            return Finding(KERNEL_FILE, "error", str(error), fix)

    def try_config(self, config: Config, arch: str, problem: Problem | None) -> Finding | None:
        """Calls each of the file's functions that a trial will, or that needs no problem."""
        values = (self.computation.numbers_of(problem) if problem else {}) | self._values(config)
        for reason, holds in self._constraints.items():
            if holds.reads_sizes == bool(problem) and not holds(values):
                read = ", ".join(f"{n} = {config.knobs.get(n, values[n])}" for n in holds.reads)
                message = f'It has {read}, which breaks the constraint "{reason}".'
                return Finding(CONSTRAINT, "error", message, f"change {' or '.join(holds.reads)}")
        if problem is None:
            self.tile(config, arch, self.computation.operation)
            return None
        for size, step in zip(self.computation.sizes, self._multiples(values) or (), strict=False):
            if (extent := values[size]) % step:
                message = f"{size.upper()} = {extent:,}, and the kernel needs a multiple of {step}."
                fix = (
                    f"pad {size.upper()} to {extent + -extent % step:,}, or a tile that divides it"
                )
                return Finding(NOT_DIVISIBLE, "error", message, fix)
        UserFamily.launch(self, config, arch, problem)
        return None

    def _values(self, config: Config) -> dict[str, Any]:
        return {name: python_value(value, self._is_python) for name, value in config.knobs.items()}

    def _read_description(self, fields: Any) -> Description:
        return read_description(fields)

    def _read_argument(self, names: Sequence[str], value: Any) -> Any:
        if isinstance(value, str):
            return value if value in names else one_of("argument", value, names)
        if not isinstance(value, Real) or not abs(float(value)) < 2.0**63:
            raise InputError(f"an argument is a name or a number under 2⁶³, not {value!r:.60}")
        return int(value) if isinstance(value, Integral) else float(value)


def _nothing(_: None) -> None:
    return None
