"""A kind of problem, a backend and a family, as another package would add them.

Its "kernels" are Python that runs on the host, so it works only on the NumPy STAND-IN for a GPU.
"""

import marshal
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.support.numpy_gpu import array_at
from tiletune.evaluator.backends.backend import Backend, Loaded
from tiletune.evaluator.compiler import Binary
from tiletune.kernels.family import Family
from tiletune.kernels.knobs import choice_knob, count_knob
from tiletune.model.kernels.kernel import ExplicitLaunch, digest
from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.outcome import Build, Failure, Status
from tiletune.model.problems.operand import Operand
from tiletune.model.problems.operation import Operation, option


@dataclass(frozen=True, kw_only=True)
class MovingSum(Operation):
    """Each of m rows gets n sums, each of `window` neighbouring elements."""

    kind = "moving_sum"
    axes = ("m", "n")
    workload = "tests.plugins.toy_workload:MovingSumWorkload"
    baseline = "NumPy"

    dtype: str = option("f32", "The type of the elements.", ("f32",))
    window: int = option(3, "The elements in each sum.")

    def operands(self, problem):
        x = Operand(self.dtype, (problem.m, problem.n + self.window - 1))
        return {"x": x, "out": Operand(self.dtype, (problem.m, problem.n))}

    def reference(self, problem, inputs):
        return np.lib.stride_tricks.sliding_window_view(inputs["x"], self.window, axis=1).sum(-1)

    def flops(self, problem):
        return problem.m * problem.n * (self.window - 1)


@dataclass(frozen=True)
class PythonKernel:
    source: str
    backend = "python"
    launch_digest = ""

    @property
    def fingerprint(self):
        return digest(self.source)


class PythonBackend(Backend):
    name = "python"

    def compiler(self, kernel):
        return "Python's compile"

    def compile(self, kernel, arch, cache, *options):
        try:
            code = marshal.dumps(compile(kernel.source, "kernel.py", "exec"))
        except SyntaxError as error:
            reason = f"Line {error.lineno}: {error.msg}."
            return Failure(Status.COMPILE_ERROR, "syntax", reason, "mend that line")
        build = Build(self.compiler(kernel), 0, 0, 0, digest(code.hex()))
        return Binary(code, build, kernel.fingerprint)

    def load(self, runnable, problem, gpu, stream):
        return LoadedPython(runnable, problem, stream)


class LoadedPython(Loaded):
    def __init__(self, runnable, problem, stream):
        self.names, self.problem, self.stream = runnable.launch.arguments, problem, stream
        exec(marshal.loads(runnable.cubin), module := {})
        self.function = module["kernel"]

    def bind(self, arguments):
        arrays = [array_at(arguments[n], self.problem.operands[n].shape) for n in self.names]
        return partial(self.stream.queue, partial(self.function, *arrays))


SOURCE = """
def kernel(x, out){colon}
    for row in range(0, {end}, {rows}):
        rows, n = slice(row, row + {rows}), out.shape[1]
        out[rows] = sum(x[rows, i : i + n] for i in range({window}))
"""


class RowBlocks(Family):
    name = "row_blocks"
    kind = MovingSum.kind
    archs = ("sm90",)
    knobs = (
        count_knob("rows", "rows in one step", 4, (4, 8, 64)),
        choice_knob("flaw", "a planted mistake", "none", ("none", "syntax", "drops_tail")),
    )

    def kernel(self, config, arch, operation):
        rows, flaw = config.knobs["rows"], config.knobs["flaw"]
        end = f"len(out) - {rows}" if flaw == "drops_tail" else "len(out)"
        colon = "" if flaw == "syntax" else ":"
        return PythonKernel(SOURCE.format(colon=colon, end=end, rows=rows, window=operation.window))

    def launch(self, config, arch, problem):
        return ExplicitLaunch(("x", "out"), tile=(config.knobs["rows"], problem.n))

    def sources(self, config, arch, operation):
        return {"kernel.py": self.kernel(config, arch, operation).source}

    def violation(self, config, arch, problem):
        if problem and config.knobs["rows"] > problem.m:
            return Finding("step-exceeds-rows", "error", "A step has too many rows.", "fewer rows")
        return None


BACKEND, FAMILY = PythonBackend(), RowBlocks()
