"""Connections to a PostgreSQL database."""

import atexit
import os
from functools import lru_cache
from typing import Any
from weakref import WeakSet, finalize

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import ArgumentError

from tiletune.db.engine.location import printable
from tiletune.db.engine.waiting import ATTEMPT_S
from tiletune.db.schema.column_types import to_json
from tiletune.model.errors import InputError

# With these, a lost server is noticed within a minute. A URL may override them.
_CONNECTION_DEFAULTS = {
    "application_name": "tiletune",
    "connect_timeout": str(ATTEMPT_S),
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
_WRITE_LOCK = int.from_bytes(b"tiletune")
# A writer whose host has died must not hold the lock for ever.
_LOCK = (
    f"SELECT set_config('lock_timeout', '{ATTEMPT_S}s', true), "
    "set_config('idle_in_transaction_session_timeout', '120s', true), "
    f"pg_advisory_xact_lock({_WRITE_LOCK})"
)
_CACHED_URLS = 8

_engines: WeakSet[Engine] = WeakSet()


@lru_cache(maxsize=_CACHED_URLS)
class _CachedReader:
    """Closes its connections when it leaves the cache, which an Engine alone would not do."""

    def __init__(self, url: URL) -> None:
        self.engine = _engine(url, isolation_level="REPEATABLE READ", pool_pre_ping=True)
        event.listen(self.engine, "connect", _prepare_to_read)
        finalize(self, self.engine.dispose)


def reading_engine(url: URL) -> Engine:
    return _CachedReader(url).engine


def writing_engine(url: URL) -> Engine:
    """READ COMMITTED lets each statement see what the lock's previous holder wrote."""
    return _engine(url, isolation_level="READ COMMITTED")


def lock(connection: Connection) -> None:
    """Serialises writers as SQLite does, so that none deadlocks or misses another's row."""
    # An earlier attempt that timed out has left its transaction aborted.
    connection.connection.rollback()
    connection.exec_driver_sql(_LOCK)


def refuse_narrow_encoding(connection: Connection, name: object) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise InputError(f"{name} has the encoding {encoding}: create it with ENCODING 'UTF8'")


def _engine(url: URL, **options: Any) -> Engine:
    query = {**_CONNECTION_DEFAULTS, **url.query, "client_encoding": "utf8"}
    try:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=query),
            json_serializer=to_json,
            max_overflow=-1,
            **options,
        )
    except ImportError:
        raise InputError("PostgreSQL needs psycopg: pip install 'tiletune[postgres]'") from None
    except ArgumentError as error:
        raise InputError(f"cannot use the database {printable(url)}: {error}") from None
    _engines.add(engine)
    return engine


def _prepare_to_read(driver: Any, _record: object) -> None:
    # JIT-compiling a query takes longer than any of ours takes to run.
    driver.execute("SET jit = off")
    driver.commit()
    driver.read_only = True


def _drop_connections(close: bool) -> None:
    for engine in list(_engines):
        engine.dispose(close=close)


atexit.register(_drop_connections, close=True)
os.register_at_fork(after_in_child=lambda: _drop_connections(close=False))
