"""The built-in backend's load and bind, with STAND-INS for CuPy and the driver."""

import pytest

from tests.support import numpy_gpu
from tests.support.stand_in import STAND_IN
from tiletune.evaluator.backends import backend_named
from tiletune.evaluator.backends.backend import Runnable
from tiletune.evaluator.bench.inputs.matrix import Matrix, Operands
from tiletune.evaluator.bench.launcher import BenchKernel
from tiletune.kernels import FAMILIES
from tiletune.model.errors import InputError
from tiletune.model.problems.problem import Problem


@pytest.mark.parametrize("split_k", [1, 2])
def test_a_launch_gets_each_operand_and_its_workspace(monkeypatch, split_k):
    pytest.importorskip("torch")
    from tests.support import stand_in_driver

    stream, driver = numpy_gpu.install(monkeypatch, None, ()), stand_in_driver.install(monkeypatch)
    driver.stream = stream.ptr
    problem, family = Problem.parse("8x16x128", epilogue="bias"), FAMILIES["sm90"]
    launch = family.launch(family.config(split_k=split_k), "sm90", problem)
    loaded = backend_named("nvrtc").load(Runnable("id", b"", launch), problem, STAND_IN, stream)
    kernel = BenchKernel(loaded, stream)
    a, b, d = (Matrix(*problem.stored(name), stream) for name in "abd")
    bias = Matrix(1, 16, "bf16", stream)
    for matrix, bits in ((a, 0x3F80), (b, 0x3F00), (bias, 0x4040)):
        numpy_gpu.array_at(matrix.address, matrix.count, "u2")[:] = bits
    kernel.bind(Operands(a, b, d, bias=bias))()
    assert set(d.read()) == {128 * 1.0 * 0.5 + 3.0}
    assert driver.workspaces == [kernel.workspace.address if split_k > 1 else 0]
    assert driver.reductions == split_k - 1


def test_an_unknown_backend_is_named():
    with pytest.raises(InputError, match="unknown backend 'tvm': choose from nvrtc, project"):
        backend_named("tvm")
