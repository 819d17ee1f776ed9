"""Chooses the GPUs that a job tunes for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tiletune.cuda.architectures import ARCHITECTURES, GIB, parse_arch
from tiletune.cuda.discovery import NoGpuError, find_gpus
from tiletune.evaluator.bench.inputs.footprint import footprint_bytes
from tiletune.kernels import families_for
from tiletune.kernels.family import Family
from tiletune.model.errors import InputError, TiletuneError
from tiletune.model.gpu import Gpu, GpuModel
from tiletune.model.kernels.user_kernel import Contract
from tiletune.model.problems.problem import Problem


@dataclass(frozen=True)
class Target:
    arch: str
    # All of one model. With none, the job stops at compiling.
    gpus: tuple[Gpu, ...]
    notes: tuple[str, ...] = ()
    why_no_gpu: str | None = None

    @property
    def model(self) -> GpuModel | None:
        return self.gpus[0].model if self.gpus else None

    def all_notes(self, *, has_run: bool) -> list[str]:
        if not self.why_no_gpu:
            return list(self.notes)
        untimed = (
            f"Nothing {'was' if has_run else 'will be'} timed: {self.why_no_gpu}. "
            f"Without an {self.arch} GPU a job stops at compiling; "
            "the same command on such a GPU goes on to verify and time."
        )
        return [*self.notes, untimed]


def choose_families(
    family: str | Family | None, arch: str | None, problems: Iterable[Problem]
) -> list[Family]:
    if not isinstance(family, Family):
        able = [each for problem in problems for each in families_for(problem.operation, family)]
        if family is None:
            return list(dict.fromkeys(able))
        family = able[0]
    if arch and parse_arch(arch) not in family.archs:
        raise InputError(
            f"the {family.name} family runs on {', '.join(family.archs)}, not on {arch}"
        )
    return [family]


def choose_target(
    families: Sequence[Family], arch: str | None, devices: Sequence[int] | None
) -> Target:
    archs = _archs(families, arch)
    try:
        gpus = find_gpus(devices)
    except NoGpuError as error:
        return Target(archs[0], (), why_no_gpu=str(error))
    able = [gpu for gpu in gpus if gpu.arch in archs]
    if not able:
        if not arch and not any(gpu.arch in ARCHITECTURES for gpu in gpus):
            raise InputError(
                f"{gpus[0].name} is {gpus[0].arch}, which is unsupported: tiletune runs on "
                f"{', '.join(ARCHITECTURES)}, and with --arch it only compiles for one of those"
            )
        mismatch = f"{_name(gpus[0])} is {gpus[0].arch}, and this job is for {archs[0]}"
        if devices:
            raise InputError(mismatch)
        return Target(archs[0], (), why_no_gpu=mismatch)
    chosen = tuple(gpu for gpu in able if gpu.model == able[0].model)
    others = ", ".join(sorted({_name(gpu) for gpu in gpus if gpu not in chosen}))
    note = f"A job tunes one GPU model, so {others} stayed idle: choose with --devices."
    return Target(chosen[0].arch, chosen, (note,) if others else ())


def undecided(families: Sequence[Family], arch: str | None) -> Target:
    """A placeholder for a cluster's GPUs, until the job has joined the cluster."""
    return Target(_archs(families, arch)[0], ())


def targets_among(
    gpus: Sequence[Gpu], families: Sequence[Family], arch: str | None
) -> list[Target]:
    """One target for each GPU model that the families can run on."""
    archs = _archs(families, arch)
    models = {gpu.model: gpu.arch for gpu in gpus}
    idle = ", ".join(sorted({_name(gpu) for gpu in gpus if gpu.arch not in archs}))
    notes = (f"This job is for {', '.join(dict.fromkeys(archs))}, so {idle} stayed idle.",)
    targets = [
        Target(its_arch, tuple(gpu for gpu in gpus if gpu.model == model), notes if idle else ())
        for model, its_arch in sorted(models.items(), key=lambda each: str(each[0]))
        if its_arch in archs
    ]
    if not targets:
        raise TiletuneError(f"this job is for {archs[0]}, and the Ray cluster has only {idle}")
    return targets


def as_before(targets: list[Target], gpu_names: Sequence[str]) -> list[Target]:
    """Keeps the GPU models that a resumed job began with, if it had begun."""
    here = [target.model.name for target in targets if target.model]
    if missing := [name for name in gpu_names if name not in here]:
        raise TiletuneError(
            f"the job ran on {missing[0]}, and here it finds {', '.join(here) or 'no GPU'}"
        )
    return [
        each for each in targets if not gpu_names or (each.model and each.model.name in gpu_names)
    ]


def _archs(families: Sequence[Family], arch: str | None) -> list[str]:
    return [parse_arch(arch)] if arch else [each for family in families for each in family.archs]


def _name(gpu: Gpu) -> str:
    return gpu.name if gpu.arch in ARCHITECTURES else f"{gpu.name} (unsupported)"


def check_memory(problems: Sequence[Problem], target: Target, contract: Contract | None) -> None:
    card, available, l2_bytes = f"the largest {target.arch} card", 0, 1
    if target.gpus:
        gpu = target.gpus[0]
        card, available, l2_bytes = gpu.name, gpu.memory_bytes, gpu.l2_bytes
    available = available or ARCHITECTURES[target.arch].max_memory_bytes
    for problem in problems:
        needed = footprint_bytes(problem, l2_bytes, contract)
        if needed > available:
            raise InputError(
                f"{problem} is too large: verifying and timing it takes {needed / GIB:,.1f} GiB, "
                f"and {card} has {available / GIB:,.1f} GiB"
            )
