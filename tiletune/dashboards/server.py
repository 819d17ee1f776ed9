"""Starts the service."""

import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path

import uvicorn

from tiletune.dashboards.access import Access, is_loopback
from tiletune.dashboards.app import build_app
from tiletune.dashboards.queue.runner import Runner, log
from tiletune.dashboards.rendering import compile_templates
from tiletune.dashboards.service import Service, load_kernels
from tiletune.db.engine.database import (
    Location,
    UnusableDatabaseError,
    database_path,
    reading,
    writing,
)
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.evaluator.workers.cluster import parse_address
from tiletune.model.errors import InputError, TiletuneError, at_least_one
from tiletune.model.garbage import collecting_seldom
from tiletune.model.text import printable
from tiletune.results.validity.versions import cache_fingerprints

_MAX_PORT = 65535
_REQUESTS_GRACE_S = 5
_ALLOCATIONS_PER_COLLECTION = 100_000


def serve(
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    kernels: Sequence[str | os.PathLike[str]] = (),
    ray: str | None = None,
    devices: Sequence[int] | None = None,
    cpus: int | None = None,
    allow_busy: bool = False,
    db: Location = None,
) -> None:
    """Serves the dashboard and the HTTP API, and runs their jobs, until Ctrl-C or SIGTERM.

    Args:
        host: The address to listen on. On any but loopback, reading needs the token too.
        port: The port. 0 takes a free one.
        token: The secret that allows launching and cancelling jobs. The default is TILETUNE_TOKEN,
            or else a new one, which is printed.
        kernels: The kernel files that may be launched, in addition to the built-in families.
        ray: The address of a Ray cluster to run jobs on. The default is this machine.
        devices: The GPUs that jobs may use on this machine. The default is all.
        cpus: The cores that jobs may use. The default is all.
        allow_busy: Time even on a GPU that another program is using.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
    """
    given = os.environ.get("TILETUNE_TOKEN") or None if token is None else token
    access = Access(secrets.token_urlsafe(24) if given is None else given, is_loopback(host))
    if ray is not None and devices is not None:
        raise InputError("--devices is for one machine: on a cluster, each node declares its GPUs")
    service = Service(
        db=db,
        kernels=load_kernels(kernels),
        ray=None if ray is None else parse_address(ray),
        devices=devices,
        cpus=None if cpus is None else at_least_one("cpus", cpus),
        allow_busy=allow_busy,
    )
    config = uvicorn.Config(
        build_app(service, access),
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_REQUESTS_GRACE_S,
    )
    server = uvicorn.Server(config)
    with _listening(host, port) as listener, _logging(), _holding_wal(db), _stopping(server):
        _preload(db)
        name = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{name}:{listener.getsockname()[1]}", flush=True)
        if given is None:
            print(f"Token: {access.token}", flush=True)
        with Runner(service).running(), _collecting_seldom():
            server.run([listener])


def _preload(db: Location) -> None:
    """Does what would otherwise double the time of a first page."""
    compile_templates()
    import_module("tiletune.results.prediction.prediction")
    # A page that meets the same trouble reports it.
    with suppress(TiletuneError), _collecting_seldom(), reading_outcomes(db) as outcomes:
        cache_fingerprints(outcomes)


@contextmanager
def _holding_wal(db: Location) -> Iterator[None]:
    """Keeps a SQLite file in write-ahead (WAL) mode, in which readers never block a job.

    A job could not switch to WAL itself: that needs a moment with no reader, which a busy server
    never has.
    """
    # Reading first refuses another program's database before anything is written to it.
    with reading(db):
        pass
    with ExitStack() as held:
        if isinstance(database_path(db), Path):
            try:
                engine = held.enter_context(writing(db))
                held.enter_context(engine.connect()).begin().rollback()
            except UnusableDatabaseError as error:
                log.warning("No job can be launched: %s", error)
        yield


def _collecting_seldom() -> AbstractContextManager[None]:
    """A page may build 100,000 objects, and by default the collector takes a third of its time."""
    return collecting_seldom(generation=0, threshold=_ALLOCATIONS_PER_COLLECTION)


def _listening(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise InputError("the host is empty: give an address, such as 127.0.0.1")
    if not 0 <= port <= _MAX_PORT:
        raise InputError(f"the port must be from 0 to {_MAX_PORT}, not {port}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit TCP_NODELAY. Without it, a reply's body lags its headers by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _stopping(server: uvicorn.Server) -> Iterator[None]:
    """Absorbs the signal that Uvicorn re-raises on exit, so that the job can stop cleanly."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {
        number: signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def _logging() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_SafeFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
