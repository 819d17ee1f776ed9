"""A user's CUDA or CuTe kernel, whose knobs are macros."""

from tiletune.kernels.family import Knobs
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.family import UserFamily
from tiletune.kernels.user.knobs import macros
from tiletune.kernels.user.places import blaming
from tiletune.kernels.user.project import read_project
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import code_digest, digest
from tiletune.model.kernels.user_kernel import UserKernel
from tiletune.model.problems.operation import Operation

_HOST_COMPILE_S, _CUTE_NVRTC_S, _CUTE_NVCC_S = 2, 20, 45


class CudaFamily(UserFamily):
    def __init__(self, kernel: Kernel, name: str, path: str | None) -> None:
        super().__init__(kernel, name, path)
        self.project = project = read_project(kernel)
        with blaming(kernel.declared_at.of_keyword("block"), "block"):
            if (kernel.grid is None) != (kernel.block is None):
                raise InputError("give both grid and block, or for a host function neither")
        self.files = project.files
        if any(b"cute/" in text or b"cutlass/" in text for text in self.files.values()):
            self.compile_s = _CUTE_NVRTC_S if project.compiler == "nvrtc" else _CUTE_NVCC_S
        elif project.entry_is_host_function:
            self.compile_s = _HOST_COMPILE_S
        self._identify(
            [code_digest(*file) for file in project.files.items()],
            [project.flags, project.compiler, project.entry, *filter(None, [project.setup])],
        )
        # A host function's launch is in its host code, which the cubin does not show.
        host_code = self.fingerprint if project.entry_is_host_function else ""
        meanings = (each.meaning for each in self._launching)
        self._launch_digest = digest(project.entry, host_code, self.computation.meaning, *meanings)
        read_by_formulas = {name for each in self._launching for name in each.reads}
        knobs = self.defaults.keys()
        self._launch_knobs = sorted(knobs if host_code else knobs & read_by_formulas)

    def kernel(self, config: Config, arch: str, operation: Operation) -> UserKernel:
        settings = (f"{name}={config.knobs[name]}" for name in self._launch_knobs)
        launch = digest(self._launch_digest, *settings)
        return UserKernel(self.project, macros(config.knobs), self.fingerprint, launch)

    def macros(self, knobs: Knobs) -> str:
        return macros(knobs)

    def sources(self, config: Config, arch: str, operation: Operation) -> dict[str, str]:
        return {"macros": macros(config.knobs), **super().sources(config, arch, operation)}
