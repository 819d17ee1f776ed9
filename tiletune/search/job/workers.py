"""Starts a job's workers: on this machine, or on a Ray cluster."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from threading import Thread

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.monitor import Monitor
from tiletune.evaluator.bench.precompile import precompile_bench
from tiletune.evaluator.workers.cluster import NodeProbe, joined_ray
from tiletune.evaluator.workers.compile_worker import RulesInDriver
from tiletune.evaluator.workers.gpu_process import Setup, open_cupy_bench, slow_imports
from tiletune.evaluator.workers.gpu_worker import GpuContext
from tiletune.evaluator.workers.local_ray import local_ray
from tiletune.evaluator.workers.node import local_node
from tiletune.evaluator.workers.remote import StoppedError
from tiletune.evaluator.workers.worker_pool import WorkerPool
from tiletune.search.job.progress.interrupt import Interrupt
from tiletune.search.job.spec.resolved_job import ResolvedJob
from tiletune.search.job.spec.target import as_before, targets_among


@contextmanager
def workers_for(
    resolved: ResolvedJob,
    binaries: BinaryCache,
    interrupt: Interrupt,
    notify: Callable[[str | None], None],
    only_rules: bool,
    meanwhile: Callable[[], None],
) -> Iterator[tuple[WorkerPool, list[ResolvedJob]]]:
    """Yields the worker pool, and the job resolved for each GPU model.

    With `only_rules`, Ray is not started, and the pool can do nothing but apply the rules.
    `meanwhile` is called just before the job starts a Ray of its own.
    """
    cache, contract = None if resolved.ray else binaries, resolved.family.contract
    kernel = resolved.default_kernel
    setup = Setup(cache, contract, open_cupy_bench, Monitor, kernel, slow_imports(contract, kernel))

    context = GpuContext(setup, resolved.deadline_s, resolved.allow_busy)
    if only_rules:
        with closing(WorkerPool(filter(None, [resolved.target.model]), context, 1)) as pool:
            pool.cpus.add(RulesInDriver(context.nodes, binaries, context.closing))
            yield pool, [resolved]
        return

    def on_wait(notice: str | None) -> None:
        if interrupt.requested:
            raise StoppedError
        notify(notice)

    def before_start() -> None:
        on_wait(None)
        meanwhile()

    with ExitStack() as cleanup:
        if not resolved.ray and resolved.target.gpus:
            # With a cold cache, the first trial would wait a second for this.
            Thread(target=precompile_bench, args=[resolved.target.arch, binaries]).start()
        with interrupt.while_ray_starts():
            cleanup.enter_context(
                joined_ray(resolved.ray) if resolved.ray else local_ray(resolved.cpus, before_start)
            )
        if resolved.ray:
            nodes = (probe := NodeProbe()).first_nodes(on_wait)
            gpus = [gpu for node in nodes for gpu in node.gpus.values()]
            targets = targets_among(gpus, resolved.families, resolved.arch)
            per_model = list(map(resolved.on, as_before(targets, resolved.gpu_names)))
        else:
            nodes, per_model = [local_node(resolved.cpus, resolved.target.gpus)], [resolved]
        models = filter(None, (each.target.model for each in per_model))
        pool = WorkerPool(models, context, resolved.cpus)
        cleanup.callback(pool.close)
        for node in nodes:
            pool.add_node(node)
        if resolved.ray:
            pool.watch(probe)
        yield pool, per_model
