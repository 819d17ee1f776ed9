"""Turns what a launcher or its compiler raised into a failure that names the user's own line."""

import re
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from tiletune.evaluator.compile_errors import host_fault
from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import Program
from tiletune.model.outcomes.outcome import OUT_OF_SHARED_MEMORY, Failure, LaunchError, Status

_LONGEST_LINE = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# How MLIR reports an error, on standard error.
_DIAGNOSTIC = re.compile(r"^(\S[^\n]*?):(\d+):\d+: error: (.*)", re.MULTILINE)
_NO_REGISTERS = re.compile(
    r"^.*(Insufficient registers|Register allocation failed).*", re.MULTILINE
)
_NO_SHARED_MEMORY = re.compile(r"smem size in bytes (\d+) exceeds the accessible capacity (\d+)")
# It was killed, or its host had no memory or disk left.
_PTXAS_STOPPED = re.compile(
    r"`ptxas` failed with error code -(9|15)\b|ptxas.*(Memory allocation fail|No space left)"
)
_AVOID = "correct the source at that line, or keep such configs out with a constraint"
_FEWER_REGISTERS = "use a smaller tile, fewer warps or a higher maxnreg"

Line = tuple[str, int]


def explain(error: BaseException, program: Program) -> Failure:
    if isinstance(error, LaunchError):
        return error.failure
    chain = list(_chain(error))
    log = _COLOUR.sub("", "".join(traceback.format_exception(error)))
    if isinstance(error, MemoryError | ModuleNotFoundError) or _is_the_hosts(error):
        return host_fault(f"{type(error).__name__}: {error}", log)
    failure = _failure(chain, log)
    lines = (line for each in reversed(chain) for line in _users_lines(each, program))
    failure = replace(failure, evidence={**failure.evidence, "log": log})
    return _at_line(failure, next(lines, None), program)


def with_diagnostics(failure: Failure, printed: str, program: Program) -> Failure:
    """Adds what the compiler printed. When one of its passes fails, only that says why."""
    log = "\n".join(filter(None, [str(failure.evidence.get("log", "")), _COLOUR.sub("", printed)]))
    failure = replace(failure, evidence={**failure.evidence, "log": log})
    is_explained = failure.may_be_the_machines or failure.cause.startswith("out-of-")
    if is_explained or not (found := _DIAGNOSTIC.search(printed)):
        return failure
    reason = f"The compiler refused it: {found[3][:_LONGEST_LINE]}"
    failure = replace(failure, status=Status.COMPILE_ERROR, cause="compiler-pass", reason=reason)
    path = _own_path(found[1], program)
    return _at_line(failure, (path, int(found[2])) if path else None, program)


def knobs_unused(program: Program) -> Failure:
    return Failure(
        Status.LAUNCH_ERROR,
        "knobs-unused",
        f"No knob reached a launch, so {program.entry} would not have run this config.",
        "name the knobs of the kernel that it launches at this size; if it keeps its compiled "
        "kernel in an installed module, tune a copy of that module",
    )


def out_of_shared_memory(required: int, limit: int) -> Failure:
    return Failure(
        Status.COMPILE_ERROR,
        OUT_OF_SHARED_MEMORY,
        f"It needs {required:,} B of shared memory, and a block can have {limit:,} B.",
        "use fewer stages or a smaller tile",
        {"required": required, "limit": limit},
    )


