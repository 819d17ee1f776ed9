"""Picks the stored scopes that match a query."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

from tiletune.db.engine.database import Location, database_path
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope
from tiletune.kernels.user.definition import Kernel
from tiletune.model.errors import InputError, NotFoundError
from tiletune.model.gpu import GpuModel
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.kinds.opaque import Opaque
from tiletune.model.problems.problem import Problem, Shape, Variant, parse_shape

# The dense kind's options are fields of every result, as in release 0.1.0.
_OWN_FIELDS = Dense.options().keys()

# A user's kernel: its file, with or without the folder, or what the file declares.
KernelName = str | PathLike[str] | Kernel | None


@dataclass(frozen=True)
class Selection:
    # The fields of a problem, or of its operation, that must match.
    wanted: Mapping[str, object]
    gpu: str | None
    label: str
    # With defaults for what the question leaves out.
    problem: Problem
    kernel: str | None
    kernel_path: str | None

    @classmethod
    def parse(
        cls,
        shape: Shape | None,
        variant: Variant,
        gpu: str | None = None,
        exact: bool = False,
        kernel: KernelName = None,
    ) -> "Selection":
        """What `variant` leaves out matches anything, or with `exact` only its default."""
        name = kernel.name if isinstance(kernel, Kernel) else PurePath(kernel or "").name
        path = None if kernel is None or isinstance(kernel, Kernel) else str(kernel)
        exact = exact and not name
        problem = Problem.parse(None, **variant)
        if shape is not None:
            extents = parse_shape(shape, None)
            if not name and extents.count(0) > problem.extents.count(0) and not variant.get("kind"):
                raise InputError(
                    f"shape {shape!r} is not MxNxK: give three integers, or name your --kernel"
                )
            sized = Problem(*extents, problem.batch, problem.operation)
            if not name:
                parse_shape(shape, 3 - problem.extents.count(0))
            # An option that is left out matches any value, so the sizes need not suit its default.
            problem = Problem.parse(shape, **variant) if exact else sized
        fields = _fields(Scope("", problem.operation, problem))
        names = [key for key in ("kind", *problem.variant) if exact or variant.get(key) is not None]
        names = list(dict.fromkeys(names))
        wanted = {key: fields[key] for key in (names if shape is None else [*names, "shape"])}
        listed = [str(wanted.get("shape", "any size")), *(f"{n} {wanted[n]}" for n in names)]
        label = str(problem) if exact else ", ".join(filter(None, [*listed, name]))
        if name or exact:
            wanted["kernel"] = name
        return cls(wanted, gpu, f"{label} on {gpu}" if gpu else label, problem, name or None, path)

    def within(self, db: Location) -> "Selection":
        """The shipped winners are dense unless a kind is named, as released programs expect."""
        if database_path(db) != SHIPPED:
            return self
        return replace(self, wanted={"kind": Dense.kind, **self.wanted})

    def scopes(self, outcomes: Outcomes) -> list[Scope]:
        """A scope that holds for every problem, or every GPU, matches whichever is asked for."""
        shape = self.wanted.get("shape")
        known = outcomes.scope_list.holding_at(str(shape)) if shape else outcomes.scopes
        return self.among(outcomes, known)

    def among(self, outcomes: Outcomes, scopes: Iterable[Scope]) -> list[Scope]:
        found = [scope for scope in scopes if not self.wanted or self._matches(scope)]
        if self.gpu:
            models = self.models(outcomes.scope_list.models)
            found = [scope for scope in found if scope.gpu is None or scope.gpu in models]
        for kernel in filter(None, map(outcomes.kernel, found if self.kernel_path else ())):
            if are_two_files(self.kernel_path, kernel.path):
                raise NotFoundError(
                    f"the results under the name {self.kernel} are those of {kernel.path}: "
                    f"tune {self.kernel_path} again, or give it a name of its own"
                )
        return found

    def _matches(self, scope: Scope) -> bool:
        fields = _fields(scope)
        return all(
            fields.get(name) == value
            for name, value in self.wanted.items()
            if scope.problem or name not in ("shape", "batch")
        )

    def models(self, models: set[GpuModel]) -> set[GpuModel]:
        """The models that `gpu` names. An exact name wins over longer names that contain it."""
        part = (self.gpu or "").strip().casefold()
        whole = {model for model in models if model.name.casefold() == part}
        return whole or {model for model in models if part in str(model).casefold()}


def keywords_of(scope: Scope) -> dict[str, Any]:
    """The keywords of a query that picks one scope. A kind that is not installed has none."""
    operation, problem = scope.operation, scope.problem
    if isinstance(operation, Opaque) and not operation.kernel:
        return {}
    options = {"kind": operation.kind, **operation.settings}
    return {
        **({"kernel": operation.kernel} if operation.kernel else options),
        **({"shape": problem.shape, "batch": problem.batch} if problem else {}),
        **({"gpu": str(scope.gpu)} if scope.gpu else {}),
    }


def are_two_files(first: str | None, second: str | None) -> bool:
    """Whether two paths are different files. The database knows kernels only by file name."""
    paths = [Path(path) for path in (first, second) if path and Path(path).is_file()]
    return len(paths) == 2 and not paths[0].samefile(paths[1])


def _fields(scope: Scope) -> dict[str, object]:
    sizes = {"shape": scope.problem.shape, "batch": scope.problem.batch} if scope.problem else {}
    operation = scope.operation
    return {"kind": operation.kind, "kernel": operation.kernel, **operation.settings, **sizes}


@dataclass(frozen=True)
class Where:
    """The problem and GPU that a result applies to.

    Attributes:
        problem: The size, types and epilogue, in words.
        shape: The size, as "MxNxK". None if it applies to every size.
        batch: The GEMMs in one call. None if it applies to every size.
        dtype: The inputs' type. This and the next three are None for a kind without the option.
        a_major: A's contiguous axis.
        b_major: B's contiguous axis.
        epilogue: The epilogue's terms, joined by "+", or "none".
        gpu: The GPU model's name. None if it applies to every GPU of the architecture.
        kind: The kind of problem, such as "dense".
        options: The kind's other options.
    """

    problem: str
    shape: str | None
    batch: int | None
    dtype: str | None
    a_major: str | None
    b_major: str | None
    epilogue: str | None
    gpu: str | None
    kind: str
    options: Mapping[str, int | str]

    @staticmethod
    @lru_cache(maxsize=16384)
    def of(scope: Scope) -> "Where":
        problem, operation, settings = scope.problem, scope.operation, scope.operation.settings
        return Where(
            problem=str(problem or f"any size {operation}"),
            shape=problem.shape if problem else None,
            batch=problem.batch if problem else None,
            **{name: settings.get(name) for name in _OWN_FIELDS},
            gpu=scope.gpu.name if scope.gpu else None,
            kind=operation.kind,
            options={name: value for name, value in settings.items() if name not in _OWN_FIELDS},
        )

    @property
    def variant(self) -> Variant:
        """The keywords that name its problem again, beside the shape."""
        named = {name: getattr(self, name) for name in ("kind", "batch", *_OWN_FIELDS)}
        return {**named, **self.options}
