"""A user's Triton or CuTe DSL kernel, tuned through the Python function that launches it."""

import ast
import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from tiletune.db.records import Scope
from tiletune.kernels.family import Knobs
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.family import UserFamily
from tiletune.kernels.user.knobs import parse_value, python_setting, python_value
from tiletune.kernels.user.places import blaming
from tiletune.kernels.user.python.excerpts import up_to_last_needed
from tiletune.kernels.user.python.reading import read_program, usual_card
from tiletune.model.errors import InputError, one_of
from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import code_digest, digest
from tiletune.model.kernels.python_kernel import (
    CUTE_DSL,
    TRITON,
    TRITON_OPTIONS,
    Card,
    PythonKernel,
    PythonLaunch,
)
from tiletune.model.kernels.user_kernel import BATCH, STREAM, WORKSPACE, ArrayContract
from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.outcome import CONSTRAINT
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

_COMPILE_S = {TRITON: 1.0, CUTE_DSL: 3.0}


class PythonFamily(UserFamily):
    compiles_by_size = True

    def __init__(self, kernel: Kernel, name: str, path: str | None) -> None:
        self.program, self._found = read_program(kernel)
        # The configs of the kernel's autotune list, and whether they are the whole space.
        self._listed: list[dict[str, Any]] = []
        self._is_only_listed = not isinstance(kernel.knobs, Mapping)
        # Values such as types, by the text that stands for them.
        self._objects: dict[tuple[str, object], Any] = {}
        super().__init__(kernel, name, path)
        found = self._found
        self._kernel_parameters = {name for each in found.kernels.values() for name in each}
        unread = self.defaults.keys() - self._kernel_parameters - set(TRITON_OPTIONS)
        host_knobs = tuple(sorted(unread)) if self._kernel_parameters else ()
        self.program = program = replace(self.program, host_knobs=host_knobs)
        self.files, self.compile_s = (
            program.files,
            _COMPILE_S[found.language],
        )
        self.takes_batch |= BATCH in found.entry.required or (
            self.computation.operation.is_gemm and not kernel.grid
        )
        self._check_names(kernel)
        expressions = [program.entry, *filter(None, [program.setup])]
        (source, text), *others = program.files.items()
        # A declaration in the same file comes after all that runs, so its knobs can change freely.
        running = digest(ast.unparse(up_to_last_needed(text, source, expressions)))
        self._identify(
            [running, *(code_digest(*each) for each in others)],
            [*expressions, program.tuned_kernel],
            repr(self._listed) if self._is_only_listed else "",
        )

    def _given_knobs(self, kernel: Kernel) -> object:
        given, lists = kernel.knobs, self._found.autotune_lists
        if isinstance(given, Mapping):
            if len(given) == 1 and isinstance(inner := next(iter(given.values())), Mapping):
                only = one_of("Triton kernel", next(iter(given)), self._found.kernels)
                self.program = replace(self.program, tuned_kernel=only)
                given, lists = inner, {name: lists[name] for name in lists.keys() & {only}}
            values = {name: self._as_list(name, each) for name, each in given.items()}
            tuned = values.keys() - TRITON_OPTIONS or values.keys()
            names = [name for name, listed in lists.items() if tuned & listed[0].keys()]
        else:
            values, names = {}, [one_of("autotuned kernel", given, lists)] if given else [*lists]
            if len(names) != 1:
                raise InputError(
                    f"name one of the autotuned kernels {', '.join(names)}"
                    if names
                    else 'no autotune list was found, so give values, as in {"num_warps": [4, 8]}'
                )
            self.program = replace(self.program, tuned_kernel=names[0])
        if len(names) == 1:
            self._listed = lists[names[0]]
            for name in dict.fromkeys(name for each in self._listed for name in each):
                in_list = [each.get(name) for each in self._listed]
                if name != "num_ctas" or set(in_list) != {1}:
                    values[name] = [*values.get(name, ()), *in_list]
        return values

    def _as_list(self, name: str, given: Any) -> Any:
        if isinstance(given, range):
            return given
        values = [given] if isinstance(given, str) or not isinstance(given, Iterable) else [*given]
        for value in values:
            if not isinstance(value, int | float | tuple | None):
                _check_sendable(name, value)
                self._objects[name, parse_value(name, str(value), is_python=True)] = value
        return values

    def _given_baseline(self, kernel: Kernel) -> Mapping[str, Any]:
        first = {n: v for n, v in next(iter(self._listed), {}).items() if (n, v) != ("num_ctas", 1)}
        self._has_own_baseline = bool(kernel.baseline)
        return {**first, **kernel.baseline}

    def _check_names(self, kernel: Kernel) -> None:
        """Finds a knob that reaches nothing, and a parameter that nothing is passed to."""
        at, found, computation = kernel.declared_at.of_keyword, self._found, self.computation
        entry = found.entry.after(len(kernel.arguments))
        taken = {*entry.names, *found.setup.names, *self._kernel_parameters}
        taken |= {name for each in self._launching for name in each.reads}
        taken |= set(TRITON_OPTIONS if found.language == TRITON else ())
        is_known = self._kernel_parameters or found.language != TRITON
        with blaming(at("knobs"), "knobs"):
            for name in self.defaults if is_known and not entry.takes_any else ():
                if name not in taken:
                    spelling = one_of("parameter of the entry or a kernel", name, sorted(taken))
                    raise InputError(f"write {name} as {spelling}")
        known = [*computation.arrays, *computation.numbers, *self.defaults, STREAM]
        known += [] if kernel.workspace is None else [WORKSPACE]
        with blaming(at("setup"), "setup"):
            found.setup.chosen(known, ())
        with blaming(at("entry"), "entry"):
            # A set-up function may supply any parameter.
            passed = [
                *kernel.arguments,
                *(entry.names if kernel.setup else entry.chosen(known, ())),
            ]
            if isinstance(contract := self.contract, ArrayContract):
                for name, spec in contract.outputs.items():
                    if name in passed and not spec.shape and name not in contract.inputs:
                        raise InputError(
                            f"it takes {name} as a tensor, so give its shape, as in "
                            f'outputs={{"{name}": ("{spec.dtype}", lambda m, n: (m, n))}}'
                        )

    def kernel(self, config: Config, arch: str, operation: Operation) -> PythonKernel:
        # The launcher is host code, so no two configs count as one binary.
        launch_digest, found = digest(self.fingerprint, config.id), self._found
        return PythonKernel(
            found.language, found.compiler, self.program, self.fingerprint, launch_digest
        )

    def kernel_at(self, config: Config, scope: Scope) -> PythonKernel:
        assert scope.problem
        arch, gpu = scope.arch, scope.gpu
        return replace(
            self.kernel(config, arch, scope.operation),
            launch=self.launch(config, arch, scope.problem),
            card=Card(arch, gpu.sm_count, gpu.name) if gpu else usual_card(arch),
            will_run=bool(gpu),
        )

    def launch(self, config: Config, arch: str, problem: Problem) -> PythonLaunch:
        launch, computation = super().launch(config, arch, problem), self.computation
        layouts = computation.layouts(problem)
        if launch.workspace_bytes or WORKSPACE in launch.arguments:
            layouts[WORKSPACE] = "u8", (launch.workspace_bytes,)
        return PythonLaunch(
            **vars(launch),
            program=self.program,
            knobs=self._values(config),
            numbers=computation.numbers_of(problem),
            layouts=layouts,
            outputs=computation.outputs,
        )

    def configs_in_use(self, problem: Problem, gpu: GpuModel | None) -> Sequence[Config]:
        return () if self._has_own_baseline else self._listed_configs

    @cached_property
    def _listed_configs(self) -> list[Config]:
        names = {name for each in self._listed for name in each} & self.defaults.keys()
        return [
            self.config(**{n: parse_value(n, str(each.get(n)), is_python=True) for n in names})
            for each in self._listed
        ]

    def try_config(self, config: Config, arch: str, problem: Problem | None) -> Finding | None:
        if self._is_only_listed and not problem and config not in self._allowed:
            message = f"The autotune list of {self.program.tuned_kernel} does not have it."
            return Finding(CONSTRAINT, "error", message, "give `knobs` to search beyond the list")
        return super().try_config(config, arch, problem)

    @cached_property
    def _allowed(self) -> set[Config]:
        return {self.config(), *self._listed_configs}

    def macros(self, knobs: Knobs) -> str:
        """The entry's own knobs are keyword arguments, and the others a `triton.Config`."""
        own = {name: value for name, value in knobs.items() if name in self._found.entry.names}
        others = {name: value for name, value in knobs.items() if name not in own}
        keywords = (f"{name}={python_value(v, is_python=True)!r}" for name, v in own.items())
        is_triton = self._found.language == TRITON
        lines = ", ".join(keywords), python_setting(others, is_triton) if others else ""
        return "\n".join(filter(None, lines))

    def _values(self, config: Config) -> dict[str, Any]:
        values = super()._values(config)
        return {
            name: self._objects.get((name, config.knobs[name]), v) for name, v in values.items()
        }

    def _read_description(self, fields: Any) -> Description:
        return super()._read_description({"language": self._found.language, **fields})

    def _read_argument(self, names: Sequence[str], value: Any) -> Any:
        return super()._read_argument(names, value) if isinstance(value, str) else value


def _check_sendable(name: str, value: object) -> None:
    try:
        pickle.dumps(value)
    except (TypeError, AttributeError, pickle.PicklingError):
        raise InputError(
            f"a value of {name} cannot be sent to a worker: give text for {value!r:.60}, and let "
            "the entry choose by that"
        ) from None
