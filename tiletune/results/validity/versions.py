"""Tells current outcomes from stale ones: those of another binary.

An outcome of today's source is current, whichever compiler built it. After an edit it is current
if today's source gives the same binary, which a later job's build or a new compile can show.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import BriefFailure, Stored, StoredBuild, StoredFailure
from tiletune.kernels import family_of
from tiletune.kernels.family import Family
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import SourceKernel
from tiletune.model.kernels.version import binary_of, hashes_of, names_binary, source_of, version_of
from tiletune.model.outcomes.outcome import Status

Item = TypeVar("Item", bound=Stored)
OfJob = TypeVar("OfJob", bound=Stored | BriefFailure)

_CHECKED_WHOLE = 4
# A compile takes about half a second, so a query makes no more than this many, and a sample
# of each further job.
_MOST_COMPILES = 32
# It stops sooner, once changed binaries outnumber unchanged ones by this many. That spares a job
# whose binaries have all been unchanged so far.
_MOST_CHANGED = 4
# If this many of a job's binaries are unchanged and none changed, the rest are assumed unchanged.
_SAMPLE = 2


def is_current(outcomes: Outcomes, stored: Stored, confirm: bool = False) -> bool:
    """Whether its binary is today's. With `confirm`, it compiles rather than assume so."""
    family = family_of(outcomes, stored.config.family, stored.scope)
    fingerprint = family.source_now(stored)
    if fingerprint == source_of(stored.version):
        return True
    if isinstance(stored, StoredBuild):
        stored = replace(stored, version=f"{stored.version}:{stored.build.binary_hash}")
    if fingerprint is None or not names_binary(stored.version):
        return False
    comparisons = _comparisons.setdefault(outcomes, _Comparisons())
    return comparisons.is_unchanged(outcomes, stored, family, fingerprint, confirm)


class _Comparisons:
    """What one question has found out about the binaries of edited source."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[Config, str], bool] = {}
        self._by_job: defaultdict[tuple[int, str], list[bool]] = defaultdict(list)
        self._compiled: list[bool] = []

    def is_unchanged(
        self, outcomes: Outcomes, stored: Stored, family: Family, fingerprint: str, confirm: bool
    ) -> bool:
        config, scope, sample = stored.config, stored.scope, self._by_job[_part_of(stored)]
        if (key := (config, stored.version)) in self._verdicts:
            return self._verdicts[key]
        builds = outcomes.builds([scope.for_any_problem], config.id)
        hashes = {b.build.binary_hash for b in builds if b.version == fingerprint}
        if not hashes:
            # An edit may be meant for one failing config, and a user's for any few of theirs.
            may_presume = stored.status in (Status.OK, Status.COMPILED) and not family.record
            seems_unchanged = may_presume and len(sample) >= _SAMPLE and all(sample)
            kernel = family.cuda_kernel(config, scope.arch, scope.operation)
            # A wrong result must not be missed, however much has been compiled.
            may_compile = self._may_compile(sample) or stored.status is Status.WRONG_RESULT
            if not kernel or not may_compile or (seems_unchanged and not confirm):
                return seems_unchanged
            hashes = compiled_hashes(kernel, scope.arch)
            self._compiled.append(binary_of(stored.version) in hashes)
        self._verdicts[key] = binary_of(stored.version) in hashes
        sample.append(self._verdicts[key])
        return self._verdicts[key]

    def renew_allowance(self) -> None:
        self._compiled.clear()

    def _may_compile(self, sample: Sequence[bool]) -> bool:
        changed, unchanged = self._compiled.count(False), self._compiled.count(True)
        has_room = changed + unchanged < _MOST_COMPILES or len(sample) < _SAMPLE
        is_promising = bool(sample) and all(sample)
        return has_room and (is_promising or changed < unchanged + _MOST_CHANGED)


_comparisons: WeakKeyDictionary[Outcomes, _Comparisons] = WeakKeyDictionary()


def renew_allowance(outcomes: Outcomes) -> None:
    """Lets what follows compile as much as a new question may. What was found out is kept."""
    _comparisons.setdefault(outcomes, _Comparisons()).renew_allowance()


def compiled_hashes(kernel: SourceKernel, arch: str) -> set[str]:
    """The binary's one hash, or none if it cannot be compiled."""
    return set(hashes_of(compiled_version(kernel, arch))[-1:])


@lru_cache(maxsize=1024)
def compiled_version(kernel: SourceKernel, arch: str) -> str:
    """Empty if there is no compiler, or the source no longer compiles."""
    # Imported here, so that a query about unedited source does not load the compiler.
    from tiletune.cuda.compiling.binary_cache import BinaryCache
    from tiletune.cuda.compiling.nvrtc import CompileError
    from tiletune.evaluator.binary_hash import binary_hash, cubin_hash
    from tiletune.evaluator.compiler import compile_source

    try:
        cubin, _ = compile_source(kernel.source, arch, BinaryCache.from_environment())
    except (CompileError, TiletuneError):
        return ""
    hashes = cubin_hash(cubin, kernel.launch.entry), binary_hash(cubin, kernel)
    return version_of(kernel.fingerprint, *hashes)


def current_by_job(outcomes: Outcomes, items: Sequence[Item]) -> list[Item]:
    """For counts and comparisons, where writing the source of every config would take too long."""
    return _passing(items, _by_part(items), partial(is_current, outcomes))


def current_failures(outcomes: Outcomes, items: Sequence[BriefFailure]) -> list[BriefFailure]:
    """As `current_by_job`. It reads in full only the failures that it checks."""
    parts = _by_part(items)
    # One query reads both ends of every part.
    _ends_of(outcomes, parts)
    return _passing(
        items, parts, lambda each: is_current(outcomes, outcomes.failures_by_id([each.row_id])[0])
    )


def cache_fingerprints(outcomes: Outcomes) -> None:
    """Writes the sources that `current_failures` will ask for. It compiles nothing."""
    for stored in _ends_of(outcomes, _by_part(outcomes.brief_failures(None, None))):
        family_of(outcomes, stored.config.family, stored.scope).source_now(stored)


def _ends_of(outcomes: Outcomes, parts: list[list[BriefFailure]]) -> list[StoredFailure]:
    return outcomes.failures_by_id([own[end].row_id for own in parts for end in (0, -1)])


def _by_part(items: Sequence[OfJob]) -> list[list[OfJob]]:
    parts = defaultdict(list)
    for item in items:
        parts[_part_of(item)].append(item)
    return list(parts.values())


def _passing(
    items: Sequence[OfJob], parts: list[list[OfJob]], check: Callable[[OfJob], bool]
) -> list[OfJob]:
    """A job runs one release, so if a part's first and last items agree, they speak for it."""
    failing: set[int] = set()
    for own in parts:
        if len(own) > _CHECKED_WHOLE and (verdict := check(own[0])) == check(own[-1]):
            failing.update(() if verdict else map(id, own))
        else:
            failing.update(id(item) for item in own if not check(item))
    return [item for item in items if id(item) not in failing] if failing else list(items)


def _part_of(item: Stored | BriefFailure) -> tuple[int, str]:
    """A job may tune several kinds, and an edit to one's kernel says nothing of the others'."""
    return item.job, item.scope.operation.kind
