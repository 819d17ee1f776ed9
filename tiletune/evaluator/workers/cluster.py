"""Joins a user's own Ray cluster, and probes its nodes for cores and GPUs."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.nvrtc import compiler_version
from tiletune.cuda.discovery import NoGpuError, find_gpus
from tiletune.evaluator.backends import BACKENDS
from tiletune.evaluator.workers.gpu_leases import request_gpu
from tiletune.evaluator.workers.local_ray import keep_stdout_clean
from tiletune.evaluator.workers.node import Node, placed_on
from tiletune.evaluator.workers.remote import POLL_S, cancel, has_yielded
from tiletune.kernels import FAMILIES
from tiletune.model.errors import InputError, TiletuneError
from tiletune.model.gpu import Gpu
from tiletune.model.problems.kinds import KINDS

# Long enough for an autoscaler to bring up a node.
LONGEST_WAIT_S = 600

_CONNECT_S = 10
_PROBE_S = 120
_NONE_DECLARED = "no node declares one to Ray"
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".hpp")


def parse_address(address: str) -> str:
    """Given anything else, such as "local", Ray would start a cluster with its own settings."""
    if (given := str(address).strip()) == "auto":
        return given
    try:
        parts = urlsplit(f"//{given}")
        if parts.hostname and parts.port and parts.netloc == given and "@" not in given:
            return given
    except ValueError:
        pass
    raise InputError(
        f"--ray takes the head's HOST:PORT, or auto, not {address!r}; "
        "run tiletune on one of the cluster's nodes"
    )


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Uses the Ray that this process already has, if it has one."""
    import ray

    if ray.is_initialized():
        yield
        return
    keep_stdout_clean()
    try:
        if address != "auto":
            # Ray itself goes on trying for minutes.
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_S).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


class NodeProbe:
    """Probes each node of the cluster once."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._probes: dict[Any, dict[str, Any]] = {}
        # Why a node, or its GPUs, cannot be used.
        self.refusals: list[str] = []
        self.gpu_troubles: list[str] = []

    def first_nodes(self, on_wait: Callable[[str | None], None]) -> list[Node]:
        """Waits until a node has a GPU. `on_wait` gets a notice, and may raise to stop waiting."""
        nodes: list[Node] = []
        demand, started_at = None, time.monotonic()
        with ExitStack() as cleanup:
            while True:
                nodes += self.new_nodes()
                # A misconfigured node stops a job that is starting. Later it is only left out.
                if refused := "; ".join(self.refusals[:3]):
                    raise TiletuneError(f"{refused}: install the same tiletune on every node")
                waited_s = time.monotonic() - started_at
                if not self._probes or waited_s > _PROBE_S:
                    if any(node.gpus for node in nodes):
                        return nodes
                    if self.gpu_troubles or waited_s > LONGEST_WAIT_S:
                        cause = "; ".join(self.gpu_troubles[:3]) or _NONE_DECLARED
                        raise TiletuneError(f"the Ray cluster has no usable GPU: {cause}")
                    if demand is None:
                        # An autoscaler sees this request, and starts a node for it.
                        cleanup.callback(cancel, demand := request_gpu())
                on_wait(None if demand is None else f"Waiting for a GPU: {_NONE_DECLARED}.")
                time.sleep(POLL_S)

    def new_nodes(self) -> list[Node]:
        """The nodes whose probes have finished since the last call."""
        import ray

        for ray_id, listed in live_nodes().items():
            resources = listed["Resources"]
            # A node that declares neither, as a head often does, is meant to do no work.
            if (resources.get("CPU") or resources.get("GPU")) and ray_id not in self._seen:
                self._seen.add(ray_id)
                # Its process is not used again, since it has started CUDA.
                visit = ray.remote(num_cpus=0, max_calls=1, **placed_on(ray_id))
                gpus = int(resources.get("GPU", 0))
                self._probes[visit(_visitor()).remote(edition(), gpus)] = listed
        answered = list(filter(has_yielded, self._probes))
        return [node for visit in answered if (node := self._read(self._probes.pop(visit), visit))]

    def _read(self, listed: dict[str, Any], visit: Any) -> Node | None:
        import ray

        ray_id = listed["NodeID"]
        name = f"node {listed['NodeManagerHostname']} ({ray_id[:8]})"
        try:
            found = ray.get(visit)
        except ray.exceptions.RayTaskError as error:
            found = f"cannot run tiletune: {error.cause}"
        except ray.exceptions.RayError:
            # The node is joining or leaving, so it is probed again later.
            self._seen.remove(ray_id)
            return None
        if isinstance(found, str):
            self.refusals.append(f"{name} {found}")
            return Node(ray_id, name)
        gpus, trouble = found
        if trouble:
            self.gpu_troubles.append(f"on {name}, {trouble}")
        return Node(ray_id, name, int(listed["Resources"].get("CPU", 0)), gpus)


def live_nodes() -> dict[str, dict[str, Any]]:
    """Ray's record of each live node, by id."""
    import ray

    return {each["NodeID"]: each for each in ray.nodes() if each["Alive"]}  # type: ignore[no-untyped-call]


@cache
def edition() -> str:
    """Hashes the workers' source, since a version number cannot tell two checkouts apart."""
    package, digest = Path(__file__).parents[2], blake2b(digest_size=6)
    for folder in ("model", "cuda", "cute", "kernels", "evaluator"):
        for path in sorted((package / folder).rglob("*")):
            if path.suffix in _SOURCE_SUFFIXES:
                digest.update(path.read_bytes())
    plugins = sorted(name for each in (KINDS, FAMILIES, BACKENDS) for name in each.plugins)
    return ", ".join([f"tiletune {digest.hexdigest()} with {compiler_version()}", *plugins])


def look_around(declared_gpus: int) -> tuple[dict[str, Gpu], str | None]:
    """Runs on a node. Returns its GPUs by Ray's ids, or why it has none.

    Ray's ids are the entries of the node's CUDA_VISIBLE_DEVICES, or else CUDA's own numbers.
    """
    from ray._private.worker import global_worker

    # This raises if the node's cache cannot be written.
    BinaryCache.from_environment()
    # Before 2.56, Ray hides every GPU from a task that asked for none.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if (visible := global_worker.original_visible_accelerator_ids["GPU"]) is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
    ids = (visible or [str(index) for index in range(declared_gpus)])[:declared_gpus]
    try:
        return dict(zip(ids, find_gpus() if ids else [], strict=False)), None
    except NoGpuError as error:
        return {}, str(error)


def _visitor() -> Callable[[str, int], object]:
    # An inner function is pickled by value, so it also runs where tiletune is missing.
    def visit(wanted: str, declared_gpus: int) -> object:
        from tiletune.evaluator.workers import cluster

        if (installed := cluster.edition()) != wanted:
            return f"has {installed}, and this driver has {wanted}"
        return cluster.look_around(declared_gpus)

    return visit
