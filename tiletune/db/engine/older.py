"""Reads what an older tiletune stored, where that is not to be changed.

Its rows go into a temporary SQLite file of their own schema, which is then migrated. So a read-only
database and an old export take the same migrations as a database that is upgraded in place.
"""

import atexit
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from sqlalchemy import JSON, URL, Connection, MetaData, Table, func, insert, select

from tiletune.db.engine import revisions, sqlite
from tiletune.db.schema import tables
from tiletune.db.schema.sections import Section, carried_tables, stream_rows

_CHUNK_ROWS = 2000

# Given a schema's tables by name, it yields the rows for them.
ReadRows = Callable[[Mapping[str, Table]], Iterable[Section]]


def write_migrated(path: Path, revision: str, read_rows: ReadRows) -> None:
    """Makes a new database of today's schema from rows of the schema `revision`."""
    engine = sqlite.writing_engine(path)
    try:
        with engine.begin() as connection:
            sqlite.lock(connection)
            revisions.upgrade(connection, None, path, to=revision)
            for table, rows in read_rows(_reflect(connection)):
                unread = iter(rows)
                while chunk := list(islice(unread, _CHUNK_ROWS)):
                    connection.execute(insert(table), chunk)
            revisions.upgrade(connection, revision, path)
    finally:
        engine.dispose()


# What each database held when it was copied.
_stamps: dict[URL, object] = {}
_copying = Lock()


def migrated_copy(connection: Connection, revision: str) -> Path:
    """It is kept until the process ends or the original changes, since it can take seconds."""
    theirs = _reflect(connection)

    def read_rows(ours: Mapping[str, Table]) -> Iterator[Section]:
        for name, table in ours.items():
            yield Section(table, stream_rows(connection, select(theirs[name])))

    # Whatever an older tiletune writes adds a row, or changes a job's.
    sizes = [connection.scalar(select(func.count()).select_from(each)) for each in theirs.values()]
    stamp = sizes, connection.execute(select(theirs[tables.jobs.name])).all()
    with _copying:
        copy = _path_of_copy(url := connection.engine.url)
        if _stamps.get(url) != stamp:
            # Another thread may be about to open the copy, so it is replaced in one step.
            with TemporaryDirectory(dir=copy.parent) as scratch:
                write_migrated(new := Path(scratch, copy.name), revision, read_rows)
                new.replace(copy)
            _stamps[url] = stamp
    return copy


@cache
def _path_of_copy(original: URL) -> Path:
    folder = TemporaryDirectory(prefix="tiletune-")
    atexit.register(folder.cleanup)
    return Path(folder.name, "copy.db")


def _reflect(connection: Connection) -> dict[str, Table]:
    metadata = MetaData()
    metadata.reflect(connection)
    for table in metadata.tables.values():
        for column in table.c:
            if isinstance(column.type, JSON):
                column.type.none_as_null = True
    return carried_tables(metadata)
