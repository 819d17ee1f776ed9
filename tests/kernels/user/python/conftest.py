from pathlib import Path

import pytest

import tiletune
from tiletune.db.records import Scope
from tiletune.evaluator.backends import compile_kernel
from tiletune.kernels.user.loading import load_family
from tiletune.kernels.user.python import reading

pytest.importorskip("torch")
pytest.importorskip("triton")

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture(scope="package", autouse=True)
def one_inspecting_tracer(binaries):
    """A new tracer for each kernel file would import PyTorch each time."""
    tracer = reading.Tracer(reading.usual_card("sm90"), binaries.folder)
    close, tracer.close = tracer.close, lambda: None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "Tracer", lambda *_: tracer)
        yield
    close()


@pytest.fixture(scope="session")
def kernels():
    return KERNELS


@pytest.fixture(scope="package")
def script(one_inspecting_tracer):
    """The family of a script with an autotune list."""
    return load_family(
        tiletune.Kernel(
            source=KERNELS / "matmul_script.py",
            entry="matmul",
            computes=tiletune.Gemm("f16", b_major="n"),
            arguments=["a", "b"],
        )
    )


@pytest.fixture(scope="session")
def build(binaries):
    def compile_at(family, shape, batch=None, gpu=None, **knobs):
        problem = family.problem(shape, batch)
        scope = Scope("sm90", problem.operation, problem, gpu)
        return compile_kernel(family.kernel_at(family.config(**knobs), scope), "sm90", binaries)

    return compile_at
