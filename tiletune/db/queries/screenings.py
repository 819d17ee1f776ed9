"""Stores what the rules rejected: one row for a whole space."""

import base64
import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, insert, select

from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import Scope, StoredFailure
from tiletune.db.schema.tables import among, screenings
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import LATER_KNOBS, Config
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.model.outcomes.rejections import ENTRY, Rejections

# Above what the largest space can need, so that a damaged row cannot fill the memory.
_MAX_UNPACKED_BYTES = 2**30


@dataclass(frozen=True)
class Screening:
    """What one job's pass of the rules over one space rejected."""

    scope: Scope
    job: int
    rules_version: int
    # The family's own: it changes with a user's constraints and description.
    rules_edition: str
    rejections: Rejections

    def __iter__(self) -> Iterator[StoredFailure]:
        version = f"{self.rules_version}{self.rules_edition}"
        for config, failure in self.rejections:
            yield StoredFailure(config, self.scope, version, self.job, failure)

    def having(self, rejections: Rejections) -> "Screening":
        return replace(self, rejections=rejections)


def read_screenings(
    outcomes: Outcomes, scopes: Collection[Scope] | None = None, job: int | None = None
) -> list[Screening]:
    """Oldest first. None stands for every scope, or every job."""
    query = select(screenings).order_by(screenings.c.id)
    if scopes is not None:
        query = query.where(among(screenings.c.scope_id, outcomes.scope_list.ids_of(scopes)))
    if job is not None:
        query = query.filter_by(job_id=job)
    return [
        Screening(scope, row.job_id, row.rules_version, row.rules_edition, unpack(row._asdict()))
        for row, scope in outcomes.rows(query)
    ]


def configs_starting(outcomes: Outcomes, prefix: str, limit: int) -> list[Config]:
    """Those that were tried or rejected, and whose id starts with these hexadecimal digits."""
    found = dict.fromkeys(outcomes.configs_starting(prefix, limit))
    if not any(config.id == prefix for config in found):
        for each in read_screenings(outcomes):
            rejected = each.rejections[each.rejections.with_id(prefix)][:limit]
            found |= dict.fromkeys(config for config, _ in rejected)
    return list(found)[:limit]


def add_screening(
    connection: Connection, rejections: Rejections, row: Mapping[str, Any], unique_in_job: bool
) -> int:
    """Stores the rejections that are new to the database, or to this job. Returns how many."""
    keys = ["scope_id", "rules_version", "rules_edition"]
    if unique_in_job:
        keys.append("job_id")
    earlier = connection.execute(select(screenings).filter_by(**{key: row[key] for key in keys}))
    if new := rejections.without([unpack(each._asdict()) for each in earlier]):
        own = {key: row[key] for key in ("job_id", *keys)}
        connection.execute(insert(screenings), own | pack(new))
    return len(new)


def pack(rejections: Rejections) -> dict[str, Any]:
    """As a row's columns. The gaps between indices repeat, so they compress to almost nothing."""
    entries = rejections.entries.copy()
    entries["index"] = np.diff(entries["index"], prepend=0)
    texts = json.dumps([(each.cause, each.reason, each.fix) for each in rejections.failures])
    arrays = b"".join(entries[name].tobytes() for name in ENTRY.names or ())
    return {
        "family": rejections.family,
        "space": {"values": dict(rejections.values), "defaults": dict(rejections.defaults)},
        "counts": rejections.counts(),
        "verdicts": base64.b64encode(zlib.compress(f"{texts}\n".encode() + arrays)).decode(),
    }


def unpack(row: Mapping[str, Any]) -> Rejections:
    """With the knobs that its family has gained since, at their defaults."""
    try:
        data = zlib.decompressobj().decompress(
            base64.b64decode(row["verdicts"]), _MAX_UNPACKED_BYTES
        )
        texts, _, arrays = data.partition(b"\n")
        failures = [Failure(Status.REJECTED, *each) for each in json.loads(texts)]
        entries, offset = np.empty(len(arrays) // ENTRY.itemsize, ENTRY), 0
        for name in ENTRY.names or ():
            entries[name] = np.frombuffer(arrays, ENTRY[name], len(entries), offset)
            offset += entries[name].nbytes
        entries["index"] = entries["index"].cumsum()
        values, defaults = dict(row["space"]["values"]), dict(row["space"]["defaults"])
        for name, default in LATER_KNOBS.get(row["family"], {}).items():
            values.setdefault(name, [defaults.setdefault(name, default)])
        is_whole = len(entries) == sum(row["counts"].values())
        if is_whole and entries["failure"].max() < len(failures) and all(map(set, values.values())):
            return Rejections(row["family"], values, defaults, failures, entries)
    except (zlib.error, ValueError, TypeError, KeyError):
        pass
    raise InputError(f"the rejections of job {row['job_id']} are damaged")
