"""A family known only from the database: a user's kernel, or a plugin that is not installed."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from tiletune.db.records import Scope, Stored
from tiletune.kernels.family import Family
from tiletune.kernels.user.knobs import macros, make_knobs
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config, Knob
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import Compilable, code_digest
from tiletune.model.kernels.version import source_of
from tiletune.model.problems.kinds import KINDS
from tiletune.model.problems.operation import Operation

if TYPE_CHECKING:
    from tiletune.db.queries.outcomes import Outcomes


class RecordedFamily(Family):
    """It answers from what the kernel's last job recorded, and cannot compile."""

    fixed_defaults = MappingProxyType({})

    def __init__(self, outcomes: "Outcomes", name: str, scope: Scope) -> None:
        self.name, self.kind, self.archs = name, scope.operation.kind, (scope.arch,)
        self._outcomes = outcomes
        self.record = record = outcomes.kernel(scope)
        self.has_baseline = bool(scope.operation.kernel)
        self.rules_edition = record.rules_edition if record else ""
        self.compiles_by_size = bool(record and next(iter(record.files), "").endswith(".py"))

    @cached_property
    def knobs(self) -> tuple[Knob, ...]:  # type: ignore[override]
        record = self.record
        return make_knobs(record.knobs, record.baseline, self.compiles_by_size) if record else ()

    @property
    def flags(self) -> list[str]:
        return ["--kernel", self.record.path] if self.record and self.record.path else []

    def serves(self, operation: Operation) -> bool:
        return operation.kernel == self.name if operation.kernel else operation.kind not in KINDS

    def completed(self, stored: Config) -> Config:
        return stored

    def source_now(self, stored: Stored) -> str | None:
        if self.record is None:
            # Its source is not here to compare with.
            return source_of(stored.version)
        return None if _is_any_edited(self.record.files) else self.record.fingerprint

    def description(self, stored: Config, scope: Scope) -> Description | None:
        # `best` never gets here, and starts sooner without the rules.
        from tiletune.cute.check.fields import read_description

        fields = self._outcomes.description(stored.id, scope)
        return read_description(fields) if fields else None

    def kernel(self, config: Config, arch: str, operation: Operation) -> Compilable:
        raise InputError(f"config {config.id} is of {self.name}: its source is not here")

    def cuda_kernel(self, config: Config, arch: str, operation: Operation) -> None:
        return None

    def sources(self, config: Config, arch: str, operation: Operation) -> dict[str, str]:
        """A path in the database could name any file, so none is read."""
        is_cuda = self.has_baseline and not self.compiles_by_size
        return {"macros": macros(config.knobs)} if is_cuda else {}


def _is_any_edited(digests: Mapping[str, str]) -> bool:
    """A missing file does not count, since the database may have come from another machine."""
    for path, digest in digests.items():
        with suppress(OSError):
            status = Path(path).stat()
            if _digest_of(path, status.st_mtime_ns, status.st_size) != digest:
                return True
    return False


@lru_cache(maxsize=4096)
def _digest_of(path: str, *_stamp: int) -> str:
    return code_digest(path, Path(path).read_bytes())