def _failure(chain: list[BaseException], log: str) -> Failure:
    """The classes are told by name, since a worker has only one of the two compilers."""
    kinds: dict[str, Any] = {kind.__name__: each for each in chain for kind in type(each).__mro__}
    innermost = chain[-1]
    if short := kinds.get("OutOfResources"):
        return _out_of(short.name, short.required, short.limit)
    if found := _NO_SHARED_MEMORY.search(log):
        return out_of_shared_memory(int(found[1]), int(found[2]))
    if found := _NO_REGISTERS.search(log):
        reason = f"ptxas has too few registers for it: {' '.join(found[0].split())[:_LONGEST_LINE]}"
        return Failure(Status.COMPILE_ERROR, "out-of-registers", reason, _FEWER_REGISTERS)
    if pruned := kinds.get("PrunedError"):
        reason = f"The early_config_prune of {pruned} rules it out at this size."
        return Failure(Status.COMPILE_ERROR, "pruned", reason, "change that function to allow it")
    if assertion := kinds.get("CompileTimeAssertionFailure"):
        reason = f"A static_assert failed: {assertion.error_message or 'it has no message'}."
        return Failure(Status.COMPILE_ERROR, "static-assert", reason, _AVOID)
    if kinds.keys() & {"CompilationError", "PTXASError", "DSLBaseError"} or _is_in_compiler(log):
        cause = "ptxas" if "PTXASError" in kinds else "source-error"
        return Failure(Status.COMPILE_ERROR, cause, _message(innermost), _AVOID)
    if isinstance(chain[0], InputError):
        reason = f"The launcher does not fit its kernel file: {chain[0]}."
        return Failure(Status.LAUNCH_ERROR, "argument-count", reason, "correct the kernel file")
    cause = "host-assert" if isinstance(chain[0], AssertionError) else "host-exception"
    return Failure(Status.LAUNCH_ERROR, cause, f"The launcher raised {_message(chain[0])}", _AVOID)


def _out_of(resource: str, required: int, limit: int) -> Failure:
    if resource == "shared memory":
        return out_of_shared_memory(required, limit)
    figures = {"required": required, "limit": limit}
    if resource == "threads":
        reason = f"It has {required:,} threads, and at its registers a block can have {limit:,}."
        return Failure(Status.COMPILE_ERROR, "out-of-registers", reason, _FEWER_REGISTERS, figures)
    reason = f"It needs {required:,} of {resource}, and the limit is {limit:,}."
    cause = f"out-of-{resource.replace(' ', '-')}"
    return Failure(Status.COMPILE_ERROR, cause, reason, "use a smaller tile", figures)


def _is_in_compiler(log: str) -> bool:
    return bool(re.search(r"/triton/compiler/|/cutlass/(base_dsl|cute|cutlass_dsl)/", log))


def _is_the_hosts(error: BaseException) -> bool:
    """A missing file is more likely the launcher's own mistake than a full disk is."""
    is_os_error = isinstance(error, OSError) and not isinstance(error, FileNotFoundError)
    return is_os_error or bool(_PTXAS_STOPPED.search(str(error)))


def _message(error: BaseException) -> str:
    """Both compilers keep their own words apart from the source that they quote."""
    is_dsls = type(error).__name__.startswith("DSL")
    own = getattr(error, "message" if is_dsls else "error_message", None) or str(error)
    text = " ".join(_COLOUR.sub("", str(own)).split())[:_LONGEST_LINE].rstrip(".")
    return f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The outermost first."""
    while error:
        yield error
        error = error.__cause__


def _users_lines(error: Any, program: Program) -> Iterator[Line]:
    """The innermost first."""
    # Triton gives a function's text without its indentation, and a line within that.
    if getattr(error, "src", None) and (within := getattr(error.node, "lineno", None)):
        wanted = [line.strip() for line in error.src.splitlines()]
        for path, text in program.files.items():
            lines = [line.strip() for line in text.decode(errors="replace").splitlines()]
            starts = (at for at in range(len(lines)) if lines[at : at + len(wanted)] == wanted)
            yield from ((path, start + within) for start in starts)
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if own := _own_path(frame.f_code.co_filename, program):
            yield own, number


def _own_path(path: str, program: Program) -> str | None:
    """A worker's copy of a file has the original's path at its end."""
    return next((each for each in program.files if path.endswith(each)), None)


def _at_line(failure: Failure, line: Line | None, program: Program) -> Failure:
    if line is None:
        return failure
    path, number = line
    text = "".join(program.files[path].decode(errors="replace").splitlines()[number - 1 : number])
    evidence = {"source": f"{path}:{number}", "source_line": text.strip()[:_LONGEST_LINE]}
    is_about_line = failure.cause in ("static-assert", "host-assert")
    reason = f"{failure.reason} See {PurePath(path).name}:{number}." if is_about_line else None
    return replace(
        failure, reason=reason or failure.reason, evidence={**failure.evidence, **evidence}
    )
