"""A user's files: a __global__ function through NVRTC or nvcc, or a host function through nvcc."""

import re
from typing import Any

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.nvrtc import CompileError
from tiletune.evaluator.backends.backend import Backend, Loaded, Runnable
from tiletune.evaluator.backends.project_build import build_project, compiler_of
from tiletune.evaluator.binary_hash import binary_hash
from tiletune.evaluator.compile_errors import explain_compile_error
from tiletune.evaluator.compiler import Binary, integer_ops, read_build, reports_in
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.kernel import ExplicitLaunch
from tiletune.model.kernels.user_kernel import UserKernel
from tiletune.model.outcomes.outcome import Failure, Status
from tiletune.model.problems.problem import Problem


class ProjectBackend(Backend[UserKernel]):
    name = UserKernel.backend

    def compiler(self, kernel: UserKernel) -> str:
        return compiler_of(kernel.project)

    def compile(
        self, kernel: UserKernel, arch: str, cache: BinaryCache, *options: str
    ) -> Binary | Failure:
        project, entry = kernel.project, kernel.project.entry
        try:
            built = build_project(kernel, arch, cache)
        except CompileError as error:
            return explain_compile_error(str(error), project.files)
        reports, symbol = reports_in(built["log"].decode()), ""
        if not project.entry_is_host_function:
            named = [s for s in reports if s == entry or re.match(rf"_Z\w*?{len(entry)}{entry}", s)]
            if len(named) != 1:
                reason = f"The binary has {len(named)} kernels named {entry}, and must have one."
                fix = "instantiate a template once, or call it from a plain __global__ function"
                evidence = {"log": built["log"].decode()}
                return Failure(Status.COMPILE_ERROR, "no-entry", reason, fix, evidence)
            symbol = named[0]
        may_multiply = any(b"mma" in text.lower() for text in project.files.values())
        per_mma = integer_ops(built["cubin"], cache) if may_multiply else None
        shown = [reports[symbol]] if symbol else list(reports.values())
        hashed = binary_hash(built["cubin"], kernel)
        build = read_build(compiler_of(project), hashed, [(each, 0) for each in shown], per_mma)
        return Binary(built.get("library", built["cubin"]), build, kernel.fingerprint, symbol)

    def load(self, runnable: Runnable, problem: Problem, gpu: Gpu, stream: Any) -> Loaded:
        from tiletune.evaluator.backends.project_launcher import LoadedHostFunction, LoadedKernel

        launch = runnable.launch
        assert isinstance(launch, ExplicitLaunch)
        return (LoadedKernel if launch.grid else LoadedHostFunction)(runnable, launch, stream)
