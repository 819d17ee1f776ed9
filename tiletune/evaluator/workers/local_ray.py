"""Starts a private Ray that talks to nothing but loopback.

Left to its defaults, Ray listens on the host's address, finds that address through a public DNS
server, and probes the metadata services of several clouds. It reads the settings below as it
is imported, so no module of ours imports it before a job has chosen which Ray to use.
"""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tiletune.evaluator.workers import reaper
from tiletune.model.errors import TiletuneError

_PRIVATE_SETTINGS = {
    # Despite its name, this is what makes Ray bind to loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Other users of the host can reach loopback too.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
}

_NODE_WAIT_S, _NODE_POLL_S = 5, 0.02
_OBJECT_STORE_BYTES = 200 * 1024**2
# Not TMPDIR: the paths of Ray's sockets may have only 107 characters.
_TEMP = Path("/tmp")


@contextmanager
def local_ray(cpus: int, before_start: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Uses the Ray that this process already has, if it has one.

    Otherwise `before_start` is called between Ray's import and its start, and may raise to stop.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    confine_ray_to_loopback()
    keep_stdout_clean()
    import ray

    before_start()
    with ExitStack() as cleanup:
        folder = tempfile.mkdtemp(prefix="tiletune-ray-", dir=_TEMP)
        command = [sys.executable, "-P", reaper.__file__, folder, ray.__path__[0]]
        # In its own session, the reaper survives a signal to the driver's process group.
        reaping = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        cleanup.callback(reaping.communicate, b"\n")
        cleanup.callback(ray.shutdown)
        with _starting_sooner():
            ray.init(
                address="local",
                include_dashboard=False,
                resources={"TPU": 0},
                num_cpus=cpus,
                # No other program uses this Ray, so each GPU worker is simply given its GPU.
                num_gpus=0,
                object_store_memory=_OBJECT_STORE_BYTES,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
            )
        _stop_without_waiting()
        yield


def confine_ray_to_loopback() -> None:
    os.environ.update(_PRIVATE_SETTINGS)
    import ray
    from ray._private import node, ray_constants

    if ray_constants.ENABLE_RAY_CLUSTER:
        raise TiletuneError(
            "Ray was imported with its default network settings: set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it, or import it after tuning"
        )
    if not hasattr(node.Node, "start_api_server"):
        raise TiletuneError(f"Ray {ray.__version__} cannot be kept on loopback: install ray 2.61")
    # The API server makes the metadata probes, and no setting turns it off.
    node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


def _starting_sooner() -> AbstractContextManager[object]:
    """Leaves out the autoscaler's monitor and the forwarding of logs, which a job never uses."""
    from ray._private.node import Node

    start_raylet: Callable[[Node], None] = Node.start_ray_processes

    def start_and_wait(node: Any) -> None:
        start_raylet(node)
        # Ray's own wait looks only once a second. It still reports a node that does not come.
        give_up = time.monotonic() + _NODE_WAIT_S
        while not node.get_gcs_client().get_all_node_info() and time.monotonic() < give_up:
            time.sleep(_NODE_POLL_S)

    return patch.multiple(
        Node,
        start_ray_processes=start_and_wait,
        start_monitor=lambda _: None,
        start_log_monitor=lambda _: None,
    )


def _stop_without_waiting() -> None:
    """Ray would give its processes over a second to end, and nothing of theirs is kept."""
    from ray._private import worker

    node: Any = worker._global_node
    stop = node.kill_all_processes
    node.kill_all_processes = lambda **options: stop(**options | {"allow_graceful": False})


def keep_stdout_clean() -> None:
    """Ray would announce each worker that dies on standard output, amid the JSON."""
    from ray._private import worker

    worker.print_to_stdstream = lambda *_, **__: None
