"""Runs a diagnosis. Only the diagnosis is stored, because its trials are not search results."""

from dataclasses import asdict

from tiletune.cuda.compiling.toolchain import find_sanitizer
from tiletune.db.records import StoredFailure
from tiletune.evaluator.compiler import Binary
from tiletune.evaluator.sanitizer import read_report
from tiletune.evaluator.workers.compile_worker import CompileWorker
from tiletune.evaluator.workers.gpu_worker import GpuWorker
from tiletune.kernels.family import Family
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.search.diagnose.ablations import AblationPlan, Experiment, conclude
from tiletune.search.job.running_job import RunningJob


def run_experiments(
    job: RunningJob, family: Family, plan: AblationPlan, failed: StoredFailure
) -> None:
    job.tracker.stage = "diagnosing"
    # With -lineinfo, compute-sanitizer can name the source line.
    compiling = [
        job.cpus.submit(
            CompileWorker.compile,
            family.kernel_at(each.config, job.scope(each.problem)),
            failed.scope.arch,
            "-lineinfo",
        )
        for each in plan.experiments
    ]
    binaries = [job.result(future) for future in compiling]
    outcomes = [_run(job, family, *pair) for pair in zip(plan.experiments, binaries, strict=True)]
    statuses = [status for status, _ in outcomes]

    sanitized = None
    may_be_memory = statuses[0] in (Status.FAULT, Status.WRONG_RESULT)
    if may_be_memory and isinstance(binaries[0], Binary) and (sanitizer := find_sanitizer()):
        unchanged = plan.experiments[0]
        runnable = job.runnable(unchanged.config, job.scope(unchanged.problem), binaries[0])
        log = job.result(
            job.gpus.submit(GpuWorker.sanitize, sanitizer, unchanged.problem, runnable)
        )
        sanitized = read_report(log, job.resolved.family.files)

    experiments = [
        {
            "title": each.title,
            "changes": {k: v for k, v in each.config.knobs.items() if k in each.factors},
            "shape": each.problem.shape,
            "status": status.value,
            "reason": reason,
        }
        for each, (status, reason) in zip(plan.experiments, outcomes, strict=True)
    ]
    verdict = asdict(conclude(plan, statuses))
    job.writer.add_diagnosis(failed, verdict | {"experiments": experiments, "sanitizer": sanitized})


def _run(
    job: RunningJob, family: Family, experiment: Experiment, binary: Binary | Failure
) -> tuple[Status, str | None]:
    config, problem, arch = experiment.config, experiment.problem, job.resolved.target.arch
    if violation := family.violation(config, arch, None) or family.violation(config, arch, problem):
        return Status.REJECTED, violation.message
    if isinstance(binary, Failure):
        return binary.status, binary.reason
    if not job.resolved.target.gpus:
        return Status.COMPILED, None
    runnable = job.runnable(config, job.scope(problem), binary)
    outcome = job.result(job.gpus.submit(GpuWorker.recheck, problem, runnable))
    return (outcome.status, outcome.reason) if isinstance(outcome, Failure) else (Status.OK, None)
