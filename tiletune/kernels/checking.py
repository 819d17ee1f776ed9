"""`check` and `check_file`, which take descriptions and kernel files."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tiletune.cuda.architectures import parse_arch
from tiletune.cute.check.builder import without_builder_picks
from tiletune.cute.check.fields import read_description
from tiletune.cute.check.verdict import Verdict, check_descriptions, judge
from tiletune.kernels.space import KnobChoices, chosen_values
from tiletune.model.errors import InputError
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.problem import Shape

if TYPE_CHECKING:
    from tiletune.kernels.user.definition import Kernel

_NO_DESCRIPTION = Finding(
    "no-description",
    "warning",
    "The kernel has no `describe`, so only its own constraints were checked.",
    "add `describe`, a function from the knobs to the fields of a description",
)


def check(
    description: "Mapping[str, object] | Kernel | str | PathLike[str]",
    *,
    knobs: KnobChoices | None = None,
    arch: str | None = None,
    shape: Shape | None = None,
) -> Verdict:
    """Checks a kernel's tile, atoms and layouts against the static rules. It needs no GPU.

    Args:
        description: The fields of docs/check.md. Rules that need a missing field are skipped.
            Or a `Kernel`, or the path of a kernel file, whose baseline is checked.
        knobs: For a kernel, the values that differ from its baseline's.
        arch: For a kernel, the architecture. The default is sm90.
        shape: For a kernel, a size to check it at too.

    Raises:
        InputError: A field is malformed or past a limit. The message names it.

    Example:
        >>> kernel = {"arch": "sm86", "dtype": "tf32", "tile": "256x64x32", "stages": 4}
        >>> tiletune.check(kernel).findings[0].rule
        'shared-memory'
    """
    if not isinstance(description, Mapping) and _is_kernel(description):
        return _check_kernel(cast("Kernel", description), knobs or {}, arch, shape)
    _refuse_kernel_options(knobs, arch, shape)
    return judge(read_description(description))


def check_file(
    path: str | PathLike[str],
    *,
    knobs: KnobChoices | None = None,
    arch: str | None = None,
    shape: Shape | None = None,
) -> Iterator[Verdict]:
    """Checks each description in a file, as `check` does.

    Args:
        path: A TOML or JSON file of one description, a JSON Lines file of many, or a kernel file.
        knobs: As for `check`.
        arch: As for `check`.
        shape: As for `check`.

    Raises:
        InputError: The file is malformed. It is read whole first, so no verdict precedes this.
    """
    if _is_kernel(path):
        return iter([check(path, knobs=knobs, arch=arch, shape=shape)])
    _refuse_kernel_options(knobs, arch, shape)
    return check_descriptions(Path(path))


def _is_kernel(given: object) -> bool:
    if isinstance(given, str | PathLike):
        return Path(given).suffix.lower() == ".py"
    from tiletune.kernels.user.definition import Kernel

    return isinstance(given, Kernel)


def _refuse_kernel_options(
    knobs: KnobChoices | None, arch: str | None, shape: Shape | None
) -> None:
    if knobs or arch or shape:
        raise InputError(
            "knobs, arch and shape are for a kernel file: a description has its own fields, "
            "such as arch and problem"
        )


def _check_kernel(
    kernel: "Kernel | str | PathLike[str]",
    knobs: KnobChoices,
    arch: str | None,
    shape: Shape | None,
) -> Verdict:
    # This loads NumPy, which a description does not need.
    from tiletune.kernels.user.loading import load_family

    family = load_family(kernel)
    chosen = chosen_values(family.name, family.knobs, knobs)
    if several := [name for name, values in chosen.items() if values[1:]]:
        raise InputError(f"check takes one config, and {several[0]} has several values")
    config = family.config(**{name: values[0] for name, values in chosen.items()})
    arch = parse_arch(arch) if arch else family.archs[0]
    problem = family.problem(shape) if shape else None
    violation = family.violation(config, arch, None)
    if violation:
        # A `describe` need not work for a config that the file's own constraints rule out.
        return Verdict(False, [violation], {}, None, {})
    violation = family.violation(config, arch, problem) if problem else None
    own = [violation] if violation else []
    description = family.describe(config, arch, family.computation.operation)
    if description == Description():
        return Verdict(not own, [*own, _NO_DESCRIPTION], {}, None, {})
    if problem and problem.operation.is_gemm:
        description = description._replace(problem=(problem.m, problem.n, problem.k))
    return judge(without_builder_picks(description), own=own)
