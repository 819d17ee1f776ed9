"""All of a job's workers: one queue that compiles, and one for each model of GPU."""

import time
from collections.abc import Iterable
from threading import Thread
from typing import Any

from tiletune.evaluator.workers.cluster import LONGEST_WAIT_S, NodeProbe, live_nodes
from tiletune.evaluator.workers.compile_worker import CompileWorker
from tiletune.evaluator.workers.gpu_leases import GpuLeases, Lease
from tiletune.evaluator.workers.gpu_worker import GpuContext, GpuWorker
from tiletune.evaluator.workers.node import Node
from tiletune.evaluator.workers.work_queue import WorkQueue
from tiletune.model.errors import TiletuneError
from tiletune.model.gpu import GpuModel

_WATCH_S = 2
# Ray needs a few seconds to start a process, and that is not worth a notice.
QUIET_WAIT_S = 5.0


class WorkerPool:
    def __init__(self, models: Iterable[GpuModel], context: GpuContext, most_workers: int) -> None:
        self.cpus: WorkQueue[CompileWorker] = WorkQueue()
        self.gpus: dict[GpuModel, WorkQueue[GpuWorker]] = {model: WorkQueue() for model in models}
        self._context = context
        self._nodes = context.nodes
        self._leases = GpuLeases(self._nodes, context.closing)
        self._most_workers = most_workers
        self._probe = NodeProbe()
        self._departures: list[str] = []
        self._watcher: Thread | None = None
        self._held_up_since: dict[GpuModel | None, float] = {}

    def add_node(self, node: Node) -> None:
        """Workers whose node has left keep asking for a GPU, so an autoscaler replaces it."""
        context = self._context
        self._nodes[node.ray_id] = node
        for model, queue in self.gpus.items():
            for gpu in node.gpus_of(model)[: max(0, context.count(model) - queue.size)]:
                source = Lease(node, gpu.uuid, gpu) if node.is_local else self._leases
                queue.add(GpuWorker(model, source, context))
        # A core is left over for each GPU worker, which needs one to keep its GPU fed.
        cores = min(self._most_workers, sum(each.cpus for each in self._nodes.values()))
        while self.cpus.size < max(1, cores - sum(map(context.count, self.gpus))):
            self.cpus.add(CompileWorker(self._nodes, context.setup.binaries, context.closing))

    def watch(self, probe: NodeProbe) -> None:
        """From now on, nodes that join the cluster join the job."""
        self._probe = probe
        self._watcher = Thread(target=self._follow_nodes)
        self._watcher.start()

    def check(self, gpu: GpuModel | None) -> str | None:
        """What the work for this model is waiting for, if anything. Raises if it cannot go on."""
        if gpu and self.gpus[gpu].losses and not self.gpus[gpu].size:
            raise TiletuneError(self.gpus[gpu].losses[-1])
        queue = self.gpus[gpu] if gpu and self.gpus[gpu].waiting_for else self.cpus
        if (hold_up := queue.waiting_for) is None:
            self._held_up_since.pop(gpu, None)
            return None
        # A busy worker is often seen waiting, for the moment between one task and the next.
        since = max(self._held_up_since.setdefault(gpu, time.monotonic()), queue.finished_at)
        waited_s = time.monotonic() - since
        if waited_s > LONGEST_WAIT_S:
            raise TiletuneError(f"gave up after {LONGEST_WAIT_S} s of waiting for {hold_up}")
        return f"Waiting for {hold_up}." if waited_s >= QUIET_WAIT_S else None

    @property
    def notes(self) -> list[str]:
        events = [loss for queue in self.gpus.values() for loss in queue.losses]
        events += self._departures + self._probe.refusals + self._probe.gpu_troubles
        return [f"Left out: {event}." for event in dict.fromkeys(events)] + [
            f"For {seconds:,.0f} s another program kept the job off {card}."
            for card, seconds in list(self._context.kept_off_s.items())
        ]

    def close(self) -> None:
        self._context.closing.set()
        if self._watcher:
            self._watcher.join()
        queues: list[WorkQueue[Any]] = [*self.gpus.values(), self.cpus]
        for queue in queues:
            queue.close()

    def _follow_nodes(self) -> None:
        while not self._context.closing.wait(_WATCH_S):
            for ray_id in self._nodes.keys() - live_nodes().keys():
                self._departures.append(f"{self._nodes.pop(ray_id).name} left the cluster")
            for node in self._probe.new_nodes():
                self.add_node(node)
